"""Long, overlapping windows, reduced one axis at a time over whole lines.

A sweep takes all axes from one tile in cache, which for a long window is mostly halo. Here each axis has its own pass
over a large block, a few lines at a time. As in a sweep, a window is combined from its halves: a cell costs the same
at any stride or dilation, and one more operation each time the window doubles. Nothing is ever subtracted, so sums are
pairwise, and a NaN or a huge value stays in its own windows.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import at, cover, fit, halved, has_channels_last, within
from gpuconv.cpu.copying import copy
from gpuconv.cpu.pooling.sweep import halvings, into
from gpuconv.cpu.replay import assign, do
from gpuconv.cpu.tiles.axes import TileAxis, real_taps, tile_axis, trimmed
from gpuconv.cpu.tiles.padded import loader
from gpuconv.geometry.boxes import Box, dense_strides, slowest_first
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Axis, Shape, Window, positions, taps

_LONG_LINE = 256  # cells, from which it pays to fill only the ends of each line with padding
_CHANNEL_HALO = 4  # channels that come last share cache lines, much as neighbouring blocks share cells
_SMALL_HALO = 32  # a block is cut to suit the cache only while it is this many windows long


class LinePlan(NamedTuple):
    window: Window
    block: Shape  # (batch, channels, *positions)
    taps: Shape  # of one block; fewer than all only if a window has millions of cells

    @property
    def is_one_part(self) -> bool:
        return self.taps == taps(self.window)

    def parts(self, positions: Box) -> Iterator[tuple[Box, list[TileAxis]]]:
        """For each box of taps, the cells that these windows read, and their lines over those cells."""
        real = [real_taps(axis, part) for axis, part in zip(self.window, positions)]
        for some in within(real, self.taps):
            cells = tuple(map(_cells, self.window, positions, some))
            if all(cells):
                yield cells, list(map(tile_axis, self.window, positions, some, cells))


def _cells(axis: Axis, positions: range, taps: range) -> range:
    first, last = (positions[i] * axis.stride + taps[i] * axis.dilation - axis.before for i in (0, -1))
    return range(max(first, 0), min(last + 1, axis.size))


def plan_lines(x: np.ndarray, window: Window, cell_bytes: int, copied: bool = False) -> LinePlan:
    """For the planes and layout of `x`. `copied` says that a block's input is scratch too."""
    return _plan_lines(x.shape[:2], has_channels_last(x), window, cell_bytes, copied)


@lru_cache(maxsize=256)
def _plan_lines(planes: Shape, channels_last: bool, window: Window, cell_bytes: int, copied: bool) -> LinePlan:
    window = tuple(map(trimmed, window))
    block, some = (*planes, *positions(window)), taps(window)

    def size() -> int:
        """In bytes, of the largest array between two passes. A pass has several copies of a line."""
        lengths = [(n - 1) * a.stride + (t - 1) * a.dilation + 1 for a, n, t in zip(window, block[2:], some)]
        cells = [min(length, axis.size) for length, axis in zip(lengths, window)]
        between = max(prod(cells[:i]) * prod(block[2 + i :]) for i in range(len(window) + copied))
        return max(prod(block[:2]) * between, 2 * max(lengths)) * cell_bytes

    while size() > blocks.CACHE_BYTES and max(*block, *some) > 1:
        halos = [0, _CHANNEL_HALO * channels_last, *[(n - 1) * a.dilation / a.stride for a, n in zip(window, some)]]
        roomiest = max([n / halo if halo else inf for n, halo in zip(block, halos) if n > 1], default=0)
        if roomiest < _SMALL_HALO and size() <= 2 * blocks.MAX_BYTES:
            break
        if max(block) > 1 and (roomiest >= 1 or max(some) == 1):
            block = halved(block, halos)
        else:
            some = halved(some, [1 / axis.dilation for axis in window])
    return LinePlan(window, block, some)


def _shifted(run: np.ndarray, shifts: Sequence[int], length: int) -> list[np.ndarray]:
    return [run[shift : shift + length] for shift in shifts]


def reduce_run(operation: np.ufunc, run: np.ndarray, count: int, step: int) -> np.ndarray:
    """At each cell of `run`, `count` cells that are `step` apart."""
    source, length, spares = run, len(run), scratch.empty((2, len(run)), run.dtype)
    for turn, (parts, odd) in enumerate(halvings(count, operation is not np.add)):
        length -= (parts[-1] + bool(odd)) * step
        first, *others = _shifted(run, [part * step for part in parts], length)
        run = spares[turn % 2, :length]
        for term in others + _shifted(source, [odd * step] if odd else [], length):
            do(into(operation), first, term, run)
            first = run
    return run


