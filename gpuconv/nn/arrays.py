"""The few array operations that layers need besides gpuconv's functions, on either side.

Every new array comes from `empty`, so none is left to CuPy's memory pool while a CUDA graph is being captured.
NumPy's functions hand device arrays over to CuPy.
"""

from contextlib import AbstractContextManager
from math import gcd

import numpy as np

from gpuconv.dispatch.settings import changed, settings
from gpuconv.geometry.boxes import dense_strides, slowest_first
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.window import Shape
from gpuconv.gpu.runtime.gpu_status import runtime
from gpuconv.interop.adoption import spec
from gpuconv.interop.kinds import is_dask_array, on_device


def temporaries() -> AbstractContextManager[None]:
    """Within the block, new arrays must be dropped before the layer's call returns."""
    return changed(transient=True)


def empty(beside: Array, shape: Shape, dtype: DType | None = None) -> Array:
    dtype = dtype or spec(beside).dtype
    if not on_device(beside):
        return np.empty(shape, dtype)
    return (runtime().transient if settings.get().transient else runtime().empty)(shape, dtype)


def empty_like(array: Array, dtype: DType | None = None) -> Array:
    """Keeps the order of the axes in memory, and so a channels-last layout."""
    order, undo = slowest_first(array.strides)
    return empty(array, tuple(array.shape[axis] for axis in order), dtype).transpose(undo)


def aligned(array: Array) -> Array:
    """An array that CuPy's own kernels can read."""
    if not on_device(array) or gcd(array.data.ptr, *array.strides) % array.dtype.itemsize == 0:
        return array
    with temporaries():
        result = empty_like(array)
    runtime().copy(result, array)
    return result


def copied(array: Array) -> Array:
    """A copy in C order."""
    result = empty(array, array.shape)
    np.copyto(result, aligned(array))
    return result


def reshaped(array: Array, shape: Shape) -> Array:
    """A view if the array is in C order or only axes of length 1 change; otherwise a view of a temporary copy."""
    if is_dask_array(array) or [n for n in array.shape if n != 1] == [n for n in shape if n != 1]:
        return array.reshape(shape)
    dense = dense_strides(array.shape, range(len(array.shape)), array.dtype.itemsize)
    if any(length > 1 and step != wanted for length, step, wanted in zip(array.shape, array.strides, dense)):
        with temporaries():
            array = copied(array)
    return array.reshape(shape)


def result_reshaped(array: Array, shape: Shape) -> Array:
    """Like `reshaped`, for a layer's result: unless that is a temporary too, it gets memory of its own."""
    return reshaped(array if settings.get().transient or is_dask_array(array) else copied(array), shape)


def batched(array: Array, rank: int) -> Array:
    """With the batch and channel axes that the caller left out, which the gradient functions need."""
    return array.reshape((1,) * (rank + 2 - len(array.shape)) + array.shape)
