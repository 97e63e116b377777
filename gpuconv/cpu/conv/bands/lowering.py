"""Blocks of the input as the matrices that bands multiply."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from gpuconv.cpu import scratch
from gpuconv.cpu.blocks import alike_blocks, at, cover, runs
from gpuconv.cpu.conv.bands.blocking import Blocking, interleaved, later_flat_axes
from gpuconv.cpu.conv.operands import Operand
from gpuconv.cpu.copying import Slices, Step, by_rows, in_turn
from gpuconv.cpu.scratch import strided_view, whole_vectors
from gpuconv.cpu.tiles.axes import TileAxis, around, tile_axis, without_padding
from gpuconv.cpu.tiles.flat import FlatAxis
from gpuconv.geometry.boxes import dense_strides
from gpuconv.geometry.dtypes import DType, accumulator
from gpuconv.geometry.window import Shape, Window, positions


class Bands(NamedTuple):
    """Consecutive tiles that are alike."""

    start: int  # position
    number: int
    length: int  # of each, in positions
    cell: int  # the first that the first tile reads
    span: slice  # the band's columns that meet those cells' rows


class Section(NamedTuple):
    """Blocks of windows that differ only in where they lie."""

    first: TileAxis
    later: Sequence[FlatAxis]
    bands: list[Bands]
    places: list[tuple[Slices, Slices]]  # of each block's cells in x, and of its positions in y


def _bands(first: TileAxis, skipped: int, band_height: int, depth: int) -> Iterator[Bands]:
    def extent(start: int) -> tuple[int, int, int]:
        length, top = min(band_height, first.positions - start), start * first.stride - skipped
        low = max(-top, 0)
        return length, low, max(min((length - 1) * first.stride + first.taps, first.length - top), low)

    for (length, low, high), same in groupby(range(0, first.positions, band_height), extent):
        start, *others = same
        cell = start * first.stride - skipped + low
        if low < high:
            yield Bands(start, 1 + len(others), length, cell, slice(low * depth, high * depth))
        else:
            yield from (Bands(each, 1, length, 0, slice(0, 0)) for each in (start, *others))


@lru_cache(maxsize=256)
def _sections(window: Window, block: Blocking) -> list[Section]:
    step, whole = interleaved(window[0]), slice(None)
    heights = [rows for start in range(step) for rows in runs(range(start, window[0].positions, step), block.rows)]
    sections = {}
    for rows, columns in product(heights, cover(positions(window[1:]), block.columns[1:])):
        cells, axes, local = zip(*map(around, window, (rows, *columns)))
        if (axes, local) not in sections:
            first = tile_axis(axes[0], local[0], range(axes[0].taps))
            first, skipped = without_padding(first) if block.unpadded else (first, 0)
            bands = list(_bands(first, skipped, block.band_height, block.depth))
            sections[axes, local] = Section(first, later_flat_axes(axes[1:], local[1:]), bands, [])
        sections[axes, local].places.append(((whole,) * 3 + at(*cells), (whole,) * 3 + at(rows, *columns)))
    return list(sections.values())


class LoweredTile:
    """The arrays and views that serve every block of a section with one (batch, groups, channels)."""

    def __init__(self, lead: Shape, filters: int, dtype: DType, section: Section, block: Blocking) -> None:
        (batch, groups, channels), (first, later, bands, _) = lead, section
        self.columns, taps = (batch, *[along.positions for along in later]), [along.taps for along in later]
        row, *steps = dense_strides((1, batch, *[along.pitch for along in later]), range(len(later) + 2))
        self.steps = tuple(steps) if block.flat else dense_strides(self.columns, range(len(steps)))
        used = 1 + sum((count - 1) * step for count, step in zip(self.columns, self.steps))
        # BLAS is slow at partial vectors.
        width = whole_vectors(used, dtype)

        shape = (groups, first.length, channels, *taps, width)
        self.lowered = scratch.empty(shape, dtype)
        if not block.flat and used < width:  # short rows are quicker to clear whole
            scratch.filled(self.lowered if used < 64 else self.lowered[..., used:])
        into = dense_strides(shape, range(len(shape)))
        out_of = (channels * first.length * row, row, first.length * row)
        size = groups * out_of[0] + width + sum(along.reach * step for along, step in zip(later, steps[1:]))
        phases = list(product(*[enumerate(along.tile_axes) for along in later]))
        flats, self._tiles, self._copies = scratch.zeros((len(phases), size), dtype), [], []
        for flat, phase in zip(flats, phases):
            tile_axes = [first, *[along for _, along in phase]]
            tile = strided_view(
                flat, (*lead, *[a.length for a in tile_axes]), (steps[0], *out_of[::2], row, *steps[1:])
            )
            self._tiles.append((tile, tile_axes))
            rows = (*shape[:3], *[along.taps for along in tile_axes[1:]])
            start = sum(number * step for (number, _), step in zip(phase, into[3:]))
            to = (*into[:3], *[len(along.tile_axes) * step for along, step in zip(later, into[3:])])
            of = (*out_of, *[along.dilation * step for along, step in zip(tile_axes[1:], steps[1:])])
            across = (steps[0], *[along.stride * step for along, step in zip(tile_axes[1:], steps[1:])])
            run, run_to, run_of = ((width,), (1,), (1,)) if block.flat else (self.columns, self.steps, across)
            target = strided_view(self.lowered, (*rows, *run), (*to, *run_to), start)
            self._copies.append(by_rows(target, strided_view(flat, (*rows, *run), (*of, *run_of))))

        self.bands, self._shape = bands, (groups, first.positions, filters, width)
        self.x = [
            strided_view(
                self.lowered,
                (groups, number, span.stop - span.start, width),
                (into[0], block.band_height * first.stride * into[1], width, 1),
                cell * into[1],
            )
            for _, number, _, cell, span in bands
        ]

    def _copy(self, _: Slices) -> None:
        for target, source in self._copies:
            target[...] = source

    def lowerer(self, x: Operand) -> Step:
        """Fills `lowered` from some planes of a block's cells."""
        return in_turn([*[x.loader(*tile) for tile in self._tiles], self._copy])

    def results(self) -> np.ndarray:
        """A new array (groups, positions, filters, width)."""
        return scratch.empty(self._shape, self.lowered.dtype)

    def true(self, rows: np.ndarray) -> np.ndarray:
        """The true windows among these results, as (batch, groups, filters, *positions)."""
        group, position, member, _ = (stride // rows.itemsize for stride in rows.strides)
        shape = (self.columns[0], len(rows), rows.shape[2], rows.shape[1], *self.columns[1:])
        return strided_view(rows, shape, (self.steps[0], group, member, position, *self.steps[1:]))

    def cut(self, results: np.ndarray) -> list[np.ndarray]:
        """Results as stacks of matrices, one for each of `tiles`."""
        groups, width = len(results), results.shape[-1]
        return [
            results[:, start : start + number * length].reshape(groups, number, -1, width)
            for start, number, length, _, _ in self.bands
        ]


def batches(
    x: Operand, filters: int, window: Window, block: Blocking
) -> Iterator[tuple[LoweredTile, list[tuple[Slices, Slices]], list[Slices]]]:
    """Scratch, with the places in space and the (batch, groups) of the blocks that it serves."""
    shape, dtype = x.array.shape, accumulator(x.dtype)
    for section in _sections(window, block):
        for counts, planes in alike_blocks(shape[:2], (block.columns[0], block.groups)):
            yield LoweredTile((*counts, shape[2]), filters, dtype, section, block), section.places, list(planes)
