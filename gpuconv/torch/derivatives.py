"""Records an operator's call for autograd, and applies its rules in either mode."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gpuconv.dispatch.isolation import isolated
from gpuconv.dispatch.settings import Settings, changed, settings
from gpuconv.geometry.window import Shape
from gpuconv.torch.arguments import Arguments
from gpuconv.torch.normalisation import Options

Tensors = Sequence[Any]  # an operator's leading arguments, of which a bias or a residual may be None


@dataclass(frozen=True)
class Rules:
    shape: Callable[[Arguments], Shape]  # of the result, from sizes that may be symbolic
    saves: Callable[[Arguments], Sequence[str]]  # the only tensors that `gradients` sees
    gradients: Callable[[Arguments, Tensor], dict[str, Tensor]]
    tangent: Callable[[Any, Arguments, dict[str, Tensor]], Tensor]  # of the operator, from the tangents by name


def _converted(gradient: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    if gradient.dtype is dtype and gradient.device == device:
        return gradient
    return (gradient if dtype.is_complex else gradient.real).to(device, dtype)


@isolated
def _with_settings(chosen: Settings, function: Callable[..., Any], *args: Any) -> Any:
    with changed(**chosen._asdict()):
        return function(*args)


class _Tape(NamedTuple):
    """What the backward pass knows without any tensor's values."""

    known: dict[str, Any]  # the options, and the tensors' `shapes` and `needs`
    saved: Sequence[str]
    places: Sequence[int]  # of the saved tensors, among the inputs and then the result


@dataclass(slots=True)
class Differentiable:
    """A call with fixed options, on tensors of fixed shapes, dtypes and devices."""

    names: Sequence[str]
    rules: Rules
    options: Options
    compute: Callable[[Tensors], Any]
    tangent: Callable[[Any], Any] | None = None  # from the result, if an input has one
    tapes: dict[tuple[bool, ...], _Tape] = field(default_factory=dict)  # by which tensors need a gradient

    def tape(self, tensors: Tensors, needed: Sequence[bool]) -> _Tape:
        given = [(name, t, is_needed) for name, t, is_needed in zip(self.names, tensors, needed) if t is not None]
        known = {
            **self.options,
            "shapes": {name: tensor.shape for name, tensor, _ in given},
            "needs": {name: (tensor.device, tensor.dtype) for name, tensor, is_needed in given if is_needed},
        }
        saved = self.rules.saves(Arguments(known))
        return _Tape(known, saved, list(map([*self.names, "result"].index, saved)))


class _Derivatives(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Differentiable, *tensors: Any) -> Any:
        result, needed = call.compute(tensors), ctx.needs_input_grad
        if call.tangent:
            ctx.tangent = partial(call.tangent, result)
        tape = call.tapes.get(needed) or call.tapes.setdefault(needed, call.tape(tensors, needed[1:]))
        ctx.save_for_backward(*map((*tensors, result).__getitem__, tape.places))
        # The backward pass may run after a `use_backend` block has ended, and on another thread.
        ctx.call = call.names, call.rules.gradients, tape, settings.get()
        return result

    @staticmethod
    def jvp(ctx: Any, *_: Any) -> Any:
        tangent, ctx.tangent = ctx.tangent, None  # it holds the result, which holds ctx
        # PyTorch switches forward mode off here, so an outer `jvp` would silently lose its tangents.
        with forward_ad._set_fwd_grad_enabled(True):
            return tangent()

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        names, rule, tape, chosen = ctx.call
        arguments, needs = Arguments(tape.known | dict(zip(tape.saved, ctx.saved_tensors))), tape.known["needs"]
        found = rule(arguments, grad) if chosen == settings.get() else _with_settings(chosen, rule, arguments, grad)
        return None, *[_converted(found[name], *needs[name]) if name in needs else None for name in names]


# Of a `Differentiable` and its tensors. `Function.apply` would hand the call to torch.func, which has already picked
# the level when a kernel gets here.
record: Any = super(torch.autograd.Function, _Derivatives).apply
