"""The emulated GPU's arrays."""

from math import prod
from typing import NamedTuple

import numpy as np

POISON = 0xFF
_ALIGNMENT = 512  # as in CuPy's memory pool
_MARGIN = 4096  # keeps an overrun from landing in another argument
_POISON_LIMIT = 256 << 20  # larger allocations stay untouched, so that a sparse use of them costs no memory


class Pointer(NamedTuple):
    ptr: int
    device_id: int


class DeviceArray:
    """Any NumPy view, as device memory. Like a CuPy array, it refuses to pass for a host array."""

    def __init__(self, host: np.ndarray, device_id: int = 0) -> None:
        self.host = host
        self.shape, self.strides, self.dtype, self.ndim = host.shape, host.strides, host.dtype, host.ndim
        self.data = Pointer(host.ctypes.data, device_id)

    def transpose(self, *axes) -> "DeviceArray":
        return DeviceArray(self.host.transpose(*axes), self.data.device_id)

    def reshape(self, *shape) -> "DeviceArray":
        return DeviceArray(self.host.reshape(*shape, copy=False), self.data.device_id)

    def __getitem__(self, key) -> "DeviceArray":
        return DeviceArray(self.host[key], self.data.device_id)

    def view(self, dtype) -> "DeviceArray":
        return DeviceArray(self.host.view(dtype), self.data.device_id)

    def fill(self, value) -> None:
        self.host.fill(value)

    def _apply(self, function, args, kwargs):
        """A NumPy function on device arrays and scalars, as CuPy's dispatch allows."""

        def unwrap(value):
            if isinstance(value, np.ndarray):
                raise TypeError("host and device arrays cannot be mixed")
            if isinstance(value, tuple | list):
                return type(value)(map(unwrap, value))
            return value.host if isinstance(value, DeviceArray) else value

        with np.errstate(all="ignore"):
            result = function(*unwrap(args), **{name: unwrap(value) for name, value in kwargs.items()})
        return DeviceArray(result, self.data.device_id) if isinstance(result, np.ndarray) else result

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        result = self._apply(getattr(ufunc, method), args, kwargs)
        return kwargs["out"][0] if "out" in kwargs else result

    def __array_function__(self, function, types, args, kwargs):
        return self._apply(function, args, kwargs)

    def __array__(self, *args, **kwargs):
        raise TypeError("a device array cannot be converted implicitly; download it")

    def __repr__(self) -> str:
        return f"DeviceArray({self.shape}, {self.dtype}, strides={self.strides}, GPU {self.data.device_id})"


def poisoned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _MARGIN, np.uint8)
    if size <= _POISON_LIMIT:
        memory.fill(POISON)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)
