"""Runs one stage of a filter as a convolution or a pool, on whichever side its arrays are."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby, repeat
from math import prod
from typing import Any

import numpy as np

from gpuconv.api.extended import extended_conv, extended_pool
from gpuconv.arguments.call import Request
from gpuconv.arguments.normalisation import MAX_RANK
from gpuconv.dispatch.run import run
from gpuconv.geometry.dtypes import FLOAT64, Array, DType
from gpuconv.geometry.filters import Filter, Reach, Rounding, Stage
from gpuconv.geometry.window import Shape
from gpuconv.gpu.runtime.gpu_status import runtime
from gpuconv.ndimage.uploads import Uploads


def empty_like(array: Array, dtype: DType, shape: Shape | None = None) -> Array:
    """For an intermediate result."""
    return (np.empty if type(array) is np.ndarray else runtime().transient)(shape or array.shape, dtype)


def _padding(stage: Stage, shape: Shape, result: Shape, margins: Shape | None) -> Iterator[tuple[int, int]]:
    """For each axis that the stage moves along."""
    for reach, size, count, margin in zip(stage.window, shape, result, margins or repeat(0)):
        if reach.taps > 1:
            yield reach.before - margin, reach.after - (size - count - margin)


def _axes(shape: Shape, window: Sequence[Reach], joining: bool) -> tuple[Shape, list[Reach]]:
    """The shape (N, 1, *spatial), and the spatial axes' windows. `joining` makes one axis of unfiltered neighbours."""
    axes: list[tuple[int, Reach]] = []
    kept = [(size, reach) for size, reach in zip(shape, window) if size * reach.taps > 1]
    for moves, neighbours in groupby(kept, lambda axis: axis[1].taps > 1):
        alike = list(neighbours)
        axes += alike if moves or not joining else [(prod(size for size, _ in alike), Reach())]
    batch = axes.pop(0)[0] if len(axes) > 1 and axes[0][1].taps == 1 else 1
    sizes, reaches = zip(*axes or [(1, Reach())])
    return (batch, 1, *sizes), list(reaches)


class _Call:
    """A stage's arguments, for arrays of one shape each that are both dense, or not."""

    def __init__(
        self, image_filter: Filter, stage: Stage, x: Array, y: Array, is_dense: bool, margins: Shape | None
    ) -> None:
        (self._x_shape, window), (self._y_shape, _) = (_axes(each.shape, stage.window, is_dense) for each in (x, y))
        self.fits, taps = len(window) <= MAX_RANK, tuple(reach.taps for reach in window)
        padding = _padding(stage, x.shape, y.shape, margins)
        options: dict[str, Any] = {
            "padding": [next(padding) if count > 1 else (0, 0) for count in taps],
            "padding_mode": [str(reach.mode) for reach in window],
            "fill": image_filter.fill,
        }
        if not stage.selects:
            options |= {"dtype": image_filter.dtype, "result_dtype": np.dtype(y.dtype.type)}
        self._weights: Array = None
        if stage.reduction:
            self._request = vars(extended_pool)["request"](None, str(stage.reduction), taps, 1, **options)
            return
        self._request = vars(extended_conv)["request"](None, None, **options)
        self._weights = stage.weights.reshape(1, 1, *taps)
        if type(self._weights) is np.ndarray:
            self._weights = self._weights.astype(image_filter.dtype, "C")
            self._uploads = Uploads(self._weights)

    def __call__(self, x: Array, y: Array, residual: Array) -> None:
        arrays, weights = [x.reshape(self._x_shape)], self._weights
        if weights is not None:
            arrays.append(self._uploads.get() if type(weights) is np.ndarray and type(x) is not np.ndarray else weights)
            arrays.append(None if residual is None else residual.reshape(self._y_shape))
        run(Request(self._request.operation, arrays, self._request.options, y.reshape(self._y_shape), "auto"))


class Stages:
    """Runs a filter's stages."""

    def __init__(self, image_filter: Filter) -> None:
        self._filter, self._calls = image_filter, dict[Hashable, _Call]()

    def _call(self, stage: Stage, x: Array, y: Array, margins: Shape | None, residual: Array = None) -> None:
        is_dense = x.flags.c_contiguous and y.flags.c_contiguous and (residual is None or residual.flags.c_contiguous)
        if (call := self._calls.get(key := (stage, x.shape, y.shape, y.dtype, is_dense, margins))) is None:
            call = self._calls[key] = _Call(self._filter, stage, x, y, is_dense, margins)
        if call.fits:
            call(x, y, residual)
        elif is_dense:
            raise NotImplementedError(f"weights of shape {stage.taps} need more than {MAX_RANK} spatial axes")
        else:
            dense = empty_like(y, y.dtype)
            self._call(stage, x.copy(), dense, margins, None if residual is None else residual.copy())
            y[...] = dense

    def run(self, stage: Stage, x: Array, y: Array, margins: Shape | None = None, residual: Array = None) -> None:
        """With `margins`, y is only the part of the result from there on. A correlation adds the `residual`."""
        if not stage.selects:
            self._call(stage, x, y, margins, residual)
            return
        # A maximum keeps the dtype, so any conversion is a pass of its own.
        dtype = self._filter.dtype
        if x.dtype != dtype:
            convert(x, widened := empty_like(x, dtype))
            x = widened
        self._call(stage, x, found := y if y.dtype == dtype else empty_like(y, dtype), margins)
        if found is not y:
            convert(found, y)


def convert(x: Array, y: Array) -> None:
    """As the end of a stage does."""
    if x.dtype.kind == "f" and y.dtype.kind in "iu":
        identity = Stage((Reach(),) * x.ndim, np.ones((1,) * x.ndim))
        Stages(Filter((), False, 0, FLOAT64, y.dtype, Rounding.wrap)).run(identity, x, y)
    else:
        y[...] = x
