"""Array arguments as NumPy or device arrays."""

import reprlib
from typing import Any

import numpy as np

from gpuconv.arguments.call import Spec
from gpuconv.arguments.promotion import check_dtype
from gpuconv.dispatch.foreign import adapter
from gpuconv.dispatch.kinds import is_foreign, on_device
from gpuconv.geometry.dtypes import Array, is_inexact


def _is_masked(value: Any) -> bool:
    """Looks inside lists of arrays too, since stacking them drops their masks."""
    if isinstance(value, list | tuple):
        return bool(value) and not np.isscalar(value[0]) and any(map(_is_masked, value))
    return isinstance(value, np.ndarray) and hasattr(value, "mask")


def adopt(name: str, value: Any) -> Array:
    """Shares the caller's memory wherever there is an array to share."""
    if type(value) is not np.ndarray and not on_device(value):
        if _is_masked(value):
            raise TypeError(f"{name} is masked, and the mask would be ignored; fill it with np.ma.filled first")
        if is_foreign(value):
            value = adapter(value).share(name, value)
        else:
            try:
                value = np.asarray(value)
            except ValueError as error:
                raise ValueError(f"{name} is not a rectangular array: {error}") from None
            except TypeError as error:
                raise TypeError(f"{name} must be one array, so stack a list of GPU arrays first: {error}") from None
            if value.shape == () and value.dtype.kind in "OSU":
                hint = "; give the arguments after weight by name, as padding='same'" * (name == "bias")
                raise TypeError(f"{name} must be an array of numbers, not {reprlib.repr(value.item())}{hint}")
    check_dtype(name, value.dtype)
    return value


def adopt_all(names: tuple[str, ...], values: tuple[Any, ...]) -> list[Array | None]:
    arrays: list[Any] = []
    for name, value in zip(names, values):
        if value is None and name not in ("bias", "residual"):
            raise TypeError(f"{name} must be an array, not None")
        array: Array = None if value is None else adopt(name, value)
        # A real list has no dtype of its own, and so must not widen the data's.
        literal = name == "weight" and isinstance(value, list | tuple) and array.dtype.kind != "c"
        arrays.append(array.astype(spec(arrays[0]).dtype) if literal and is_inexact(arrays[0].dtype) else array)
    return arrays


def spec(array: Array) -> Spec:
    dtype = array.dtype
    return Spec(array.shape, array.strides, dtype if dtype.isnative else dtype.newbyteorder())
