"""The convolution operators. Each one's derivatives are the others, so they differentiate to any order."""

from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from gpuconv.arguments.windows import transposed_window
from gpuconv.interop.ordinary_tensors import layouts_of
from gpuconv.torch import shapes
from gpuconv.torch.arguments import Arguments
from gpuconv.torch.derivatives import Rules
from gpuconv.torch.normalisation import RANKED, STEPS, Options, padding_of
from gpuconv.torch.operators import Operator, multilinear

_FUSED = f"Tensor x, Tensor weight, Tensor? bias, Tensor? residual, str? activation, {RANKED}"
_METHOD = "int groups, str precision, str algorithm"
_SHARED = ("stride", "padding", "named_padding", "dilation", "groups", "precision", "algorithm", "backend")


def _bare_conv(x: Tensor, weight: Tensor, options: Options) -> Tensor:
    return conv((x, weight, None, None), {"activation": None, "rank": x.ndim - 2, "channels_last": None, **options})


def _fused_saves(a: Arguments) -> list[str]:
    if a.activation in ("gelu", "silu"):
        return ["x", "weight", "bias", "residual"]
    return ["weight"] * ("x" in a.needs) + ["x"] * ("weight" in a.needs) + ["result"] * (a.activation is not None)


def _through_activation(a: Arguments, change: Tensor) -> Tensor:
    """Multiplies a gradient or a tangent by the activation's slope."""
    if a.activation is None:
        return change
    if a.activation == "relu":
        return torch.ops.aten.threshold_backward(change, a.result, 0)
    if a.activation == "relu6":
        return torch.ops.aten.hardtanh_backward(change, a.result, 0, 6)
    # The other two cannot be inverted, and fusion never stored their input, so it is computed again.
    total = (conv if "padding_mode" in vars(a) else conv_transpose).again(a, activation=None)
    if a.activation == "gelu":
        return torch.ops.aten.gelu_backward(change, total)
    if not torch.is_grad_enabled() and layouts_of((change, total)):
        return torch.ops.aten.silu_backward(change, total)  # one kernel, but it has no derivative of its own
    gate = total.sigmoid()
    return change * gate * (1 + total * (1 - gate))


def _fused_tangent(operator: Operator, a: Arguments, tangents: dict[str, Tensor]) -> Tensor:
    total, bias = tangents.get("residual"), tangents.get("bias")
    factors = {name: tangents[name] for name in ("x", "weight") if name in tangents}
    if not factors:  # the call below then only broadcasts and adds
        total = operator.again(
            a, x=torch.zeros_like(a.x), weight=torch.zeros_like(a.weight), bias=bias, residual=total, activation=None
        )
    for name, tangent in factors.items():
        total, bias = operator.again(a, **{name: tangent}, bias=bias, residual=total, activation=None), None
    assert total is not None
    return _through_activation(a, total)


