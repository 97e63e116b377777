"""The convolution operators. Each one's gradients are the others, so they differentiate to any order."""

import torch
from torch import Tensor

from gpuconv.arguments.windows import sliding_window, transposed_window
from gpuconv.geometry.window import Shape, Window, positions, sizes
from gpuconv.torch.operators import Arguments, define
from gpuconv.torch.spellings import RANKED, STEPS, keywords

_FUSED = f"Tensor x, Tensor weight, Tensor? bias, Tensor? residual, str? activation, {RANKED}"
_METHOD = "int groups, str precision, str algorithm"
_SHARED = ("stride", "padding", "named_padding", "dilation", "groups", "precision", "algorithm", "backend")


def _bare_conv(x: Tensor, weight: Tensor, options: dict[str, object]) -> Tensor:
    return conv(x, weight, None, None, None, x.ndim - 2, None, **options)


def _whole(weight: Shape, rank: int) -> Shape:
    """A weight's shape, with the channel axes that a bare kernel lacks."""
    return (1, 1, *weight)[-rank - 2 :]


def _conv_shape(a: Arguments) -> Shape:
    weight, padding = _whole(a.weight.shape, a.rank), keywords(a.values)["padding"]
    window = sliding_window(a.split(a.x.shape)[2], weight[2:], a.stride, padding, a.dilation)
    return a.join(a.x.shape, weight[0], positions(window))


def _transposed(a: Arguments, x: Shape, weight: Shape) -> Window:
    padding = keywords(a.values)["padding"]
    return transposed_window(a.split(x)[2], weight[-a.rank :], a.stride, padding, a.output_padding, a.dilation)


def _transpose_shape(a: Arguments) -> Shape:
    channels = _whole(a.weight.shape, a.rank)[1] * a.groups
    return a.join(a.x.shape, channels, sizes(_transposed(a, a.x.shape, a.weight.shape)))


def _fused_saves(a: Arguments) -> list[str]:
    if a.activation in ("gelu", "silu"):
        return ["x", "weight", "bias", "residual"]
    factors = [other for name, other in (("x", "weight"), ("weight", "x")) if name in a.needs]
    return factors + ["result"] * (a.activation in ("relu", "relu6"))


def _before_activation(a: Arguments, grad: Tensor) -> Tensor:
    if a.activation == "relu":
        return torch.ops.aten.threshold_backward(grad, a.result, 0)
    if a.activation == "relu6":
        return torch.ops.aten.hardtanh_backward(grad, a.result, 0, 6)
    if a.activation not in ("gelu", "silu"):
        return grad
    # These two cannot be inverted, and fusion never stored their input, so it is computed again.
    operator, own = (conv, "padding_mode") if "padding_mode" in a.values else (conv_transpose, "output_padding")
    total = operator(a.x, a.weight, a.bias, a.residual, None, a.rank, a.channels_last, **a.some(own, *_SHARED))
    if a.activation == "gelu":
        return torch.ops.aten.gelu_backward(grad, total)
    if not torch.is_grad_enabled():
        return torch.ops.aten.silu_backward(grad, total)  # one kernel, but it has no gradient of its own
    gate = total.sigmoid()
    return grad * gate * (1 + total * (1 - gate))


def _addend_gradients(a: Arguments, grad: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    """The gradient of the convolution alone, in standard axes, and those of what was added to it."""
    found = {"residual": _before_activation(a, grad)}
    grad = a.standard(found["residual"])
    if "bias" in a.needs:
        dtype = torch.promote_types(grad.dtype, a.needs["bias"][1])
        found["bias"] = grad.sum((0, *range(2, grad.ndim)), dtype=dtype)
    return grad, found


def _standard_weight(a: Arguments) -> Tensor:
    return a.weight.reshape(_whole(a.weight.shape, a.rank))


def _conv_gradients(a: Arguments, grad: Tensor) -> dict[str, Tensor]:
    grad, found = _addend_gradients(a, grad)
    options = a.some("padding_mode", *_SHARED)
    if "x" in a.needs:
        found["x"] = a.as_given(backward_input(grad, _standard_weight(a), a.standard_shape("x"), **options), "x")
    if "weight" in a.needs:
        shape = a.shapes["weight"]
        found["weight"] = backward_weight(grad, a.standard(a.x), _whole(shape, a.rank), **options).reshape(shape)
    return found


def _transpose_gradients(a: Arguments, grad: Tensor) -> dict[str, Tensor]:
    grad, found = _addend_gradients(a, grad)
    window = _transposed(a, a.shapes["x"], a.shapes["weight"])
    # Output padding can add cells that no window reaches, and padding can remove all that one does.
    reached = [axis.size + min(axis.after, 0) for axis in window]
    if any(count < 1 for count in reached):
        return found | {name: grad.new_zeros(a.shapes[name]) for name in ("x", "weight")}
    grad = grad[tuple(map(slice, (None, None, *reached)))]
    padding = [int(side) for axis in window for side in (axis.before, max(axis.after, 0))]
    options = a.some(*_SHARED) | {"padding": padding, "named_padding": None, "padding_mode": ["zeros"]}
    if "x" in a.needs:
        found["x"] = a.as_given(_bare_conv(grad, _standard_weight(a).conj(), options), "x")
    if "weight" in a.needs:
        shape = a.shapes["weight"]
        conjugate = backward_weight(a.standard(a.x), grad, _whole(shape, a.rank), **options)
        found["weight"] = conjugate.conj_physical().reshape(shape)
    return found


def _backward_input_gradients(a: Arguments, outer: Tensor) -> dict[str, Tensor]:
    options, found = a.some("padding_mode", *_SHARED), {}
    if "grad" in a.needs:
        found["grad"] = _bare_conv(outer, a.weight, options)
    if "weight" in a.needs:
        found["weight"] = backward_weight(a.grad, outer, a.shapes["weight"], **options)
    return found


def _backward_weight_gradients(a: Arguments, outer: Tensor) -> dict[str, Tensor]:
    options, found = a.some("padding_mode", *_SHARED), {}
    if "grad" in a.needs:
        found["grad"] = _bare_conv(a.x, outer, options)
    if "x" in a.needs:
        found["x"] = backward_input(a.grad, outer, a.shapes["x"], **options)
    return found


conv = define(
    "conv",
    f"{_FUSED}, {STEPS}, str[] padding_mode, {_METHOD}",
    shape=_conv_shape,
    saves=_fused_saves,
    gradients=_conv_gradients,
)
conv_transpose = define(
    "conv_transpose",
    f"{_FUSED}, {STEPS}, int[] output_padding, {_METHOD}",
    shape=_transpose_shape,
    saves=_fused_saves,
    gradients=_transpose_gradients,
)
backward_input = define(
    "conv_backward_input",
    f"Tensor grad, Tensor weight, SymInt[] input_shape, {STEPS}, str[] padding_mode, {_METHOD}",
    shape=lambda a: a.input_shape,
    saves=lambda a: ["grad", "weight"],
    gradients=_backward_input_gradients,
)
backward_weight = define(
    "conv_backward_weight",
    f"Tensor grad, Tensor x, SymInt[] weight_shape, {STEPS}, str[] padding_mode, {_METHOD}",
    shape=lambda a: a.weight_shape,
    saves=lambda a: ["grad", "x"],
    gradients=_backward_weight_gradients,
)
