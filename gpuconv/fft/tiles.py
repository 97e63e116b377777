"""One block of results by overlap-save: a tile's circular correlation is right wherever no window wraps around."""

from collections.abc import Sequence
from math import prod

import numpy as np

from gpuconv.cpu.blocks import at, widened
from gpuconv.cpu.conv.operands import Operand
from gpuconv.cpu.replay import assign, do
from gpuconv.fft.library import Block, Code, Factor, Library, Term
from gpuconv.fft.pieces import pieces_of
from gpuconv.fft.tiling import TILE_BYTES, Tiling
from gpuconv.fft.values import ORDINARY
from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.window import Window, ceil_div

_FEW_CELLS = 1 << 16  # up to which several channels are multiplied in one call


class Tiles:
    """Serves the blocks that share their groups and filters, and so the kernel's spectra."""

    def __init__(self, library: Library, window: Window, tiling: Tiling, dtype: DType) -> None:
        self._library, self._tiling = library, tiling
        whole = all(cut.positions == axis.positions for axis, cut in zip(window, tiling.cuts))
        size = prod(cut.length for cut in tiling.cuts) * dtype.itemsize
        self._is_cramped = whole and size > TILE_BYTES and library.on_host  # so spectra are not kept
        self._kept: dict[tuple[Code | None, int, Box], Array] = {}

    def _copy(self, array: Array, dtype: DType) -> Array:
        assign(copy := self._library.empty(array.shape, dtype), array)
        return copy

    def _add_products(self, total: list[Array], inputs: Array, kernels: Array) -> None:
        """`total` starts empty, and then holds one array. `inputs` may be overwritten."""
        xp, channels, filters = self._library.xp, inputs.shape[3], kernels.shape[2]
        like, dtype = self._library.empty_like, widened(inputs.dtype) if self._tiling.long_sum else inputs.dtype
        together = max(_FEW_CELLS * channels // (inputs.size * filters), 1)
        for first in range(0, channels, together):
            some = inputs[:, :, :, first : first + together]
            terms = some if filters == 1 else like(some, some.dtype, (*some.shape[:2], filters, *some.shape[3:]))
            do(xp.multiply, some, kernels[:, :, :, first : first + together], terms)
            if terms.shape[3] > 1 or (not total and terms.dtype != dtype):
                do(xp.sum, terms, 3, dtype, terms := like(terms[:, :, :, 0], dtype))
            else:
                terms = terms[:, :, :, 0]
            if total:
                do(xp.add, total[0], terms, total[0])
            else:
                total.append(terms)
            del terms

    def _inverse(self, total: list[Array], positions: Box, dtype: DType) -> Array:
        """Empties `total`, so that no reference here keeps the spectrum alive."""
        if self._tiling.long_sum:
            narrow = np.promote_types(dtype, "c8") if self._tiling.axes else dtype
            total.append(self._library.empty_like(total[0], narrow))
            assign(total[1], total.pop(0))
        tiles = self._library.inverse(total.pop(), self._tiling, dtype)
        if tiles.shape[3] > 1:
            tiles = self._copy(self._library.xp.moveaxis(tiles, 3, -2), dtype)
            tiles = tiles.reshape(*tiles.shape[:-2], -1)
        else:
            tiles = tiles[:, :, :, 0]
        return tiles[..., *[slice(len(part)) for part in positions]]

    def sums(self, block: Block, terms: Sequence[Term], counting: DType | None = None) -> Array | None:
        """The sum of the terms' correlations, or None if the windows hold only padding.

        Codes that count are taken unscaled, in the dtype `counting`.
        """
        library, tiling, (x, w), total = self._library, self._tiling, block[:2], list[Array]()
        if counting:
            x, w = (Factor(Operand(each.operand.array, counting), ORDINARY) for each in (x, w))
        repeats = ceil_div(len(block.positions[-1]), tiling.cuts[-1].positions)
        for piece in pieces_of(block.window, tiling.cuts, block.positions, library.on_host):
            for first in range(0, x.operand.array.shape[2], tiling.planes[3]):
                channels = np.s_[:, :, first : first + tiling.planes[3]]
                for x_code, w_code in terms:
                    if (key := (w_code, first, piece.taps)) not in self._kept:
                        if len(self._kept) >= tiling.kept:
                            self._kept.clear()
                        self._kept[key] = library.kernel_spectrum(w.part(*channels, *at(*piece.taps)), w_code, tiling)
                    self._add_products(
                        total,
                        library.input_spectrum(x.part(*channels), x_code, tiling, piece, repeats),
                        self._kept[key],
                    )
        if self._is_cramped:
            self._kept.clear()
        return self._inverse(total, block.positions, x.operand.dtype) if total else None
