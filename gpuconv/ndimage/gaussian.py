"""Gaussians and their derivatives."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.filters import Chain, Stage
from gpuconv.ndimage.arguments import Axes, Ints, Modes, Passes, along, chosen_axes, in_turn, per_axis, reach
from gpuconv.ndimage.calling import apply

Sigmas = float | Sequence[float]
Radii = int | Sequence[int | None] | None

_NO_WIDTH = 1e-15  # an axis whose sigma is no larger is left alone


def _weights(sigma: float, order: int, radius: int) -> np.ndarray:
    """The sampled Gaussian, scaled to a sum of one, times the Hermite polynomial that gives its derivative."""
    offsets, curvature = np.arange(-radius, radius + 1), 1 / (sigma * sigma)
    bell = np.exp(-0.5 * curvature * offsets**2)
    previous, weights = np.zeros_like(bell), bell / bell.sum()
    for n in range(order):
        previous, weights = weights, curvature * (offsets * weights - n * previous)
    return weights


def _stage(ndim: int, truncate: Any, axis: Any, sigma: Any, order: Any, mode: Any, radius: Any) -> Stage:
    if radius is None:
        radius = int(truncate * float(sigma) + 0.5)
    if not isinstance(radius, Integral) or int(radius) < 0:
        raise ValueError(f"radius, which is otherwise truncate * sigma, must be an integer from 0, not {radius!r}")
    if order < 0:
        raise ValueError(f"order must be at least 0, not {order}")
    return along(ndim, axis, reach(2 * int(radius) + 1, 0, mode), _weights(float(sigma), order, int(radius)))


def _line(ndim: int, *arguments: Any) -> Passes:
    return in_turn([_stage(ndim, *arguments)])


def _chain(ndim: int, truncate: Any, axes: Sequence[int], **options: Any) -> Chain:
    lists = [per_axis(name, options[name], len(axes)) for name in ("sigma", "order", "mode", "radius")]
    return tuple(_stage(ndim, truncate, *own) for own in zip(axes, *lists) if own[1] > _NO_WIDTH)


def _blur(ndim: int, truncate: Any, axes: Any, sigma: Any, order: Any, mode: Any, radius: Any) -> Passes:
    return in_turn(_chain(ndim, truncate, chosen_axes(axes, ndim), sigma=sigma, order=order, mode=mode, radius=radius))


def _derivatives(ndim: int, truncate: Any, axes: Any, sigma: Any, order: int, mode: Any, radius: Any) -> Passes:
    """A chain for the derivative along each axis. As in SciPy, the whole chain takes that axis's mode."""
    axes, every = chosen_axes(axes, ndim), range(ndim)
    if order == 2 and len(axes) < ndim:  # SciPy's Laplacian leaves the other axes alone, and its gradient blurs them
        sigmas = dict(zip(axes, per_axis("sigma", sigma, len(axes))))
        sigma = [sigmas.get(axis, 0) for axis in every]
    chains = tuple(
        _chain(ndim, truncate, every, sigma=sigma, order=[order * (i == axis) for i in every], mode=own, radius=radius)
        for axis, own in zip(axes, per_axis("mode", mode, len(axes)))
    )
    return Passes(chains or ((),), magnitude=order == 1 and bool(chains))


def gaussian_filter(
    input: Array,
    sigma: Sigmas,
    order: Ints = 0,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: Radii = None,
    axes: Axes = None,
    backend: str | None = None,
) -> Array:
    """A Gaussian blur, or its derivative of this `order`. It reaches `radius` cells, or else `truncate` sigmas."""
    return apply(_blur, input, output, cval, backend, truncate, axes, sigma, order, mode, radius)


def gaussian_filter1d(
    input: Array,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
    backend: str | None = None,
) -> Array:
    """`gaussian_filter` along one axis."""
    return apply(_line, input, output, cval, backend, truncate, axis, sigma, order, mode, radius)


def gaussian_laplace(
    input: Array,
    sigma: Sigmas,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: Axes = None,
    truncate: float = 4.0,
    radius: Radii = None,
    backend: str | None = None,
) -> Array:
    """The sum of the second derivatives of a Gaussian blur."""
    return apply(_derivatives, input, output, cval, backend, truncate, axes, sigma, 2, mode, radius)


def gaussian_gradient_magnitude(
    input: Array,
    sigma: Sigmas,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: Axes = None,
    truncate: float = 4.0,
    radius: Radii = None,
    backend: str | None = None,
) -> Array:
    """The length of the gradient of a Gaussian blur."""
    return apply(_derivatives, input, output, cval, backend, truncate, axes, sigma, 1, mode, radius)
