"""Chooses a method for each pass of a convolution."""

from collections.abc import Callable
from functools import partial
from math import gcd, prod

from gpuconv.cpu.blocks import Arrays, Method
from gpuconv.cpu.conv import bands, folding, phases
from gpuconv.cpu.conv.correlation import method_for
from gpuconv.cpu.conv.matrices import SMALL_SUM
from gpuconv.cpu.conv.operands import by_group, factors, output
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Padding, positions, taps


def _prefers_phases(problem: Conv) -> bool:
    """Compares rough costs in nanoseconds. Phases work through every cell of the input, and col2im every window."""
    p, window = problem, problem.window
    all_taps, row = prod(taps(window)), window[-1].positions
    terms = p.batch * p.groups * p.channels * all_taps * prod(positions(window))
    if p.filters > 1 and p.filters * all_taps > SMALL_SUM and terms <= 1 << 18:
        return False  # either is quick, and col2im's shorter sums are more accurate
    cells = prod((axis.size if axis.mode is Padding.zeros else axis.covered) / axis.stride for axis in window)
    count = prod(min(axis.stride // gcd(axis.stride, axis.dilation), axis.taps) for axis in window)
    gathering = p.batch * p.groups * p.filters * all_taps * cells * (0.08 + 2 / row + 0.01 * p.channels)
    relaying = 0.7 * p.groups * p.filters * p.channels * (all_taps - 1)
    return gathering + relaying + 40_000 * (count - 1) < terms * (0.35 + 6 / row + 0.01 * p.filters)


def _pass(problem: Conv) -> tuple[str, Callable[..., None]]:
    """A name, and a function of the two factors, the result and the window."""
    window = problem.window
    if problem.direction is not Pass.backward_input:
        module = method_for((problem.groups, problem.filters, problem.channels, *taps(window)), window, problem.batch)
        name = "bands of rows on BLAS" if module is bands else "im2col and BLAS, in blocks"
        return name, module.correlate if problem.direction is Pass.forward else module.weight_gradient
    if not _prefers_phases(problem):
        return "col2im after BLAS, in blocks", partial(folding.input_gradient, by_phases=False)
    if all(axis.mode is Padding.zeros for axis in window):
        return "phases of the stride, each a forward pass on BLAS", phases.input_gradient
    return "phases of the stride, then folding the padding", partial(folding.input_gradient, by_phases=True)


def choose(problem: Conv) -> Method:
    name, fill = _pass(problem)

    def run(arrays: Arrays) -> None:
        is_weight = problem.direction is Pass.backward_weight
        result = by_group(arrays["w"], problem.groups, 0) if is_weight else output(problem, arrays)
        fill(*factors(problem, arrays), result, problem.window)

    return Method(name, run)
