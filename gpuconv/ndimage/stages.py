"""Runs one stage of a filter as a convolution or a pool, on whichever side its arrays are."""

from collections.abc import Sequence
from functools import reduce
from itertools import groupby
from math import prod
from typing import Any

import numpy as np

from gpuconv.api.extended import extended_conv, extended_pool
from gpuconv.arguments.normalisation import MAX_RANK
from gpuconv.geometry.dtypes import FLOAT64, Array, DType
from gpuconv.geometry.filters import Chain, Filter, Reach, Rounding, Stage
from gpuconv.geometry.problems import Reduction
from gpuconv.geometry.window import Shape
from gpuconv.gpu.runtime.gpu_status import runtime
from gpuconv.ndimage.uploads import uploaded

_TUNED_RANK = 3
_FEW_TAPS = 27  # a kernel of no more is quicker in one pass over memory than in one pass for each axis


def empty_like(array: Array, dtype: DType) -> Array:
    """For an intermediate result."""
    return (np.empty if type(array) is np.ndarray else runtime().transient)(array.shape, dtype)


def _joined(first: Stage, second: Stage) -> Stage:
    window = tuple(a if a.taps > 1 else b for a, b in zip(first.window, second.window))
    return Stage(window, None if first.reduction else first.weights * second.weights, first.reduction)


def merged(image_filter: Filter, chain: Chain) -> Chain:
    """The chain in fewer stages, if that gives the same results."""
    if not 1 < len(chain) <= _TUNED_RANK or not image_filter.pads_once or image_filter.rounding is not Rounding.none:
        return chain
    is_small = prod(prod(stage.taps) for stage in chain) <= _FEW_TAPS
    return (reduce(_joined, chain),) if chain[0].reduction or is_small else chain


def _weights(stage: Stage, shape: Shape, dtype: DType, x: Array) -> Array:
    if type(stage.weights) is not np.ndarray:
        return stage.weights.reshape(shape)
    weights = stage.weights.astype(dtype).reshape(shape)
    return weights if type(x) is np.ndarray else uploaded(weights)


def _axes(shape: Shape, window: Sequence[Reach], joining: bool) -> tuple[Shape, list[Reach]]:
    """The shape (N, 1, *spatial), and the spatial axes' windows. `joining` makes one axis of unfiltered neighbours."""
    axes: list[tuple[int, Reach]] = []
    for moves, run in groupby(
        [axis for axis in zip(shape, window) if axis[0] * axis[1].taps > 1], lambda a: a[1].taps > 1
    ):
        alike = list(run)
        axes += alike if moves or not joining else [(prod(size for size, _ in alike), Reach())]
    batch = axes.pop(0)[0] if len(axes) > 1 and axes[0][1].taps == 1 else 1
    sizes, reaches = zip(*axes or [(1, Reach())])
    return (batch, 1, *sizes), list(reaches)


def _call(image_filter: Filter, stage: Stage, x: Array, y: Array) -> None:
    shape, window = _axes(x.shape, stage.window, x.flags.c_contiguous and y.flags.c_contiguous)
    if len(window) > MAX_RANK:
        if x.flags.c_contiguous and y.flags.c_contiguous:
            raise NotImplementedError(f"weights of shape {stage.taps} need more than {MAX_RANK} spatial axes")
        _call(image_filter, stage, x.copy(), dense := empty_like(y, y.dtype))
        y[...] = dense
        return
    taps, dtype = tuple(reach.taps for reach in window), image_filter.dtype
    options: dict[str, Any] = {
        "padding": [(reach.before, reach.after) for reach in window],
        "padding_mode": [str(reach.mode) for reach in window],
        "fill": image_filter.fill,
        "out": y.reshape(shape),
        "backend": "auto",
    }
    if not stage.selects:
        options |= {"dtype": dtype, "result_dtype": y.dtype}
    if stage.reduction:
        extended_pool(x.reshape(shape), str(stage.reduction), taps, 1, **options)
    else:
        extended_conv(x.reshape(shape), _weights(stage, (1, 1, *taps), dtype, x), **options)


def convert(x: Array, y: Array) -> None:
    """As the end of a stage does."""
    if x.dtype.kind == "f" and y.dtype.kind in "iu":
        identity = Stage((Reach(),) * x.ndim, np.ones((1,) * x.ndim))
        _call(Filter((), False, 0, FLOAT64, y.dtype, Rounding.wrap), identity, x, y)
    else:
        y[...] = x


def run(image_filter: Filter, stage: Stage, x: Array, y: Array) -> None:
    if stage.reduction in (None, Reduction.avg):
        _call(image_filter, stage, x, y)
        return
    # A maximum keeps the dtype, so any conversion is a pass of its own.
    dtype = image_filter.dtype
    if x.dtype != dtype:
        convert(x, widened := empty_like(x, dtype))
        x = widened
    _call(image_filter, stage, x, found := y if y.dtype == dtype else empty_like(x, dtype))
    if found is not y:
        convert(found, y)
