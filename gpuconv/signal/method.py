"""Whether a convolution is quicker by FFT."""

from math import prod

from gpuconv.fft.tiling import Room, tiling
from gpuconv.geometry.dtypes import FLOAT64, DType, accumulator, is_inexact
from gpuconv.geometry.window import Shape, Window, positions, taps

_FEW_TAPS = 64  # for which no transform pays
# Rough costs in nanoseconds, for float32. The host's were measured, and the GPU's are estimates.
_SIGNAL_PRODUCT_NS, _IMAGE_PRODUCT_NS = 0.016, 0.025
_GPU_PRODUCT_NS, _CALL_NS = 4.5e-5, 20_000


def fft_is_quicker(counts: Shape, window: Window, dtype: DType, on_host: bool) -> bool:
    """For (batch, groups, filters, channels)."""
    summed = accumulator(dtype) if is_inexact(dtype) else FLOAT64
    terms, results, width = prod(taps(window)), prod(counts) * prod(positions(window)), summed.itemsize / 4
    if terms <= _FEW_TAPS:
        return False
    products = results * terms * width * (2 if summed.kind == "c" else 1)
    each = (_SIGNAL_PRODUCT_NS if len(window) == 1 else _IMAGE_PRODUCT_NS) if on_host else _GPU_PRODUCT_NS
    return tiling(counts, window, summed, Room(on_host, int(not on_host))).cost < _CALL_NS + products * each
