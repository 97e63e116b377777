"""Tiles of positions and their patches in shared memory: the planning side of kernels/patch/patch.cuh."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import product
from math import gcd, prod
from operator import ge
from typing import Any

from gpuconv.geometry.boxes import pieces
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Padding, Shape, ceil_div, round_up
from gpuconv.gpu.common.matrix import SECTOR, Matrix
from gpuconv.gpu.plan import Template

VECTOR_BYTES = 16  # bytes
_BANK_VECTORS = 8  # cells that cover the banks once


class Loading(Enum):
    copy = auto()
    full_gather = auto()
    gather = auto()


def _congruent(least: int, step: int, residue: int) -> int:
    """The first pitch from `least` at which `step` pitches advance through the banks as `residue` cells do."""
    return next((n for n in range(least, least + _BANK_VECTORS) if (n * step - residue) % _BANK_VECTORS == 0), least)


@dataclass(frozen=True)
class Patch:
    """For `tile` positions (batch first) of `windows`, whose rows are positions and columns (tap, channel)."""

    windows: Matrix
    dtype: DType  # in shared memory
    tile: Shape
    vectors: int  # CHANNEL_VECTORS in k_order.cuh
    pixels: int = 1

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

    def _straddled(self, axis: int) -> int:
        """The banks that a step along `axis` must advance; 0 if no eight positions read together span a step."""
        return prod(self.tile[axis + 1 :]) % _BANK_VECTORS if self.tile[axis] > 1 else 0

    @cached_property
    def _pitches(self) -> tuple[int, Shape, int]:
        """In cells: of a run, of each axis, and of a vector. Successive positions fall in successive banks."""
        runs = self._strides[-1]
        run = ceil_div(self.extents[-1], runs)
        if runs > 1:
            # Threads side by side store successive cells, or with channels innermost, each cell's vectors first.
            together = _BANK_VECTORS // (self.vectors if self.windows.tensor.strides[1] == 1 else 1)
            run = _congruent(run, 1, max(1, together // runs))
        pitches, filled = [1], run * runs
        for axis in reversed(range(len(self.tile) - 1)):
            inner = self._straddled(axis)
            pitches.insert(0, _congruent(filled, self._strides[axis], inner) if inner else filled)
            filled = pitches[0] * self.extents[axis]
        return run, tuple(pitches), _congruent(filled, 1, _BANK_VECTORS // self.vectors)

    @property
    def conflicts(self) -> float:
        """The slowdown where no pitch keeps successive positions in different banks across a line's end."""
        steps = zip(map(self._straddled, range(len(self.tile) - 1)), self._strides, self._pitches[1])
        misses = (inner and (step * pitch - inner) % _BANK_VECTORS for inner, step, pitch in steps)
        return 1.3 if any(misses) else 1.0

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
    def loading(self) -> Loading:
        tensor, channels = self.windows.tensor, self.windows.columns.dimension.count
        if self.pixels == 1 and tensor.dtype == self.dtype and gcd(channels, tensor.vector(1)) == self.vector_size:
            return Loading.copy
        return Loading.gather if channels % (self.chunk_size // self.pixels) else Loading.full_gather

    def round_trips(self, threads: int) -> int:
        """How many times loading it makes a thread wait for memory."""
        if self.loading is Loading.copy:
            return 0
        return ceil_div(self.cells * self.chunk_size, 32 * threads * (1 + self._pairs))

    @property
    def reach(self) -> int:
        """Like `Matrix.reach`, with the overhang of the last tiles."""
        strides = (self.windows.rows.plain, *self.windows.tensor.strides[2:])
        overhang = sum(2 * extent * abs(stride) for extent, stride in zip(self.extents, strides))
        return self.windows.reach + overhang + self.chunk_size * abs(self.windows.columns.plain)

    @property
    def traffic(self) -> float:
        """Bytes that loading it takes from the cache."""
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

    @property
    def instructions(self) -> int:
        """Of all threads, to load it."""
        if self.loading is Loading.copy:
            return self.cells * self.vectors * 35
        return self.cells * (18 + self.vectors * 22 if self._pairs else 35 + self.vectors * 6 + self.chunk_size * 4)

    def k_offsets(self, count: int) -> list[int]:
        """In bytes, for each K vector. Those past the last are padding, and repeat the first."""
        run, pitches, vector = self._pitches
        offsets = []
        for tap in product(*map(range, self.taps)):
            *outer, last = (t * step - first for t, step, first in zip(tap, self.windows.columns.cells, self._first))
            column, phase = divmod(last, self._strides[-1])
            start = sum(cell * pitch for cell, pitch in zip(outer, pitches[1:])) + phase * run + column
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

    def params(self) -> dict[str, Any]:
        run, pitches, vector = self._pitches
        return {
            "extent": self.extents,
            "phases": self._strides[-1],
            "batch": self.windows.rows.dimension.count,
            "channels": self.windows.columns.dimension.count,
            "first": self._first,
            "pitch": [pitch * VECTOR_BYTES for pitch in pitches],
            "phase_pitch": run * VECTOR_BYTES,
            "vector_pitch": vector * VECTOR_BYTES,
            "cells": self.cells,
            "pair_pitch": self._pairs * (run if self._strides[-1] > 1 else 1) * VECTOR_BYTES,
        }


def _tile_shapes(limits: Shape, room: int, multiple: int) -> Iterator[Shape]:
    *outer, limit = limits
    lengths = {min(limit, room)} | {n for n in (2, 4, 8, 16, 32, 64, 128) if outer and n < min(limit, room)}
    even = {len(pieces(limit, length)[0]) for length in lengths} if limit < 1 << 16 else lengths
    for length in even | {round_up(n, multiple) for n in even if n > 1}:
        if length <= room:
            for rest in _tile_shapes(tuple(outer), room // length, 2) if outer else [()]:
                yield (*rest, length)


def tilings(patch: Patch, positions: int) -> Iterator[Patch]:
    """`patch` with various tiles of at most so many positions."""
    limits = patch.windows.rows.dimension.shape
    for tile in sorted(set(_tile_shapes(limits, positions, 8))):
        if tile[0] == 1 or all(map(ge, tile[1:], limits[1:])):
            yield replace(patch, tile=tile)
