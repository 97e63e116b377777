"""The rectifier on its own. After a convolution or Linear in a Sequential, that layer's kernel applies it."""

import numpy as np

from gpuconv.dispatch.isolation import quiet
from gpuconv.geometry.dtypes import FLOAT32, Array
from gpuconv.geometry.window import Shape
from gpuconv.interop.kinds import is_dask_array, on_device
from gpuconv.nn.arrays import aligned, empty_like, temporaries
from gpuconv.nn.layer import Leaf, Trace

_ZERO = False  # the one zero that widens no dtype


def _real(x: Array) -> Array:
    if x.dtype.kind == "c":
        raise TypeError(f"ReLU needs real numbers, but its input is {x.dtype}; pass abs(x) or x.real")
    return aligned(x)


def _flushes(x: Array) -> bool:
    """CuPy's comparisons take float32 subnormals for zero."""
    return x.dtype == FLOAT32 and on_device(x)


def _where_positive(x: Array, values: Array) -> Array:
    """Not a product with a mask, which would turn a blocked infinity into NaN. A NaN in x lets its value pass."""
    with temporaries():
        x, off = _real(x), empty_like(x, np.dtype(bool))
        np.less_equal(x, _ZERO, out=off)
        if _flushes(x):
            np.copyto(off, False, where=np.greater(x.view(np.int32), 0, out=empty_like(off)))
    result = empty_like(x, values.dtype.newbyteorder("="))
    np.copyto(result, aligned(values))
    np.copyto(result, _ZERO, where=off)
    return result


class ReLU(Leaf):
    """max(x, 0), keeping NaN and the dtype. The gradient at 0 is 0."""

    def _trace(self, shape: Shape) -> Trace:
        return Trace(shape)

    @quiet
    def _forward(self, x: Array) -> Array:
        if _flushes(x):
            return _where_positive(x, x)
        return np.maximum(_real(x), _ZERO, out=None if is_dask_array(x) else empty_like(x))

    @quiet
    def _input_gradient(self, x: Array, grad: Array) -> Array:
        return _where_positive(x, grad)
