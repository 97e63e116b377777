"""The maxima of a block of windows, and where they are."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial, reduce
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import Slices, at, native
from gpuconv.cpu.copying import in_turn, writer
from gpuconv.cpu.pooling.planning import PoolPlan, along_axes
from gpuconv.cpu.pooling.reduction import cells_under, reduce_cells, reduce_windows
from gpuconv.cpu.pooling.sweep import Sweep, into, plan_window_sweep
from gpuconv.cpu.pooling.times import FEW_TAPS
from gpuconv.cpu.replay import assign, constant, do, holds, refuse
from gpuconv.cpu.tiles.axes import TileAxis, real_cells, starts
from gpuconv.cpu.tiles.padded import in_space, load, windows
from gpuconv.geometry.boxes import Box, boxes
from gpuconv.geometry.dtypes import INT64, DType, accumulator, is_inexact
from gpuconv.geometry.window import Shape


def comparable(dtype: DType) -> tuple[DType, Any]:
    """The type to compare in, and its lowest value, which stands for padding."""
    dtype = native(dtype)
    if is_inexact(dtype):
        return accumulator(dtype), -np.inf
    return dtype, False if dtype.kind == "b" else np.iinfo(dtype).min


def _first_taps(tile: np.ndarray, axes: Sequence[TileAxis], best: np.ndarray) -> np.ndarray:
    """Each window's first tap that holds `best`, counted in C order."""
    view, rank = windows(tile, axes), len(axes)
    shape = view.shape[2 : 2 + rank]
    count = prod(shape)
    if count > FEW_TAPS:
        view = np.moveaxis(view, range(2, 2 + rank), range(-rank, 0))
        found = np.empty(best.shape, np.intp)
        for box in boxes(best.shape, blocks.CACHE_BYTES // tile.itemsize // count):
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


def flat_indices(steps: Shape, cells: Sequence[np.ndarray]) -> np.ndarray:
    """The indices within a plane of a grid of cells."""
    return reduce(np.add, along_axes([cell * step for cell, step in zip(cells, steps)]))


def outer_sum(vectors: Sequence[np.ndarray]) -> np.ndarray:
    """Flattened, in C order."""
    total = constant(vectors[-1])
    for vector in vectors[-2::-1]:
        do(np.add, constant(vector)[:, None], total, total := scratch.empty((len(vector), len(total)), INT64))
        total = total.reshape(-1)
    return total


def first_index(cells: Box, steps: Shape) -> int:
    return sum(part.start * step for part, step in zip(cells, steps))


def _look_up(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """`table[keys]`, but quicker, and laid out like `keys`, which has no gaps."""
    found = scratch.empty_like(keys, table.dtype)
    table.take(keys.ravel("K"), out=found.ravel("K"), mode="wrap")
    return found


def _tile_maxima(x: np.ndarray, plan: PoolPlan, positions: Box, steps: Shape | None) -> tuple[np.ndarray, Any]:
    """Given the steps between indices along each axis, also how far each maximum is from its first tap."""
    dtype, lowest = comparable(x.dtype)
    if steps:
        refuse()
    if plan.by_axis and not steps:
        cells = scratch.as_type(in_space(x, at(*cells_under(plan, positions))), dtype)
        return reduce_cells(np.maximum, cells, plan, positions), None
    best: Any = None
    offsets: Any = None
    for taps, axes in plan.tile_axes(positions):
        tile = load(x, axes, dtype, lowest)
        values = reduce_windows(np.maximum, tile, axes, dtype)
        if steps:
            spans = [np.arange(part.start, part.stop) * axis.dilation for axis, part in zip(plan.axes, taps)]
            found = _look_up(flat_indices(steps, spans).ravel(), _first_taps(tile, axes, values))
            offsets = found if best is None else np.where((values <= best) | (best != best), offsets, found)
        if best is not None:
            do(into(np.maximum), best, values, values := scratch.empty_like(values, dtype))
        best = values
    return best, offsets


class Argmax:
    """Serves the blocks of `counts` planes at these positions. `steps` are the strides of an index within a plane.

    Its functions take a block's planes. The maxima that they give may differ from the first such element in a NaN's
    payload or a zero's sign; `is_ambiguous` says when.
    """

    def __init__(self, dtype: DType, steps: Shape, counts: Shape, plan: PoolPlan, positions: Box) -> None:
        self._steps, self._plan, self._positions, self._sweep = steps, plan, positions, None
        self._dtype, self._lowest = comparable(dtype)
        if plan.swept:
            sweep_plan = plan_window_sweep(counts, plan.swept, plan.channels_last, True)
            self._sweep = Sweep(np.maximum, sweep_plan, self._dtype, self._lowest)
            jumps = [axis.dilation * step for axis, step in zip(plan.axes, steps)]
            self._finder = cache(partial(self._sweep.finder, jumps))

    @cached_property
    def starts(self) -> np.ndarray:
        """The index of each window's first tap."""
        terms = [starts(axis, part) * step for axis, part, step in zip(self._plan.axes, self._positions, self._steps)]
        return outer_sum(terms).reshape(tuple(map(len, terms)))

    def pooler(self, x: np.ndarray, y: np.ndarray) -> Callable[[Slices], np.ndarray]:
        """Stores the maxima in `y`, and gives them in the type that they were compared in."""
        if sweep := self._sweep:
            fill = in_turn([sweep.over(x), writer(y, sweep.results)])

        def pool(planes: Slices) -> np.ndarray:
            if sweep:
                fill(planes)
                return y[planes] if y.dtype == self._dtype else sweep.results
            assign(y[planes], best := _tile_maxima(x[planes], self._plan, self._positions, None)[0])
            return best

        return pool

    def locator(self, x: np.ndarray) -> Callable[[Slices], tuple[np.ndarray, np.ndarray]]:
        """Gives the maxima, and in a new array exactly where they are, counted from `starts`."""
        if sweep := self._sweep:
            fill = sweep.over(x)

        def locate(planes: Slices) -> tuple[np.ndarray, np.ndarray]:
            plan = self._plan
            if sweep:
                fill(planes)
                if holds(_all_above, sweep.run, self._lowest):
                    return sweep.results, scratch.copy_of(self._finder(False)(), INT64)
                best, least = sweep.results, np.minimum.reduce(sweep.run)
                offsets = scratch.copy_of(self._finder(bool(least != least))(), INT64)
            else:
                best, offsets = _tile_maxima(x[planes], plan, self._positions, self._steps)
            if (ties_with_padding := best == self._lowest).any():
                firsts = [real_cells(axis, part)[0] for axis, part in zip(plan.axes, self._positions)]
                np.copyto(offsets, flat_indices(self._steps, firsts) - self.starts, where=ties_with_padding)
            return best, offsets

        return locate

    def is_ambiguous(self, best: np.ndarray, x: np.ndarray) -> bool:
        return best.dtype.kind == "f" and not holds(_is_unambiguous, best, x, self._plan, self._positions)


def _all_above(values: np.ndarray, lowest: Any) -> bool:
    """Which no NaN is."""
    return np.minimum.reduce(values) > lowest


def _is_unambiguous(best: np.ndarray, x: np.ndarray, plan: PoolPlan, positions: Box) -> bool:
    if plan.swept and x.dtype == best.dtype:
        return not is_ambiguous(best, [x])
    return not is_ambiguous(best, (load(x, axes, best.dtype) for _, axes in plan.tile_axes(positions)))


def is_ambiguous(best: np.ndarray, tiles: Iterable[np.ndarray]) -> bool:
    """Whether the order of comparisons could matter: NaNs have payloads, and the two zeros are equal.

    `tiles` hold the cells under these maxima, in the same dtype.
    """
    if best.dtype.kind != "f" or (smallest := np.minimum.reduce(np.abs(best), None)) > 0:
        return False
    bits, has_nan = np.dtype(f"i{best.itemsize}"), smallest != smallest
    if has_nan:  # usually every NaN is the default one, of one sign
        usual = np.copysign(np.array(np.nan, best.dtype), best.flat[np.isnan(best).argmax()]).view(bits)
        tiles = chain([best], tiles)
    has_zero = not has_nan or (best == 0).any()
    for tile in tiles:
        if has_zero and tile.view(bits).min() == np.iinfo(bits).min:  # read as an integer, -0.0 is the lowest there is
            return True
        if has_nan and np.count_nonzero(np.isnan(tile)) != np.count_nonzero(tile.view(bits) == usual):
            return True
    return False
