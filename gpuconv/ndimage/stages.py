"""Runs one stage of a filter as a convolution or a pool, on whichever side its arrays are."""

from collections.abc import Sequence
from itertools import groupby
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


def empty_like(array: Array, dtype: DType) -> Array:
    """For an intermediate result."""
    return (np.empty if type(array) is np.ndarray else runtime().transient)(array.shape, dtype)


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
    """A stage's arguments, for arrays of one shape that are both dense, or not."""

    def __init__(self, image_filter: Filter, stage: Stage, shape: Shape, is_dense: bool, result: DType) -> None:
        self._shape, window = _axes(shape, stage.window, is_dense)
        self.fits, taps = len(window) <= MAX_RANK, tuple(reach.taps for reach in window)
        options: dict[str, Any] = {
            "padding": [(reach.before, reach.after) for reach in window],
            "padding_mode": [str(reach.mode) for reach in window],
            "fill": image_filter.fill,
        }
        if not stage.selects:
            options |= {"dtype": image_filter.dtype, "result_dtype": result}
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
        arrays, weights = [x.reshape(self._shape)], self._weights
        if weights is not None:
            arrays.append(self._uploads.get() if type(weights) is np.ndarray and type(x) is not np.ndarray else weights)
            arrays.append(None if residual is None else residual.reshape(self._shape))
        run(Request(self._request.operation, arrays, self._request.options, y.reshape(self._shape), "auto"))


class Stages:
    """Runs a filter's stages on arrays of one shape."""

    def __init__(self, image_filter: Filter) -> None:
        self._filter, self._calls = image_filter, dict[tuple[Stage, bool, DType], _Call]()

    def _call(self, stage: Stage, x: Array, y: Array, residual: Array = None) -> None:
        is_dense = x.flags.c_contiguous and y.flags.c_contiguous and (residual is None or residual.flags.c_contiguous)
        if (call := self._calls.get(key := (stage, is_dense, y.dtype))) is None:
            call = self._calls[key] = _Call(self._filter, stage, x.shape, is_dense, np.dtype(y.dtype.type))
        if call.fits:
            call(x, y, residual)
        elif is_dense:
            raise NotImplementedError(f"weights of shape {stage.taps} need more than {MAX_RANK} spatial axes")
        else:
            self._call(stage, x.copy(), dense := empty_like(y, y.dtype), None if residual is None else residual.copy())
            y[...] = dense

    def run(self, stage: Stage, x: Array, y: Array, residual: Array = None) -> None:
        """A correlation adds the `residual` to its sums."""
        if not stage.selects:
            self._call(stage, x, y, residual)
            return
        # A maximum keeps the dtype, so any conversion is a pass of its own.
        dtype = self._filter.dtype
        if x.dtype != dtype:
            convert(x, widened := empty_like(x, dtype))
            x = widened
        self._call(stage, x, found := y if y.dtype == dtype else empty_like(x, dtype))
        if found is not y:
            convert(found, y)


def convert(x: Array, y: Array) -> None:
    """As the end of a stage does."""
    if x.dtype.kind == "f" and y.dtype.kind in "iu":
        identity = Stage((Reach(),) * x.ndim, np.ones((1,) * x.ndim))
        Stages(Filter((), False, 0, FLOAT64, y.dtype, Rounding.wrap)).run(identity, x, y)
    else:
        y[...] = x
