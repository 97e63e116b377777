"""A kernel many of whose taps meet only zero padding, as the smaller kernel of those that meet the input."""

from math import prod

from gpuconv.cpu import scratch
from gpuconv.cpu.blocks import Slices, at
from gpuconv.cpu.conv.operands import Fill, Operand, Output
from gpuconv.cpu.tiles.axes import real_taps, trimmed
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import Window, taps

_FEW_ENOUGH = 0.75  # of the taps


def _real(window: Window) -> Slices:
    """As an index of the weight."""
    return (slice(None),) * 3 + at(*[real_taps(axis, range(axis.positions)) or range(1) for axis in window])


def can_run(p: Conv) -> bool:
    return tuple(map(trimmed, p.window)) != p.window


def pays(p: Conv) -> bool:
    return prod(trimmed(axis).taps for axis in p.window) <= _FEW_ENOUGH * prod(taps(p.window))


def correlate(forward: Fill, x: Operand, w: Operand, y: Output, window: Window) -> None:
    forward(x, w.part(*_real(window)), y, tuple(map(trimmed, window)))


def weight_gradient(gradient: Fill, y: Operand, x: Operand, w: Output, window: Window) -> None:
    scratch.filled(w.array)
    gradient(y, x, w.part(*_real(window)), tuple(map(trimmed, window)))
