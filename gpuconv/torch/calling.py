"""The way from a public function to its operator, in eager mode and under each of PyTorch's tracers."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from inspect import signature
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import torch
from torch import Tensor
from torch.fx import Proxy
from torch.overrides import BaseTorchFunctionMode, handle_torch_function

import gpuconv
from gpuconv.arguments.call import Request
from gpuconv.arguments.options import cache_key
from gpuconv.dispatch.explain import request_of
from gpuconv.interop.ordinary_tensors import layouts_of
from gpuconv.torch import portable
from gpuconv.torch.arguments import Arguments
from gpuconv.torch.derivatives import Tensors
from gpuconv.torch.normalisation import Options
from gpuconv.torch.operators import Operator

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


@lru_cache(maxsize=1024)
def slot_for(key: Hashable) -> list[Any]:
    """Holds what has been worked out for this key, once it has been."""
    return []


def invocation(operator: Operator, tensors: Tensors, normalise: Callable[..., Options], *arguments: Any) -> Any:
    """What the body of a signature returns, and `call` takes. `normalise(*arguments)` gives the operator's options."""
    return operator, tensors, normalise, arguments


def eager_call(
    operator: Operator, normalise: Callable[..., Options], arguments: Sequence[Any], layouts: Hashable
) -> Callable[[Tensors], Any]:
    slot = slot_for((operator, cache_key(arguments), layouts))
    if not slot:
        slot.append(operator.eager(tuple(normalise(*arguments).items()), layouts))
    return slot[0]


def call(operator: Operator, tensors: Tensors, normalise: Callable[..., Options], arguments: Sequence[Any]) -> Any:
    if layouts := layouts_of(tensors):
        return eager_call(operator, normalise, arguments, layouts)(tensors)
    for name, value in zip(operator.tensors, tensors):
        check_tensor(name, value)
    options = normalise(*arguments)
    if torch.onnx.is_in_onnx_export():
        return portable.compute(operator, Arguments(dict(zip(operator.tensors, tensors), **options)))
    if operator.function == "conv" and torch._C._is_tracing():
        raise NotImplementedError("torch.jit.trace cannot record gpuconv's convolution; use torch.export.export")
    return operator.registered(*tensors, **options)


def check_tensor(name: str, value: Any) -> None:
    if not (isinstance(value, Tensor) or (value is None and name in ("bias", "residual"))):
        hint = "; give strides and padding by name, as stride=2" if name == "bias" else ""
        raise TypeError(f"{name} must be a torch.Tensor, not {type(value).__name__}{hint}")


def autocast(x: Any, weight: Any) -> tuple[Any, Any]:
    """`torch.library.register_autocast` fixes one dtype, whereas a convolution follows the block's."""
    if not (torch._C._is_any_autocast_enabled() and isinstance(x, Tensor) and isinstance(weight, Tensor)):
        return x, weight
    device = x.device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return x, weight
    dtype = torch.get_autocast_dtype(device)
    x, weight = (t.to(dtype) if t.is_floating_point() and t.dtype != torch.float64 else t for t in (x, weight))
    return x, weight


def traceable(function: Callable[..., Any], name: str, module: str) -> Any:
    """`function`, under a name, as one node in a graph of `torch.compile` or `torch.fx.symbolic_trace`."""

    # torch.compile then runs it on fake tensors and symbolic integers, instead of reading its bytecode.
    @torch.compiler.allow_in_graph
    def in_graph(*args: Any, **kwargs: Any) -> Any:
        with BaseTorchFunctionMode():  # keeps the call in the dispatcher, which alone sees a graph's forward mode
            return function(*args, **kwargs)

    def named(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return in_graph(*args, **kwargs)
        for value in (*args, *kwargs.values()) if kwargs else args:
            if isinstance(value, Proxy):
                return handle_torch_function(named, [value], *args, **kwargs)
        return function(*args, **kwargs)

    named.__name__ = named.__qualname__ = name
    named.__module__ = module
    return named


def with_rank(function: Callable[Concatenate[int, Parameters], Returned], rank: int) -> Callable[Parameters, Returned]:
    name, sort = f"{function.__name__}{rank}d", cast(Any, function)
    ranked = traceable(lambda *args, **kwargs: call(*sort(rank, *args, **kwargs)), name, function.__module__)

    def request(*args: Any, **kwargs: Any) -> Request:
        """For `gpuconv.explain`."""
        found = request_of(getattr(gpuconv, name), *args, **kwargs)
        arrays = [array.detach() if isinstance(array, Tensor) else array for array in found.arrays]
        found.arrays = [*autocast(*arrays[:2]), *arrays[2:]] if "conv" in name else arrays
        return found

    ranked.__doc__, ranked.__signature__, ranked.request = function.__doc__, signature(partial(function, rank)), request
    return ranked
