"""Joins small stages, for a GPU, where each stage is a pass over memory."""

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np

from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.filters import Chain, Filter, Reach, Rounding, Stage

_TUNED_RANK = 3
_FEW_TAPS = 27  # a kernel of no more is quicker in one pass than in one for each axis


def common_window(stages: Sequence[Stage], ndim: int) -> tuple[Reach, ...]:
    """Of stages that move along different axes."""
    return tuple(max((stage.window[axis] for stage in stages), default=Reach()) for axis in range(ndim))


def _merged_chain(image_filter: Filter, chain: Chain) -> Chain:
    if not 1 < len(chain) <= _TUNED_RANK or not image_filter.pads_once or image_filter.rounding is not Rounding.none:
        return chain
    window = common_window(chain, len(chain[0].window))
    if chain[0].reduction:
        return (Stage(window, None, chain[0].reduction),)
    if prod(prod(stage.taps) for stage in chain) > _FEW_TAPS:
        return chain
    return (Stage(window, reduce(np.multiply, [stage.weights for stage in chain])),)


def merged(image_filter: Filter, dtype: DType) -> list[Chain]:
    """The chains in fewer stages, wherever that gives the same results from an input of this dtype."""
    chains, stages = image_filter.chains, image_filter.stages
    is_sum = len(chains) > 1 and not image_filter.magnitude and all(len(chain) == 1 for chain in chains)
    # A sum of lines is one kernel in the shape of a cross, but its zeros would carry a NaN from the corners.
    if is_sum and dtype.kind in "iu" and np.isfinite(image_filter.fill) and image_filter.rounding is Rounding.none:
        window = common_window(stages, len(stages[0].window))
        taps = [reach.taps for reach in window]
        if prod(taps) == prod(prod(stage.taps) for stage in stages) <= _FEW_TAPS:
            cross = np.zeros(taps)
            for stage in stages:
                middle = [slice(a.before - b.before, a.before + b.after + 1) for a, b in zip(window, stage.window)]
                cross[tuple(middle)] += stage.weights
            return [(Stage(window, cross),)]
    return [_merged_chain(image_filter, chain) for chain in chains]
