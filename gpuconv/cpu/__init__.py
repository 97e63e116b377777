"""The NumPy backend. It works block by block, so that scratch stays in cache and never grows with the problem."""

from functools import lru_cache

from gpuconv.cpu import columns, conv, pooling
from gpuconv.cpu.blocks import Method
from gpuconv.geometry.problems import Columns, Conv, Problem


@lru_cache(maxsize=256)
def choose(problem: Problem) -> Method:
    """Its `run` fills the results among some arrays, which go by role."""
    if isinstance(problem, Conv):
        return conv.choose(problem)
    if isinstance(problem, Columns):
        return columns.choose(problem)
    return pooling.choose(problem)


def method(problem: Problem) -> str:
    """How the backend goes about it, in a few words."""
    return choose(problem).name
