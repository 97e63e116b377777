"""Tiles of positions and their patches in shared memory: the planning side of kernels/patch/patch.cuh."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import islice, product
from math import gcd, inf, prod
from operator import ge
from typing import Any

import numpy as np

from gpuconv.geometry.boxes import dense_strides, even_length
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Padding, Shape, ceil_div, round_up
from gpuconv.gpu.common.destination import Destination
from gpuconv.gpu.common.matrix import SECTOR, Matrix
from gpuconv.gpu.cost import Phase, Work, seconds
from gpuconv.gpu.plan import Template
from gpuconv.gpu.shared_layout import Access, Layout, best_padded, solve

VECTOR_BYTES = 16
_PRICED_TILES = 6


class Loading(Enum):
    copy = auto()
    full_gather = auto()
    gather = auto()


@dataclass(frozen=True)
class Patch:
    """For `tile` positions (batch first) of `windows`, whose rows are positions and columns (tap, channel)."""

    windows: Matrix
    dtype: DType  # in shared memory
    tile: Shape
    vectors: int  # CHANNEL_VECTORS in k_order.cuh
    pixels: int = 1
    spare_cells: int = 0  # after each vector's last, for the kernel's own use. A multiple of 8 keeps the banks.
    padded: bool = False  # if not, it is taken to have no bank conflicts, which is quicker to work out

    @property
    def vector_size(self) -> int:
        return VECTOR_BYTES // self.dtype.itemsize

    @property
    def chunk_size(self) -> int:
        """Elements in one cell."""
        return self.vectors * self.vector_size

    @property
    def taps(self) -> Shape:
        """In cells."""
        *outer, last = self.windows.columns.dimension.extents
        return (*outer, ceil_div(last, self.pixels))

    @cached_property
    def _strides(self) -> Shape:
        *outer, last = self.windows.rows.cells
        strides = (1, *outer, last // self.pixels)
        return tuple(stride if count > 1 else 1 for stride, count in zip(strides, self.tile))

    @cached_property
    def _pairs(self) -> bool:
        """Whether a 16-bit NCHW array can be read two cells at a time, as aligned 32-bit words, in every tile."""
        windows, tensor = self.windows, self.windows.tensor
        return (
            self.pixels == 1
            and tensor.dtype == self.dtype
            and self.dtype.itemsize == 2
            and tensor.vector(-1) > 1
            and windows.guarded.modes[-1] is Padding.zeros
            and (self._strides[-1] == 1 or self._strides[-1] % 2 == 0)
            and (self.tiles[-1] == 1 or self.tile[-1] * windows.rows.cells[-1] % 2 == 0)
        )

    @cached_property
    def _bounds(self) -> tuple[Shape, Shape]:
        """On each spatial axis, the first cell and the one past the last, from the first window's first tap."""
        reaches = [(taps - 1) * step for taps, step in zip(self.taps, self.windows.columns.cells)]
        first = [min(0, reach) for reach in reaches]
        stop = [(n - 1) * step + max(0, reach) + 1 for n, step, reach in zip(self.tile[1:], self._strides[1:], reaches)]
        if self._pairs:
            first[-1] -= (self.windows.start[-1] + first[-1]) % 2
            stop[-1] += (self.windows.start[-1] + stop[-1]) % 2
        return tuple(first), tuple(stop)

    @property
    def _first(self) -> Shape:
        return self._bounds[0]

    @cached_property
    def extents(self) -> Shape:
        return (self.tile[0], *(stop - first for first, stop in zip(*self._bounds)))

    @property
    def cells(self) -> int:
        return prod(self.extents)

    @property
    def _shape(self) -> Shape:
        """In shared memory, counting vectors: (vector, image, outer axes..., phase, cell of a phase)."""
        phases = self._strides[-1]
        return (self.vectors, *self.extents[:-1], phases, ceil_div(self.extents[-1], phases))

    @cached_property
    def _layout(self) -> Layout:
        shape, lane = self._shape, np.arange(8)
        if not self.padded:
            return Layout(dense_strides(shape, range(len(shape))), (1, 1))
        # Neighbouring threads store neighbouring cells or, in a copy, the vectors of one cell first.
        stores = np.zeros((len(shape), 8), np.int64)
        cell, stores[0] = divmod(lane, self.vectors if self.loading is Loading.copy else 1)
        stores[-1], stores[-2] = divmod(cell * (2 if self._pairs and shape[-2] > 1 else 1), shape[-2])
        # ldmatrix reads one vector for each of eight successive positions.
        reads = np.zeros((len(shape), prod(self.tile)), np.int64)
        *outer, reads[-1] = np.indices(self.tile).reshape(len(self.tile), -1)
        reads[1:-2] = [position * stride for position, stride in zip(outer, self._strides)]
        return solve(shape, VECTOR_BYTES, VECTOR_BYTES, Access(stores.T, VECTOR_BYTES), Access(reads.T, VECTOR_BYTES))

    @property
    def _pitches(self) -> tuple[int, Shape, int]:
        """In vectors: of a phase, of each axis, and from one vector of a cell to the next."""
        vector, *outer, phase, last = self._layout.pitches
        return phase, (*outer, last), vector + self.spare_cells

    @property
    def read_conflicts(self) -> float:
        return self._layout.conflicts[1]

    @property
    def nbytes(self) -> int:
        return self._pitches[2] * self.vectors * VECTOR_BYTES

    @property
    def tiles(self) -> Shape:
        return tuple(map(ceil_div, self.windows.rows.dimension.shape, self.tile))

    @property
    def source(self) -> Template:
        """Always guarded, since a tile may overhang the array."""
        return self.windows.guarded.type

    @cached_property
    def _piece(self) -> int:
        """The adjacent channels that one aligned access can take."""
        return gcd(self.windows.columns.dimension.count, self.windows.tensor.vector(1), self.vector_size)

    @property
    def _pieces(self) -> int:
        """Of a cell, in a copy."""
        return self.chunk_size // self._piece

    @cached_property
    def loading(self) -> Loading:
        channels = self.windows.columns.dimension.count
        if self.pixels == 1 and self.windows.tensor.dtype == self.dtype and self._piece > 1:
            return Loading.copy
        return Loading.gather if channels % (self.chunk_size // self.pixels) else Loading.full_gather

    @property
    def reach(self) -> int:
        """Like `Matrix.reach`, with the overhang of the last tiles."""
        strides = (self.windows.rows.plain, *self.windows.tensor.strides[2:])
        overhang = sum(2 * extent * abs(stride) for extent, stride in zip(self.extents, strides))
        return self.windows.reach + overhang + self.chunk_size * abs(self.windows.columns.plain)

    @property
    def _l2_bytes(self) -> int:
        tensor = self.windows.tensor
        channels = min(self.chunk_size, self.windows.columns.dimension.count)
        *outer, last = map(
            min, (*self.extents[:-1], self.extents[-1] * self.pixels), (tensor.shape[0], *tensor.shape[2:])
        )
        if abs(tensor.strides[1]) == 1 and abs(tensor.strides[-1]) > channels:
            return prod(outer) * last * round_up(channels * tensor.dtype.itemsize, SECTOR)
        line = last * tensor.dtype.itemsize * max(1, min(abs(tensor.strides[-1]), SECTOR))
        lines = prod(outer) * (1 if abs(tensor.strides[1]) == 1 else channels)
        return lines * (line + SECTOR * (last < tensor.shape[-1]))

    def phase(self, threads: int) -> Phase:
        """The work of loading it."""
        vectors = self.cells * self.vectors / 32  # accesses of whole warps
        stores = 4 * vectors * self._layout.conflicts[0]
        if self.loading is Loading.copy:
            return Phase(
                (self.cells / 2 + 2 * self._runs(threads)[1]) * self._pieces,
                0,
                stores + self._l2_bytes / 128 * (1 if self._piece == self.vector_size else 3),
                self._l2_bytes,
                1,
            )
        # See `gather_cells`: a warp takes a batch at a time, and waits for it.
        batch_vectors = next(count for count in (4, 3, 2, 1) if self.vectors % count == 0)
        batch_cells, sides = 32 // self.vector_size // batch_vectors, 1 + self._pairs
        batches = ceil_div(self.cells, 32 * sides * batch_cells) * self.vectors // batch_vectors
        per_load = 2 + sides + 1.5 * (self.loading is Loading.gather)
        per_batch = batch_cells * (25 + 15 * self.pixels + per_load * batch_vectors * self.vector_size)
        tensor, channels = self.windows.tensor, min(self.chunk_size, self.windows.columns.dimension.count * self.pixels)
        sectors = min(32, abs(tensor.strides[-1]) * self.pixels * sides * tensor.dtype.itemsize) + 1  # of a load
        wavefronts = stores + self.cells * channels / 32 / sides * max(1, sectors / 4) + self._l2_bytes / 128
        round_trips = ceil_div(batches, threads // 32) * (1 + per_batch / 400)
        return Phase(batches * per_batch, 0, wavefronts, self._l2_bytes, round_trips)

    def writes_vectors(self, to: Destination) -> bool:
        """Whether a tile's results can be written 16 bytes at a time."""
        if to.along_n or not to.whole_vectors:
            return to.whole_vectors
        # Runs of positions must not cross a gap in the tile, nor start between two vectors.
        run = 1
        for length, limit in zip(reversed(self.tile), reversed(to.m.shape)):
            if length != limit:
                vector = VECTOR_BYTES // to.out.dtype.itemsize
                return run * length % vector == 0 and run * limit % vector == 0
            run *= length
        return True

    def written_bytes(self, to: Destination, columns: int) -> int:
        """Of the sectors that a tile's results touch."""
        lines = 0 if to.along_n else prod(self.tile[:-1]) if self.tile[-1] < to.m.extents[-1] else 1
        cut = lines * SECTOR // (2 if self.writes_vectors(to) else 1)
        return columns * (prod(self.tile) * to.out.dtype.itemsize + cut)

    def k_offsets(self, count: int) -> list[int]:
        """In bytes, for each K vector. Those past the last are padding, and repeat the first."""
        phase_pitch, pitches, vector = self._pitches
        offsets = []
        for tap in product(*map(range, self.taps)):
            *outer, last = (t * step - first for t, step, first in zip(tap, self.windows.columns.cells, self._first))
            column, phase = divmod(last, self._strides[-1])
            start = sum(cell * pitch for cell, pitch in zip(outer, pitches[1:])) + phase * phase_pitch + column
            offsets += [(start + index * vector) * VECTOR_BYTES for index in range(self.vectors)]
        return offsets + offsets[:1] * (count - len(offsets))

    def tiling_params(self) -> dict[str, Any]:
        steps = (*self._strides[:-1], 1)
        return {
            "tiles": self.tiles,
            "extent": self.tile,
            "limit": self.windows.rows.dimension.shape,
            "pitch": [step * pitch * VECTOR_BYTES for step, pitch in zip(steps, self._pitches[1])],
            "positions": prod(self.tile),
        }

    def _runs(self, threads: int) -> tuple[int, int]:
        """`leap` and `runs` in patch.cuh: as many runs as the threads can take at once. A signal has no rows."""
        rows = self.extents[-2] if len(self.extents) > 2 else 1
        leap = even_length(rows, max(1, threads * rows // (self.cells * self._pieces)))
        return leap, self.cells // rows * leap

    def params(self, threads: int) -> dict[str, Any]:
        phase_pitch, pitches, vector = self._pitches
        return {
            "extent": self.extents,
            **dict(zip(("leap", "runs"), self._runs(threads))),
            "piece": self._piece,
            "phases": self._strides[-1],
            "batch": self.windows.rows.dimension.count,
            "channels": self.windows.columns.dimension.count,
            "first": self._first,
            "pitch": [pitch * VECTOR_BYTES for pitch in pitches],
            "phase_pitch": phase_pitch * VECTOR_BYTES,
            "vector_pitch": vector * VECTOR_BYTES,
            "cells": self.cells,
            "pair_pitch": self._pairs * (phase_pitch if self._strides[-1] > 1 else 1) * VECTOR_BYTES,
        }


def _tile_shapes(limits: Shape, room: int, multiple: int) -> Iterator[Shape]:
    *outer, limit = limits
    lengths = {min(limit, room)} | {n for n in (2, 4, 8, 16, 32, 64, 128) if outer and n < min(limit, room)}
    even = {even_length(limit, length) for length in lengths}
    for length in even | {round_up(n, multiple) for n in even if n > 1}:
        if length <= room:
            for rest in _tile_shapes(tuple(outer), room // length, 2) if outer else [()]:
                yield (*rest, length)


def best_tiled(
    patch: Patch, positions: int, fits: Callable[[Patch], bool], work: Callable[[Patch], Work], step: int = 0
) -> Patch | None:
    """`patch` with the best tile of at most so many positions. Only the least wasteful few are priced.

    The kernel multiplies all those positions or, given a `step`, only as many steps as the tile needs.
    """
    limits, strides = patch.windows.rows.dimension.shape, (1, *patch.windows.rows.cells)
    spans = (1, *(abs(step) * (taps - 1) + 1 for taps, step in zip(patch.taps, patch.windows.columns.cells)))
    cut_cells = 0 if patch.loading is Loading.copy else SECTOR // patch.dtype.itemsize

    def waste(tile: Shape) -> int:
        """The positions that are multiplied and the cells that are loaded, with the sectors that rows cut."""
        *outer, last = ((n - 1) * stride + span for n, stride, span in zip(tile, strides, spans))
        cells = prod(outer) * (last + cut_cells * (tile[-1] < limits[-1]))
        return prod(map(ceil_div, limits, tile)) * (
            2 * (round_up(prod(tile), step) + 2 * step if step else positions) + cells
        )

    rooms = (positions, positions * 3 // 4, positions // 2) if step else (positions,)
    shapes = (tile for room in rooms for tile in _tile_shapes(limits, room, 8))
    tiles = {tile for tile in shapes if tile[0] == 1 or all(map(ge, tile[1:], limits[1:]))}
    fitting = filter(fits, (replace(patch, tile=tile) for tile in sorted(sorted(tiles), key=waste)))

    def pad(patch: Patch) -> Patch | None:
        return padded if fits(padded := replace(patch, padded=True)) else None

    priced = list(islice(fitting, _PRICED_TILES))
    if cut_cells and limits[-1] * patch.dtype.itemsize < 4 * SECTOR:
        # Parts of rows this short are mostly cut sectors, so rows are cut only to save tiles.
        whole = min((prod(x.tiles) for x in priced if x.tiles[-1] == 1), default=inf)
        priced = [x for x in priced if x.tiles[-1] == 1 or prod(x.tiles) < whole]
    return next(iter(best_padded(priced, lambda patch: seconds(work(patch)), pad)), None)
