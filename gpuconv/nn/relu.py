"""The rectifier on its own. After a convolution or Linear in a Sequential, that layer's kernel applies it."""

import numpy as np

from gpuconv.dispatch.kinds import is_dask_array
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.window import Shape
from gpuconv.nn.arrays import aligned, empty_like, temporaries
from gpuconv.nn.layer import Leaf, Trace

_ZERO = False  # the one zero that widens no dtype


def _real(x: Array) -> Array:
    if x.dtype.kind == "c":
        raise TypeError(f"ReLU needs real numbers, but its input is {x.dtype}; pass abs(x) or x.real")
    return aligned(x)


class ReLU(Leaf):
    """max(x, 0), keeping NaN and the dtype. The gradient at 0 is 0."""

    def _trace(self, shape: Shape) -> Trace:
        return Trace(shape)

    @np.errstate(invalid="ignore")
    def _forward(self, x: Array) -> Array:
        return np.maximum(_real(x), _ZERO, out=None if is_dask_array(x) else empty_like(x))

    @np.errstate(invalid="ignore")
    def _input_gradient(self, x: Array, grad: Array) -> Array:
        with temporaries():
            off = np.less_equal(_real(x), _ZERO, out=empty_like(x, np.dtype(bool)))
        # Not a product with the mask, which would turn a blocked infinity into NaN.
        result = empty_like(x, grad.dtype.newbyteorder("="))
        np.copyto(result, aligned(grad))
        np.copyto(result, _ZERO, where=off)
        return result
