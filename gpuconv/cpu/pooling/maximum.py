"""Max pooling and its gradient."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod

import numpy as np

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import Arrays, alike_blocks, at, cover, native
from gpuconv.cpu.copying import Key
from gpuconv.cpu.pooling.search import Search
from gpuconv.cpu.pooling.tiling import Pooling, Tiling, plane_numbers, tiling
from gpuconv.cpu.pooling.unpool import locate
from gpuconv.cpu.scatter import reaching_boxes, sum_type, summing_into
from gpuconv.cpu.slabs import in_space
from gpuconv.geometry.boxes import Box, dense_strides
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.window import Shape


def _index(cells: Box, steps: Shape) -> int:
    return sum(part.start * step for part, step in zip(cells, steps))


def forward(problem: Pooling, arrays: Arrays) -> None:
    x, y, indices = arrays["x"], arrays["y"], arrays.get("indices")
    tiles, steps = tiling(problem, x, eager=indices is not None), dense_strides(x.shape[2:], range(x.ndim - 2))
    search_for = lru_cache(4)(partial(Search, x.dtype, steps))
    for positions in cover(y.shape[2:], tiles.block[2:]):
        cells, *local = tiles.around(positions)
        sources, targets = in_space(x, at(*cells)), in_space(y, at(*positions))
        for counts, alike in alike_blocks(y.shape[:2], tiles.block):
            search = search_for(counts, *local)
            pool, find = search.pooler(sources, targets), search.locator(sources)
            for planes in alike:
                if indices is None and not search.is_ambiguous(pool(planes), sources[planes]):
                    continue
                best, found = find(planes)
                found += search.starts + _index(cells, steps)
                if indices is None or search.is_ambiguous(best, sources[planes]):
                    whole, key = locate(x[planes], found)
                    best = whole[key]
                targets[planes] = best
                if indices is not None:
                    indices[planes + at(*positions)] = found


def backward(problem: Pooling, arrays: Arrays) -> None:
    x, dy, dx = arrays["x"], arrays["dy"], arrays["dx"]
    tiles, steps = tiling(problem, x, eager=True), dense_strides(x.shape[2:], range(x.ndim - 2))
    dtype = sum_type(tiles.axes, accumulator(native(dx.dtype)))
    order = (0, *range(2, dx.ndim), 1) if tiles.channels_last else tuple(range(dx.ndim))

    @lru_cache(4)
    def search_for(shape: Shape, local: Tiling, positions: Box) -> tuple[Search, np.ndarray]:
        """With the place of each window's first tap in a dense array of this shape."""
        search, dense = Search(x.dtype, steps, shape[:2], local, positions), dense_strides(shape, order)
        images, channels = plane_numbers(shape)
        return search, (images * dense[0] + channels * dense[1] + search.starts * dense[-1]).transpose(order).ravel()

    @lru_cache(
        16 if tiles.swept and prod(x.shape[2:]) <= blocks.MOST_BYTES // 8 else 1
    )  # the next plane needs them too
    def adder(shape: Shape, box: Box, positions: Box) -> Callable[[Key, np.ndarray], None]:
        """Adds these windows' gradients in some planes to the dense total for a box of cells."""
        cells, *local = tiles.around(positions)
        (search, origins), step = search_for(shape, *local), shape[1] if tiles.channels_last else 1
        find, sources = search.locator(in_space(x, at(*cells))), in_space(dy, at(*positions))
        first = (_index(cells, steps) - _index(box, steps)) * step

        def add(planes: Key, total: np.ndarray) -> None:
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

    reaching = lru_cache(1)(lambda cells: list(reaching_boxes(tiles.axes, cells, tiles.block[2:])))
    for box in tiles.input_boxes(dx.shape):
        index = at(*box)
        with summing_into(dx[index].transpose(order), dtype, dense=True) as total:
            for positions in reaching(box[2:]):
                adder(tuple(map(len, box)), box[2:], positions)(index[:2], total.reshape(-1))