def _addend_gradients(a: Arguments, grad: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    """The gradient of the convolution alone, in standard axes, and those of what was added to it."""
    found = {"residual": _through_activation(a, grad)}
    grad = a.standard(found["residual"])
    if "bias" in a.needs:
        dtype = torch.promote_types(grad.dtype, a.needs["bias"][1])
        found["bias"] = grad.sum((0, *range(2, grad.ndim)), dtype=dtype)
    return grad, found


def _weight_gradient(a: Arguments, grad: Tensor, x: Tensor, options: Options) -> Tensor:
    shape = a.shapes["weight"]
    found = backward_weight((grad, x), {"weight_shape": shapes.whole(shape, a.rank), **options})
    return found if len(shape) > a.rank else found.reshape(shape)


def _conv_gradients(a: Arguments, grad: Tensor) -> dict[str, Tensor]:
    grad, found = _addend_gradients(a, grad)
    options, shape = a.some("padding_mode", *_SHARED), a.shapes["x"]
    if "x" in a.needs:
        whole = backward_input((grad, a.standard_weight()), {"input_shape": a.standard_shape(shape), **options})
        found["x"] = a.as_given(whole, len(shape))
    if "weight" in a.needs:
        found["weight"] = _weight_gradient(a, grad, a.standard(a.x), options)
    return found


def _transpose_gradients(a: Arguments, grad: Tensor) -> dict[str, Tensor]:
    grad, found = _addend_gradients(a, grad)
    options = a.some(*_SHARED) | {"padding_mode": ("zeros",)}
    # Output padding can add cells that no window reaches, and padding can remove all that one does.
    if a.named_padding is not None or any(extra >= step for extra, step in zip(a.output_padding, a.stride)):
        sizes, taps = a.standard_shape(a.shapes["x"])[2:], a.shapes["weight"][-a.rank :]
        window = transposed_window(sizes, taps, a.stride, padding_of(vars(a)), a.output_padding, a.dilation)
        for index, axis in enumerate(window, 2):
            if axis.size + axis.after < 1:
                return found | {name: grad.new_zeros(a.shapes[name]) for name in ("x", "weight")}
            grad = grad.narrow(index, 0, axis.size + axis.after) if axis.after < 0 else grad
        padding = tuple(side for axis in window for side in (axis.before, max(axis.after, 0)))
        options |= {"padding": padding, "named_padding": None}
    if "x" in a.needs:
        found["x"] = a.as_given(_bare_conv(grad, a.standard_weight().conj(), options), len(a.shapes["x"]))
    if "weight" in a.needs:
        found["weight"] = _weight_gradient(a, a.standard(a.x), grad, options).conj().resolve_conj()
    return found


def _backward_input_gradients(a: Arguments, outer: Tensor) -> dict[str, Tensor]:
    options, found = a.some("padding_mode", *_SHARED), {}
    if "grad" in a.needs:
        found["grad"] = _bare_conv(outer, a.weight, options)
    if "weight" in a.needs:
        found["weight"] = backward_weight((a.grad, outer), {"weight_shape": tuple(a.shapes["weight"]), **options})
    return found


def _backward_weight_gradients(a: Arguments, outer: Tensor) -> dict[str, Tensor]:
    options, found = a.some("padding_mode", *_SHARED), {}
    if "grad" in a.needs:
        found["grad"] = _bare_conv(a.x, outer, options)
    if "x" in a.needs:
        found["x"] = backward_input((a.grad, outer), {"input_shape": tuple(a.shapes["x"]), **options})
    return found


conv = Operator(
    "conv",
    f"{_FUSED}, {STEPS}, str[] padding_mode, {_METHOD}",
    Rules(shapes.convolved, _fused_saves, _conv_gradients, _fused_tangent),
)
conv_transpose = Operator(
    "conv_transpose",
    f"{_FUSED}, {STEPS}, SymInt[] output_padding, {_METHOD}",
    Rules(shapes.transposed, _fused_saves, _transpose_gradients, _fused_tangent),
)
backward_input = Operator(
    "conv_backward_input",
    f"Tensor grad, Tensor weight, SymInt[] input_shape, {STEPS}, str[] padding_mode, {_METHOD}",
    Rules(
        lambda a: a.input_shape,
        lambda a: ["grad", "weight"],
        _backward_input_gradients,
        multilinear("grad", "weight"),
    ),
)
backward_weight = Operator(
    "conv_backward_weight",
    f"Tensor grad, Tensor x, SymInt[] weight_shape, {STEPS}, str[] padding_mode, {_METHOD}",
    Rules(lambda a: a.weight_shape, lambda a: ["grad", "x"], _backward_weight_gradients, multilinear("grad", "x")),
)


def _flops(y: Any, weight: Any, rank: int) -> int:
    """For FlopCounterMode, which passes shapes. In any pass, each cell of y meets one whole filter."""
    return 2 * prod(y) * prod(shapes.whole(weight, rank)[1:])


@register_flop_formula(torch.ops.gpuconv.conv)
def _conv_flops(x: Any, weight: Any, *rest: Any, out_shape: Any) -> int:
    return _flops(out_shape, weight, rank=rest[3])


@register_flop_formula(torch.ops.gpuconv.conv_transpose)
def _transpose_flops(x: Any, weight: Any, *rest: Any, out_shape: Any) -> int:
    return _flops(x, weight, rank=rest[3])


@register_flop_formula(torch.ops.gpuconv.conv_backward_input)
def _backward_input_flops(grad: Any, weight: Any, *_: Any, **__: Any) -> int:
    return _flops(grad, weight, len(grad) - 2)


@register_flop_formula(torch.ops.gpuconv.conv_backward_weight)
def _backward_weight_flops(grad: Any, *_: Any, out_shape: Any) -> int:
    return _flops(grad, out_shape, len(grad) - 2)
