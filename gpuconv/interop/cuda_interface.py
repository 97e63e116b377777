"""GPU arrays known only through `__cuda_array_interface__`, such as Numba's."""

from typing import Any

import numpy as np

from gpuconv.arguments.call import Result
from gpuconv.geometry.dtypes import Array
from gpuconv.interop.dlpack import device_for

_LEGACY_STREAM = 1  # the interface's name for stream 0


def gpu_of(name: str, value: Any) -> int:
    runtime, address = device_for(name), value.__cuda_array_interface__["data"][0]
    gpu = runtime.gpu_at(address) if address else runtime.current()  # an empty array has no address
    if gpu is None:
        raise ValueError(f"{name}.__cuda_array_interface__ gives the address {address:#x}, which is not GPU memory")
    return gpu


def stream_of(value: Any, gpu: int) -> int:
    """An array that names no stream may still be busy on the default one, as Numba's are."""
    stream = value.__cuda_array_interface__.get("stream")
    return 0 if stream in (None, _LEGACY_STREAM) else int(stream)


def share(name: str, value: Any) -> Array:
    """Orders no streams: `streams.in_order` has. CuPy's own conversion would make the host wait."""
    described = value.__cuda_array_interface__
    address, read_only = described["data"]
    if described.get("mask") is not None:
        raise TypeError(f"{name} is masked, and the mask would be ignored; fill its masked cells and drop the mask")
    if name == "out" and read_only:
        raise ValueError("out is read-only; pass a writable array")
    layout = tuple(described["shape"]), np.dtype(described["typestr"]), described.get("strides")
    return device_for(name).view_at(address, gpu_of(name, value), value, *layout)


def allocate(result: Result, like: Any) -> None:
    """Nothing: the interface has no way to make arrays."""


def give_back(result: Array, like: Any) -> Array:
    return result
