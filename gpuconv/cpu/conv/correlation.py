"""Chooses between bands and im2col."""

from types import ModuleType

from gpuconv.cpu.conv import bands, im2col
from gpuconv.cpu.conv.operands import Factor, Output
from gpuconv.geometry.window import Shape, Window


def method_for(weight: Shape, window: Window, batch: int) -> ModuleType:
    """A module with `correlate` and `weight_gradient`, for a weight (groups, filters, channels, *taps)."""
    return bands if bands.suits(weight, window, batch) else im2col


def correlate(x: Factor, w: Factor, y: Output, window: Window) -> None:
    method_for(w.array.shape, window, len(y.array)).correlate(x, w, y, window)
