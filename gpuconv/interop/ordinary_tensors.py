"""The short way to the memory of tensors that hold plain values, while nothing traces the call."""

import ctypes
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from gpuconv.arguments.call import Spec
from gpuconv.geometry.boxes import dense_strides
from gpuconv.geometry.dtypes import Array
from gpuconv.interop.dlpack import device_for
from gpuconv.interop.tensors import gpu_of, lend, numpy_dtype, stream_of, using

_ORDINARY_TYPES = {torch.Tensor, torch.nn.Parameter}
# All host memory as one buffer, which is the quickest way to a NumPy view. It starts at 1 since NumPy refuses null.
_HOST_MEMORY = memoryview((ctypes.c_char * sys.maxsize).from_address(1))


def layouts_of(values: Sequence[Any]) -> Hashable:
    """All that a call depends on of these tensors but their values. None unless each is ordinary, or is None."""
    if (
        torch.compiler.is_dynamo_compiling()
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
        or type(first := values[0]) not in _ORDINARY_TYPES
    ):
        return None
    device = None if first.is_cpu else first.device
    layouts: list[Hashable] = [device]
    try:
        for value in values:
            if value is None:
                layouts.append(None)
            elif (
                type(value) in _ORDINARY_TYPES
                and (address := value.data_ptr())
                and not (value.is_conj() or value.is_neg())
                and (value.is_cpu if device is None else value.is_cuda and value.device == device)
            ):
                layouts += value.shape, value.stride(), value.dtype, address & 15
            else:
                return None
    except RuntimeError:  # a sparse tensor has no address, and a nested one no shape
        return None
    return tuple(layouts)


def spec_of(name: str, tensor: torch.Tensor) -> Spec:
    dtype, shape = numpy_dtype(name, tensor.dtype), (*tensor.shape,)
    steps = dense_strides(shape, range(len(shape))) if tensor.is_contiguous() else tensor.stride()
    return Spec(shape, tuple(step * dtype.itemsize for step in steps), dtype, gpu_of(name, tensor))


@lru_cache(maxsize=4096)  # weights stay where they are, and an allocator hands out the same few addresses
def _kept(view: Callable[[int], Array], address: int) -> Array:
    return view(address)


def viewer(name: str, spec: Spec) -> Callable[[int], Array]:
    """Views the array at an address, and does not keep its owner alive."""
    shape, strides, dtype, gpu, _ = spec

    def view(address: int) -> Array:
        if gpu is None:
            return np.ndarray(shape, dtype, _HOST_MEMORY, address - 1, strides)
        return device_for(name).view_at(address, gpu, None, shape, dtype, strides)

    return partial(_kept, view)


def on_its_stream(name: str, tensor: torch.Tensor, function: Callable[..., Any], *args: Any) -> Any:
    """Calls the function on the tensor's GPU, with PyTorch's stream and allocator there."""
    runtime, gpu = device_for(name), tensor.get_device()
    if runtime.current() != gpu:
        with using(gpu):
            return on_its_stream(name, tensor, function, *args)
    with runtime.borrowing(stream_of(tensor, gpu), partial(lend, gpu)):
        return function(*args)
