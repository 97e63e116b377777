"""What PyTorch's tensors, autograd and `convert` add to a small call on the CPU."""

from collections.abc import Callable
from timeit import timeit
from typing import Any

import torch

import gpuconv
import gpuconv.torch
from bench.tables import microseconds, table


def _calls() -> dict[str, Callable[[], object]]:
    layer = gpuconv.torch.convert(torch.nn.Conv2d(4, 4, 3))
    leaves: Any = torch.randn(1, 4, 8, 8, requires_grad=True), layer.weight, layer.bias
    x, weight, bias = tensors = [leaf.detach() for leaf in leaves]
    arrays = [tensor.clone().numpy() for tensor in tensors]
    y, grad, copy = gpuconv.torch.conv2d(*leaves), torch.randn(1, 4, 6, 6), leaves[0].clone()
    return {
        "NumPy arrays": lambda: gpuconv.conv2d(*arrays),
        "tensors": lambda: gpuconv.conv2d(x, weight, bias),
        "gpuconv.torch": lambda: gpuconv.torch.conv2d(x, weight, bias),
        "gpuconv.torch, recording gradients": lambda: gpuconv.torch.conv2d(*leaves),
        "a converted layer, recording gradients": lambda: layer(leaves[0]),
        "gradients by the plain functions": lambda: (
            gpuconv.conv_backward_input(grad, weight, x.shape),
            gpuconv.conv_backward_weight(grad, x, weight.shape),
            grad.sum((0, 2, 3)),
        ),
        "gradients by autograd": lambda: torch.autograd.grad(y, leaves, grad, retain_graph=True),
        "autograd's engine alone": lambda: torch.autograd.grad(copy, leaves[0], x, retain_graph=True),
    }


def main() -> None:
    calls = _calls()
    rounds = [[timeit(call, number=5) / 5 for call in calls.values()] for _ in range(200)]
    print(table([{"call": name, "us": microseconds(min(times))} for name, times in zip(calls, zip(*rounds))]))


if __name__ == "__main__":
    main()
