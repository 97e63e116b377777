"""Convolution layers."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, ClassVar, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from gpuconv.api.convolution import conv1d, conv2d, conv3d, conv_backward_input, conv_backward_weight
from gpuconv.arguments.normalisation import LARGEST, Ints, PaddingLike, integer, integers
from gpuconv.arguments.windows import sliding_window
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.window import Shape
from gpuconv.nn.arrays import batched
from gpuconv.nn.layer import Trace, checked
from gpuconv.nn.weighted import Seed, Weighted

_CONV = {1: conv1d, 2: conv2d, 3: conv3d}


class _Conv(Weighted):
    _rank: ClassVar[int]
    _shown: ClassVar[Mapping[str, Any]] = {
        **dict.fromkeys(["in_channels", "out_channels", "kernel_size"], ...),
        **{"stride": 1, "padding": 0, "dilation": 1, "groups": 1, "padding_mode": "zeros"},
    }

    def __init__(
        self,
        in_channels: SupportsIndex,
        out_channels: SupportsIndex,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: PaddingLike = 0,
        dilation: Ints = 1,
        groups: SupportsIndex = 1,
        bias: bool = True,
        padding_mode: str | Sequence[str] = "zeros",
        *,
        dtype: DTypeLike = np.float32,
        rng: Seed = None,
    ) -> None:
        self.in_channels = integer("in_channels", in_channels)
        self.out_channels = integer("out_channels", out_channels)
        self.groups = integer("groups", groups)
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise ValueError(f"groups={groups} must divide in_channels={in_channels} and out_channels={out_channels}")
        self.kernel_size, self.stride, self.padding, self.dilation = kernel_size, stride, padding, dilation
        self.padding_mode = padding_mode
        taps = integers("kernel_size", kernel_size, self._rank)
        # Finds a bad argument now rather than at the first call.
        sliding_window((LARGEST,) * self._rank, taps, stride, padding, dilation, padding_mode=padding_mode)
        super().__init__((self.out_channels, self.in_channels // self.groups, *taps), bias, dtype, rng)

    def _window(self) -> tuple[Any, Any, Any, Any]:
        return self.stride, self.padding, self.dilation, self.groups

    def _trace(self, shape: Shape) -> Trace:
        steps = dict(zip(("stride", "padding", "dilation", "groups"), self._window()))
        call = checked(_CONV[self._rank], (shape, self.weight.shape), padding_mode=self.padding_mode, **steps)
        result = call.results[0].shape
        return Trace(result, prod(result) * prod(self.weight.shape[1:]), call.problem)

    def _forward(self, x: Array, activation: str | None = None) -> Array:
        conv = _CONV[self._rank]
        return conv(x, self.weight, self.bias, *self._window(), padding_mode=self.padding_mode, activation=activation)

    def _input_gradient(self, x: Array, grad: Array) -> Array:
        grad, shape = batched(grad, self._rank), batched(x, self._rank).shape
        result = conv_backward_input(grad, self.weight, shape, *self._window(), padding_mode=self.padding_mode)
        return result.reshape(x.shape)

    def _parameter_gradients(self, x: Array, grad: Array) -> dict[str, Array]:
        grad, x = batched(grad, self._rank), batched(x, self._rank)
        weight = conv_backward_weight(grad, x, self.weight.shape, *self._window(), padding_mode=self.padding_mode)
        return self._gradients(weight, grad)


class Conv1d(_Conv):
    """`gpuconv.conv1d` with a weight of shape (out_channels, in_channels / groups, kernel_size)."""

    _rank = 1


class Conv2d(_Conv):
    """`gpuconv.conv2d` with a weight of shape (out_channels, in_channels / groups, *kernel_size)."""

    _rank = 2


class Conv3d(_Conv):
    """`gpuconv.conv3d` with a weight of shape (out_channels, in_channels / groups, *kernel_size)."""

    _rank = 3
