"""The pooling operators. Each gradient is linear, and has the pooling itself as its own gradient."""

from math import prod

import torch
from torch import Tensor

from gpuconv.torch import shapes
from gpuconv.torch.arguments import Arguments
from gpuconv.torch.derivatives import Rules
from gpuconv.torch.normalisation import RANKED, STEPS, Options
from gpuconv.torch.operators import Operator, multilinear

_WINDOW = f"SymInt[] kernel_size, {STEPS}, bool ceil_mode"
_DIVISOR = "bool count_include_pad, int? divisor_override"
_MAX = ("kernel_size", "stride", "padding", "named_padding", "dilation", "ceil_mode", "backend")
_AVG = (*_MAX, "count_include_pad", "divisor_override")


def _gather(planes: Tensor, indices: Tensor) -> Tensor:
    """The inverse of unpooling, in standard axes."""
    planes, places = (t.reshape(*t.shape[:2], prod(t.shape[2:])) for t in (planes, indices))
    return planes.gather(2, places.to(planes.device, torch.int64)).reshape(indices.shape)


def _standard(tensor: Tensor) -> Options:
    """The options that say that an activation is (N, C, *spatial)."""
    return {"rank": tensor.ndim - 2, "channels_last": False}


def _max_gradients(a: Arguments, grad: Tensor) -> dict[str, Tensor]:
    backward, names = (max_backward, _MAX) if "kernel_size" in vars(a) else (adaptive_max_backward, ("backend",))
    return {"x": a.as_given(backward((a.standard(grad), a.standard(a.x)), a.some(*names)), a.x.ndim)}


def _avg_gradients(a: Arguments, grad: Tensor) -> dict[str, Tensor]:
    backward, names = (avg_backward, _AVG) if "kernel_size" in vars(a) else (adaptive_avg_backward, ("backend",))
    options = {"input_shape": a.standard_shape(a.shapes["x"]), **a.some(*names)}
    return {"x": a.as_given(backward((a.standard(grad),), options), grad.ndim)}


def _max_tangent(operator: Operator, a: Arguments, tangents: dict[str, Tensor]) -> Tensor:
    with_indices = max_pool_with_indices if "kernel_size" in vars(a) else adaptive_max_pool_with_indices
    indices = with_indices.again(a, x=a.x.detach())[1]
    return a.as_given(_gather(a.standard(tangents["x"]), a.standard(indices)), a.x.ndim)


def _unpool_gradients(a: Arguments, grad: Tensor) -> dict[str, Tensor]:
    """Of the values that share an index only the last reached the result, so only it has a gradient."""
    grad, indices = a.standard(grad), a.standard(a.indices)
    labels = torch.arange(prod(indices.shape[2:]), device=grad.device).view(indices.shape[2:]).expand(indices.shape)
    winners = max_unpool.again(a, x=labels, indices=indices, channels_last=False, output_size=tuple(grad.shape))
    return {"x": a.as_given(_gather(grad, indices).where(_gather(winners, indices) == labels, 0), a.indices.ndim)}


def _max_backward_gradients(a: Arguments, outer: Tensor) -> dict[str, Tensor]:
    pool = max_pool_with_indices if "kernel_size" in vars(a) else adaptive_max_pool_with_indices
    indices = pool.again(a, x=a.x.detach(), output_size=tuple(a.shapes["grad"][2:]), **_standard(outer))[1]
    return {"grad": _gather(outer, indices), "x": torch.zeros_like(a.x)}


def _avg_backward_gradients(a: Arguments, outer: Tensor) -> dict[str, Tensor]:
    pool = avg_pool if "kernel_size" in vars(a) else adaptive_avg_pool
    return {"grad": pool.again(a, x=outer, output_size=tuple(a.shapes["grad"][2:]), **_standard(outer))}


_FIXED, _ADAPTIVE = f"Tensor x, {RANKED}, {_WINDOW}", f"Tensor x, {RANKED}, SymInt[] output_size"
_MAX_RULES = lambda a: ["x"], _max_gradients, _max_tangent
_AVG_RULES = lambda a: (), _avg_gradients, multilinear("x")
_MAX_BACKWARD = Rules(lambda a: a.x.shape, lambda a: ["x"], _max_backward_gradients, multilinear("grad"))
_AVG_BACKWARD = Rules(lambda a: a.input_shape, lambda a: [], _avg_backward_gradients, multilinear("grad"))

max_pool, max_pool_with_indices = (
    Operator("max_pool", _FIXED, Rules(shapes.pooled, *_MAX_RULES), with_indices) for with_indices in (False, True)
)
adaptive_max_pool, adaptive_max_pool_with_indices = (
    Operator("adaptive_max_pool", _ADAPTIVE, Rules(shapes.adapted, *_MAX_RULES), with_indices)
    for with_indices in (False, True)
)
avg_pool = Operator("avg_pool", f"{_FIXED}, {_DIVISOR}", Rules(shapes.pooled, *_AVG_RULES))
adaptive_avg_pool = Operator("adaptive_avg_pool", _ADAPTIVE, Rules(shapes.adapted, *_AVG_RULES))
max_unpool = Operator(
    "max_unpool",
    f"Tensor x, Tensor indices, {RANKED}, SymInt[] kernel_size, SymInt[] stride, SymInt[] padding, "
    "SymInt[]? output_size",
    Rules(shapes.unpooled, lambda a: ["indices"], _unpool_gradients, multilinear("x")),
)
max_backward = Operator("max_pool_backward", f"Tensor grad, Tensor x, {_WINDOW}", _MAX_BACKWARD)
adaptive_max_backward = Operator("adaptive_max_pool_backward", "Tensor grad, Tensor x", _MAX_BACKWARD)
avg_backward = Operator("avg_pool_backward", f"Tensor grad, SymInt[] input_shape, {_WINDOW}, {_DIVISOR}", _AVG_BACKWARD)
adaptive_avg_backward = Operator("adaptive_avg_pool_backward", "Tensor grad, SymInt[] input_shape", _AVG_BACKWARD)
