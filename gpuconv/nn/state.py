"""Parameter arrays: their first values, their dtype and side, and loading new values into them."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from math import prod, sqrt
from typing import Any

import numpy as np

from gpuconv.arguments.layout import expect_shape
from gpuconv.arguments.promotion import check_dtype
from gpuconv.dispatch.isolation import isolated, quiet
from gpuconv.dispatch.overlap import may_overlap
from gpuconv.geometry.dtypes import FLOAT32, Array, DType, is_inexact
from gpuconv.geometry.window import Shape
from gpuconv.gpu.runtime.gpu_status import runtime
from gpuconv.interop.adoption import adopt
from gpuconv.interop.kinds import gpu_of, is_tensor, on_device
from gpuconv.interop.streams import in_order
from gpuconv.nn.placement import moved

_DRAWS_AT_ONCE = 1 << 16  # so that no float64 copy of a large weight exists
_SAVED_BFLOAT16 = np.dtype("V2")  # NumPy's files cannot name the type, and keep only its size


def parameter_dtype(value: Any) -> DType:
    dtype = np.dtype(FLOAT32 if value is None else value).newbyteorder("=")
    if not is_inexact(dtype):
        raise TypeError(f"dtype must be a floating or complex type such as float32, not {dtype}")
    check_dtype("the layer", dtype)
    return dtype


@quiet
def initial(shape: Shape, fan_in: int, dtype: DType, rng: np.random.Generator) -> np.ndarray:
    """Uniform within 1 / sqrt(fan_in), which is what PyTorch's default comes to for weights and biases alike."""
    bound = 1 / sqrt(fan_in)
    flat = np.empty(prod(shape), dtype)
    reals = flat.view(flat.real.dtype)
    for start in range(0, reals.size, _DRAWS_AT_ONCE):
        part = reals[start : start + _DRAWS_AT_ONCE]
        part[...] = rng.uniform(-bound, bound, part.size)
    return flat.reshape(shape)


def refuse_lossy_cast(name: str, source: DType, target: DType) -> None:
    if source.kind == "c" and target.kind != "c":
        raise TypeError(f"{name} is {source}, and casting it to {target} would drop its imaginary part")


@isolated
def _cast(values: np.ndarray, dtype: DType, order: Any = "K") -> np.ndarray:
    """Tiny weights may round to zero. Overflow is reported as NumPy's settings say."""
    with np.errstate(under="ignore"):
        return values.astype(dtype, order, copy=False)


def _on_gpu_of(array: Array) -> AbstractContextManager[Any]:
    gpu = gpu_of(array)
    return nullcontext() if gpu is None else runtime().using(gpu)


def converted(parameter: Array, to_gpu: bool | None, dtype: DType | None) -> Array:
    """None keeps the place or the dtype. `to_gpu` means the current GPU."""
    home = gpu_of(parameter)
    gpu = home if to_gpu is None else runtime().current() if to_gpu else None
    dtype = dtype or parameter.dtype
    if (gpu, dtype) == (home, parameter.dtype):
        return parameter
    values = moved(parameter, False)
    if gpu is None:
        return _cast(values, dtype, "C")
    with runtime().using(gpu):
        # Channels innermost is the order that the matrix kernels read without copying the weight on each call.
        last = values.ndim - 1
        axis = min(1, last)
        return runtime().upload(np.moveaxis(_cast(np.moveaxis(values, axis, last), dtype, "C"), last, axis))


def snapshot(parameter: Array) -> np.ndarray:
    """In C order, which safetensors takes for granted."""
    return np.array(moved(parameter, False), order="C", copy=None if on_device(parameter) else True)


def _on_host(label: str, value: Any) -> np.ndarray:
    if type(value) is np.ndarray and value.dtype == _SAVED_BFLOAT16:
        return (value.view(np.uint16).astype(np.uint32) << 16).view(FLOAT32)  # the upper half of a float32
    with in_order([label], [value]):
        return moved(adopt(label, value.detach() if is_tensor(value) else value), False)


def _staged(label: str, source: np.ndarray, parameter: Array, hosted: list[np.ndarray]) -> Array:
    """The values in the parameter's dtype and on its side, apart from the memory of every `hosted` parameter."""
    expect_shape(label, source.shape, parameter.shape, "the parameter's shape")
    refuse_lossy_cast(label, source.dtype, parameter.dtype)
    source = _cast(source, parameter.dtype)
    if on_device(parameter):
        with _on_gpu_of(parameter):
            return runtime().upload(source)
    if not parameter.flags.writeable:
        raise ValueError(f"the parameter that {label} goes into is read-only")
    return source.copy() if any(may_overlap(other, [source]) for other in hosted) else source


def load(parameters: Mapping[str, Array], state: Mapping[str, Any]) -> None:
    """Does all that can fail first, then writes in place, so that a captured graph sees the new values."""
    if not isinstance(state, Mapping):
        raise TypeError(f"state must be a dict of arrays, as state_dict() gives, not {type(state).__name__}")
    wrong = {
        "lacks the keys": [name for name in parameters if name not in state],
        "has the unexpected keys": [name for name in state if name not in parameters],
    }
    if any(wrong.values()):
        faults = " and ".join(f"{fault} {names}" for fault, names in wrong.items() if names)
        raise ValueError(f"state {faults}; the layer's keys are {list(parameters)}")
    hosted = [parameter for parameter in parameters.values() if not on_device(parameter)]
    sources = []
    for name, parameter in parameters.items():
        label = f"state[{name!r}]"
        sources.append(_staged(label, _on_host(label, state[name]), parameter, hosted))
    for parameter, source in zip(parameters.values(), sources):
        with _on_gpu_of(parameter):
            np.copyto(parameter, source)
