"""The NumPy backend. It works block by block, so that scratch stays in cache and never grows with the problem."""

from functools import lru_cache

from gpuconv.cpu import columns, conv, pooling
from gpuconv.cpu.blocks import Arrays, Method
from gpuconv.geometry.problems import Columns, Conv, Problem


@lru_cache(maxsize=256)
def _choose(problem: Problem) -> Method:
    if isinstance(problem, Conv):
        return conv.choose(problem)
    if isinstance(problem, Columns):
        return columns.choose(problem)
    return pooling.choose(problem)


def run(problem: Problem, arrays: Arrays) -> None:
    """Fills the results among `arrays`, which go by role."""
    _choose(problem).run(arrays)


def method(problem: Problem) -> str:
    """How `run` goes about it, in a few words."""
    return _choose(problem).name
