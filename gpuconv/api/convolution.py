"""Convolution, transposed convolution and the two gradients."""

from __future__ import annotations  # help() then shows Ints, not the union it stands for

from collections.abc import Sequence
from typing import SupportsIndex

from gpuconv.api import convolution_checks as describe
from gpuconv.api.ranks import with_rank
from gpuconv.arguments.call import Operation
from gpuconv.arguments.normalisation import Ints, PaddingLike
from gpuconv.dispatch.run import run
from gpuconv.geometry.dtypes import Array

_CONV = Operation("conv", ("x", "weight", "bias", "residual"), describe.conv)
_TRANSPOSE = Operation("conv_transpose", ("x", "weight", "bias", "residual"), describe.conv_transpose)
_BACKWARD_INPUT = Operation("conv_backward_input", ("grad", "weight"), describe.conv_backward_input)
_BACKWARD_WEIGHT = Operation("conv_backward_weight", ("grad", "x"), describe.conv_backward_weight)


def conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    groups: SupportsIndex = 1,
    *,
    padding_mode: str | Sequence[str] = "zeros",
    activation: str | None = None,
    residual: Array | None = None,
    precision: str = "full",
    algorithm: str = "auto",
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """Cross-correlate x (N, C, *spatial) with weight (K, C/groups, *kernel).

    The result is `activation(conv + bias + residual)`, of shape (N, K, *positions). `padding` is an integer, one
    integer or (before, after) pair per axis, or "valid", "same" or "full".
    """
    options = (
        stride,
        padding,
        dilation,
        groups,
        padding_mode,
        activation,
        precision,
        algorithm,
        channels_last,
    )
    return run(_CONV, (x, weight, bias, residual), options, out, backend)


def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    output_padding: Ints = 0,
    groups: SupportsIndex = 1,
    dilation: Ints = 1,
    *,
    activation: str | None = None,
    residual: Array | None = None,
    precision: str = "full",
    algorithm: str = "auto",
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """Spread each cell of x (N, C, *spatial) over a window of the result, with weight (C, K/groups, *kernel).

    `padding` is cut from the result's edges, and `output_padding` is added back at the far end.
    """
    options = (
        stride,
        padding,
        output_padding,
        groups,
        dilation,
        activation,
        precision,
        algorithm,
        channels_last,
    )
    return run(_TRANSPOSE, (x, weight, bias, residual), options, out, backend)


def conv_backward_input(
    grad: Array,
    weight: Array,
    input_shape: Sequence[SupportsIndex],
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    groups: SupportsIndex = 1,
    *,
    padding_mode: str | Sequence[str] = "zeros",
    precision: str = "full",
    algorithm: str = "auto",
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """The gradient of `conv` with respect to x, which is its exact adjoint. `grad` is before any activation."""
    options = (
        input_shape,
        stride,
        padding,
        dilation,
        groups,
        padding_mode,
        precision,
        algorithm,
        channels_last,
    )
    return run(_BACKWARD_INPUT, (grad, weight), options, out, backend)


def conv_backward_weight(
    grad: Array,
    x: Array,
    weight_shape: Sequence[SupportsIndex],
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    groups: SupportsIndex = 1,
    *,
    padding_mode: str | Sequence[str] = "zeros",
    precision: str = "full",
    algorithm: str = "auto",
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """The gradient of `conv` with respect to the weight. `grad` is before any activation."""
    options = (
        weight_shape,
        stride,
        padding,
        dilation,
        groups,
        padding_mode,
        precision,
        algorithm,
        channels_last,
    )
    return run(_BACKWARD_WEIGHT, (grad, x), options, out, backend)


conv1d = with_rank(conv, 1)
conv2d = with_rank(conv, 2)
conv3d = with_rank(conv, 3)
conv_transpose1d = with_rank(conv_transpose, 1)
conv_transpose2d = with_rank(conv_transpose, 2)
conv_transpose3d = with_rank(conv_transpose, 3)
