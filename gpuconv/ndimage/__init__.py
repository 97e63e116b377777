"""`scipy.ndimage`'s filters, for NumPy, CuPy and Dask arrays.

Each function has the arguments, defaults and result of its namesake in SciPy, and also the keyword `backend`.

- `mode` is what lies beyond the edges: "reflect", "mirror", "nearest", "wrap", or "constant" for `cval`.
- `origin` moves the window towards lower indices.
- `axes` are those to filter along; the default is all of them.
- `output` is a dtype, or an array to fill. The default is the input's dtype, so integer results are cut towards zero
  and wrap around.
"""

from gpuconv.ndimage.boxes import (
    maximum_filter,
    maximum_filter1d,
    minimum_filter,
    minimum_filter1d,
    uniform_filter,
    uniform_filter1d,
)
from gpuconv.ndimage.correlation import convolve, convolve1d, correlate, correlate1d
from gpuconv.ndimage.differences import laplace, prewitt, sobel
from gpuconv.ndimage.gaussian import gaussian_filter, gaussian_filter1d, gaussian_gradient_magnitude, gaussian_laplace

__all__ = [
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "gaussian_gradient_magnitude",
    "gaussian_laplace",
    "laplace",
    "maximum_filter",
    "maximum_filter1d",
    "minimum_filter",
    "minimum_filter1d",
    "prewitt",
    "sobel",
    "uniform_filter",
    "uniform_filter1d",
]
