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
_COLOURS = 4  # a last axis that is not filtered, and is no longer than this, goes as channels
_FEW_TAPS = 27  # a kernel of no more is quicker in one pass over memory than in one pass for each axis


def empty_like(array: Array, dtype: DType) -> Array:
    """For an intermediate result."""
    return (np.empty if type(array) is np.ndarray else runtime().transient)(array.shape, dtype)


def _common_window(stages: Sequence[Stage]) -> tuple[Reach, ...]:
    """Of stages that move along different axes."""
    return tuple(max(reaches) for reaches in zip(*[stage.window for stage in stages]))


def _merged_chain(image_filter: Filter, chain: Chain) -> Chain:
    if not 1 < len(chain) <= _TUNED_RANK or not image_filter.pads_once or image_filter.rounding is not Rounding.none:
        return chain
    if chain[0].reduction:
        return (Stage(_common_window(chain), None, chain[0].reduction),)
    if prod(prod(stage.taps) for stage in chain) > _FEW_TAPS:
        return chain
    return (Stage(_common_window(chain), reduce(np.multiply, [stage.weights for stage in chain])),)


def merged(image_filter: Filter, dtype: DType) -> list[Chain]:
    """The chains in fewer stages, wherever that gives the same results from an input of this dtype."""
    chains, stages = image_filter.chains, image_filter.stages
    is_sum = len(chains) > 1 and not image_filter.magnitude and all(len(chain) == 1 for chain in chains)
    # A sum of lines is one kernel in the shape of a cross, but its zeros would carry a NaN from the corners.
    if is_sum and dtype.kind in "iu" and np.isfinite(image_filter.fill) and image_filter.rounding is Rounding.none:
        window = _common_window(stages)
        taps = [reach.taps for reach in window]
        if prod(taps) == prod(prod(stage.taps) for stage in stages) <= _FEW_TAPS:
            cross = np.zeros(taps)
            for stage in stages:
                middle = [slice(a.before - b.before, a.before + b.after + 1) for a, b in zip(window, stage.window)]
                cross[tuple(middle)] += stage.weights
            return [(Stage(window, cross),)]
    return [_merged_chain(image_filter, chain) for chain in chains]


def _weights(stage: Stage, shape: Shape, dtype: DType, x: Array) -> Array:
    """The same kernel for each channel."""
    if type(stage.weights) is not np.ndarray:
        return np.broadcast_to(stage.weights.reshape(shape[1:]), shape)
    weights = np.broadcast_to(stage.weights.reshape(shape[1:]), shape).astype(dtype, "C")
    return weights if type(x) is np.ndarray else uploaded(weights)


def _axes(shape: Shape, window: Sequence[Reach], joining: bool) -> tuple[Shape, list[Reach]]:
    """The shape (N, *spatial, C), and the spatial axes' windows. `joining` makes one axis of unfiltered neighbours."""
    axes: list[tuple[int, Reach]] = []
    kept = [(size, reach) for size, reach in zip(shape, window) if size * reach.taps > 1]
    for moves, run in groupby(kept, lambda axis: axis[1].taps > 1):
        alike = list(run)
        axes += alike if moves or not joining else [(prod(size for size, _ in alike), Reach())]
    batch = axes.pop(0)[0] if len(axes) > 1 and axes[0][1].taps == 1 else 1
    channels = axes.pop()[0] if len(axes) > 1 and axes[-1][1].taps == 1 and axes[-1][0] <= _COLOURS else 1
    sizes, reaches = zip(*axes or [(1, Reach())])
    return (batch, *sizes, channels), list(reaches)


def _call(image_filter: Filter, stage: Stage, x: Array, y: Array) -> None:
    shape, window = _axes(x.shape, stage.window, is_dense := x.flags.c_contiguous and y.flags.c_contiguous)
    if len(window) > MAX_RANK:
        if is_dense:
            raise NotImplementedError(f"weights of shape {stage.taps} need more than {MAX_RANK} spatial axes")
        _call(image_filter, stage, x.copy(), dense := empty_like(y, y.dtype))
        y[...] = dense
        return
    taps, dtype, channels = tuple(reach.taps for reach in window), image_filter.dtype, shape[-1]
    options: dict[str, Any] = {
        "padding": [(reach.before, reach.after) for reach in window],
        "padding_mode": [str(reach.mode) for reach in window],
        "fill": image_filter.fill,
        "channels_last": True,
        "out": y.reshape(shape),
        "backend": "auto",
    }
    if not stage.selects:
        options |= {"dtype": dtype, "result_dtype": y.dtype}
    if stage.reduction:
        extended_pool(x.reshape(shape), str(stage.reduction), taps, 1, **options)
    else:
        extended_conv(x.reshape(shape), _weights(stage, (channels, 1, *taps), dtype, x), groups=channels, **options)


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
