"""Whether a convolution is quicker by FFT."""

from math import prod

from gpuconv.fft.tiling import Room, tiling
from gpuconv.geometry.dtypes import FLOAT64, DType, accumulator, is_inexact
from gpuconv.geometry.window import Shape, Window, positions, taps

_FEW_TAPS = 64  # for which no transform pays
# Rough costs in nanoseconds, for float32. The host's were measured, and the GPU's are estimates.
_SIGNAL_PRODUCT_NS, _IMAGE_PRODUCT_NS = 0.016, 0.025
_GPU_PRODUCT_NS, _GPU_CELL_NS = 4.5e-5, 0.035
_GPU_LAUNCHES_NS = 200_000  # an FFT takes over twenty, each through CuPy


def fft_is_quicker(counts: Shape, window: Window, dtype: DType, on_host: bool) -> bool:
    """For (batch, groups, filters, channels)."""
    summed = accumulator(dtype) if is_inexact(dtype) else FLOAT64
    terms, results, width = prod(taps(window)), prod(counts) * prod(positions(window)), summed.itemsize / 4
    if terms <= _FEW_TAPS:
        return False
    products = results * terms * width * (2 if summed.kind == "c" else 1)
    if not on_host:
        cells = prod(counts) * prod(axis.covered for axis in window)
        return _GPU_LAUNCHES_NS + _GPU_CELL_NS * cells * width < _GPU_PRODUCT_NS * products
    direct = products * (_SIGNAL_PRODUCT_NS if len(window) == 1 else _IMAGE_PRODUCT_NS)
    return tiling(counts, window, summed, Room(on_host)).cost < direct
