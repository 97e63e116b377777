"""Array arguments as NumPy or device arrays."""

import reprlib
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpuconv.arguments.call import Request, Spec
from gpuconv.arguments.normalisation import is_masked
from gpuconv.arguments.promotion import check_dtype
from gpuconv.geometry.dtypes import Array
from gpuconv.interop.adapters import adapter
from gpuconv.interop.kinds import is_dask_array, is_foreign, is_image, on_device

_SCALARS = (int, float, complex, str, bytes, np.generic)
_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__", "__dlpack__", "__cuda_array_interface__")
_MOST_AXES = 64  # NumPy's limit
_CODED_MODES = {"P": "palette indices", "PA": "palette indices", "LAB": "signed colours as unsigned bytes"}


def _refuse_mask(name: str, value: Any) -> None:
    if is_masked(value):
        raise TypeError(f"{name} is masked, and the mask would be ignored; fill it with np.ma.filled first")


def _is_sequence(value: Any) -> bool:
    """Whether NumPy reads it item by item."""
    if isinstance(value, list | tuple):
        return True
    if isinstance(value, (*_SCALARS, Mapping)) or any(hasattr(value, name) for name in _PROTOCOLS):
        return False
    try:
        len(value)
    except TypeError:
        return False
    try:
        memoryview(value)
    except TypeError:
        return hasattr(value, "__getitem__")
    return False


def _items(name: str, sequence: Any, depth: int) -> Any:
    """With each array in it adopted, since stacking would drop what makes one unfit."""
    if all(issubclass(kind, _SCALARS) for kind in set(map(type, sequence))):
        return sequence
    if depth == _MOST_AXES:
        raise ValueError(f"{name} is nested more than {_MOST_AXES} deep")
    return [_items(name, item, depth + 1) if _is_sequence(item) else _array(name, item) for item in sequence]


def _pixels(name: str, image: Any) -> np.ndarray:
    if image.mode in _CODED_MODES:
        raise TypeError(
            f"{name} is an image of mode {image.mode!r}, which stores {_CODED_MODES[image.mode]}; pass "
            f"{name}.convert('RGB') for its colours, or np.asarray({name}) for the stored numbers"
        )
    return np.asarray(image)


def _array(name: str, value: Any) -> Array:
    if type(value) is np.ndarray or on_device(value):
        return value
    _refuse_mask(name, value)
    if is_foreign(value):
        return adapter(value).share(name, value)
    if is_image(value):
        return _pixels(name, value)
    if is_dask_array(value):
        value = value.compute()  # its __array__ drops masks
    elif _is_sequence(value):
        value = _items(name, value, 0)
    elif (interface := getattr(value, "__array_interface__", {})).get("mask") is not None:
        _refuse_mask(name, SimpleNamespace(mask=np.asarray(interface["mask"])))  # NumPy ignores this entry
    try:
        array = np.asanyarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    except TypeError as error:
        raise TypeError(f"{name} must be one array, so stack a list of GPU arrays first: {error}") from None
    _refuse_mask(name, array)
    return np.asarray(array)


def adopt(name: str, value: Any) -> Array:
    """Shares the caller's memory wherever there is an array to share."""
    array = _array(name, value)
    if array is not value and array.shape == () and array.dtype.kind in "OSU":
        hint = "; give the arguments after weight by name, as padding='same'" * (name == "bias")
        raise TypeError(f"{name} must be an array of numbers, not {reprlib.repr(array.item())}{hint}")
    check_dtype(name, array.dtype)
    return array


def has_list_weight(request: Request) -> bool:
    return "weight" in request.operation.arrays and isinstance(request.arrays[1], list | tuple)


def adopt_all(request: Request) -> Request:
    """The same call, on NumPy and CuPy arrays."""
    operation, out = request.operation, request.out
    arrays = [None if value is None else adopt(name, value) for name, value in zip(operation.arrays, request.arrays)]
    if out is not None:
        if not (isinstance(out, np.ndarray) or on_device(out) or is_foreign(out)):
            raise TypeError(f"out must be an array to write into, not {type(out).__name__}")
        out = adopt("out", out)
    listed = request.list_weight or has_list_weight(request)
    return Request(operation, arrays, request.options, out, request.backend, listed)


def spec(array: Array) -> Spec:
    return Spec(array.shape, array.strides, array.dtype).native
