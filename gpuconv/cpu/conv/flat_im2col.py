"""Depthwise filters on narrow planes: im2col in which each tap of a whole plane is copied as one run.

This is what `bands` does with every axis but the first, so the problem is handed to it with one more axis in front.
"""

from math import prod

from gpuconv.cpu.conv import bands
from gpuconv.cpu.conv.matrices import FEW_COPIES, MAX_K
from gpuconv.cpu.conv.operands import Fill, Operand, Output, im2col_size, weight_shape
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Axis, Window, taps

_NARROW = 16  # columns, up to which plain bands would make many products of a single vector
_MAX_TAPS = {Pass.forward: 9, Pass.backward_weight: 25}  # with more, the copies cost more than those products
_MAX_STRIDE = 2  # each phase is loaded by itself


def can_run(p: Conv) -> bool:
    return p.batch > 0 and p.filters == 1 and prod(weight_shape(p)[2:]) <= MAX_K


def pays(p: Conv) -> bool:
    plain = len(p.window) == 2 and all(axis.stride <= _MAX_STRIDE and axis.dilation == 1 for axis in p.window)
    small = p.batch * p.window[-1].positions <= _NARROW and 1 < prod(taps(p.window)) <= _MAX_TAPS[p.direction]
    return plain and small and p.channels == 1 < p.groups and im2col_size(p) >= FEW_COPIES


def _with_unit_axis(fill: Fill) -> Fill:
    def wrapped(first: Operand, second: Operand, result: Output, window: Window) -> None:
        key = (slice(None), slice(None), slice(None), None)
        bias, residual = (None if term is None else term[key] for term in (result.bias, result.residual))
        result = result._replace(array=result.array[key], bias=bias, residual=residual)
        first, second = first._replace(array=first.array[key]), second._replace(array=second.array[key])
        fill(first, second, result, (Axis(1, 1, 1, 1, 0, 0, 1), *window))

    return wrapped


correlate, weight_gradient = _with_unit_axis(bands.correlate), _with_unit_axis(bands.weight_gradient)
