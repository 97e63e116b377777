"""Max pooling by `lines`."""

from collections.abc import Iterator
from math import prod

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import Slices, at, cover, within
from gpuconv.cpu.pooling.argmax import comparable, flat_indices, is_ambiguous
from gpuconv.cpu.pooling.lines import LinePlan, locate_in_lines, plan_lines, reduce_lines
from gpuconv.cpu.pooling.sweep import into
from gpuconv.cpu.pooling.unpool import locate
from gpuconv.cpu.replay import assign, do, holds, refuse
from gpuconv.cpu.tiles.axes import real_cells
from gpuconv.geometry.boxes import Box, boxes, dense_strides
from gpuconv.geometry.dtypes import INT64, DType
from gpuconv.geometry.window import Shape, Window


def index_type(sizes: Shape) -> DType:
    return np.dtype(np.int32) if prod(sizes) < 2**31 else INT64


def _in_cache(array: np.ndarray) -> Iterator[Box]:
    return boxes(array.shape, blocks.CACHE_BYTES // 8)


def _first_maxima(x: np.ndarray, plan: LinePlan, positions: Box) -> tuple[np.ndarray, np.ndarray]:
    (dtype, lowest), steps = comparable(x.dtype), dense_strides(x.shape[2:], range(x.ndim - 2))

    def search() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for cells, axes in plan.parts(positions):
            numbers = [np.arange(c.start, c.stop, dtype=index_type(x.shape[2:])) * s for c, s in zip(cells, steps)]
            yield locate_in_lines(x[:, :, *at(*cells)], axes, numbers, dtype, lowest)

    best, found = next(parts := search())
    for values, indices in parts:
        is_nan, was_nan = values != values, best != best
        wins = (values > best) | (is_nan & ~was_nan) | (((values == best) | (is_nan & was_nan)) & (indices < found))
        np.copyto(best, values, where=wins)
        np.copyto(found, indices, where=wins)
        del values, indices  # before the next part's scratch is taken
    if not best.min() > lowest:  # which ties with the padding
        for box in _in_cache(best):
            if (ties := best[at(*box)] == lowest).any():
                firsts = [real_cells(a, run[part])[0] for a, run, part in zip(plan.window, positions, at(*box[2:]))]
                np.copyto(found[at(*box)], flat_indices(steps, firsts), where=ties)
    return best, found


def _plan_with_indices(x: np.ndarray, window: Window) -> LinePlan:
    return plan_lines(x, window, comparable(x.dtype)[0].itemsize + index_type(x.shape[2:]).itemsize)


def located(x: np.ndarray, window: Window, region: Box) -> Iterator[tuple[Slices, np.ndarray]]:
    """For each block of the windows in `region`, its place among all windows and the indices of its maxima."""
    plan = _plan_with_indices(x, window)
    for box in within((*map(range, x.shape[:2]), *region), plan.block):
        yield at(*box), _first_maxima(x[at(*box[:2])], plan, box[2:])[1]


def _store_exactly(x: np.ndarray, y: np.ndarray, indices: np.ndarray | None, window: Window, region: Box) -> None:
    plan = _plan_with_indices(x, window)
    for block in within((*map(range, x.shape[:2]), *region), plan.block):
        place, planes = at(*block), x[at(*block[:2])]
        best, found = _first_maxima(planes, plan, block[2:])
        if indices is not None:
            indices[place] = found
        for box in _in_cache(found):
            values = best[at(*box)]
            if values.dtype.kind == "f" and not np.minimum.reduce(np.abs(values), None) > 0:  # a NaN's bits, or -0.0
                whole, key = locate(planes[at(*box[:2])], found[at(*box)])
                values = whole[key]
            y[place][at(*box)] = values
        del best, found, values  # before the next block's scratch is taken


def _is_unambiguous(best: np.ndarray, *read: np.ndarray) -> bool:
    if np.minimum.reduce(best, None) > 0:
        return True
    return not is_ambiguous(best, (a[at(*box)].astype(best.dtype, copy=False) for a in read for box in _in_cache(a)))


def _store_unless_ambiguous(x: np.ndarray, y: np.ndarray, plan: LinePlan, positions: Box) -> bool:
    (dtype, lowest), target, best, read = comparable(x.dtype), y[:, :, *at(*positions)], None, []
    for cells, axes in plan.parts(positions):
        read.append(x[:, :, *at(*cells)])
        values = reduce_lines(np.maximum, read[-1], axes, dtype, lowest, target if best is None else None)
        if best is None:
            best = values
        else:
            do(into(np.maximum), best, values, best)
        del values
    assert best is not None
    if best is not target:
        assign(target, best)
    return dtype.kind != "f" or holds(_is_unambiguous, best, *read)


def forward(x: np.ndarray, y: np.ndarray, indices: np.ndarray | None, window: Window) -> None:
    if indices is not None:
        refuse()
        _store_exactly(x, y, indices, window, tuple(map(range, y.shape[2:])))
        return
    plan = plan_lines(x, window, comparable(x.dtype)[0].itemsize)
    for box in cover(y.shape, plan.block):
        planes = at(*box[:2])
        if not _store_unless_ambiguous(x[planes], y[planes], plan, box[2:]):
            _store_exactly(x[planes], y[planes], None, window, box[2:])
