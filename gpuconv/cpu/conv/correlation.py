"""Chooses among shifts, bands and im2col."""

from functools import lru_cache
from types import ModuleType

from gpuconv.cpu.conv import bands, im2col, shifts
from gpuconv.cpu.conv.operands import Operand, Output
from gpuconv.geometry.window import Shape, Window


@lru_cache(maxsize=256)
def method_for(weight: Shape, window: Window, batch: int, itemsize: int, gradient: bool) -> ModuleType:
    """A module with `correlate` and `weight_gradient`, for a weight (groups, filters, channels, *taps)."""
    if shifts.suits(weight, window, batch, itemsize, gradient):
        return shifts
    return bands if bands.suits(weight, window, batch) else im2col


def correlate(x: Operand, w: Operand, y: Output, window: Window) -> None:
    method_for(w.array.shape, window, len(y.array), y.dtype.itemsize, False).correlate(x, w, y, window)
