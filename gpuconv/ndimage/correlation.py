"""Correlation and convolution with the caller's weights."""

from typing import Any

import numpy as np

from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.filters import Stage
from gpuconv.ndimage.arguments import Axes, Ints, Passes, along, chosen_axes, in_turn, per_axis, reach
from gpuconv.ndimage.calling import apply, as_array


def _oriented(weights: Array, flipped: bool) -> Array:
    """As a plain correlation takes them. SciPy's correlation conjugates, and its convolution does not."""
    if type(weights) is np.ndarray:
        weights = weights.astype(np.complex128 if weights.dtype.kind == "c" else np.float64)
    if flipped:
        return weights[(slice(None, None, -1),) * weights.ndim + (...,)]
    return weights.conj() if weights.dtype.kind == "c" else weights


def _line(ndim: int, weights: Array, flipped: bool, axis: Any, mode: Any, origin: Any) -> Passes:
    if weights.ndim != 1 or not weights.size:
        raise RuntimeError(f"weights has shape {weights.shape}, but must have one axis and at least one entry")
    return in_turn([along(ndim, axis, reach(len(weights), origin, mode, flipped), _oriented(weights, flipped))])


def _kernel(ndim: int, weights: Array, flipped: bool, mode: Any, origin: Any, axes: Any) -> Passes:
    axes = chosen_axes(axes, ndim)
    if weights.ndim != len(axes) or not weights.size:
        raise RuntimeError(f"weights has shape {weights.shape}, but needs entries along each of {len(axes)} axes")
    # As in SciPy, the weights' axes are in the input's order. So are the origins, unless some axes are left out.
    origins = dict(zip(axes if len(axes) < ndim else range(ndim), per_axis("origin", origin, len(axes))))
    lengths = dict(zip(sorted(axes), weights.shape))
    taps = [lengths.get(axis, 1) for axis in range(ndim)]
    window = tuple(reach(count, origins.get(axis, 0), mode, flipped) for axis, count in enumerate(taps))
    return in_turn([Stage(window, _oriented(weights, flipped).reshape(taps))])


def correlate(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: Ints = 0,
    *,
    axes: Axes = None,
    backend: str | None = None,
) -> Array:
    """The sum of each window's cells times `weights`, which are conjugated if they are complex."""
    weights = as_array("weights", weights)
    return apply(_kernel, input, output, cval, backend, False, mode, origin, axes, weights=weights)


def correlate1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
    *,
    backend: str | None = None,
) -> Array:
    """`correlate` along one axis."""
    weights = as_array("weights", weights)
    return apply(_line, input, output, cval, backend, False, axis, mode, origin, weights=weights)


def convolve(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: Ints = 0,
    *,
    axes: Axes = None,
    backend: str | None = None,
) -> Array:
    """The convolution with `weights`: a correlation with them reversed along every axis."""
    weights = as_array("weights", weights)
    return apply(_kernel, input, output, cval, backend, True, mode, origin, axes, weights=weights)


def convolve1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
    *,
    backend: str | None = None,
) -> Array:
    """`convolve` along one axis."""
    weights = as_array("weights", weights)
    return apply(_line, input, output, cval, backend, True, axis, mode, origin, weights=weights)
