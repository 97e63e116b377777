"""`algorithm="fft"`, written once for NumPy and CuPy arrays.

Only the forward pass is transformed. The gradients are forward passes in disguise, as they are in `cpu.conv`, whose
index arithmetic serves either kind of array.
"""

from gpuconv.fft.passes import convolve, on_host, takes

__all__ = ["convolve", "on_host", "takes"]
