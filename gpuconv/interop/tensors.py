"""PyTorch tensors, which carry more than DLPack can say. Imported only once a tensor has been seen."""

import ctypes
import mmap
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from math import prod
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

_empty_strided_cpu = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
_HUGE_PAGES_FROM = 4 << 20  # bytes, as NumPy has it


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


def needs_gradient(values: Sequence[torch.Tensor | None]) -> bool:
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*values)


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


def _on_huge_pages(empty: Callable[[], torch.Tensor]) -> torch.Tensor:
    """NumPy asks Linux for these and PyTorch does not. Touching small pages takes as long as a cheap layer."""
    tensor = empty()
    start = tensor.data_ptr() & -mmap.PAGESIZE
    _libc().madvise(ctypes.c_void_p(start), ctypes.c_size_t(tensor.nbytes), mmap.MADV_HUGEPAGE)
    return tensor


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def allocator(result: Result, like: torch.Tensor) -> Callable[[], torch.Tensor]:
    """Of memory that torch's allocator, and any graph it is capturing, owns."""
    shape, steps, dtype = result.shape, result.steps, torch_dtype(result.dtype)
    if not like.is_cpu:
        return partial(torch.empty_strided, shape, steps, dtype=dtype, device=like.device)

    def empty() -> torch.Tensor:
        try:
            return _empty_strided_cpu(shape, steps, dtype)  # as Inductor's code does, to go round the dispatcher
        except RuntimeError as error:
            raise MemoryError(f"no memory for a {result.dtype} result of shape {shape}") from error

    is_huge = sys.platform == "linux" and prod(shape) * dtype.itemsize >= _HUGE_PAGES_FROM
    return partial(_on_huge_pages, empty) if is_huge and os.environ.get("NUMPY_MADVISE_HUGEPAGE") != "0" else empty


def allocate(result: Result, like: torch.Tensor) -> torch.Tensor:
    return allocator(result, like)()


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps torch.compile out of a plain function, whose NumPy calls it would otherwise rewrite."""
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function


def using(gpu: int) -> AbstractContextManager[Any]:
    """PyTorch knows how to go back to the previous GPU without making a context on it."""
    return torch.cuda.device(gpu)


def stream_of(tensor: torch.Tensor, gpu: int) -> int:
    """`torch.cuda.current_stream` takes microseconds to wrap this."""
    return torch._C._cuda_getCurrentRawStream(gpu)


def lend(gpu: int, size: int) -> tuple[int, torch.Tensor]:
    """PyTorch's cache may hold the whole device, so a second pool beside it would starve."""
    memory = torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", gpu))
    return memory.data_ptr(), memory
