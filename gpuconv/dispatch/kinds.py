"""Tells kinds of array apart without importing the libraries they come from."""

import sys
from typing import Any

import numpy as np

from gpuconv.dispatch import gpu_status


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
    return bool(status and status.device and isinstance(value, status.device.array_type))


def is_foreign(value: Any) -> bool:
    """Whether this is a DLPack array other than NumPy's and CuPy's."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray) and not on_device(value)
