"""The fully connected layer: a one-tap convolution along its input's rows, with the features as channels."""

from collections.abc import Mapping
from math import prod
from typing import Any, ClassVar, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from gpuconv.api.convolution import conv, conv_backward_input, conv_backward_weight
from gpuconv.arguments.normalisation import integer
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.window import Shape
from gpuconv.nn.arrays import reshaped
from gpuconv.nn.layer import Trace
from gpuconv.nn.weighted import Seed, Weighted


def _signal_shape(shape: Shape) -> Shape:
    """One channels-last signal with a cell for each row; none if there are no rows, as a signal cannot be empty."""
    rows = prod(shape[:-1])
    return min(rows, 1), max(rows, 1), shape[-1]


def _signal(array: Array) -> Array:
    return reshaped(array, _signal_shape(array.shape))


class Linear(Weighted):
    """`x @ weight.T + bias` on the last axis of x, with a weight of shape (out_features, in_features)."""

    _shown: ClassVar[Mapping[str, Any]] = {"in_features": ..., "out_features": ...}

    def __init__(
        self,
        in_features: SupportsIndex,
        out_features: SupportsIndex,
        bias: bool = True,
        *,
        dtype: DTypeLike = np.float32,
        rng: Seed = None,
    ) -> None:
        self.in_features = integer("in_features", in_features)
        self.out_features = integer("out_features", out_features)
        super().__init__((self.out_features, self.in_features), bias, dtype, rng)

    def _filters(self) -> Array:
        return self.weight.reshape((*self.weight.shape, 1))

    def _trace(self, shape: Shape) -> Trace:
        if shape[-1:] != (self.in_features,):
            hint = "; put Flatten() before it" if prod(shape[1:]) == self.in_features and shape[1:] else ""
            raise ValueError(f"its last axis must hold in_features={self.in_features} entries{hint}")
        return Trace((*shape[:-1], self.out_features), prod(shape) * self.out_features)

    def _forward(self, x: Array, activation: str | None = None) -> Array:
        y = conv(_signal(x), self._filters(), self.bias, activation=activation, channels_last=True)
        return y.reshape((*x.shape[:-1], self.out_features))

    def _input_gradient(self, x: Array, grad: Array) -> Array:
        result = conv_backward_input(_signal(grad), self._filters(), _signal_shape(x.shape), channels_last=True)
        return result.reshape(x.shape)

    def _parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        grad = _signal(grad)
        weight = conv_backward_weight(grad, _signal(x), self._filters().shape, channels_last=True)
        return self._gradients(weight.reshape(self.weight.shape), grad.transpose((0, 2, 1)))
