"""PyTorch's functions, run on gpuconv. Results have PyTorch's dtype and layout too."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.nn import functional

from gpuconv.arguments.options import cache_key
from gpuconv.interop.ordinary_tensors import layouts_of
from gpuconv.torch import convolution, pooling
from gpuconv.torch.calling import autocast, call, eager_call, slot_for, traceable
from gpuconv.torch.derivatives import Tensors
from gpuconv.torch.formats import format_of, formatted, switches

_CONVOLUTIONS = ("conv", "conv_transpose")
_POOLS = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool")
# By PyTorch's name: gpuconv's function, the rank, and whether the name asks for indices.
_OURS: dict[str, tuple[Callable[..., Any], int, bool]] = {
    f"{kind}{rank}d{suffix}": (getattr(convolution if kind in _CONVOLUTIONS else pooling, kind), rank, bool(suffix))
    for kind in (*_CONVOLUTIONS, *_POOLS)
    for rank in (1, 2, 3)
    for suffix in (("", "_with_indices") if "max" in kind else ("",))
}
NAMES = {getattr(functional, name): name for name in _OURS}

_CUDNN: Any = torch.backends.cudnn
_TYPES = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)
_FLOAT32_UNDER_CPU_AUTOCAST = {name for name in _OURS if "pool3d" in name} - {"max_pool3d_with_indices"}


def _check(name: str, tensor: Any, rank: int) -> None:
    if type(tensor) not in _TYPES:
        raise TypeError(f"{name} is a {type(tensor).__name__}")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ValueError(f"{name} is on '{tensor.device}'")
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.ndim <= rank:
        raise TypeError(f"{name} is not a dense tensor with channels")
    if not (tensor.is_floating_point() or tensor.is_complex()):
        raise TypeError(f"{name} has dtype {tensor.dtype}")


def _invocation(name: str, tensors: Tensors, args: Sequence[Any], options: dict[str, Any]) -> Any:
    function, rank, with_indices = _OURS[name]
    _check("input", x := tensors[0], rank)
    if len(tensors) == 1:
        indices = {"return_indices": True} if with_indices else {}
        return function(rank, x, *args, **options | indices, channels_last=False)
    _check("weight", weight := tensors[1], rank + 1)
    if x.dtype is not weight.dtype:
        raise TypeError(f"input is {x.dtype} and weight is {weight.dtype}")
    return function(rank, *tensors[:3], *args, **options, precision="tf32" if _allows_tf32(x) else "full")


def _allows_tf32(x: Tensor) -> bool:
    return x.is_cuda and x.dtype is torch.float32 and _CUDNN.conv.fp32_precision == "tf32"


def _strides(result: Any) -> Any:
    return (result[0] if isinstance(result, tuple) else result).stride()


def _run(name: str, tensors: Tensors, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """`tensors` are the operator's. The first call on ordinary ones leaves what later ones like it need."""
    rank, layouts = _OURS[name][1], layouts_of(tensors)
    if layouts:
        arguments = cache_key((*args, *options.items()) if options else args)
        slot = slot_for((name, layouts, arguments, switches(tensors), _allows_tf32(tensors[0])))
        if slot:
            eager, memory_format = slot[0]
            return eager(tensors) if memory_format is None else formatted(eager(tensors), rank, memory_format)
    operator, _, normalise, given = _invocation(name, tensors, args, options)
    result = call(operator, tensors, normalise, given)
    memory_format = format_of(name, rank, tensors[:2], args, options)
    laid_out = result if memory_format is None else formatted(result, rank, memory_format)
    if layouts:
        is_unchanged = _strides(laid_out) == _strides(result)
        slot.append((eager_call(operator, normalise, given, layouts), None if is_unchanged else memory_format))
    return laid_out


def _convolve(name: str, input: Any, weight: Any, bias: Any = None, *args: Any, **options: Any) -> Tensor:
    return _run(name, (*autocast(input, weight), bias, None), args, options)


def _pool(name: str, input: Any, *args: Any, **options: Any) -> Any:
    if name in _FLOAT32_UNDER_CPU_AUTOCAST and torch.is_autocast_enabled("cpu"):
        _check("input", input, 3)
        input = input.to(torch.promote_types(input.dtype, torch.float32)) if input.is_cpu else input
    return _run(name, (input,), args, options)


def eager_drop_in(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`torch.nn.functional`'s function of this name. PyTorch itself runs a call that gpuconv does not take."""
    if torch._C._is_tracing() or (torch.compiler.is_compiling() and torch.onnx.is_in_onnx_export()):
        return getattr(functional, name)(*args, **kwargs)  # these two make files for other runtimes
    try:
        return (_convolve if name.startswith("conv") else _pool)(name, *args, **kwargs)
    except (TypeError, ValueError) as refusal:
        reason = str(refusal)
    result = getattr(functional, name)(*args, **kwargs)  # a mistaken call ends here, in PyTorch's own error
    warnings.warn(f"gpuconv leaves this call of {name} to PyTorch, because {reason}", stacklevel=2)
    return result


drop_in = traceable(eager_drop_in, "drop_in", __name__)