def _first_maxima(values: np.ndarray, indices: np.ndarray, count: int, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Like `reduce_run`, and overwrites both runs. The indices of a window's real cells increase, and padding has 0."""
    has_nan, done = values.dtype.kind == "f" and np.isnan(values.max()), 1
    best, found = scratch.empty(values.shape, values.dtype), scratch.empty(indices.shape, indices.dtype)
    masks = scratch.empty((2, len(values)), np.dtype(bool))
    while done < count:
        more = min(done, count - done)
        done, shift = done + more, more * step
        early, length = values[:-shift], len(values) - shift
        best, found, later_wins = best[:length], found[:length], masks[0, :length]
        np.not_equal(np.maximum(early, values[shift:], out=best), early, later_wins)
        if has_nan:
            later_wins &= np.equal(early, early, masks[1, :length])
        found[...] = later_wins  # NumPy would convert it more slowly within the product
        np.maximum(indices[:-shift], np.multiply(indices[shift:], found, found), out=found)
        values, best, indices, found = best, values, found, indices
    return values, indices


def _chunks(
    source: np.ndarray, axis: int, along: TileAxis, itemsize: int, room: int
) -> Iterator[tuple[Any, Shape, Shape]]:
    """Lines that take about `room` bytes: their index, and the shape and strides of their padded copy."""
    order = slowest_first(source.strides)[0]
    others = [i for i in order if i != axis]
    lines = max(room // itemsize // along.length, 1)
    if order[-1] != axis:  # read whole cache lines, if there is room
        lines = max(lines, min(2 * scratch.CACHE_LINE, blocks.MAX_BYTES // 4 // along.length) // itemsize)
    extents = [source.shape[i] for i in others]
    for box in cover(extents, fit(extents, prod, lines)):
        parts = dict(zip(others, box))
        shape = tuple(len(parts[i]) if i != axis else along.length for i in range(source.ndim))
        index = tuple(at(parts[i])[0] if i != axis else slice(None) for i in range(source.ndim))
        yield index, shape, dense_strides(shape, order)


def _run(source: np.ndarray, axis: int, along: TileAxis, shape: Shape, steps: Shape, dtype: DType, padding: Any) -> Any:
    """The padded lines of `source`, flattened."""
    run = scratch.empty((prod(shape),), dtype)
    lines, real = scratch.strided_view(run, shape, steps).swapaxes(axis, -1), [to for to, _ in along.moves]
    if len(real) == 1 and isinstance(real[0], slice) and real[0].step is None and along.length > _LONG_LINE:
        for part in filter(np.size, (lines[..., : real[0].start], lines[..., real[0].stop :])):
            assign(part, padding)
    elif along.padded:
        scratch.filled(run, padding)
    loader(lines, [along], source.swapaxes(axis, -1))(())
    return run


def _store(target: np.ndarray, run: np.ndarray, axis: int, along: TileAxis, steps: Shape) -> None:
    copy(
        target, scratch.strided_view(run, target.shape, (*steps[:axis], steps[axis] * along.stride, *steps[axis + 1 :]))
    )


def _result(source: np.ndarray, axis: int, along: TileAxis, dtype: DType) -> np.ndarray:
    return scratch.empty_like(source, dtype, (*source.shape[:axis], along.positions, *source.shape[axis + 1 :]))


def reduce_lines(
    operation: np.ufunc, x: np.ndarray, axes: Sequence[TileAxis], dtype: DType, padding: Any, out: Any = None
) -> Any:
    """The sums or maxima of the windows over `x`: in `out` if it has this dtype, and otherwise in a new array."""
    for axis, along in reversed(list(enumerate(axes, 2))):
        result = out if axis == 2 and out is not None and out.dtype == dtype else _result(x, axis, along, dtype)
        for index, shape, steps in _chunks(x, axis, along, dtype.itemsize, blocks.CACHE_BYTES // 4):
            run = _run(x[index], axis, along, shape, steps, dtype, padding)
            run = reduce_run(operation, run, along.taps, along.dilation * steps[axis])
            _store(result[index], run, axis, along, steps)
        x = result
    return x


def locate_in_lines(
    x: np.ndarray, axes: Sequence[TileAxis], numbers: Sequence[np.ndarray], dtype: DType, lowest: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The maxima, and the index of the first of each. A cell's index is the sum of its `numbers` along each axis.

    The last axis goes first, so that the first is that of C order. A maximum of `lowest` may have any index.
    """
    index_type, found = numbers[0].dtype, None
    for (axis, along), cells in reversed(list(zip(enumerate(axes, 2), numbers))):
        results = _result(x, axis, along, dtype), _result(x, axis, along, index_type)
        cells = cells.reshape(-1, *[1] * (x.ndim - 1 - axis))
        if found is None:
            found = np.broadcast_to(cells, x.shape)
        else:
            found += cells
        # These passes are not replayed, so fewer chunks save more than the cache would.
        for index, shape, steps in _chunks(x, axis, along, dtype.itemsize + index_type.itemsize, blocks.CACHE_BYTES):
            values = _run(x[index], axis, along, shape, steps, dtype, lowest)
            indices = _run(found[index], axis, along, shape, steps, index_type, 0)
            for result, run in zip(results, _first_maxima(values, indices, along.taps, along.dilation * steps[axis])):
                _store(result[index], run, axis, along, steps)
        x, found = results
    assert found is not None
    return x, found
