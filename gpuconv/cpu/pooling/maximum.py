"""Max pooling."""

from functools import lru_cache, partial

import numpy as np

from gpuconv.cpu.blocks import Arrays, at, by_shape, cover
from gpuconv.cpu.pooling import long_maxima
from gpuconv.cpu.pooling.argmax import Argmax, first_index
from gpuconv.cpu.pooling.planning import Pooling, plan_pool
from gpuconv.cpu.pooling.unpool import locate
from gpuconv.cpu.replay import assign, do
from gpuconv.cpu.tiles.padded import in_space
from gpuconv.geometry.boxes import dense_strides


def forward(problem: Pooling, arrays: Arrays) -> None:
    x, y, indices = arrays["x"], arrays["y"], arrays.get("indices")
    plan, steps = plan_pool(problem, x, locating=indices is not None), dense_strides(x.shape[2:], range(x.ndim - 2))
    if plan.by_lines:
        long_maxima.forward(x, y, indices, plan.by_lines)
        return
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
                do(np.add, found, argmax.starts, found)
                if first := first_index(cells, steps):
                    do(np.add, found, first, found)
                if indices is None or argmax.is_ambiguous(best, sources[planes]):
                    whole, key = locate(x[planes], found)
                    best = whole[key]
                assign(targets[planes], best)
                if indices is not None:
                    assign(indices[planes + at(*positions)], found)
