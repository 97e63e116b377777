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
    """Compares rough costs, in nanoseconds, of what each method does besides multiplying."""
    p, window = problem, problem.window
    count = prod(min(axis.stride // gcd(axis.stride, axis.dilation), axis.taps) for axis in window)
    entries = p.batch * prod(positions(window)) * p.groups * prod(taps(window))
    if p.filters * prod(taps(window)) > SMALL_SUM and p.filters > 1 and entries * p.channels <= 1 << 18:
        return False  # either is quick, and col2im's shorter sums are more accurate
    copying, adding = 0.08 + 2 / window[-1].positions, 0.35 + 6 / window[-1].positions
    relaying = 0.7 * p.groups * p.filters * p.channels * (prod(taps(window)) - 1)
    return entries * p.filters * copying + relaying + 40_000 * (count - 1) < entries * p.channels * adding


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
