"""Chooses a method for each pass of a convolution."""

from functools import partial
from math import gcd, prod
from types import ModuleType

from gpuconv.cpu.blocks import Arrays, Method
from gpuconv.cpu.conv import bands, col2im, flat_col2im, im2col, merged, phases, shifts, toeplitz
from gpuconv.cpu.conv.correlation import method_for
from gpuconv.cpu.conv.guard import guarded, retried
from gpuconv.cpu.conv.matrices import MAX_SERIAL_K
from gpuconv.cpu.conv.operands import Fill, operands, output
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Padding, positions, taps

_COL2IM = "col2im after BLAS, in blocks"
_NAMES = {
    bands: "bands of rows on BLAS",
    im2col: "im2col and BLAS, in blocks",
    shifts: "shifts of whole planes on BLAS",
    toeplitz: "Toeplitz matrices on BLAS",
}


def _prefers_phases(problem: Conv) -> bool:
    """Compares rough costs in nanoseconds. Phases work through every cell of the input, and col2im every window."""
    p, window = problem, problem.window
    all_taps, row = prod(taps(window)), window[-1].positions
    terms = p.batch * p.groups * p.channels * all_taps * prod(positions(window))
    if p.filters > 1 and p.filters * all_taps > MAX_SERIAL_K and terms <= 1 << 18:
        return False  # either is quick, and col2im's shorter sums are more accurate
    if all_taps == 1 and all(axis.stride == 1 for axis in window):
        return True  # one product, straight into the result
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


def _input_gradient(p: Conv, itemsize: int) -> tuple[str, Fill]:
    weight, by_phases = (p.groups, p.filters, p.channels), _prefers_phases(p)
    folded = partial(col2im.input_gradient, by_phases=by_phases)
    if any(axis.mode is not Padding.zeros for axis in p.window):
        return ("phases of the stride, then folding the padding" if by_phases else _COL2IM), folded
    if flat_col2im.suits(weight, p.window, itemsize) and flat_col2im.pays(weight, p.window, p.batch, by_phases):
        return "sums of shifted runs after BLAS", flat_col2im.input_gradient
    plain = phases.input_gradient if by_phases else folded
    if by_phases and merged.suits(weight, p.window, itemsize) and merged.pays(weight, p.window, p.batch):
        return "phases of the stride, all in one forward pass on BLAS", partial(guarded, merged.input_gradient, plain)
    return ("phases of the stride, each a forward pass on BLAS" if by_phases else _COL2IM), plain


def _pass(p: Conv) -> tuple[str, Fill]:
    itemsize, gradient = accumulator(p.dtype).itemsize, p.direction is Pass.backward_weight
    if p.direction is Pass.backward_input:
        return _input_gradient(p, itemsize)
    module = method_for((p.groups, p.filters, p.channels, *taps(p.window)), p.window, p.batch, itemsize, gradient)
    fill = _of(module, p.direction)
    return _NAMES[module], partial(retried, fill, im2col.weight_gradient) if gradient and module is shifts else fill


def _is_row_filter(p: Conv) -> bool:
    weight, gradient = (p.groups, p.filters, p.channels), p.direction is Pass.backward_weight
    if p.direction is Pass.backward_input and any(axis.mode is not Padding.zeros for axis in p.window):
        return False
    return toeplitz.suits(weight, p.window, gradient) and toeplitz.pays(weight, p.window, p.batch, gradient)


def choose(problem: Conv) -> Method:
    name, fill = _pass(problem)
    if _is_row_filter(problem):
        guard = retried if problem.direction is Pass.backward_weight else guarded
        name, fill = _NAMES[toeplitz], partial(guard, _of(toeplitz, problem.direction), fill)

    def run(arrays: Arrays) -> None:
        first, second = operands(problem, arrays)
        fill(first, second, output(problem, arrays), problem.window)

    return Method(name, run)
