"""Max pooling and its gradient."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache, partial, reduce
from math import prod
from typing import Any

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import Arrays, at, cover, native
from gpuconv.cpu.lines import Line, real_cells, starts
from gpuconv.cpu.pooling.adaptive import cells_under, reduce_cells
from gpuconv.cpu.pooling.sweep import Sweep, window_layout
from gpuconv.cpu.pooling.tiling import Pooling, Tiling, along_axes, plane_numbers, reduce_windows, tiling
from gpuconv.cpu.pooling.unpool import locate
from gpuconv.cpu.scatter import reaching_boxes, sum_type, summing_into
from gpuconv.cpu.slabs import in_space, load, windows
from gpuconv.geometry.boxes import Box, boxes, dense_strides
from gpuconv.geometry.dtypes import DType, accumulator, is_inexact
from gpuconv.geometry.window import Shape

FEW_TAPS = 32  # up to here, comparing tap by tap beats an argmax per window


def _comparable(dtype: DType) -> tuple[DType, Any]:
    """The type to compare in, and its lowest value, which stands for padding."""
    dtype = native(dtype)
    if is_inexact(dtype):
        return accumulator(dtype), -np.inf
    return dtype, False if dtype.kind == "b" else np.iinfo(dtype).min


def _first_taps(slab: np.ndarray, lines: Sequence[Line], best: np.ndarray) -> np.ndarray:
    """Each window's first tap that holds `best`, counted in C order."""
    view, rank = windows(slab, lines), len(lines)
    shape = view.shape[2 : 2 + rank]
    count = prod(shape)
    if count > FEW_TAPS:
        view = np.moveaxis(view, range(2, 2 + rank), range(-rank, 0))
        found = np.empty(best.shape, np.intp)
        for box in boxes(best.shape, blocks.CACHE_BYTES // slab.itemsize // count):
            found[at(*box)] = view[at(*box)].reshape(*map(len, box), count).argmax(-1)
        return found
    has_nan = best.dtype.kind == "f" and np.isnan(best.max())
    from_end = np.zeros_like(best, np.uint8)
    for number, tap in enumerate(np.ndindex(shape)):
        values = view[:, :, *tap]
        hit = values == best
        if has_nan:
            hit |= np.isnan(values)
        np.maximum(from_end, hit.view(np.uint8) * np.uint8(count - number), out=from_end)
    return count - from_end


def _flat(steps: Shape, cells: Sequence[np.ndarray]) -> np.ndarray:
    """The indices within a plane of a grid of cells."""
    return reduce(np.add, along_axes([cell * step for cell, step in zip(cells, steps)]))


def _look_up(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """`table[keys]`, but quicker, and laid out like `keys`, which has no gaps."""
    found = np.empty_like(keys, table.dtype)
    table.take(keys.ravel("K"), out=found.ravel("K"), mode="wrap")
    return found


def _slab_maxima(x: np.ndarray, tiles: Tiling, positions: Box, steps: Shape | None) -> tuple[np.ndarray, Any]:
    """Given the steps between indices along each axis, also how far each maximum is from its first tap."""
    dtype, lowest = _comparable(x.dtype)
    if tiles.by_axis and not steps:
        cells = in_space(x, at(*cells_under(tiles, positions))).astype(dtype, copy=False)
        return reduce_cells(np.maximum, cells, tiles, positions), None
    best: Any = None
    offsets: Any = None
    for taps, lines in tiles.lines(positions):
        slab = load(x, lines, dtype, lowest)
        values = reduce_windows(np.maximum, slab, lines, dtype)
        if steps:
            spans = [np.arange(part.start, part.stop) * axis.dilation for axis, part in zip(tiles.axes, taps)]
            found = _look_up(_flat(steps, spans).ravel(), _first_taps(slab, lines, values))
            offsets = found if best is None else np.where((values <= best) | (best != best), offsets, found)
        best = values if best is None else np.maximum(best, values)
    return best, offsets


class _Maxima:
    """Serves every block of some size at these positions, in planes whose indices have these steps."""

    def __init__(self, dtype: DType, steps: Shape, counts: Shape, tiles: Tiling, positions: Box) -> None:
        self._steps, self._tiles, self._positions, self._sweep = steps, tiles, positions, None
        self._dtype, self._lowest = _comparable(dtype)
        if tiles.swept:
            plan = window_layout(counts, tiles.swept, tiles.channels_last, True)
            self._sweep = Sweep(np.maximum, plan, self._dtype, self._lowest)

    @cached_property
    def _finder(self) -> Callable[[], np.ndarray]:
        assert self._sweep
        return self._sweep.finder([axis.dilation * step for axis, step in zip(self._tiles.axes, self._steps)])

    @cached_property
    def starts(self) -> np.ndarray:
        """The index of each window's first tap."""
        return _flat(self._steps, list(map(starts, self._tiles.axes, self._positions)))

    def _has_negative_zero(self, x: np.ndarray) -> bool:
        """Read as an integer, -0.0 is the lowest there is."""
        if self._sweep and x.dtype == self._dtype and x.size:
            slabs: Iterable[np.ndarray] = [x]
        else:
            slabs = (load(x, lines, self._dtype) for _, lines in self._tiles.lines(self._positions))
        return any(slab.view(f"i{slab.itemsize}").min() == -(1 << 8 * slab.itemsize - 1) for slab in slabs)

    def _store(self, x: np.ndarray, best: np.ndarray, y: np.ndarray) -> bool:
        if self._sweep:
            self._sweep.store(y)
        else:
            y[...] = best
        if self._dtype.kind != "f":
            return True
        # The order of comparisons matters where NaNs have payloads, and the two zeros are equal.
        smallest = np.abs(y if y.dtype == self._dtype else best).min()
        return bool(smallest > 0 or (smallest == 0 and not self._has_negative_zero(x)))

    def offsets(self, x: np.ndarray, y: np.ndarray | None = None) -> np.ndarray:
        """Exactly where the maxima are, counted from `starts`, in a new array."""
        tiles, least = self._tiles, np.nan
        if self._sweep:
            best, least = self._sweep(x), self._sweep.run.min()
        if least == least:
            offsets = self._finder().astype(np.intp)
        else:
            best, offsets = _slab_maxima(x, tiles, self._positions, self._steps)
        if not least > self._lowest and (ties_with_padding := best == self._lowest).any():
            firsts = [real_cells(axis, part)[0] for axis, part in zip(tiles.axes, self._positions)]
            np.copyto(offsets, _flat(self._steps, firsts) - self.starts, where=ties_with_padding)
        self._best = best
        return offsets

    def pool(self, x: np.ndarray, y: np.ndarray, with_offsets: bool) -> tuple[np.ndarray | None, bool]:
        """Fills `y`. Also says whether its values are surely the first maxima, and not another NaN or zero."""
        if with_offsets:
            return self.offsets(x), self._store(x, self._best, y)
        best = self._sweep(x) if self._sweep else _slab_maxima(x, self._tiles, self._positions, None)[0]
        return None, self._store(x, best, y)


def _index(cells: Box, steps: Shape) -> int:
    return sum(part.start * step for part, step in zip(cells, steps))


def forward(problem: Pooling, arrays: Arrays) -> None:
    x, y, indices = arrays["x"], arrays["y"], arrays.get("indices")
    tiles, steps = tiling(problem, x, indices is not None), dense_strides(x.shape[2:], range(x.ndim - 2))
    maxima_for = lru_cache(4)(partial(_Maxima, x.dtype, steps))
    for positions in cover(y.shape[2:], tiles.block[2:]):
        cells, *local = tiles.around(positions)
        sources, place = in_space(x, at(*cells)), at(*positions)
        for counts, alike in tiles.planes(y.shape):
            maxima = maxima_for(counts, *local)
            for planes in alike:
                found, is_sure = maxima.pool(sources[planes], y[planes + place], indices is not None)
                if found is None and is_sure:
                    continue
                found = maxima.offsets(sources[planes]) if found is None else found
                found += maxima.starts + _index(cells, steps)
                if not is_sure:
                    whole, key = locate(x[planes], found)
                    y[planes + place] = whole[key]
                if indices is not None:
                    indices[planes + place] = found


def backward(problem: Pooling, arrays: Arrays) -> None:
    x, dy, dx = arrays["x"], arrays["dy"], arrays["dx"]
    tiles, steps = tiling(problem, x, eager=True), dense_strides(x.shape[2:], range(x.ndim - 2))
    dtype = sum_type(tiles.axes, accumulator(native(dx.dtype)))
    order = (0, *range(2, dx.ndim), 1) if tiles.channels_last else tuple(range(dx.ndim))
    around = lru_cache(256)(tiles.around)

    @lru_cache(4)
    def prepared(shape: Shape, local: Tiling, positions: Box) -> tuple[_Maxima, np.ndarray]:
        """With the place of each window's first tap in a dense array of this shape."""
        maxima, dense = _Maxima(x.dtype, steps, shape[:2], local, positions), dense_strides(shape, order)
        images, channels = plane_numbers(shape)
        return maxima, (images * dense[0] + channels * dense[1] + maxima.starts * dense[-1]).transpose(order).ravel()

    for box in tiles.input_boxes(dx.shape):
        planes, target = at(*box[:2]), dx[at(*box)]
        step = target.shape[1] if tiles.channels_last else 1
        with summing_into(target.transpose(order), dtype, dense=True) as total:
            for positions in reaching_boxes(tiles.axes, box[2:], tiles.block[2:]):
                cells, *local = around(positions)
                maxima, origins = prepared(target.shape, *local)
                places = maxima.offsets(x[planes + at(*cells)]).transpose(order).ravel()
                if step > 1:
                    places *= step
                places += origins
                grads = dy[planes + at(*positions)].transpose(order).astype(dtype, "C", copy=False).ravel()
                first = (_index(cells, steps) - _index(box[2:], steps)) * step
                if target.shape[2:] != dx.shape[2:]:  # some gradients belong to other boxes
                    inside = (places >= -first) & (places < total.size - first)
                    places, grads, first = places[inside] + first, grads[inside], 0
                np.add.at(total.reshape(-1)[first:], places, grads)
