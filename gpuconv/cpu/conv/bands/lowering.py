"""Blocks of the input as the matrices that bands multiply."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from gpuconv.cpu.blocks import at, cover, runs
from gpuconv.cpu.conv.bands.blocking import Blocking, interleaved
from gpuconv.cpu.conv.operands import Factor
from gpuconv.cpu.copying import LINE_BYTES, aligned, by_rows
from gpuconv.cpu.lines import Line, line
from gpuconv.cpu.slabs import is_empty, windows
from gpuconv.geometry.boxes import Box, pieces
from gpuconv.geometry.dtypes import DType, accumulator
from gpuconv.geometry.window import Shape, Window, positions, round_up

Phases = Sequence[Sequence[Line]]  # the lines of each slab that a block is read through


class Tiles(NamedTuple):
    """Stacks of matrices (groups, tiles, rows, width), all tiles being equally long."""

    x: np.ndarray
    y: np.ndarray
    span: slice  # the band's columns that meet the rows of x


def _padded_rows(lead: Shape, columns: Shape, dtype: DType) -> tuple[np.ndarray, np.ndarray]:
    """Scratch (*lead, width) whose rows fill whole vectors, as BLAS is slow at partial ones, and its used part."""
    used = prod(columns)
    rows = aligned((*lead, round_up(used, LINE_BYTES // dtype.itemsize)), dtype)
    if used < rows.shape[-1]:  # short rows are quicker to clear whole
        (rows if used < 64 else rows[..., used:]).fill(0)
    return rows, rows[..., :used].reshape(*lead, *columns)


class Scratch:
    """The arrays and views that serve every block of one shape."""

    def __init__(self, lead: Shape, filters: int, dtype: DType, tile: int, phases: Phases, skipped: int) -> None:
        """`lead` is (batch, groups, channels). `skipped` cells of padding are missing from the first line's start."""
        batch, groups, channels = lead
        first, *later = phases[0]
        rank, taps = len(later), [along.taps for along in later]
        if later:
            taps[-1] = sum(lines[-1].taps for lines in phases)
        columns = (batch, *[along.positions for along in later])
        self._first, self._depth, self._skipped = first, channels * prod(taps), skipped

        self.lowered, target = _padded_rows((groups, first.length, channels, *taps), columns, dtype)
        self._slabs = [np.empty((*lead, *[along.length for along in lines]), dtype) for lines in phases]
        order, whole = (1, 3, 2, *range(4, 4 + rank), 0, *range(4 + rank, 4 + 2 * rank)), [slice(None)] * (2 + rank)
        self._copies = [
            by_rows(target[*whole, phase :: len(phases)], windows(slab, lines[1:]).transpose(order))
            for phase, (slab, lines) in enumerate(zip(self._slabs, phases))
        ]
        self.results, used = _padded_rows((groups, first.positions, filters), columns, dtype)
        self.y = used.transpose(3, 0, 2, 1, *range(4, used.ndim))  # (batch, groups, filters, *positions)
        self._loaded: Phases | None = None
        self.tiles = self.cut(tile, self.results)

    def lower(self, x: Factor, lead: Box, phases: Phases) -> None:
        for slab, lines, (target, source) in zip(self._slabs, phases, self._copies):
            x.slab_into(slab, lead, lines, padded=phases is self._loaded)
            target[...] = source
        self._loaded = phases

    def cut(self, tile: int, results: np.ndarray) -> list[Tiles]:
        """The whole tiles, and then a shorter one."""
        first, (groups, *_, width), item = self._first, results.shape, results.itemsize
        group, cell = self.lowered.strides[:2]
        whole, rest = divmod(first.positions, tile)
        found = []
        for start, count, length in ((0, whole, tile), (whole * tile, 1, rest)):
            if count and length:
                height = min((length - 1) * first.stride + first.taps, first.length) * self._depth
                strides = (group, tile * first.stride * cell, width * item, item)
                shape, offset = (groups, count, height, width), start * first.stride * cell
                x = np.ndarray(shape, results.dtype, self.lowered, offset, strides)
                y = results[:, start : start + count * length].reshape(groups, count, -1, width)
                found.append(Tiles(x, y, slice(self._skipped * self._depth, self._skipped * self._depth + height)))
        return found


def _phases(window: Window, places: Box, unpadded: bool) -> tuple[Phases, int]:
    """One slab, or one per phase of the last stride where that saves reading with gaps; and the cells skipped."""
    lines, skipped = [line(axis, part, range(axis.taps)) for axis, part in zip(window, places)], 0
    if unpadded and lines[0].moves:
        ((real, cells),) = lines[0].moves
        assert isinstance(real, slice)
        skipped, length = real.start, real.stop - real.start
        lines[0] = lines[0]._replace(length=length, moves=[(slice(length), cells)], padded=False)
    last = window[-1]
    if len(window) == 1 or last.stride == 1 or last.dilation > 1 or last.taps < 2 * last.stride - 1:
        return [lines], skipped
    split = [line(last, places[-1], range(phase, last.taps, last.stride)) for phase in range(last.stride)]
    return [[*lines[:-1], along] for along in split], skipped


def lowered_blocks(
    x: Factor, filters: int, window: Window, block: Blocking, groups: range
) -> Iterator[tuple[slice, tuple[slice, ...], Scratch | None]]:
    """Each block's place among `groups`, its index in y, and the scratch that holds it until the next one.

    A block that reads only padding has no scratch.
    """
    step, shape = interleaved(window[0]), None
    first = [rows for start in range(step) for rows in runs(range(start, window[0].positions, step), block.rows)]
    for rows, later in product(first, cover(positions(window[1:]), block.columns[1:])):
        phases, skipped = _phases(window, (rows, *later), block.unpadded)
        space = (slice(None), *at(rows, *later))
        extents = [along[:5] for lines in phases for along in lines]
        for images, part in product(pieces(len(x.array), block.columns[0]), runs(groups, block.groups)):
            lead = (len(images), len(part), x.array.shape[2])
            place, index = slice(part.start - groups.start, part.stop - groups.start), at(images, part) + space
            if all(map(is_empty, phases)):
                yield place, index, None
                continue
            if shape != (lead, extents):
                shape = (lead, extents)
                scratch = Scratch(lead, filters, accumulator(x.dtype), block.tile, phases, skipped)
            scratch.lower(x, (images, part), phases)
            yield place, index, scratch
