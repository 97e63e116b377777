"""Max pooling and its gradient."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import Arrays, Slices, at, by_shape, cover, native
from gpuconv.cpu.pooling.argmax import Argmax
from gpuconv.cpu.pooling.planning import Pooling, PoolPlan, plan_pool, plane_numbers
from gpuconv.cpu.pooling.unpool import locate
from gpuconv.cpu.scatter import reaching_boxes, sum_type, summing_into
from gpuconv.cpu.tiles.padded import in_space
from gpuconv.geometry.boxes import Box, dense_strides
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.window import Shape


def _index(cells: Box, steps: Shape) -> int:
    return sum(part.start * step for part, step in zip(cells, steps))


def forward(problem: Pooling, arrays: Arrays) -> None:
    x, y, indices = arrays["x"], arrays["y"], arrays.get("indices")
    plan, steps = plan_pool(problem, x, prefer_sweep=indices is not None), dense_strides(x.shape[2:], range(x.ndim - 2))
    argmax_for = lru_cache(4)(partial(Argmax, x.dtype, steps))
    for positions in cover(y.shape[2:], plan.block[2:]):
        cells, *local = plan.around(positions)
        sources, targets = in_space(x, at(*cells)), in_space(y, at(*positions))
        for counts, alike in by_shape(y.shape[:2], plan.block):
            argmax = argmax_for(counts, *local)
            pool, find = argmax.pooler(sources, targets), argmax.locator(sources)
            for planes in alike:
                if indices is None and not argmax.is_ambiguous(pool(planes), sources[planes]):
                    continue
                best, found = find(planes)
                found += argmax.starts + _index(cells, steps)
                if indices is None or argmax.is_ambiguous(best, sources[planes]):
                    whole, key = locate(x[planes], found)
                    best = whole[key]
                targets[planes] = best
                if indices is not None:
                    indices[planes + at(*positions)] = found


def backward(problem: Pooling, arrays: Arrays) -> None:
    x, dy, dx = arrays["x"], arrays["dy"], arrays["dx"]
    plan, steps = plan_pool(problem, x, prefer_sweep=True), dense_strides(x.shape[2:], range(x.ndim - 2))
    dtype = sum_type(plan.axes, accumulator(native(dx.dtype)))
    order = (0, *range(2, dx.ndim), 1) if plan.channels_last else tuple(range(dx.ndim))

    @lru_cache(4)
    def argmax_for(shape: Shape, local: PoolPlan, positions: Box) -> tuple[Argmax, np.ndarray]:
        """With the place of each window's first tap in a dense array of this shape."""
        argmax, dense = Argmax(x.dtype, steps, shape[:2], local, positions), dense_strides(shape, order)
        images, channels = plane_numbers(shape)
        return argmax, (images * dense[0] + channels * dense[1] + argmax.starts * dense[-1]).transpose(order).ravel()

    # The next planes need the same adders, but those of a large plane hold too much scratch to keep.
    @lru_cache(16 if plan.swept and prod(x.shape[2:]) <= blocks.MAX_BYTES // 8 else 1)
    def adder(shape: Shape, box: Box, positions: Box) -> Callable[[Slices, np.ndarray], None]:
        """Adds these windows' gradients in some planes to the dense total for a box of cells."""
        cells, *local = plan.around(positions)
        (argmax, origins), step = argmax_for(shape, *local), shape[1] if plan.channels_last else 1
        find, sources = argmax.locator(in_space(x, at(*cells))), in_space(dy, at(*positions))
        first = (_index(cells, steps) - _index(box, steps)) * step

        def add(planes: Slices, total: np.ndarray) -> None:
            places = find(planes)[1].transpose(order).ravel()
            if step > 1:
                places *= step
            places += origins
            grads = sources[planes].transpose(order).astype(dtype, "C", copy=False).ravel()
            if shape[2:] == dx.shape[2:]:
                np.add.at(total[first:], places, grads)
            else:  # some gradients belong to other boxes
                inside = (places >= -first) & (places < total.size - first)
                np.add.at(total, places[inside] + first, grads[inside])

        return add

    reaching = lru_cache(1)(lambda cells: list(reaching_boxes(plan.axes, cells, plan.block[2:])))
    for box in plan.input_boxes(dx.shape):
        index = at(*box)
        with summing_into(dx[index].transpose(order), dtype, dense=True) as total:
            for positions in reaching(box[2:]):
                adder(tuple(map(len, box)), box[2:], positions)(index[:2], total.reshape(-1))
