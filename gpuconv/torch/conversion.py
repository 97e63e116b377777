"""Puts a model's layers on gpuconv.

A converted layer keeps its class, and runs its own `forward` with PyTorch's functions redirected. So subclasses,
parametrizations and hooks need no special care.
"""

import warnings
from functools import partial
from typing import Any, TypeVar

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from gpuconv.torch.drop_in import NAMES, drop_in, eager_drop_in

Model = TypeVar("Model", bound=nn.Module)

_KINDS = ("Conv", "ConvTranspose", "MaxPool", "AvgPool", "AdaptiveMaxPool", "AdaptiveAvgPool")
_LAYERS = tuple(getattr(nn, f"{kind}{rank}d") for kind in _KINDS for rank in (1, 2, 3))
_CONVOLUTIONS = {nn.Conv1d: "conv1d", nn.Conv2d: "conv2d", nn.Conv3d: "conv3d"}
_PYTORCHS_GLOBALS = vars(nn.modules.conv)
# gpuconv has unpooling, but gives no gradient to an overwritten value, so a model would train differently.
_OTHER_KINDS = ("MaxUnpool", "LPPool", "FractionalMaxPool")
_SIMILAR = tuple(f"{kind}{rank}d" for kind in (*_KINDS, *_OTHER_KINDS) for rank in (1, 2, 3))


class _Redirection(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in NAMES:
            return drop_in(NAMES[func], *args, **kwargs or {})
        return func(*args, **kwargs or {})


def _only_convolves(layer: Any) -> bool:
    """Whether its `forward` is still PyTorch's own, which makes one known call."""
    return (
        type(layer) in _CONVOLUTIONS
        and layer.padding_mode == "zeros"
        and getattr(type(layer).forward, "__globals__", None) is _PYTORCHS_GLOBALS
        and getattr(layer._conv_forward, "__globals__", None) is _PYTORCHS_GLOBALS
    )


def _forward(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
    # Redirecting takes a twentieth of a small network's time.
    is_eager = not torch.compiler.is_dynamo_compiling() and len(args) == 1 and type(args[0]) is torch.Tensor
    if is_eager and not kwargs and _only_convolves(layer):
        window = layer.stride, layer.padding, layer.dilation, layer.groups
        return eager_drop_in(_CONVOLUTIONS[type(layer)], args[0], layer.weight, layer.bias, *window)
    with _Redirection():
        return type(layer).forward(layer, *args, **kwargs)


def _replica(layer: nn.Module) -> nn.Module:
    """DataParallel copies a layer's attributes, which would leave the copy calling the original."""
    return _take_over(type(layer)._replicate_for_data_parallel(layer))


def _for_torchscript(layer: nn.Module) -> nn.Module:
    raise NotImplementedError("TorchScript cannot compile a layer that gpuconv has converted; use torch.export.export")


def _take_over(layer: nn.Module) -> nn.Module:
    """A `partial` follows its layer through `deepcopy` and `pickle`."""
    methods = {
        "forward": _forward,
        "_replicate_for_data_parallel": _replica,
        "__prepare_scriptable__": _for_torchscript,
    }
    vars(layer).update({name: partial(method, layer) for name, method in methods.items()})
    return layer


def _why_not(module: nn.Module) -> str | None:
    """For a convolution or a pool that has to stay on PyTorch."""
    if isinstance(module, _LAYERS):
        own = vars(module).get("forward")
        return None if own is None or getattr(own, "func", None) is _forward else "its forward has been replaced"
    if isinstance(module, torch.jit.ScriptModule):
        return "it is TorchScript" if getattr(module, "original_name", None) in _SIMILAR else None
    if any(kind.__name__ in _SIMILAR and kind.__module__.startswith("torch.") for kind in type(module).__mro__):
        return f"gpuconv has no equal of {module._get_name()}"
    return None


def convert(model: Model) -> Model:
    """Makes the model's convolutions, transposed convolutions and pools run on gpuconv, in place, and returns it.

    Parameters, state dict keys, hooks and parametrizations stay as they were. One warning names the layers that stay
    on PyTorch.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    left = []
    for name, module in model.named_modules():
        if reason := _why_not(module):
            left.append(f"{name or 'the model itself'} ({reason})")
        elif isinstance(module, _LAYERS):
            _take_over(module)
    if left:
        warnings.warn(f"gpuconv leaves these layers on PyTorch: {', '.join(left)}", stacklevel=2)
    return model
