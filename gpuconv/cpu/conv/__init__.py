"""Chooses a method for each pass of a convolution."""

from functools import partial
from math import gcd, prod
from types import ModuleType

from gpuconv.cpu.blocks import Arrays, Method
from gpuconv.cpu.conv import bands, folding, merged, phases, toeplitz, winograd
from gpuconv.cpu.conv.correlation import method_for
from gpuconv.cpu.conv.guard import guarded
from gpuconv.cpu.conv.matrices import SMALL_SUM
from gpuconv.cpu.conv.operands import Fill, factors, output
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Algorithm, Conv, Pass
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


def _of(module: ModuleType, direction: Pass) -> Fill:
    """From a module with `correlate` and `weight_gradient`."""
    if direction is Pass.backward_input:
        return partial(phases.input_gradient, forward=module.correlate)
    fill: Fill = module.correlate if direction is Pass.forward else module.weight_gradient
    return fill


def _pass(problem: Conv) -> tuple[str, Fill]:
    """A name, and a function of the two factors, the result and the window."""
    window = problem.window
    if problem.direction is not Pass.backward_input:
        module = method_for((problem.groups, problem.filters, problem.channels, *taps(window)), window, problem.batch)
        name = "bands of rows on BLAS" if module is bands else "im2col and BLAS, in blocks"
        return name, _of(module, problem.direction)
    if not _prefers_phases(problem):
        return "col2im after BLAS, in blocks", partial(folding.input_gradient, by_phases=False)
    if all(axis.mode is Padding.zeros for axis in window):
        return "phases of the stride, each a forward pass on BLAS", phases.input_gradient
    return "phases of the stride, then folding the padding", partial(folding.input_gradient, by_phases=True)


def _shortcut(problem: Conv) -> tuple[str, Fill] | None:
    """A method that saves work, and needs the guard."""
    p, window, itemsize = problem, problem.window, accumulator(problem.dtype).itemsize
    weight, gradient = (p.groups, p.filters, p.channels), p.direction is Pass.backward_weight
    if p.direction is Pass.backward_input:
        if any(axis.mode is not Padding.zeros for axis in window):
            return None
        if merged.suits(weight, window, itemsize) and merged.pays(weight, window, p.batch):
            return "phases of the stride, all in one forward pass on BLAS", merged.input_gradient
    if toeplitz.suits(weight, window, gradient) and toeplitz.pays(weight, window, p.batch, gradient):
        return "Toeplitz matrices on BLAS", _of(toeplitz, p.direction)
    # Winograd rounds differently from a plain sum, which whoever names an algorithm gets.
    plain = p.algorithm is not Algorithm.auto
    if not plain and winograd.suits(weight, window) and winograd.pays(weight, window, p.batch, gradient):
        return "Winograd's F(2x2, 3x3) on BLAS", _of(winograd, p.direction)
    return None


def choose(problem: Conv) -> Method:
    name, fill = _pass(problem)
    if shortcut := _shortcut(problem):
        name, fill = shortcut[0], partial(guarded, shortcut[1], fill)

    def run(arrays: Arrays) -> None:
        first, second = factors(problem, arrays)
        fill(first, second, output(problem, arrays), problem.window)

    return Method(name, run)
