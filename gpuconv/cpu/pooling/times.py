"""About how long each way of pooling takes, which is how one is chosen.

The prices were fitted to 1,400 problems on AVX-512, and most times are good to a third.
"""

from collections.abc import Mapping
from math import prod
from operator import itemgetter
from typing import NamedTuple, TypeVar

from gpuconv.cpu.blocks import SHORT_SUM
from gpuconv.cpu.pooling.sweep import halvings, plan_window_sweep
from gpuconv.cpu.tiles.axes import gap_allowance, tile_length, trimmed
from gpuconv.geometry.boxes import even_length
from gpuconv.geometry.window import Axis, Shape, Window, ceil_div, positions, taps

T = TypeVar("T")

FEW_TAPS = 32  # up to here, comparing tap by tap beats an argmax per window


class Work(NamedTuple):
    calls: float  # of NumPy
    combined: float  # words that are added or compared, in long runs
    copied: float  # words
    strided: float  # elements that are read one by one
    rows: float  # starts of NumPy's inner loop


class Layout(NamedTuple):
    batch: int
    channels: int
    channels_last: bool
    words: float  # an element's size, in float32s
    locating: bool  # whether the places of the maxima are wanted

    @property
    def planes(self) -> int:
        return self.batch * self.channels

    def row(self, length: int, step: int = 1) -> int:
        """The elements in NumPy's inner loop over so many cells of the last axis."""
        return length if not self.channels_last else self.channels * (length if step == 1 else 1)


# Nanoseconds, without and with locating.
_TILES = Work(1400, 0.12, 0.13, 0.42, 1.8), Work(2500, 0.12, 0.27, 0.3, 4.3)
_SWEEP = Work(310, 0.054, 0.22, 0.11, 2.1), Work(1600, 0.2, 0.029, 0.95, 0.96)
_LINES = Work(660, 0.038, 0.091, 0.099, 0.48), Work(9600, 0.14, 0.53, 0.034, 0.7)
_REDUCTION_ROWS = 6  # starting a reduction costs as much as so many rows
_LAST_CACHE_BYTES = 6 << 20  # about the share of it that one shape of block has
_INTERLEAVED = 0.13  # more for each cell that a pass of lines copies, if the channels come last
_SET_UP = 4000  # a share of the longer first call, for all but tiles


def _price(work: Work, prices: tuple[Work, Work], layout: Layout) -> float:
    return sum(map(prod, zip(work, prices[layout.locating])))


def _blocks(window: Window, layout: Layout, block: Shape) -> int:
    return prod(map(ceil_div, (layout.batch, layout.channels, *positions(window)), block))


def by_tiles(window: Window, layout: Layout, block: Shape) -> float:
    """Tap by tap along each axis. To locate, each window is then searched whole."""
    gaps, last = gap_allowance(len(window)), window[-1]
    shape = [tile_length(axis, axis.positions, axis.taps, gaps) for axis in window]
    gathered = any(length < axis.covered // axis.dilation for length, axis in zip(shape, window))
    copied = layout.planes * prod(shape) * (gathered or any(axis.leaves_input for axis in window))
    calls, combined, strided, rows = 4, 0, 3.0 * copied * gathered, copied / layout.row(shape[-1])
    for i, axis in enumerate(window):
        shape[i], step, is_short = axis.positions, axis.stride if i == len(window) - 1 else 1, axis.taps <= SHORT_SUM
        terms = layout.planes * prod(shape) * (axis.taps - 1)
        calls += axis.taps if is_short else 1
        if step > 1 and not layout.channels_last:
            strided += terms
            rows += terms / max(axis.positions, axis.taps) if is_short else _REDUCTION_ROWS * terms / axis.taps
        else:
            combined += terms
            rows += terms / layout.row(shape[-1], step)
    if layout.locating:
        count, windows = prod(taps(window)), layout.planes * prod(shape)
        calls += 20 + 3 * count * (count <= FEW_TAPS)
        strided += windows * (3 + count * (1 if count <= FEW_TAPS else 0.3))
        rows += windows * count / (layout.row(last.positions, last.stride) if count <= FEW_TAPS else last.taps)
    work = Work(calls * _blocks(window, layout, block), combined * layout.words, copied * layout.words, strided, rows)
    return _price(work, _TILES, layout)


def by_sweep(window: Window, layout: Layout, block: Shape) -> float:
    """As if every block were like one in the middle."""
    block = tuple(map(even_length, (layout.batch, layout.channels, *positions(window)), block))
    local = tuple(
        a if count == a.positions else Axis((count - 1) * a.stride + a.span, a.taps, a.stride, a.dilation, 0, 0, count)
        for a, count in zip(window, block[2:])
    )
    plan, last = plan_window_sweep(block[:2], local, layout.channels_last, layout.locating), local[-1]
    phases, results = prod(len(axis.phases) for axis in plan.axes), layout.planes * prod(positions(window))
    terms = [len(stage.taps) - (not layout.locating) + bool(stage.odd) for stage in plan.stages]
    cells = results / prod(block) * phases * plan.length
    work = Work(
        _blocks(window, layout, block) * (4 + phases + sum(terms)),
        results / prod(block) * sum(count * stage.length for count, stage in zip(terms, plan.stages)) * layout.words,
        cells * layout.words,
        results * (last.stride > 1 or layout.locating),
        cells / layout.row(plan.axes[-1].pitch) * (len(window) > 1) + results / layout.row(last.positions, last.stride),
    )
    kept = sum(stage.length for stage in plan.stages) * 4 * (layout.words + layout.locating)  # bytes, of all stages
    return _SET_UP + _price(work, _SWEEP, layout) * max(kept / _LAST_CACHE_BYTES, 1)


def by_lines(window: Window, layout: Layout, given: Shape | None = None) -> float:
    """`given` is the input's shape, if each pass spreads its cells out along the line."""
    window = tuple(map(trimmed, window))
    shape, time = list(given or [min(axis.size, axis.covered) for axis in window]), float(_SET_UP)
    for i, axis in reversed(list(enumerate(window))):
        step = axis.stride if i == len(window) - 1 else 1
        shape[i] = tile_length(axis, axis.positions, axis.taps, 1.5 * axis.size)
        cells, row = layout.planes * prod(shape), layout.row(shape[-1])
        shape[i] = axis.positions
        results, stages = layout.planes * prod(shape), sum(len(parts) - 1 for parts, _ in halvings(axis.taps, True))
        work = Work(
            (3 + stages) * (1 + cells * layout.words / 2**16),
            cells * stages * layout.words,
            (cells + results) * layout.words,
            results * (step > 1),
            cells / row + results / layout.row(shape[-1], step),
        )
        time += _price(work, _LINES, layout) + _INTERLEAVED * work.copied * layout.channels_last
    return time


def quickest(ways: Mapping[str, tuple[float, T]]) -> T:
    return min(ways.values(), key=itemgetter(0))[1]
