"""Means, maxima and minima over boxes."""

import operator
import warnings
from typing import Any

import numpy as np

from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.problems import Reduction
from gpuconv.geometry.window import Shape
from gpuconv.gpu.runtime.gpu_status import runtime
from gpuconv.ndimage.arguments import Axes, Ints, Modes, Passes, along, chosen_axes, in_turn, per_axis, reach
from gpuconv.ndimage.calling import apply, as_array

_MEAN, _MAX, _MIN = Reduction.avg, Reduction.max, Reduction.min


def _line(ndim: int, reduction: Reduction, size: Any, axis: Any, mode: Any, origin: Any) -> Passes:
    if size < 1:
        raise RuntimeError(f"size must be at least 1, not {size}")
    return in_turn([along(ndim, axis, reach(operator.index(size), origin, mode), reduction=reduction)])


def _box(ndim: int, reduction: Reduction, size: Any, mode: Any, origin: Any, axes: Any) -> Passes:
    axes = chosen_axes(axes, ndim)
    lists = [per_axis(*named, len(axes)) for named in (("size", size), ("origin", origin), ("mode", mode))]
    return in_turn(
        along(ndim, axis, reach(int(length), *others), reduction=reduction)
        for axis, length, *others in zip(axes, *lists)
        if length > 1
    )


def _size(size: Ints | None, footprint: Array) -> Ints | Shape:
    if footprint is None:
        if size is None:
            raise RuntimeError("give either size or footprint")
        return size
    if size is not None:
        warnings.warn("footprint is given, so size has no effect", stacklevel=3)
    cells = as_array("footprint", footprint)
    cells = cells if type(cells) is np.ndarray else runtime().download(cells)
    if not cells.any():
        raise ValueError("footprint has no true cell")
    if not cells.all():
        raise NotImplementedError("footprint must be a box, with every cell true")
    return cells.shape


def uniform_filter(
    input: Array,
    size: Ints = 3,
    output: Any = None,
    mode: Modes = "reflect",
    cval: complex = 0.0,
    origin: Ints = 0,
    *,
    axes: Axes = None,
    backend: str | None = None,
) -> Array:
    """The mean of the box around each cell. A NaN or a huge value leaves no trace outside its own boxes."""
    return apply(_box, input, output, cval, backend, _MEAN, size, mode, origin, axes)


def uniform_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
    *,
    backend: str | None = None,
) -> Array:
    """`uniform_filter` along one axis."""
    return apply(_line, input, output, cval, backend, _MEAN, size, axis, mode, origin)


def maximum_filter(
    input: Array,
    size: Ints | None = None,
    footprint: Array = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Axes = None,
    backend: str | None = None,
) -> Array:
    """The greatest value in the box around each cell, or NaN if it holds one. A `footprint` must be all true."""
    return apply(_box, input, output, cval, backend, _MAX, _size(size, footprint), mode, origin, axes)


def maximum_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
    *,
    backend: str | None = None,
) -> Array:
    """`maximum_filter` along one axis."""
    return apply(_line, input, output, cval, backend, _MAX, size, axis, mode, origin)


def minimum_filter(
    input: Array,
    size: Ints | None = None,
    footprint: Array = None,
    output: Any = None,
    mode: Modes = "reflect",
    cval: float = 0.0,
    origin: Ints = 0,
    *,
    axes: Axes = None,
    backend: str | None = None,
) -> Array:
    """The least value in the box around each cell, or NaN if it holds one. A `footprint` must be all true."""
    return apply(_box, input, output, cval, backend, _MIN, _size(size, footprint), mode, origin, axes)


def minimum_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: float = 0.0,
    origin: int = 0,
    *,
    backend: str | None = None,
) -> Array:
    """`minimum_filter` along one axis."""
    return apply(_line, input, output, cval, backend, _MIN, size, axis, mode, origin)
