"""Derivatives by differences of neighbouring cells."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.filters import Stage
from gpuconv.ndimage.arguments import Axes, Modes, Passes, along, chosen_axes, in_turn, per_axis, reach
from gpuconv.ndimage.calling import apply


def _three_taps(ndim: int, axis: int, mode: Any, *weights: float) -> Stage:
    return along(ndim, axis, reach(3, 0, mode), np.array(weights, float))


def _edges(ndim: int, middle: int, axis: Any, mode: Any) -> Passes:
    axis, modes = normalize_axis_index(axis, ndim), per_axis("mode", mode, ndim)
    across = [_three_taps(ndim, other, modes[other], 1, middle, 1) for other in range(ndim) if other != axis]
    return in_turn([_three_taps(ndim, axis, modes[axis], -1, 0, 1), *across])


def _second_differences(ndim: int, mode: Any, axes: Any) -> Passes:
    axes = chosen_axes(axes, ndim)
    stages = [_three_taps(ndim, axis, own, 1, -2, 1) for axis, own in zip(axes, per_axis("mode", mode, len(axes)))]
    return Passes(tuple((stage,) for stage in stages) or ((),))


def sobel(
    input: Array,
    axis: int = -1,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    backend: str | None = None,
) -> Array:
    """The central difference along `axis`, smoothed by (1, 2, 1) along every other axis."""
    return apply(_edges, input, output, cval, backend, 2, axis, mode)


def prewitt(
    input: Array,
    axis: int = -1,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    backend: str | None = None,
) -> Array:
    """The central difference along `axis`, smoothed by (1, 1, 1) along every other axis."""
    return apply(_edges, input, output, cval, backend, 1, axis, mode)


def laplace(
    input: Array,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    *,
    axes: Axes = None,
    backend: str | None = None,
) -> Array:
    """The sum of the second differences along each axis."""
    return apply(_second_differences, input, output, cval, backend, mode, axes)
