"""Chooses the type that a filter computes in: float32 wherever that is exact, or as good as the result can show."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from math import copysign, fsum, inf, prod, ulp

import numpy as np

from gpuconv.geometry.dtypes import FLOAT32, FLOAT64, DType
from gpuconv.geometry.filters import Chain, Filter, Rounding, Stage
from gpuconv.geometry.window import Padding
from gpuconv.ndimage.arguments import Passes

_EXACT_SINGLE, _EXACT_CAST = 2**24, 2**31  # the integers that float32 holds, and that a conversion wraps around
_ROUGH_SINGLE = 2**16  # sums up to here are off by far less than one
_SINGLE_WEIGHTS = 1e-20, 1e20  # the sum of their sizes; beyond this they may leave float32's range by themselves
_BLUR_TAPS, _CORRECTED = 64, 4  # the rounding errors of more weights than that cancel by themselves
_SINGLE_ULP = 2**29  # in those of float64
# Weights that add up to one would otherwise leave a flat region just short of its value, and truncation one short.
_NUDGE = 1 + 2**-21


def _limits(dtype: DType) -> tuple[float, float]:
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-inf, inf)


def _comparing_type(dtype: DType, result: DType, fill: float) -> DType:
    """SciPy compares in float64. The result's type does as well if it holds every value, the fill included."""
    low, high = _limits(result)
    holds_fill = result.kind == "f" or (low <= fill <= high and fill == int(fill))
    return result if holds_fill and np.can_cast(dtype, result) else FLOAT64


def _floating_type(stages: list[Stage], dtype: DType, result: DType, fill: complex) -> DType:
    (least, most), gains = _SINGLE_WEIGHTS, [stage.gain for stage in stages]
    is_extreme = most < abs(fill) < inf or any(0 < gain < least or gain > most for gain in gains)
    return np.result_type(dtype, result, FLOAT64 if is_extreme else FLOAT32)


def _single(weights: np.ndarray) -> np.ndarray:
    """In float32. Each of the largest passes its rounding error on to the next, so a blur keeps the total."""
    rounded = weights.astype(FLOAT32)
    if weights.size <= _BLUR_TAPS and min(values := rounded.ravel().tolist()) > 0:
        error = fsum(weights.ravel().tolist()) - fsum(values)
        for value, count in sorted(Counter(values).items(), reverse=True)[:_CORRECTED]:
            unit = copysign(ulp(value) * _SINGLE_ULP, error)
            if 2 * abs(error) > count * abs(unit):
                rounded[rounded == value], error = value + unit, error - count * unit
    return rounded


def _reweighted(image_filter: Filter, change: Callable[[np.ndarray], np.ndarray]) -> Filter:
    chains = [
        tuple(
            replace(each, weights=change(each.weights)) if type(each.weights) is np.ndarray else each for each in chain
        )
        for chain in image_filter.chains
    ]
    return replace(image_filter, chains=tuple(chains))


def _largest_sum(chain: Chain, low: float, high: float, result: DType) -> float:
    """Whether or not each stage's sums wrap around before the next."""
    (least, most), largest = _limits(result), max(-low, high)
    for i, stage in enumerate(chain):
        if i and (largest > most or not least):
            largest = max(largest, most + 1)
        largest *= max(stage.gain, 1)
    return largest


def _for_integers(general: Filter, dtype: DType) -> Filter:
    """Where it can, something quicker than float64 sums that are converted after every stage."""
    stages, fill = general.stages, general.fill.real
    if type(stages[0].weights) is not np.ndarray and not stages[0].reduction:  # on a GPU, so only their type is known
        is_narrow = dtype.itemsize == 1 and general.result_dtype.itemsize <= 2 and stages[0].weights.dtype == FLOAT32
        return replace(general, dtype=FLOAT32) if is_narrow and abs(fill) < _ROUGH_SINGLE else general
    if dtype.kind == "f" or not np.isfinite([fill, *[stage.gain for stage in stages]]).all():
        return general
    (low, high), (least, most) = _limits(dtype), _limits(general.result_dtype)
    low, high, weights = min(low, fill), max(high, fill), [stage.weights for stage in stages if not stage.reduction]
    if len(weights) == len(stages) and fill == int(fill) and all((each == each.round()).all() for each in weights):
        largest = sum(_largest_sum(chain, low, high, general.result_dtype) for chain in general.chains)
        if largest >= _EXACT_CAST:
            return general
        # Wrapping around commutes with sums and products of integers.
        return replace(general, dtype=FLOAT32 if largest <= _EXACT_SINGLE else FLOAT64, rounding=Rounding.none)
    gain = prod(max(stage.gain, 1) for stage in stages)
    if any((each < 0).any() for each in weights) or low * gain < least - 0.5 or high * gain > most + 0.5:
        return general  # near the ends of the range, a small error would wrap around into a large one
    largest, longest = max(-low, high) * gain, max(prod(stage.taps) for stage in stages)
    if largest > _ROUGH_SINGLE or (not weights and largest * longest > _EXACT_SINGLE):
        return replace(general, rounding=Rounding.truncate)
    return replace(_reweighted(general, lambda each: each * _NUDGE), dtype=FLOAT32, rounding=Rounding.truncate)


def typed(passes: Passes, fill: complex, dtype: DType, result: DType) -> Filter:
    """The filter for an input of `dtype`. Neither type is bool."""
    windows = (reach for chain in passes.chains for stage in chain for reach in stage.window)
    fill = fill if any(reach.taps > 1 and reach.mode is Padding.zeros for reach in windows) else 0
    rounding = Rounding.wrap if result.kind in "iu" else Rounding.none
    general = Filter(passes.chains, passes.magnitude, fill, FLOAT64, result, rounding)
    if any(stage.selects for stage in general.stages):
        if dtype.kind == "c":
            raise TypeError(f"input is {dtype}, and complex numbers have no maximum or minimum")
        comparing = _comparing_type(dtype, result, fill.real)
        return replace(general, dtype=comparing, rounding=Rounding.none if comparing == result else rounding)
    if rounding is Rounding.none:
        floating = replace(general, dtype=_floating_type(general.stages, dtype, result, fill))
        return _reweighted(floating, _single) if floating.dtype == FLOAT32 else floating
    return _for_integers(general, dtype) if general.stages else general
