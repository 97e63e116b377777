"""What convolutions and Linear share: a weight, a bias, and a kernel that can apply the ReLU after them."""

from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuconv.api.convolution import conv_backward_weight
from gpuconv.arguments.normalisation import flag
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.window import Shape
from gpuconv.nn import passes, state
from gpuconv.nn.arrays import empty, temporaries
from gpuconv.nn.layer import Leaf
from gpuconv.nn.relu import ReLU

Seed = np.random.Generator | int | None


class Weighted(Leaf):
    weight: Array
    bias: Array | None

    def __init__(self, shape: Shape, bias: Any, dtype: DTypeLike, rng: Seed) -> None:
        has_bias = flag("bias", bias)
        draw = partial(
            state.initial, fan_in=prod(shape[1:]), dtype=state.parameter_dtype(dtype), rng=np.random.default_rng(rng)
        )
        self.weight = draw(shape)
        self.bias = draw(shape[:1]) if has_bias else None

    def _own(self) -> dict[str, Array]:
        return {"weight": self.weight} if self.bias is None else {"weight": self.weight, "bias": self.bias}

    def _forward(self, x: Array, activation: str | None = None) -> Array:
        raise NotImplementedError

    def _fused_with(self, following: object) -> passes.Forward | None:
        return partial(self._forward, activation="relu") if type(following) is ReLU else None

    def _gradients(self, weight_gradient: Array, grad: Array) -> dict[str, Array]:
        """`grad` is (N, K, *spatial). A bias is the weight of one more input channel that holds only ones."""
        gradients = {"weight": weight_gradient}
        if self.bias is not None:
            batch, filters, *sizes = grad.shape
            with temporaries():
                ones = empty(grad, (batch, 1, *sizes))
            ones.fill(1)
            gradients["bias"] = conv_backward_weight(grad, ones, (filters, 1, *[1] * len(sizes))).reshape((filters,))
        return gradients

    def _arguments(self) -> list[str]:
        return super()._arguments() + ["bias=False"] * (self.bias is None)
