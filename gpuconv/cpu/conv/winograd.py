"""3x3 windows by Winograd's F(2x2, 3x3), which gives four results from 16 products instead of 36.

Along each axis, cells `a b c d` become `a - c, b + c, c - b, b - d`, which multiply the weights after `_WEIGHTS`, and
`_RESULTS` adds the products up. The only fractions are halves, so small integers stay exact. It needs the `guard`.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import product
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import add_up, at, cover, fit
from gpuconv.cpu.conv.matrices import SMALL_PRODUCT, SMALL_SUM, WIDE, matrices
from gpuconv.cpu.conv.operands import Factor, Output
from gpuconv.cpu.copying import aligned, clear, copy, in_lines, laid_out, spaced
from gpuconv.cpu.lines import around
from gpuconv.cpu.sheets import spread
from gpuconv.cpu.slabs import in_space
from gpuconv.geometry.boxes import pieces
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Axis, Shape, Window, ceil_div

_WEIGHTS = np.kron(*[np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2] * 2)
_RESULTS = np.kron(*[np.array([[1, 1, 1, 0], [0, 1, -1, -1]])] * 2)
_CHANNELS_AT_ONCE = 128  # of a weight gradient, whose products are then added up while they are in cache
Memory = Callable[[object], Callable[..., np.ndarray]]  # by name and then shape, `_planes` that are used again
_CELLS = ((np.subtract, 0, 2), (np.add, 1, 2), (np.subtract, 2, 1), (np.subtract, 1, 3))


def suits(weight: Shape, window: Window) -> bool:
    """For a weight (groups, filters, channels)."""
    return [(axis.taps, axis.stride, axis.dilation) for axis in window] == [(3, 1, 1)] * 2 and max(weight[1:3]) <= 1024


def pays(weight: Shape, window: Window, batch: int, gradient: bool) -> bool:
    """Compares rough costs, in multiplications, with im2col's."""
    (_, filters, channels), (down, across) = weight, window
    tiles, pairs = batch * ceil_div(down.positions, 2) * (across.positions // 2 + 1), filters * channels
    cost = tiles * (16 * pairs + 420 * (filters + channels)) + (1000 if gradient else 500) * pairs + 2e7
    wide = min(filters, channels) >= 48  # below that, bands copy much less than im2col
    return wide and cost < 0.9 * batch * down.positions * across.positions * (9 * pairs + 120 * channels)


def _planes(shape: Shape, dtype: DType) -> np.ndarray:
    """Uninitialised matrices that fall in different sets of the cache, as a transform visits all at once."""
    count, rows, columns = shape
    step = spaced(rows * columns, dtype)
    return laid_out(aligned((count * step,), dtype), shape, (step, columns, 1))


class _Tiles:
    """The scratch for blocks of tiles. A matrix row has (tile rows, images, tile columns) and then false tiles."""

    def __init__(self, channels: int, dtype: DType, memory: Memory, images: int, *axes: tuple[Axis, range]) -> None:
        down, across = (spread(*axis) for axis in axes)
        row = images * across.pitch
        self._steps = (across.pitch, row, 1)
        self.width = in_lines(down.positions * row - across.pitch + across.positions, dtype)
        step = spaced((down.positions + 1) * row + 1, dtype)
        size = channels * step
        # By the phase across and then down. Each has room for shifts by a row and by a cell.
        sheets = np.zeros((2, 2, in_lines(size + row + 1, dtype)), dtype)
        self._slabs = []
        for (i, rows), (j, cells) in product(enumerate(down.lines), enumerate(across.lines)):
            slab = laid_out(sheets[j, i], (images, channels, rows.length, cells.length), (across.pitch, step, row, 1))
            self._slabs.append((slab[:, None], [rows, cells]))
        halfway, whole = memory("halfway")(4, 2, in_lines(size + row, dtype)), memory("whole")(16, channels, step)
        cells_across = [sheets[tap % 2, :, tap // 2 :][:, : size + row] for tap in range(4)]
        cells_down = [halfway[:, tap % 2, tap // 2 * row :][:, :size] for tap in range(4)]
        self._operations = [
            (operation, cells[a], cells[b], out)
            for cells, outs in (
                (cells_across, halfway[..., : size + row]),
                (cells_down, whole.reshape(4, 4, size, copy=False)),
            )
            for (operation, a, b), out in zip(_CELLS, outs)
        ]
        self._x = whole[..., : self.width]
        self.memory = memory

    def transformed(self, x: Factor) -> np.ndarray:
        """The matrices (16, channels, tiles)."""
        for slab in self._slabs:
            x.loader(*slab)(())
        for operation, a, b, out in self._operations:
            operation(a, b, out)
        return self._x

    def by_phase(self, phases: np.ndarray, y: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The true part of each of `phases` (4, filters, tiles), and its cells in a block of y."""
        for phase, (i, j) in zip(phases, product(range(2), repeat=2)):
            cells, (member, tile) = y[:, :, i::2, j::2], phase.strides
            image, row, _ = (step * tile for step in self._steps)
            yield as_strided(phase, cells.shape, (image, member, row, tile)), cells


def _blocks(
    x: Factor, dtype: DType, filters: int, window: Window
) -> Iterator[tuple[_Tiles, np.ndarray, slice, tuple[slice, ...]]]:
    """For one group: each block's scratch, transformed cells, images and positions."""
    axes = [replace(axis, taps=4, stride=2, positions=ceil_div(axis.positions, 2)) for axis in window]
    extents, members = (len(x.array), *[axis.positions for axis in axes]), max(x.array.shape[2], filters)
    unpacked = SMALL_PRODUCT * 9 // 10 // (filters * x.array.shape[2])
    most = blocks.MOST_BYTES * 5 // 4 // dtype.itemsize // (16 * members)
    wanted = max(min(unpacked if unpacked >= WIDE // 4 else WIDE, WIDE, most), 1)
    # Blocks share a row of tiles, so they are several rows tall.
    across = len(pieces(extents[2], max(wanted // min(extents[1], 4), 1))[0])
    block = fit(fit((*extents[:2], across), prod, wanted), lambda b: b[0] * (b[1] + 1) * (b[2] + 1), most)

    memory = cache(lambda _: lru_cache(1)(lambda *shape: _planes(shape, dtype)))
    scratch = lru_cache(1)(partial(_Tiles, x.array.shape[2], dtype, memory))
    for columns, rows, images in cover(extents[::-1], block[::-1]):
        space = rows, columns
        cells, local, positions = zip(*map(around, axes, space))
        tiles = scratch(len(images), *zip(local, positions))
        place = tuple(slice(2 * part.start, 2 * part.stop) for part in space)
        yield tiles, tiles.transformed(x.part(*at(images), slice(None), slice(None), *at(*cells))), at(images)[0], place


def _filter_blocks(weight: Shape, dtype: DType) -> Iterator[tuple[slice, ...]]:
    most = max(2 * blocks.MOST_BYTES // dtype.itemsize // (16 * weight[2]), 1)
    return (at(*box) for box in cover(weight[:2], (1, most)))


def _transformed(w: Factor, dtype: DType) -> np.ndarray:
    """The matrices (16, filters, channels) of one group. A gradient's flipped weight is read as it lies in memory."""
    (array,), transform = w.array, _WEIGHTS
    if array.strides[-1] < 0:
        array, transform = array[..., ::-1, ::-1], transform[:, ::-1]
    order = (1, 0) if array.strides[0] < array.strides[1] else (0, 1)
    rows = matrices(w.converted(array.transpose(*order, 2, 3)), (array.shape[order[0]], -1, 9))
    result = _planes((16, *rows.shape[:2]), dtype)
    # OpenBLAS has a quick kernel for two transposed matrices, but not for one.
    np.matmul(transform.astype(dtype, "F"), rows.swapaxes(1, 2), out=result.swapaxes(0, 1))
    return result.transpose(0, *[1 + axis for axis in order])


def correlate(x: Factor, w: Factor, y: Output, window: Window) -> None:
    adding, whole, channels = _RESULTS.astype(y.dtype), slice(None), x.array.shape[2]
    # The transforms magnify rounding errors, and shorter sums make up for that in single precision.
    longest = min(max(ceil_div(channels, 3), SMALL_SUM // 2), SMALL_SUM) if y.dtype.char in "fF" else channels
    parts = at(*pieces(channels, longest))
    for group, filters in _filter_blocks(w.array.shape, y.dtype):
        weights = _transformed(w.part(group, filters), y.dtype)
        for tiles, cells, images, place in _blocks(x.part(whole, group), y.dtype, weights.shape[1], window):
            products, phases, more = (
                tiles.memory(i)(n, weights.shape[1], tiles.width) for i, n in enumerate((16, 4, 4))
            )
            for terms in parts:
                np.matmul(weights[:, :, terms], cells[:, terms], out=products)
                np.matmul(adding, products.swapaxes(0, 1), out=(more if terms.start else phases).swapaxes(0, 1))
                if terms.start:
                    phases += more
            part = y.part((images, group, filters, *place))
            sums = part.array if part.array.dtype == y.dtype else np.empty_like(part.array, y.dtype)
            for phase, target in tiles.by_phase(phases, sums[:, 0]):
                copy(target, phase)
            part.finish(sums)


def _gradients(y: Factor, x: Factor, dtype: DType, window: Window) -> Iterator[np.ndarray]:
    """Of one group, block by block, as (channels, filters, 9)."""
    spreading, gathering, filters = _RESULTS.T.astype(dtype), _WEIGHTS.astype(dtype), y.array.shape[2]
    for tiles, cells, images, place in _blocks(x, dtype, filters, window):
        products, phases = (tiles.memory(count)(count, tiles.width, filters) for count in (16, 4))
        for phase in phases:
            clear(phase)
        for phase, grads in tiles.by_phase(phases.swapaxes(1, 2), y.converted(in_space(y.array[images, 0], place))):
            copy(phase, grads)
        np.matmul(spreading, phases.swapaxes(0, 1), out=products.swapaxes(0, 1))
        gradient = np.empty((cells.shape[1], filters, 9), dtype)
        for part in pieces(len(gradient), _CHANNELS_AT_ONCE):
            sums = np.matmul(cells[:, at(part)[0]], products, out=tiles.memory("sums")(16, len(part), filters))
            np.matmul(sums.transpose(1, 2, 0), gathering, out=gradient[at(part)])
        yield gradient


def _turned(sums: np.ndarray | None, shape: Shape) -> np.ndarray | None:
    """With the filters before the channels. A filter's taps move as one."""
    if sums is None:
        return None
    turned = np.empty((*shape[1:3], 9), sums.dtype)
    copy(turned, sums.swapaxes(0, 1))
    return turned.reshape(shape)


def weight_gradient(y: Factor, x: Factor, w: Output, window: Window) -> None:
    whole = slice(None)
    for group, filters in _filter_blocks(w.array.shape, w.dtype):
        part, gradients = (
            w.part((group, filters)),
            _gradients(y.part(whole, group, filters), x.part(whole, group), w.dtype, window),
        )
        part.finish(_turned(add_up(gradients), part.array.shape))
