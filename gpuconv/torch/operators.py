"""Registers a gpuconv function as a torch.library operator: its kernel, fake kernel and autograd formula."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

import gpuconv
from gpuconv.arguments.call import Request, Spec
from gpuconv.arguments.layout import Layout, find_layout
from gpuconv.dispatch.explain import request_of
from gpuconv.dispatch.isolation import isolated
from gpuconv.dispatch.prepare import prepare
from gpuconv.dispatch.run import run
from gpuconv.dispatch.settings import changed, settings
from gpuconv.geometry.window import Shape
from gpuconv.interop.tensors import allocate, numpy_dtype
from gpuconv.torch.spellings import keywords

_LIBRARY = torch.library.Library("gpuconv", "IMPL")


class Arguments:
    """An operator's arguments by name. A backward pass also finds `shapes`, `needs` and perhaps `result` here."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def __getattr__(self, name: str) -> Any:
        return self.values[name]

    def some(self, *names: str) -> dict[str, Any]:
        return {name: self.values[name] for name in names}

    def layout(self, shape: Shape) -> Layout:
        return find_layout("", self.rank, "x", shape, self.channels_last)

    def split(self, shape: Shape) -> tuple[int, int, Shape]:
        """An activation's batch, channels and spatial sizes."""
        return self.layout(shape).split("x", shape)

    def join(self, like: Shape, channels: int, sizes: Shape) -> Shape:
        """The shape of an activation with the axes and the batch of `like`."""
        return self.layout(like).join(self.split(like)[0], channels, sizes)

    def standard(self, tensor: Tensor) -> Tensor:
        """An activation viewed as (N, C, *spatial), which is how the gradient operators take it."""
        if self.channels_last and tensor.ndim > self.rank:
            tensor = tensor.movedim(-1, -1 - self.rank)
        return tensor[(None,) * (self.rank + 2 - tensor.ndim)]

    def standard_shape(self, name: str) -> Shape:
        batch, channels, sizes = self.split(self.shapes[name])
        return (batch, channels, *sizes)

    def as_given(self, tensor: Tensor, name: str) -> Tensor:
        """Undoes `standard`, for the gradient of the argument of this name."""
        tensor = tensor.squeeze(tuple(range(tensor.ndim - len(self.shapes[name]))))
        return tensor.movedim(-1 - self.rank, -1) if self.channels_last and tensor.ndim > self.rank else tensor


def _example(value: Any) -> Any:
    """A stand-in with plain integers, which fixes no symbolic size."""
    if isinstance(value, Tensor):
        dtype = numpy_dtype("an argument", value.dtype)
        strides = tuple(step * dtype.itemsize for step in _example(value.stride()))
        # The result's layout depends on which axes have length 1, so compiled code must check that much.
        return Spec(tuple(int(n) if n <= 1 else _example(n) for n in value.shape), strides, dtype)
    if isinstance(value, list | tuple):
        return [_example(item) for item in value]
    return value.node.hint if isinstance(value, torch.SymInt) else value


def define(
    name: str,
    parameters: str,
    *,
    shape: Callable[[Arguments], Shape],
    saves: Callable[[Arguments], list[str]],
    gradients: Callable[[Arguments, Tensor], dict[str, Tensor]],
    with_indices: bool = False,
) -> Callable[..., Any]:
    """`parameters` is a schema with the function's own argument names; `rank` picks its suffixed name.

    `shape` gives the result's from symbolic sizes. `gradients` sees only the tensors that `saves` names.
    """
    parameters += ", str? backend"
    names = [parameter.split()[1] for parameter in parameters.split(",")]
    tensors = [parameter.split()[1] for parameter in parameters.split(",") if "Tensor" in parameter]

    def request(*values: Any) -> Request:
        given = keywords(dict(zip(names, values))) | ({"return_indices": True} if with_indices else {})
        return request_of(getattr(gpuconv, f"{name}{given.pop('rank')}d" if "rank" in given else name), **given)

    def kernel(*values: Any) -> Any:
        return run(request(*values))

    def fake(*values: Any) -> Any:
        # One meta tensor sends a call here, where nothing would fill a result on a real device.
        if not values[0].is_meta and any(isinstance(value, Tensor) and value.is_meta for value in values):
            raise ValueError(f"{names[0]} is on '{values[0].device}', but another argument is on 'meta'; load it first")
        example, symbolic = request(*_example(values)), shape(Arguments(dict(zip(names, values))))
        results = [allocate(result, values[0], symbolic) for result in prepare(example, example.arrays).call.results]
        return tuple(results) if with_indices else results[0]

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        values = dict(zip(names, inputs), result=output)
        present = {key: values[key] for key in tensors if values[key] is not None}
        ctx.options = {key: values[key] for key in names if key not in tensors}
        ctx.options["shapes"] = {key: tuple(tensor.shape) for key, tensor in present.items()}
        ctx.options["needs"] = {
            key: (tensor.device, tensor.dtype) for key, tensor in present.items() if tensor.requires_grad
        }
        ctx.saved_names = saves(Arguments(values | ctx.options))
        ctx.save_for_backward(*(values[key] for key in ctx.saved_names))
        ctx.settings = settings.get()  # the backward pass may run after the `with` block, and on another thread

    @isolated
    def backward(ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        with changed(**ctx.settings._asdict()):
            found = gradients(Arguments(ctx.options | dict(zip(ctx.saved_names, ctx.saved_tensors))), grad)
        needs = ctx.options["needs"]
        return tuple(_converted(found[key], *needs[key]) if key in needs and key in found else None for key in names)

    qualified = f"gpuconv::{name}{'_with_indices' * with_indices}"
    operator = torch.library.custom_op(
        qualified,
        kernel,
        mutates_args=(),
        schema=f"({parameters}) -> {'(Tensor, Tensor)' if with_indices else 'Tensor'}",
    )
    operator.register_fake(fake)
    operator.register_autograd(backward, setup_context=remember)
    for key in ("AutogradCPU", "AutogradCUDA"):
        _refuse_tangents(qualified, key, {names.index(tensor): tensor for tensor in tensors})
    return operator


def _refuse_tangents(operator: str, key: str, tensors: dict[int, str]) -> None:
    """torch.library drops them without a word. Only the dispatcher sees every level of a compiled or nested jvp."""
    reverse_mode = torch.library.get_kernel(operator, key)

    def checked(keys: torch.DispatchKeySet, *values: Any) -> Any:
        for position, name in tensors.items():
            if values[position] is not None and unpack_dual(values[position]).tangent is not None:
                raise NotImplementedError(f"{name} has a forward-mode tangent, and gpuconv.torch has only reverse mode")
        return reverse_mode.call_boxed(keys, *values)

    _LIBRARY.impl(operator, checked, key, with_keyset=True)


def _converted(gradient: Tensor, device: torch.device, dtype: torch.dtype) -> Tensor:
    return (gradient if dtype.is_complex else gradient.real).to(device, dtype)


def check_tensors(**tensors: Any) -> None:
    for name, value in tensors.items():
        if value is None and name in ("bias", "residual"):
            continue
        if not isinstance(value, Tensor):
            hint = "; give strides and padding by name, as stride=2" if name == "bias" else ""
            raise TypeError(f"{name} must be a torch.Tensor, not {type(value).__name__}{hint}")
