"""PyTorch tensors, which carry more than DLPack can say. Imported only once a tensor has been seen."""

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.jit import is_tracing  # type: ignore[attr-defined]
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from gpuconv.arguments.call import Result
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.interop.dlpack import device_for

_ORDINARY_TYPES = {torch.Tensor, torch.nn.Parameter}
# All host memory as one buffer, which is the quickest way to a NumPy view. It starts at 1 since NumPy refuses null.
_HOST_MEMORY = memoryview((ctypes.c_char * sys.maxsize).from_address(1))


@cache
def torch_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)


@cache
def numpy_dtype(name: str, dtype: torch.dtype) -> DType:
    if dtype is torch.bfloat16:
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    spelled = str(dtype).removeprefix("torch.")
    if not hasattr(np, spelled):
        raise TypeError(f"{name} has dtype {dtype}, which gpuconv does not compute in; pass {name}.to(torch.float32)")
    return np.dtype(spelled)


def are_ordinary(values: Sequence[Any]) -> bool:
    """Whether these are None or tensors whose memory is their value, on one device, with nothing tracing the call."""
    if (
        torch.compiler.is_dynamo_compiling()
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._is_tracing()
    ):
        return False
    first = values[0]
    try:
        on_host = first.is_cpu
        for value in values:
            if value is not None and (
                type(value) not in _ORDINARY_TYPES
                or not value.data_ptr()
                or value.is_conj()
                or value.is_neg()
                or value.is_nested
                or not (value.is_cpu if on_host else value.is_cuda and value.device == first.device)
            ):
                return False
    except (RuntimeError, AttributeError):  # a sparse or batched tensor has no address, and None has no device
        return False
    return True


def view(name: str, tensor: torch.Tensor) -> Array:
    """Of an ordinary tensor, which must outlive it."""
    dtype, shape = numpy_dtype(name, tensor.dtype), (*tensor.shape,)
    strides = None if tensor.is_contiguous() else tuple([step * dtype.itemsize for step in tensor.stride()])
    if tensor.is_cpu:
        return np.ndarray(shape, dtype, _HOST_MEMORY, tensor.data_ptr() - 1, strides)
    return device_for(name).view_at(tensor.data_ptr(), tensor.get_device(), tensor, shape, dtype, strides)


def needs_gradient(values: Sequence[torch.Tensor | None]) -> bool:
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*values)


@contextmanager
def on_its_stream(name: str, tensor: torch.Tensor) -> Iterator[None]:
    """The block has the tensor's GPU, and PyTorch's stream and allocator there."""
    runtime, gpu = device_for(name), tensor.get_device()
    with using(gpu), runtime.borrowing(stream_of(tensor, gpu), partial(lend, tensor.device)):
        yield


def gpu_of(name: str, tensor: torch.Tensor) -> int | None:
    if tensor.is_cpu:
        return None
    if not tensor.is_cuda:
        raise ValueError(f"{name} is on device '{tensor.device}'; move it to 'cpu' or 'cuda'")
    return tensor.get_device()


def _check(name: str, tensor: torch.Tensor) -> None:
    if tensor.is_nested:
        raise TypeError(f"{name} is a nested tensor; pad it to one size, or pass its parts one at a time")
    if tensor.layout is not torch.strided:
        raise TypeError(f"{name} has layout {tensor.layout}; pass {name}.to_dense()")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"{name} is a {type(tensor).__name__}, whose memory is not its value; pass a plain tensor")
    has_tangent = torch._C._is_fwd_grad_enabled() and forward_ad.unpack_dual(tensor).tangent is not None
    if has_tangent or needs_gradient([tensor]):
        raise ValueError(
            f"{name} requires a gradient, which this function would lose; call the one in gpuconv.torch, or pass "
            f"{name}.detach()"
        )
    if is_tracing() or get_proxy_mode():
        raise TypeError(
            f"{name} is being traced, and the trace would miss this function's work; call the one in gpuconv.torch"
        )
    if tensor.numel() and not tensor.data_ptr():
        raise TypeError(f"{name} has no memory, as after its storage was freed; pass a tensor that holds its values")
    if name == "out" and (tensor.is_conj() or tensor.is_neg()):
        raise ValueError("out is a lazily conjugated or negated view; pass an ordinary tensor")


def share(name: str, tensor: torch.Tensor) -> Array:
    """`streams.in_order` has ordered the work that came before the call."""
    plain = tensor.detach()
    if torch.func.debug_unwrap(plain) is not plain:
        raise TypeError(f"{name} is inside a torch.func transform, which would miss this function; use gpuconv.torch")
    _check(name, tensor)
    dtype = numpy_dtype(name, tensor.dtype)
    if name == "out":
        torch.autograd.graph.increment_version(tensor)  # so that a backward pass that saved it notices
    plain = plain.resolve_conj().resolve_neg()
    if not plain.is_cpu and (tensor.is_conj() or tensor.is_neg()):
        with device_for(name).joined(stream_of(plain, plain.get_device())):
            pass  # resolving was new work on PyTorch's stream
    if plain.dtype is torch.bfloat16:
        plain = plain.view(torch.int16)
    array = np.from_dlpack(plain) if plain.is_cpu else device_for(name).from_dlpack(to_dlpack(plain))
    if name == "out" and plain.is_cpu and not array.flags.writeable:
        # Older NumPy marks all DLPack memory read-only, and Tensor.numpy() would forbid resizing the tensor.
        writable = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=writable, owner=array))
    return array if array.dtype == dtype else array.view(dtype)


def allocate(result: Result, like: torch.Tensor) -> torch.Tensor:
    """Memory that torch's allocator, and any graph it is capturing, owns."""
    try:
        return torch.empty_strided(result.shape, result.steps, dtype=torch_dtype(result.dtype), device=like.device)
    except RuntimeError as error:
        if like.is_cpu:
            raise MemoryError(f"no memory for a {result.dtype} result of shape {result.shape}") from error
        raise


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps torch.compile out of a plain function, whose NumPy calls it would otherwise rewrite."""
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function


def using(gpu: int) -> AbstractContextManager[Any]:
    """PyTorch knows how to go back to the previous GPU without making a context on it."""
    return torch.cuda.device(gpu)


def stream_of(tensor: torch.Tensor, gpu: int) -> int:
    return torch.cuda.current_stream(gpu).cuda_stream


def lend(device: torch.device, size: int) -> tuple[int, torch.Tensor]:
    """PyTorch's cache may hold the whole device, so a second pool beside it would starve."""
    memory = torch.empty(size, dtype=torch.uint8, device=device)
    return memory.data_ptr(), memory
