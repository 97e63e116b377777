"""Chooses a method for each kind of pooling."""

from functools import partial

from gpuconv.cpu.blocks import Method
from gpuconv.cpu.pooling import average, average_gradient, maximum
from gpuconv.cpu.pooling.unpool import unpool
from gpuconv.geometry.problems import AdaptivePool, Pool, Reduction, Unpool


def choose(problem: Pool | AdaptivePool | Unpool) -> Method:
    if isinstance(problem, Unpool):
        return Method("scatter by index", unpool)
    if problem.reduction is Reduction.avg:
        return Method(
            "separable sums", partial(average_gradient.backward if problem.backward else average.forward, problem)
        )
    if problem.backward:
        return Method("scatter to each window's maximum", partial(maximum.backward, problem))
    return Method("separable maxima", partial(maximum.forward, problem))
