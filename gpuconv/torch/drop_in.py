"""PyTorch's functions, run on gpuconv. Results have PyTorch's dtype and layout too."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.nn import functional

from gpuconv.torch import convolution, pooling
from gpuconv.torch.calling import autocast, traceable
from gpuconv.torch.formats import format_of, formatted, is_plainly_contiguous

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


def _convolve(name: str, input: Any, weight: Any, bias: Any = None, *args: Any, **options: Any) -> Tensor:
    function, rank, _ = _OURS[name]
    _check("input", input, rank)
    _check("weight", weight, rank + 1)
    input, weight = autocast(input, weight)
    if input.dtype is not weight.dtype:
        raise TypeError(f"input is {input.dtype} and weight is {weight.dtype}")
    allows_tf32 = input.is_cuda and input.dtype is torch.float32 and _CUDNN.conv.fp32_precision == "tf32"
    y = function(rank, input, weight, bias, *args, **options, precision="tf32" if allows_tf32 else "full")
    if is_plainly_contiguous(input, rank) and is_plainly_contiguous(weight, rank):
        return y
    return formatted(y, rank, format_of(name, rank, (input, weight), args, options))


def _pool(name: str, input: Any, *args: Any, **options: Any) -> Any:
    function, rank, with_indices = _OURS[name]
    _check("input", input, rank)
    if name in _FLOAT32_UNDER_CPU_AUTOCAST and input.is_cpu and torch.is_autocast_enabled("cpu"):
        input = input.to(torch.promote_types(input.dtype, torch.float32))
    if with_indices:
        options["return_indices"] = True
    results = function(rank, input, *args, **options, channels_last=False)
    if is_plainly_contiguous(input, rank):
        return results
    memory_format = format_of(name, rank, (input,), (), {})
    if isinstance(results, tuple):
        return tuple(formatted(result, rank, memory_format) for result in results)
    return formatted(results, rank, memory_format)


def _drop_in(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """`torch.nn.functional`'s function of this name. PyTorch itself runs a call that gpuconv does not take."""
    theirs = getattr(functional, name)
    if torch._C._is_tracing() or (torch.compiler.is_compiling() and torch.onnx.is_in_onnx_export()):
        return theirs(*args, **kwargs)  # these two make files for other runtimes
    try:
        return (_convolve if name.startswith("conv") else _pool)(name, *args, **kwargs)
    except (TypeError, ValueError) as refusal:
        reason = str(refusal)
    result = theirs(*args, **kwargs)  # a mistaken call ends here, in the error that the model's author knows
    warnings.warn(f"gpuconv leaves this call of {name} to PyTorch, because {reason}", stacklevel=2)
    return result


drop_in = traceable(_drop_in, "drop_in", __name__)
