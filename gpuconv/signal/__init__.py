"""The convolutions and resamplers of `scipy.signal`, for NumPy and CuPy arrays.

They have SciPy's arguments, defaults, result shapes and dtypes, and also the keyword `backend`.
"""

from gpuconv.signal.convolution import convolve, convolve2d, correlate, correlate2d, fftconvolve, oaconvolve
from gpuconv.signal.resampling import resample_poly, upfirdn

__all__ = [
    "convolve",
    "convolve2d",
    "correlate",
    "correlate2d",
    "fftconvolve",
    "oaconvolve",
    "resample_poly",
    "upfirdn",
]
