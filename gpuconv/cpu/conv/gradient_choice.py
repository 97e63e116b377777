"""Which method is the quickest at an input gradient with zero padding.

Times are in nanoseconds. They were fitted to 1,800 problems with OpenBLAS on AVX-512, and most are good to a third.
"""

from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import prod
from types import ModuleType

from gpuconv.cpu.conv import bands, col2im, flat_col2im, merged_phases, phases, roles
from gpuconv.cpu.conv.matrices import MAX_SERIAL_K
from gpuconv.cpu.conv.operands import im2col_size
from gpuconv.geometry import phases as geometry
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import ceil_div, positions, sizes, taps

_FEW_TERMS = 1 << 18  # any method is quick with so few
_FEW_FILTERS, _WIDE_FILTERS, _TAPS_PER_FILTER = 16, 64, 8  # roughly where a forward pass stops going by im2col
_UNREPLAYED = 1.3  # plain col2im gains less from threads, and its time is the least predictable


def _words(p: Conv) -> float:
    """An element's size, in float32s."""
    return accumulator(p.dtype).itemsize / 4


def _planes(p: Conv) -> int:
    return p.batch * p.groups * p.channels


def _correlation(p: Conv, filters: int, runs: tuple[geometry.Phases, ...]) -> float:
    """The forward pass over the output's gradient, for a phase of each run."""
    window = tuple(phases.sliding(axis, run, run.q) for axis, run in zip(p.window, runs))
    inner = replace(p, direction=Pass.forward, channels=p.filters, filters=filters, window=window)
    batch, kernel, passes, row = p.batch, taps(window), 1, max(window[-1].positions, 1)
    if roles.can_commute(inner) and roles.commuting_pays(inner):
        batch, filters, kernel = filters, batch, tuple(ceil_div(axis.size, axis.dilation) for axis in window)
        passes = prod(axis.dilation for axis in window)
    places, weights = batch * p.groups * prod(positions(window)), filters * p.filters * prod(kernel)
    narrow = filters <= _FEW_FILTERS or (weights <= bands.MAX_WEIGHTS and min(filters, p.filters) < _WIDE_FILTERS)
    banded = narrow and (len(kernel) > 1 or kernel[0] >= _TAPS_PER_FILTER * filters)
    terms, results = places * p.filters * prod(kernel), places * filters
    lowered = terms / kernel[0] if banded else terms
    time = _words(p) * (terms * (0.0087 * filters + 0.0056 * banded) + 0.13 * lowered + 0.17 * results)
    if prod(kernel) > 1:
        time += 0.94 * lowered / row + 1.4 * _words(p) * p.groups * weights
    return time + 1.4 * results / row + 2900 * passes


def _clearing(p: Conv) -> float:
    return 0 if all(map(geometry.phases_cover, p.window)) else 0.073 * _words(p) * _planes(p) * prod(sizes(p.window))


def _by_phases(p: Conv) -> float:
    stride = p.window[-1].stride
    storing = 0.087 + 0.018 * min(stride * _words(p), 16) if stride > 1 else 0
    return _clearing(p) + sum(
        prod(len(run.first) for run in runs)
        * (_correlation(p, p.channels, runs) + storing * _planes(p) * prod(len(run.q) for run in runs))
        for runs in product(*[geometry.phases(axis, merged=True) for axis in p.window])
    )


def _by_merged_phases(p: Conv) -> float:
    runs = tuple(map(geometry.all_phases, p.window))
    count, row = prod(len(run.first) for run in runs), max(len(runs[-1].q), 1)
    storing = 0.22 + 2.2 / row
    if merged_phases.has_long_rows(p.window):  # and the forward pass has no rows to store
        storing = 2.2 / len(runs[-1].first) - 1.4 / row
    stored = _planes(p) * count * prod(len(run.q) for run in runs)
    return _correlation(p, p.channels * count, runs) + storing * stored + _clearing(p) + 2300


def _by_flat_col2im(p: Conv) -> float:
    window, last, cells = p.window, p.window[-1], _planes(p) * prod(sizes(p.window))
    places, rows = p.batch * p.groups * flat_col2im.cells(window), p.channels * prod(taps(window))
    passes = prod(len(geometry.all_phases(axis).first) for axis in window)
    stored = cells * passes / prod(axis.stride for axis in window)
    moved = places * (0.13 * rows + 0.21 * p.filters) + 0.15 * cells + 0.19 * p.groups * rows * p.filters
    storing = stored * (0.056 * (last.stride > 1) + 2.4 * last.stride / last.size)
    calls = passes * (650 * (1 + _words(p) * places * rows / 1e6) + 8.2 * p.groups * p.channels)
    return _words(p) * (0.0072 * places * rows * p.filters + moved) + storing + calls


def _by_col2im(p: Conv) -> float:
    window, last, terms = p.window, p.window[-1], im2col_size(p)
    moved = 0.51 * _planes(p) * prod(sizes(window)) + 0.1 * p.batch * p.groups * p.filters * prod(positions(window))
    adding = terms * (11 / max(last.positions, last.taps) + 0.27 * (last.stride > 1))
    calls = 1800 * sum(min(axis.taps, axis.positions) for axis in window) * (1 + _words(p) * terms / 5e5)
    return _UNREPLAYED * (_words(p) * (terms * (0.01 * p.filters + 0.26) + moved) + adding + calls + 76_000)


def _prefers_short_sums(p: Conv) -> bool:
    """col2im adds over the filters and then over the taps, which is more accurate than one sum over both."""
    steps = prod(run.steps for run in map(geometry.all_phases, p.window))
    return 1 < steps <= MAX_SERIAL_K // 2 and p.filters * steps > MAX_SERIAL_K and im2col_size(p) <= _FEW_TERMS


@lru_cache(maxsize=256)
def _quickest(p: Conv) -> ModuleType:
    times = {col2im: _by_col2im(p)}
    if flat_col2im.can_run(p):
        times[flat_col2im] = _by_flat_col2im(p)
    if not _prefers_short_sums(p):
        times[phases] = _by_phases(p)
        if any(axis.stride > 1 for axis in p.window) and merged_phases.can_run(p):
            times[merged_phases] = _by_merged_phases(p)
    return min(times, key=times.__getitem__)


def pays(method: ModuleType, p: Conv) -> bool:
    return _quickest(p) is method
