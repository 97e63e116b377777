"""The ways in which PyTorch can run a case. The fastest correct one is the peer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor

from bench.race import Contender
from bench.records import EAGER
from gpuconv.geometry.problems import Pass
from workloads.cases import NCHW, NHWC, Case

Inputs = dict[str, Tensor]  # by role
Function = Callable[[Inputs], Tensor]
_aten = torch.ops.aten


def cudnn(enabled: bool = True, tf32: bool = False) -> AbstractContextManager[Any]:
    return torch.backends.cudnn.flags(enabled=enabled, benchmark=True, allow_tf32=tf32)


def reference_settings() -> AbstractContextManager[Any]:
    """`deterministic` is in the key of PyTorch's plan cache, so a peer never inherits a plan chosen here."""
    return torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False)


def laid_out(tensor: Tensor, layout: str) -> Tensor:
    if layout == NCHW or tensor.ndim < 3:
        return tensor.contiguous()
    if tensor.ndim == 3:
        return tensor.mT.contiguous().mT
    return tensor.contiguous(memory_format=torch.channels_last if tensor.ndim == 4 else torch.channels_last_3d)


def _window(case: Case) -> tuple[list[int], list[int], list[int]]:
    """Stride, padding and dilation, with a row axis in front of a 1-D layer's."""
    stride, padding, dilation = case.layer.window
    row = len(stride) == 1
    return [1] * row + [*stride], [0] * row + [*padding], [1] * row + [*dilation]


def _convolution(case: Case) -> Function:
    stride, padding, dilation = _window(case)
    groups, rank = case.layer.groups, len(stride)
    zeros, mask = [0] * rank, [case.result == "x", case.result == "w", False]
    forward, transposed = getattr(torch, f"conv{rank}d"), getattr(torch, f"conv_transpose{rank}d")

    def run(a: Inputs) -> Tensor:
        if case.direction is Pass.forward:
            return forward(a["x"], a["w"], a.get("bias"), stride, padding, dilation, groups)
        if case.result == "x" and case.layer.op == "conv_transpose":
            return transposed(a["y"], a["w"], a.get("bias"), stride, padding, zeros, groups, dilation)
        return _aten.convolution_backward.default(
            a["y"], a["x"], a["w"], None, stride, padding, dilation, False, zeros, groups, mask
        )[mask.index(True)]

    if case.fused:
        return lambda a: run(a).add_(a["residual"]).relu_()
    if case.direction is Pass.forward:  # without `run`'s branches, which a batch-1 call would notice
        return lambda a: forward(a["x"], a["w"], None, stride, padding, dilation, groups)
    return run


def _cudnn_fused(case: Case) -> Function:
    window, groups = _window(case), case.layer.groups
    return lambda a: torch.cudnn_convolution_add_relu(a["x"], a["w"], a["residual"], 1, a["bias"], *window, groups)


def _pool(case: Case) -> Function:
    layer, (stride, padding, dilation) = case.layer, _window(case)
    name, window = f"{layer.op}{len(stride)}d", (list(layer.taps), stride, padding)
    if case.direction is Pass.forward:
        forward = getattr(torch if layer.op == "max_pool" else torch.nn.functional, name)
        return lambda a: forward(a["x"], *window)
    if layer.op == "max_pool":
        backward = getattr(_aten, f"{name}_with_indices_backward").default
        return lambda a: backward(a["dy"], a["x"], *window, dilation, False, a["indices"])
    backward = getattr(_aten, f"{name}_backward").default
    return lambda a: backward(a["dy"], a["dx"], *window, False, True, None)


def _mean(case: Case) -> Function:
    """Global average pooling as networks write it."""
    axes, cells = list(range(2, len(case.layer.x))), prod(case.layer.sizes)
    if case.direction is Pass.forward:
        return lambda a: a["x"].mean(axes, keepdim=True)
    return lambda a: torch.empty_like(a["dx"]).copy_(a["dy"] / cells)


def _calls(
    case: Case, function: Function, sets: Sequence[Inputs], layout: str, weights: str
) -> Sequence[Callable[[], Tensor]]:
    """Weights, and what autograd would have kept from the forward pass, are made ready outside the timed call."""
    is_1d = len(case.layer.sizes) == 1  # PyTorch's 1-D functions make channels-last data contiguous
    layer, calls = case.layer, []
    for given in sets:
        a = dict(given)
        if case.direction is not Pass.forward:
            a[case.result] = next(iter(given.values())).new_empty(case.shapes[case.result])  # only its layout is read
        a = {role: laid_out(t.unsqueeze(2), case.layout) if is_1d and t.ndim > 1 else t for role, t in a.items()}
        a |= {role: laid_out(a[role], weights if role == "w" else layout) for role in {"w", case.result} & set(a)}
        if layer.op == "max_pool" and "dy" in a:
            a["x"] = laid_out(a["x"], layout)
            pool = getattr(torch.nn.functional, f"max_pool{len(layer.sizes)}d_with_indices")
            a["indices"] = pool(a["x"], layer.taps, layer.stride, layer.padding)[1]
        calls.append(partial((lambda a: function(a).squeeze(2)) if is_1d else function, a))
    return calls


def _converting(function: Function, layout: str) -> Function:
    return lambda a: function({role: laid_out(tensor, layout) for role, tensor in a.items()})


def compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    torch.compiler.reset()  # past its limit on recompiling one function, dynamo would run it eagerly
    return torch.compile(function, dynamic=False, fullgraph=True)


def for_reference(tensor: Tensor) -> Tensor:
    """In float64 and NCHW, since PyTorch 2.11's channels-last average-pool gradient is wrong on CUDA."""
    return tensor.to(torch.float64, copy=True, memory_format=torch.contiguous_format)


def reference(case: Case, inputs: Inputs) -> Tensor:
    function = (_pool if case.layer.is_pool else _convolution)(case)
    wide = {role: for_reference(tensor) for role, tensor in inputs.items()}
    with reference_settings():
        return _calls(replace(case, layout=NCHW), function, [wide], NCHW, NCHW)[0]()


def peers(case: Case, sets: Sequence[Inputs], on_gpu: bool, compiling: bool) -> Iterator[Contender]:
    """A peer that converts its input to the other layout may leave the result there."""
    layer, given, other = case.layer, case.layout, NHWC if case.layout == NCHW else NCHW

    def peer(name: str, function: Function, layout: str = given, weights: str = given, on: bool = True) -> Contender:
        prepare = partial(_calls, case, function, sets, layout, weights)
        return Contender(name, prepare, partial(cudnn, on, case.variant == "tf32"))

    eager = (_pool if layer.is_pool else _convolution)(case)
    yield peer(EAGER, eager)
    if layer.x[1] > 1:
        yield peer(f"to {other}", _converting(eager, other), other, other)
    if layer.op == "avg_pool" and layer.taps == layer.sizes:
        yield peer("mean", _mean(case))
    if on_gpu and not layer.is_pool and layer.channels == 1 and layer.groups > 1:
        yield peer("no cudnn", eager, on=False)
    if on_gpu and case.fused and case.direction is Pass.forward:
        yield peer("cudnn fused", _cudnn_fused(case))
        if given == NCHW:
            yield peer(f"cudnn fused, to {other}", _converting(_cudnn_fused(case), other), other, other)
    if compiling and (layer.is_pool or case.fused):
        yield peer("compiled", compiled(eager))
