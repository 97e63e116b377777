"""The gradient of max pooling. A window's gradient goes to its first maximum."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from math import prod
from operator import setitem

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import Arrays, Slices, at, by_shape, cover, fit, halved, native, within
from gpuconv.cpu.copying import contiguous
from gpuconv.cpu.pooling import long_maxima
from gpuconv.cpu.pooling.argmax import Argmax, first_index, outer_sum
from gpuconv.cpu.pooling.planning import Pooling, PoolPlan, plan_pool, plane_numbers
from gpuconv.cpu.replay import do, refuse
from gpuconv.cpu.scatter import reaching_boxes, sum_type, summing_into
from gpuconv.cpu.tiles.axes import reaching, starts
from gpuconv.cpu.tiles.padded import in_space
from gpuconv.geometry.boxes import Box, dense_strides
from gpuconv.geometry.dtypes import DType, accumulator
from gpuconv.geometry.problems import Pool
from gpuconv.geometry.window import Shape, ceil_div


def _located(x: np.ndarray, plan: PoolPlan, region: Box) -> Iterator[tuple[Slices, np.ndarray]]:
    """For each block of the windows in `region`, its place among all windows and the indices of its maxima."""
    if plan.by_lines:
        yield from long_maxima.located(x, plan.by_lines, region)
        return
    steps = dense_strides(x.shape[2:], range(x.ndim - 2))
    argmax_for = lru_cache(4)(partial(Argmax, x.dtype, steps))
    for positions in within(region, plan.block[2:]):
        cells, *local = plan.around(positions)
        for counts, alike in by_shape(x.shape[:2], plan.block):
            argmax = argmax_for(counts, *local)
            find = argmax.locator(in_space(x, at(*cells)))
            for planes in alike:
                yield planes + at(*positions), find(planes)[1] + (argmax.starts + first_index(cells, steps))


def _reaching(plan: PoolPlan, cells: Sequence[range]) -> Box:
    return tuple(reaching(axis, part)[0] for axis, part in zip(plan.axes, cells))


def _add_inside(total: np.ndarray, cells: Box, sizes: Shape, found: np.ndarray, grads: np.ndarray) -> None:
    """Adds the gradients whose maxima were `found` in these cells to their dense `total`."""
    cut = max([i + 1 for i, part in enumerate(cells) if len(part) < sizes[i]], default=0)
    images, channels = plane_numbers(found.shape)
    places, inside = (images * total.shape[1] + channels) * prod(total.shape[2:]), np.True_
    for i, part in enumerate(cells[:cut]):
        cell = found // prod(sizes[i + 1 :])
        found = found - cell * prod(sizes[i + 1 :])
        inside = inside & (cell >= part.start) & (cell < part.stop)
        places = places + (cell.astype(np.intp) - part.start) * prod(total.shape[3 + i :])
    places, grads = places + found, grads.astype(total.dtype, copy=False)
    np.add.at(total.reshape(-1), *[array[inside] if cut else array.ravel() for array in (places, grads)])


def _backward_by_regions(plan: PoolPlan, x: np.ndarray, dy: np.ndarray, dx: np.ndarray, dtype: DType) -> None:
    """For windows that reach many boxes of cells: their maxima are found once for a whole region, and kept."""
    index_type, sizes = long_maxima.index_type(x.shape[2:]), x.shape[2:]
    halos = [0, 0, *[axis.taps * axis.dilation for axis in plan.axes]]
    most, region = 2 * blocks.MAX_BYTES // index_type.itemsize, dx.shape

    def windows(box: Shape) -> int:
        counts = zip(plan.axes, box[2:], halos[2:])
        return prod(box[:2]) * prod(min(ceil_div((n + h) * a.positions, a.size), a.positions) for a, n, h in counts)

    while windows(region) > most and any(n > max(halo, 1) for n, halo in zip(region, halos)):
        region = halved(region, halos)
    block = region
    while prod(block) > max(blocks.MAX_BYTES // dtype.itemsize, 1):
        block = halved(block, halos)

    last: dict[Box, np.ndarray] = {}

    def indices(planes: Box, positions: Box) -> np.ndarray:
        if (key := planes + positions) not in last:
            last.clear()  # its scratch is needed now
            found = last[key] = scratch.empty(tuple(map(len, key)), index_type)
            for place, block in _located(x[at(*planes)], plan, positions):
                found[*place[:2], *_relative(place[2:], positions)] = block
        return last[key]

    for outer in cover(dx.shape, region):
        reach = _reaching(plan, outer[2:])
        kept = list(within(reach, fit(list(map(len, reach)), prod, most // prod(map(len, outer[:2])))))
        for box in within(outer, block):
            planes, needed = _relative(at(*box[:2]), outer), _reaching(plan, box[2:])
            with summing_into(dx[at(*box)], dtype, dense=True) as total:
                for positions in kept:
                    both = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(positions, needed)]
                    room = blocks.CACHE_BYTES // 8 // prod(total.shape[:2])
                    for part in within(both, fit(list(map(len, both)), prod, room)) if all(both) else ():
                        found = indices(outer[:2], positions)[planes + _relative(at(*part), positions)]
                        _add_inside(total, box[2:], sizes, found, dy[at(*box[:2], *part)])
                        del found


def _relative(slices: Slices, box: Box) -> Slices:
    return tuple(slice(part.start - run.start, part.stop - run.start) for part, run in zip(slices, box))


def _windows_span_boxes(plan: PoolPlan, shape: Shape) -> bool:
    """Whether many windows reach more than one box, and would be searched again for each."""
    if prod(shape[1:]) <= blocks.MAX_BYTES // 8:
        return False
    cells = next(plan.input_boxes(shape))[2:]
    return any(len(part) < min(a.size, 2 * (a.taps - 1) * a.dilation) for a, part in zip(plan.axes, cells))


def _add_those_inside(total: np.ndarray, first: int, places: np.ndarray, grads: np.ndarray) -> None:
    inside = (places >= -first) & (places < total.size - first)
    np.add.at(total, places[inside] + first, grads[inside])


def backward(problem: Pooling, arrays: Arrays) -> None:
    x, dy, dx = arrays["x"], arrays["dy"], arrays["dx"]
    plan, steps = plan_pool(problem, x, locating=True), dense_strides(x.shape[2:], range(x.ndim - 2))
    dtype = sum_type(plan.axes, accumulator(native(dx.dtype)))
    if plan.by_lines or _windows_span_boxes(plan, dx.shape):
        refuse()
        _backward_by_regions(plan, x, dy, dx, dtype)
        return
    order = (0, *range(2, dx.ndim), 1) if plan.channels_last else tuple(range(dx.ndim))
    # An assignment lets other threads run meanwhile, and `add.at` does not.
    disjoint = isinstance(problem, Pool) and all(axis.stride >= axis.span for axis in problem.window)

    @lru_cache(4)
    def argmax_for(shape: Shape, local: PoolPlan, positions: Box) -> tuple[Argmax, np.ndarray]:
        """With the place of each window's first tap in a dense array of this shape."""
        argmax, dense = Argmax(x.dtype, steps, shape[:2], local, positions), dense_strides(shape, order)
        terms = [np.arange(count) * step for count, step in zip(shape[:2], dense)]
        terms += [starts(axis, part) * step * dense[-1] for axis, part, step in zip(local.axes, positions, steps)]
        return argmax, outer_sum([terms[i] for i in order])

    # The next planes need the same adders, but those of a large plane hold too much scratch to keep.
    @lru_cache(16 if plan.swept and prod(x.shape[2:]) <= blocks.MAX_BYTES // 8 else 1)
    def adder(shape: Shape, box: Box, positions: Box) -> Callable[[Slices, np.ndarray], None]:
        """Adds these windows' gradients in some planes to the dense total for a box of cells."""
        cells, *local = plan.around(positions)
        (argmax, origins), step = argmax_for(shape, *local), shape[1] if plan.channels_last else 1
        find, sources = argmax.locator(in_space(x, at(*cells))), in_space(dy, at(*positions))
        first = (first_index(cells, steps) - first_index(box, steps)) * step

        def add(planes: Slices, total: np.ndarray) -> None:
            places = contiguous(find(planes)[1].transpose(order)).reshape(-1)
            if step > 1:
                do(np.multiply, places, step, places)
            do(np.add, places, origins, places)
            grads = contiguous(scratch.as_type(sources[planes].transpose(order), dtype)).reshape(-1)
            if shape[2:] == dx.shape[2:]:
                do(setitem if disjoint else np.add.at, total[first:], places, grads)
            else:  # some gradients belong to other boxes
                do(_add_those_inside, total, first, places, grads)

        return add

    reaching_blocks = lru_cache(1)(lambda cells: list(reaching_boxes(plan.axes, cells, plan.block[2:])))
    for box in plan.input_boxes(dx.shape):
        index = at(*box)
        with summing_into(dx[index].transpose(order), dtype, dense=True) as total:
            for positions in reaching_blocks(box[2:]):
                adder(tuple(map(len, box)), box[2:], positions)(index[:2], total.reshape(-1))
