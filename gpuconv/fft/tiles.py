"""One block of results by overlap-save: a tile's circular correlation is right wherever no window wraps around.

Spectra have the axes (images, groups, filters, channels, *space), with one more before the last for a run of tiles.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from math import prod

import numpy as np

from gpuconv.cpu.blocks import at, widened
from gpuconv.cpu.conv.operands import Operand
from gpuconv.cpu.replay import assign, do
from gpuconv.cpu.tiles.padded import restrided
from gpuconv.fft import folded
from gpuconv.fft.library import Library
from gpuconv.fft.pieces import Piece, copy_cells, pieces_of
from gpuconv.fft.tiling import TILE_BYTES, Cut, Tiling
from gpuconv.fft.values import Code, encode, scale
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.window import Window, ceil_div

_FEW_CELLS = 1 << 16  # up to which several channels are multiplied in one call


@lru_cache(maxsize=256)
def _transformed(cuts: tuple[Cut, ...]) -> tuple[list[tuple[int, Cut]], float]:
    """Those axes, last first, and their cells. Only the first is halved for real data."""
    axes = zip([-1, *range(-3, -9, -1)], cuts[::-1])
    found = [(axis, cut) for axis, cut in axes if cut.taps > 1]
    return found, float(prod(cut.length for _, cut in found))


class Tiles:
    """Serves one block of groups and filters, of a weight (groups, filters, channels, *taps)."""

    def __init__(self, library: Library, w: Operand, shifts: Array | None, window: Window, tiling: Tiling) -> None:
        self._library, self._w, self._shifts, self._window, self._tiling = library, w, shifts, window, tiling
        self._axes, self._cells = _transformed(tiling.cuts)
        whole = all(cut.positions == axis.positions for axis, cut in zip(window, tiling.cuts))
        self._is_cramped = whole and self._cells * w.dtype.itemsize > TILE_BYTES  # so spectra are not kept
        self._kept: dict[tuple[Code | None, int, Box], Array] = {}
        self.found: Array = None if library.on_host else library.zeros([1], np.dtype("u4"))  # a NaN or infinity so far

    def _load(self, code: Code | None, cells: Array, out: Array) -> None:
        if code is None:
            assign(out, cells)
        elif self._library.kernels:
            self._library.kernels.clean(cells, self.found, out)
        else:
            encode(code, self._w.dtype, cells, out)

    def _coded(self, code: Code, dtype: DType, cells: Array) -> Array:
        self._load(code, cells, coded := self._library.xp.empty(cells.shape, dtype))
        return coded

    def _forward(self, array: Array, axis: int, overwrite: bool = True) -> Array:
        if self._tiling.columns:
            return folded.forward(array, self._tiling.columns, overwrite)
        return self._library.forward(array, axis, overwrite)

    def _copy(self, array: Array, dtype: DType) -> Array:
        assign(copy := self._library.empty(array.shape, dtype), array)
        return copy

    def _padded(self, array: Array, axis: int, length: int, place: slice) -> Array:
        shape = list(array.shape)
        shape[axis] = length
        padded = self._library.zeros(shape, array.dtype)
        assign(padded[..., place, *[slice(None)] * (-1 - axis)], array)
        return padded

    def _kernel(self, code: Code | None, cells: Array, dtype: DType, scaled: bool) -> Array:
        """The inverse transform, since that correlates. An axis is padded only when its turn comes."""
        library, xp, is_folded = self._library, self._library.xp, bool(self._tiling.columns)
        self._load(code, cells, array := library.empty(cells.shape, dtype))
        if scaled and self._shifts is not None:
            scale(library, array, self._shifts, -1)
        if dtype.kind == "c" and self._w.conjugate != is_folded:
            do(xp.conjugate, array, array)
        do(xp.multiply, array, library.gain(self._cells), array)
        array = array[None, ..., None, :]
        for axis, cut in self._axes:
            array = self._padded(array, axis, cut.length, slice(0, array.shape[axis] * cut.dilation, cut.dilation))
            if array.dtype.kind == "c" and not is_folded:
                array = library.inverse(array, axis)
            else:  # the conjugate of the conjugate's forward transform
                array = self._forward(array, axis)
                do(xp.conjugate, array, array)
        return array

    def _input(self, x: Operand, code: Code | None, piece: Piece, repeats: int, shifts: Array) -> Array:
        library, last = self._library, self._tiling.cuts[-1]
        tile = (library.empty if piece.is_full else library.zeros)((*x.array.shape[:3], *piece.shape), x.dtype)
        for move in piece.moves:
            if np.ndarray not in map(type, move[1]):
                self._load(code, x.array[..., *move[1]], tile[..., *move[0]])
            else:
                do(copy_cells, tile, x.array, move, code and partial(self._coded, code, x.dtype))
        if shifts is not None:
            scale(library, tile, shifts, -1)
        if x.conjugate:
            do(library.xp.conjugate, tile, tile)
        if repeats == 1:
            tile = tile[:, :, None, ..., None, :]
        else:
            view = restrided if library.on_host else library.xp.lib.stride_tricks.as_strided
            strides = (*tile.strides[:-1], last.positions * last.stride * tile.itemsize, tile.itemsize)
            tile = view(tile, (*tile.shape[:-1], repeats, last.length), strides)[:, :, None]
        for axis, cut in self._axes:
            if axis < -1 and (place := piece.places[axis + 1]):
                tile = self._padded(tile, axis, cut.length, place)
            tile = self._forward(tile, axis, repeats == 1)
        return tile

    def _add_products(self, total: Array | None, inputs: Array, kernels: Array) -> Array:
        """`inputs` may be overwritten."""
        xp, channels, filters = self._library.xp, inputs.shape[3], kernels.shape[2]
        empty, dtype = self._library.empty, widened(inputs.dtype) if self._tiling.long_sum else inputs.dtype
        together = max(_FEW_CELLS * channels // (inputs.size * filters), 1)
        for first in range(0, channels, together):
            some = inputs[:, :, :, first : first + together]
            terms = some if filters == 1 else empty((*some.shape[:2], filters, *some.shape[3:]), some.dtype)
            do(xp.multiply, some, kernels[:, :, :, first : first + together], terms)
            if terms.shape[3] > 1 or (total is None and terms.dtype != dtype):
                do(xp.sum, terms, 3, dtype, terms := empty(terms[:, :, :, 0].shape, dtype))
            else:
                terms = terms[:, :, :, 0]
            if total is None:
                total = terms
            else:
                do(xp.add, total, terms, total)
            del terms
        return total

    def _inverse(self, array: Array, positions: Box, dtype: DType) -> Array:
        """Each axis is cut down to its true windows before the next is transformed."""
        if self._tiling.long_sum:
            array = self._copy(array, np.promote_types(dtype, "c8") if self._axes else dtype)
        for axis, cut in reversed(self._axes):
            is_real = dtype.kind != "c" and axis == self._axes[0][0]
            if self._tiling.columns:
                array = folded.inverse(array, cut.length, is_real)
            else:
                array = self._library.inverse(array, axis, cut.length if is_real else None)
            array = array[..., : cut.positions * cut.stride : cut.stride, *[slice(None)] * (-1 - axis)]
        if array.shape[-2] > 1:
            array = self._copy(array, array.dtype)
        return array.reshape(*array.shape[:-2], -1)[..., *[slice(len(part)) for part in positions]]

    def sums(
        self,
        x: Operand,
        positions: Box,
        codes: Sequence[tuple[Code | None, Code | None]],
        shifts: Array | None = None,
        counting: DType | None = None,
    ) -> Array | None:
        """The sum of the correlations of each pair of codes, or None if the windows hold only padding.

        `shifts` scale `x`. Codes that count are taken unscaled, in the dtype `counting`.
        """
        cuts, total = self._tiling.cuts, None
        x, repeats = Operand(x.array, counting) if counting else x, ceil_div(len(positions[-1]), cuts[-1].positions)
        for piece in pieces_of(self._window, cuts, positions, self._library.on_host):
            for first in range(0, x.array.shape[2], self._tiling.planes[3]):
                channels = np.s_[:, :, first : first + self._tiling.planes[3]]
                for x_code, w_code in codes:
                    if (key := (w_code, first, piece.taps)) not in self._kept:
                        if len(self._kept) >= self._tiling.kept:
                            self._kept.clear()
                        taps = self._w.array[*channels, *at(*piece.taps)]
                        self._kept[key] = self._kernel(w_code, taps, x.dtype, scaled=not counting)
                    cells = x.part(*channels)
                    total = self._add_products(
                        total, self._input(cells, x_code, piece, repeats, shifts), self._kept[key]
                    )
        if self._is_cramped:
            self._kept.clear()
        return None if total is None else self._inverse(total, positions, x.dtype)
