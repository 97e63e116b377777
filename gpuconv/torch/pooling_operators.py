"""The pooling operators. Each gradient is linear, and has the pooling itself as its own gradient."""

from functools import partial
from math import prod

import torch
from torch import Tensor

from gpuconv.arguments.normalisation import per_axis
from gpuconv.arguments.windows import sliding_window, transposed_window
from gpuconv.geometry.window import Shape, positions, sizes
from gpuconv.torch.operators import Arguments, define
from gpuconv.torch.spellings import RANKED, STEPS, keywords

_WINDOW = f"int[] kernel_size, {STEPS}, bool ceil_mode"
_DIVISOR = "bool count_include_pad, int? divisor_override"
_MAX = ("kernel_size", "stride", "padding", "named_padding", "dilation", "ceil_mode", "backend")
_AVG = (*_MAX, "count_include_pad", "divisor_override")


def _pooled_shape(a: Arguments) -> Shape:
    _, channels, extent = a.split(a.x.shape)
    padding = keywords(a.values)["padding"]
    window = sliding_window(extent, a.kernel_size, a.stride, padding, a.dilation, ceil_mode=a.ceil_mode)
    return a.join(a.x.shape, channels, positions(window))


def _given_shape(a: Arguments) -> Shape:
    return a.join(a.x.shape, a.split(a.x.shape)[1], a.output_size)


def _unpooled_shape(a: Arguments) -> Shape:
    _, channels, counts = a.split(a.x.shape)
    if a.output_size is None:
        window = transposed_window(counts, a.kernel_size, a.stride, keywords(a.values)["padding"], 0, 1)
        return a.join(a.x.shape, channels, sizes(window))
    spatial = a.layout(a.x.shape).spatial(a.output_size)
    return a.join(a.x.shape, channels, tuple(per_axis("output_size", spatial, a.rank)))


def _gather(planes: Tensor, indices: Tensor) -> Tensor:
    """The inverse of unpooling, in standard axes."""
    return planes.flatten(2).gather(2, indices.to(planes.device, torch.int64).flatten(2)).reshape(indices.shape)


def _max_gradients(a: Arguments, grad: Tensor) -> dict[str, Tensor]:
    return {"x": a.as_given(max_backward(a.standard(grad), a.standard(a.x), **a.some(*_MAX)), "x")}


def _avg_gradients(a: Arguments, grad: Tensor) -> dict[str, Tensor]:
    return {"x": a.as_given(avg_backward(a.standard(grad), a.standard_shape("x"), **a.some(*_AVG)), "x")}


def _adaptive_max_gradients(a: Arguments, grad: Tensor) -> dict[str, Tensor]:
    return {"x": a.as_given(adaptive_max_backward(a.standard(grad), a.standard(a.x), a.backend), "x")}


def _adaptive_avg_gradients(a: Arguments, grad: Tensor) -> dict[str, Tensor]:
    return {"x": a.as_given(adaptive_avg_backward(a.standard(grad), a.standard_shape("x"), a.backend), "x")}


def _unpool_gradients(a: Arguments, grad: Tensor) -> dict[str, Tensor]:
    """Of the values that share an index only the last reached the result, so only it has a gradient."""
    grad, indices = a.standard(grad), a.standard(a.indices)
    labels = torch.arange(prod(indices.shape[2:]), device=grad.device).view(indices.shape[2:]).expand(indices.shape)
    winners = max_unpool(labels, indices, a.rank, False, a.kernel_size, a.stride, a.padding, grad.shape, a.backend)
    return {"x": a.as_given(_gather(grad, indices).where(_gather(winners, indices) == labels, 0), "x")}


def _max_backward_gradients(a: Arguments, outer: Tensor) -> dict[str, Tensor]:
    return {"grad": _gather(outer, max_pool_with_indices(a.x.detach(), outer.ndim - 2, False, **a.some(*_MAX))[1])}


def _adaptive_max_backward_gradients(a: Arguments, outer: Tensor) -> dict[str, Tensor]:
    counts = a.shapes["grad"][2:]
    indices = adaptive_max_pool_with_indices(a.x.detach(), len(counts), False, counts, a.backend)[1]
    return {"grad": _gather(outer, indices)}


_define_max = partial(
    define,
    "max_pool",
    f"Tensor x, {RANKED}, {_WINDOW}",
    shape=_pooled_shape,
    saves=lambda a: ["x"],
    gradients=_max_gradients,
)
_define_adaptive_max = partial(
    define,
    "adaptive_max_pool",
    f"Tensor x, {RANKED}, SymInt[] output_size",
    shape=_given_shape,
    saves=lambda a: ["x"],
    gradients=_adaptive_max_gradients,
)
max_pool, max_pool_with_indices = _define_max(), _define_max(with_indices=True)
adaptive_max_pool, adaptive_max_pool_with_indices = _define_adaptive_max(), _define_adaptive_max(with_indices=True)
avg_pool = define(
    "avg_pool",
    f"Tensor x, {RANKED}, {_WINDOW}, {_DIVISOR}",
    shape=_pooled_shape,
    saves=lambda a: [],
    gradients=_avg_gradients,
)
adaptive_avg_pool = define(
    "adaptive_avg_pool",
    f"Tensor x, {RANKED}, SymInt[] output_size",
    shape=_given_shape,
    saves=lambda a: [],
    gradients=_adaptive_avg_gradients,
)
max_unpool = define(
    "max_unpool",
    f"Tensor x, Tensor indices, {RANKED}, int[] kernel_size, int[] stride, int[] padding, SymInt[]? output_size",
    shape=_unpooled_shape,
    saves=lambda a: ["indices"],
    gradients=_unpool_gradients,
)
max_backward = define(
    "max_pool_backward",
    f"Tensor grad, Tensor x, {_WINDOW}",
    shape=lambda a: a.x.shape,
    saves=lambda a: ["x"],
    gradients=_max_backward_gradients,
)
avg_backward = define(
    "avg_pool_backward",
    f"Tensor grad, SymInt[] input_shape, {_WINDOW}, {_DIVISOR}",
    shape=lambda a: a.input_shape,
    saves=lambda a: [],
    gradients=lambda a, outer: {"grad": avg_pool(outer, outer.ndim - 2, False, **a.some(*_AVG))},
)
adaptive_max_backward = define(
    "adaptive_max_pool_backward",
    "Tensor grad, Tensor x",
    shape=lambda a: a.x.shape,
    saves=lambda a: ["x"],
    gradients=_adaptive_max_backward_gradients,
)
adaptive_avg_backward = define(
    "adaptive_avg_pool_backward",
    "Tensor grad, SymInt[] input_shape",
    shape=lambda a: a.input_shape,
    saves=lambda a: [],
    gradients=lambda a, outer: {
        "grad": adaptive_avg_pool(outer, outer.ndim - 2, False, a.shapes["grad"][2:], a.backend)
    },
)
