"""Tells kinds of array apart without importing the libraries they come from."""

import sys
from typing import Any

import numpy as np

from gpuconv.gpu.runtime import gpu_status


def _is_from(module: str, name: str, value: Any) -> bool:
    """A library that nobody has imported has made no arrays."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_tensor(value: Any) -> bool:
    return _is_from("torch", "Tensor", value)


def is_dask_array(value: Any) -> bool:
    return _is_from("dask.array", "Array", value)


def is_image(value: Any) -> bool:
    return _is_from("PIL.Image", "Image", value)


def on_device(value: Any) -> bool:
    """Whether kernels take this array as it is."""
    status = gpu_status.find() if _is_from("cupy", "ndarray", value) else gpu_status.found
    return bool(status and status.runtime and isinstance(value, status.runtime.array_type))


def gpu_of(value: Any) -> int | None:
    """None for anything but a device array."""
    return value.data.device_id if type(value) is not np.ndarray and on_device(value) else None


def is_foreign(value: Any) -> bool:
    """Whether this is a DLPack or CUDA array other than NumPy's and CuPy's."""
    if value is None or isinstance(value, np.ndarray):
        return False
    return (hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")) and not on_device(value)
