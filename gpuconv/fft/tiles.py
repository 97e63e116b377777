"""One block of results by overlap-save: a tile's circular correlation is right wherever no window wraps around.

Spectra have the axes (images, groups, filters, channels, *space), with one more before the last for a run of tiles.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from math import prod

import numpy as np

from gpuconv.cpu.blocks import at, widened, within
from gpuconv.cpu.conv.operands import Operand
from gpuconv.cpu.tiles.axes import TileAxis, real_taps, tile_axis
from gpuconv.cpu.tiles.padded import in_space, is_empty, outer
from gpuconv.fft.library import Library
from gpuconv.fft.tiling import Cut, Tiling
from gpuconv.fft.values import Code, scale
from gpuconv.geometry.boxes import Box, pieces
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.window import Axis, Window, ceil_div

_FEW_CELLS = 1 << 16  # up to which several channels are multiplied in one call


@lru_cache(maxsize=64)
def _line(axis: Axis, cut: Cut, positions: range, taps: range) -> TileAxis:
    first = positions.start * axis.stride + taps.start * axis.dilation - axis.before
    length = min(cut.covered(len(positions), len(taps)), _run_length(cut, len(positions)))
    return tile_axis(Axis(axis.size, 1, cut.step, 1, -first, 0, length, axis.mode), range(length), range(1))


def _run_length(cut: Cut, positions: int) -> int:
    """Of the overlapping tiles for so many positions."""
    return (ceil_div(positions, cut.positions) - 1) * cut.positions * cut.stride + cut.length


class Tiles:
    """Serves one block of groups and filters, of a weight (groups, filters, channels, *taps)."""

    def __init__(self, library: Library, w: Operand, shifts: Array | None, window: Window, tiling: Tiling) -> None:
        self._library, self._w, self._shifts, self._window, self._tiling = library, w, shifts, window, tiling
        *others, last = tiling.cuts
        # Those that are transformed, last first. Only that one is halved for real data.
        self._axes = [(axis, cut) for axis, cut in [(-1, last), *zip(range(-3, -9, -1), others[::-1])] if cut.taps > 1]
        self._kept: dict[tuple[Code | None, Box], Array] = {}

    def _coded(self, code: Code | None, cells: Array) -> Array:
        return cells if code is None else code(self._library.xp, cells.astype(self._w.dtype, copy=False))

    def _kernel(self, code: Code | None, box: Box, dtype: DType, scaled: bool) -> Array:
        """The inverse transform, since that correlates. An axis is padded only when its turn comes."""
        library, cells = self._library, self._w.array[:, :, *at(*box)]
        array = library.empty(cells.shape, dtype)
        array[...] = self._coded(code, cells)
        if scaled and self._shifts is not None:
            scale(library.xp, array, -self._shifts)
        if self._w.conjugate:
            library.xp.conjugate(array, out=array)
        array *= (
            float(prod(cut.length for _, cut in self._axes)) ** 2
        )  # undoes this transform's factor, and the input's
        array = array[None, ..., None, :]
        for axis, cut in self._axes:
            shape = list(array.shape)
            count, shape[axis] = shape[axis], cut.length
            padded = library.zeros(shape, array.dtype)
            padded.swapaxes(axis, -1)[..., : count * cut.dilation : cut.dilation] = array.swapaxes(axis, -1)
            del array
            array = library.transform(padded, axis, inverse=True)
        return array

    def _input(self, x: Operand, code: Code | None, lines: Sequence[TileAxis], positions: Box, shifts: Array) -> Array:
        xp, cuts = self._library.xp, self._tiling.cuts
        tile = self._library.zeros((*x.array.shape[:3], *map(_run_length, cuts, map(len, positions))), x.dtype)
        for move in product(*[line.moves for line in lines]):
            (target, to), (source, of) = outer(tile, [m[0] for m in move]), outer(x.array, [m[1] for m in move])
            target[to] = self._coded(code, source[of])
            del target  # which would keep the tile
        if shifts is not None:
            scale(xp, tile, -shifts)
        if x.conjugate:
            xp.conjugate(tile, out=tile)
        last, repeats = cuts[-1], ceil_div(len(positions[-1]), cuts[-1].positions)
        if repeats == 1:
            tile = tile[:, :, None, ..., None, :]
        else:
            strides = (*tile.strides[:-1], last.positions * last.stride * tile.itemsize, tile.itemsize)
            tile = xp.lib.stride_tricks.as_strided(tile, (*tile.shape[:-1], repeats, last.length), strides)[:, :, None]
        for axis, _ in self._axes:
            tile = self._library.transform(tile, axis, inverse=False, overwrite=repeats == 1)
        return tile

    def _add_products(self, total: Array | None, inputs: Array, kernels: Array) -> Array:
        """`inputs` may be overwritten."""
        xp, channels, filters = self._library.xp, inputs.shape[3], kernels.shape[2]
        dtype = widened(inputs.dtype) if self._tiling.long_sum else inputs.dtype
        for part in at(*pieces(channels, max(_FEW_CELLS * channels // (inputs.size * filters), 1))):
            some = inputs[:, :, :, part]
            terms = xp.multiply(some, kernels[:, :, :, part], out=some if filters == 1 else None)
            terms = terms[:, :, :, 0] if terms.shape[3] == 1 else terms.sum(3, dtype)
            total = terms.astype(dtype, copy=False) if total is None else xp.add(total, terms, out=total)
            del terms
        return total

    def _inverse(self, array: Array, positions: Box, dtype: DType) -> Array:
        """Each axis is cut down to its true windows before the next is transformed."""
        if self._tiling.long_sum:
            array = array.astype(np.promote_types(dtype, "c8") if self._axes else dtype)
        for turn, (axis, cut) in reversed(list(enumerate(self._axes))):
            if turn or dtype.kind == "c":
                array = self._library.transform(array, axis, inverse=True)
            else:
                array = self._library.to_real(array, axis, cut.length)
            array = array.swapaxes(axis, -1)[..., : cut.positions * cut.stride : cut.stride].swapaxes(axis, -1)
        return in_space(array.reshape(*array.shape[:-2], -1), [slice(len(part)) for part in positions])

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
        x = Operand(x.array, counting) if counting else x
        # With parts of the kernel, tiles keep their length. A single part stays whole, so that its spectrum is kept.
        taps = [
            real_taps(a, part) if cut.taps < a.taps else range(a.taps)
            for a, cut, part in zip(self._window, cuts, positions)
        ]
        for some in within(taps, [cut.taps for cut in cuts]):
            if is_empty(lines := list(map(_line, self._window, cuts, positions, some))):
                continue
            for channels, (x_code, w_code) in product(pieces(x.array.shape[2], self._tiling.planes[3]), codes):
                key = w_code, (channels, *some)
                if key not in self._kept:
                    if len(self._kept) >= self._tiling.kept:
                        self._kept.clear()
                    self._kept[key] = self._kernel(*key, x.dtype, scaled=not counting)
                cells = x.part(slice(None), slice(None), *at(channels))
                total = self._add_products(total, self._input(cells, x_code, lines, positions, shifts), self._kept[key])
        return None if total is None else self._inverse(total, positions, x.dtype)
