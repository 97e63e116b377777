"""The NumPy backend. It works block by block, so that scratch stays in cache and never grows with the problem."""

from collections.abc import Callable
from typing import Any

from gpuconv.cpu import columns, conv, pooling
from gpuconv.cpu.blocks import Arrays
from gpuconv.geometry.problems import Columns, Conv, Problem


def _choose(problem: Problem) -> tuple[str, Callable[[Any, Arrays], None]]:
    if isinstance(problem, Conv):
        return conv.choose(problem)
    if isinstance(problem, Columns):
        return columns.choose(problem)
    return pooling.choose(problem)


def run(problem: Problem, arrays: Arrays) -> None:
    """Fills the results among `arrays`, which go by role."""
    _choose(problem)[1](problem, arrays)


def method(problem: Problem) -> str:
    """How `run` goes about it, in a few words."""
    return _choose(problem)[0]
