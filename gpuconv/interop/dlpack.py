"""Arrays known only through the DLPack protocol, such as JAX's."""

from typing import Any

import numpy as np

from gpuconv.arguments.call import Result
from gpuconv.geometry.dtypes import Array, is_bfloat16
from gpuconv.gpu.runtime import gpu_status
from gpuconv.gpu.runtime.protocol import Runtime

_HOST = (1, 3)  # kDLCPU, kDLCUDAHost
_CUDA = (2, 13)  # kDLCUDA, kDLCUDAManaged


def device_for(name: str) -> Runtime:
    """The device that reads GPU memory. There is no falling back without one: NumPy cannot reach the data."""
    runtime, unavailable = gpu_status.find()
    if runtime is None:
        raise ValueError(f"{name} is on a GPU, which gpuconv reaches through CuPy, but {unavailable}")
    return runtime


def gpu_of(name: str, value: Any) -> int | None:
    """None for the host."""
    kind, index = value.__dlpack_device__()
    if kind not in _HOST + _CUDA:
        raise ValueError(f"{name} is on a device of DLPack type {kind!r}; move it to the host or an NVIDIA GPU")
    return index if kind in _CUDA else None


def stream_of(value: Any, gpu: int) -> None:
    """Unknown: DLPack orders the way in, but cannot tell an array's owner when a call has finished with it."""


def share(name: str, value: Any) -> Array:
    if gpu_of(name, value) is not None:
        return device_for(name).from_dlpack(value)
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError) as error:
        # NumPy's DLPack has no bfloat16, which its array protocol does carry.
        if name != "out" and hasattr(value, "__array__"):
            return np.asarray(value)
        raise TypeError(f"{name} cannot be shared through DLPack ({error}); pass a NumPy array") from error


def allocate(result: Result, like: Any) -> None:
    """Nothing: such arrays may be immutable, so they are made from finished results."""


def give_back(result: Array, like: Any) -> Any:
    """A kind that names no namespace has no way to make arrays, and gets NumPy's or CuPy's."""
    if not hasattr(like, "__array_namespace__"):
        return result
    namespace = like.__array_namespace__()
    if isinstance(result, np.ndarray) and is_bfloat16(result.dtype):
        return namespace.asarray(result)
    return namespace.from_dlpack(result)
