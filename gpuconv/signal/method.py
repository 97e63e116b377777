"""Whether a convolution is quicker by FFT."""

from math import prod

from gpuconv.fft.tiling import Room, tiling
from gpuconv.geometry.dtypes import FLOAT64, DType, accumulator, is_inexact
from gpuconv.geometry.window import Shape, Window, positions, taps

_FEW_TAPS = 64


def fft_is_quicker(counts: Shape, window: Window, dtype: DType, on_host: bool) -> bool:
    """For (batch, groups, filters, channels)."""
    summed = accumulator(dtype) if is_inexact(dtype) else FLOAT64
    terms, results = prod(taps(window)), prod(counts) * prod(positions(window))
    if terms <= _FEW_TAPS:
        return False
    if not on_host:
        return terms * results > 2e9 + 3000 * results
    direct = results * terms * 0.005 * summed.itemsize * (2 if summed.kind == "c" else 1)
    return tiling(counts, window, summed.itemsize, Room(on_host)).cost < direct
