"""Chooses a method for each kind of pooling."""

from collections.abc import Callable
from typing import Any

from gpuconv.cpu.blocks import Arrays
from gpuconv.cpu.pooling import average, maximum
from gpuconv.cpu.pooling.unpool import unpool
from gpuconv.geometry.problems import AdaptivePool, Pool, Reduction, Unpool


def choose(problem: Pool | AdaptivePool | Unpool) -> tuple[str, Callable[[Any, Arrays], None]]:
    if isinstance(problem, Unpool):
        return "scatter by index", unpool
    if problem.reduction is Reduction.max:
        if problem.backward:
            return "scatter to each window's maximum", maximum.backward
        return "separable maximum, in blocks", maximum.forward
    return "separable sums, in blocks", average.backward if problem.backward else average.forward
