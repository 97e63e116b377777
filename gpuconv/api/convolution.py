"""Convolution, transposed convolution and the two gradients."""

from __future__ import annotations  # help() then shows Ints, not the union it stands for

from collections.abc import Sequence
from typing import SupportsIndex

from gpuconv.api import convolution_checks as checks
from gpuconv.api.public import public, with_rank
from gpuconv.arguments.normalisation import Ints, PaddingLike
from gpuconv.arguments.options import ConvOptions
from gpuconv.geometry.dtypes import Array


@public(checks.conv, "x", "weight", "bias", "residual")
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
    options = ConvOptions(
        stride, padding, dilation, groups, precision, algorithm, channels_last, activation, padding_mode
    )
    return (x, weight, bias, residual), options, out, backend


@public(checks.conv_transpose, "x", "weight", "bias", "residual")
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
    options = ConvOptions(
        stride, padding, dilation, groups, precision, algorithm, channels_last, activation, "zeros", output_padding
    )
    return (x, weight, bias, residual), options, out, backend


@public(checks.conv_backward_input, "grad", "weight")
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
    options = ConvOptions(
        stride, padding, dilation, groups, precision, algorithm, channels_last, None, padding_mode, 0, input_shape
    )
    return (grad, weight), options, out, backend


@public(checks.conv_backward_weight, "grad", "x")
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
    options = ConvOptions(
        stride, padding, dilation, groups, precision, algorithm, channels_last, None, padding_mode, 0, weight_shape
    )
    return (grad, x), options, out, backend


conv1d = with_rank(conv, 1)
conv2d = with_rank(conv, 2)
conv3d = with_rank(conv, 3)
conv_transpose1d = with_rank(conv_transpose, 1)
conv_transpose2d = with_rank(conv_transpose, 2)
conv_transpose3d = with_rank(conv_transpose, 3)
