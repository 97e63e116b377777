"""Gives a result the memory format that PyTorch's own function would, so that a `view` of it stays valid."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from gpuconv.arguments.normalisation import per_axis
from gpuconv.interop.tensors import needs_gradient

_ALWAYS_CONTIGUOUS = ("avg_pool3d", "adaptive_max_pool3d", "adaptive_avg_pool3d")


def _is_plainly_contiguous(tensor: Tensor, rank: int) -> bool:
    """Whether PyTorch cannot take it for channels-last, as it does some contiguous tensors of one channel or cell."""
    strides = tensor.stride()
    if type(strides[-1 - rank]) is not int or strides[-1] != 1:  # a symbolic size may turn out to be 1
        return False
    # Channels are then one element apart only if each has one cell, as in a pointwise filter.
    return (strides[-1 - rank] != 1 or strides[-rank] == 1) and tensor.is_contiguous()


def _batched(tensor: Tensor, rank: int) -> Tensor:
    """As PyTorch's kernels see it: with a batch, and 1-D data as images of one row."""
    tensor = tensor.unsqueeze(0) if tensor.ndim == rank + 1 else tensor
    return tensor.unsqueeze(2) if rank == 1 else tensor


def _of_conv(name: str, rank: int, x: Tensor, weight: Tensor, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """It depends on which of its backends PyTorch would pick, so PyTorch is asked."""
    x, weight = _batched(x.contiguous() if rank == 1 else x, rank), _batched(weight, rank)
    if suggest_memory_format(x) == suggest_memory_format(weight) == torch.contiguous_format:
        return torch.contiguous_format
    transposed = "transpose" in name
    order = ("output_padding", "groups", "dilation") if transposed else ("dilation", "groups")
    given = options | dict(zip(("stride", "padding", *order), args))

    def steps(name: str, default: int) -> list[int]:
        value = given.get(name, default)
        return [default] * (rank == 1) + per_axis(name, default if isinstance(value, str) else value, rank)

    padding, dilation = steps("padding", 0), steps("dilation", 1)
    if isinstance(named := given.get("padding"), str) and named != "valid":
        padding = [((taps - 1) * step + 1) // 2 for taps, step in zip(weight.shape[2:], dilation)]
    window = steps("stride", 1), padding, dilation, transposed, steps("output_padding", 0)
    backend = torch._C._select_conv_backend(x, weight, None, *window, given.get("groups", 1))
    return torch._C._conv_determine_backend_memory_format(x, weight, backend)


def _of_pool(name: str, rank: int, x: Tensor, *_: Any) -> Any:
    has_own_kernel = name == "max_pool1d" and x.is_cpu and not needs_gradient([x])
    lacks_batch = x.ndim == rank + 1 and not name.startswith("max_pool3d")
    if has_own_kernel or lacks_batch or name.startswith(_ALWAYS_CONTIGUOUS):
        return torch.contiguous_format
    return suggest_memory_format(_batched(x, rank))


def switches(tensors: Sequence[Any]) -> Hashable:
    """What the format depends on besides the arguments."""
    backends = torch._C._get_cudnn_enabled(), torch._C._get_mkldnn_enabled()
    return backends, torch.get_num_threads(), needs_gradient(tensors)


def format_of(name: str, rank: int, tensors: Sequence[Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
    """Of the result of PyTorch's function of this name, or None if gpuconv's is sure to have it.

    `tensors` are the input and, for a convolution, the weight.
    """
    if all(_is_plainly_contiguous(tensor, rank) for tensor in tensors):
        return None
    find: Any = _of_conv if len(tensors) == 2 else _of_pool
    return find(name, rank, *tensors, args, options)


def formatted(result: Any, rank: int, memory_format: torch.memory_format) -> Any:
    """A tensor, or values and indices."""
    if isinstance(result, tuple):
        return tuple(formatted(each, rank, memory_format) for each in result)
    if torch._C._are_functorch_transforms_active():  # vmap knows no other format
        return result.contiguous() if memory_format == torch.contiguous_format else result
    # `to` also gives axes of length 1 their strides, by which later layers tell the format.
    laid_out = _batched(result, rank).to(memory_format=memory_format).contiguous(memory_format=memory_format)
    laid_out = laid_out.squeeze(2) if rank == 1 else laid_out
    return laid_out.squeeze(0) if result.ndim == rank + 1 else laid_out
