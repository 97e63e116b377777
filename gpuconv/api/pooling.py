"""Max and average pooling, fixed and adaptive, with their gradients and unpooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import SupportsIndex

from gpuconv.api import pooling_checks as checks
from gpuconv.api.public import public, with_rank
from gpuconv.arguments.normalisation import Ints, PaddingLike
from gpuconv.arguments.options import PoolOptions
from gpuconv.geometry.dtypes import Array


@public(checks.pool, "x")
def max_pool(
    x: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """The largest element of each window of x (N, C, *spatial). `stride` defaults to `kernel_size`.

    Ties go to the first element and the first NaN wins. With `return_indices` the result is (values, indices),
    the indices being flat within one plane.
    """
    options = PoolOptions(kernel_size, stride, padding, dilation, channels_last, ceil_mode, return_indices)
    return (x,), options, out, backend


@public(checks.pool, "x")
def avg_pool(
    x: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: SupportsIndex | None = None,
    *,
    dilation: Ints = 1,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """The mean of each window of x (N, C, *spatial). `stride` defaults to `kernel_size`."""
    options = PoolOptions(
        kernel_size, stride, padding, dilation, channels_last, ceil_mode, False, count_include_pad, divisor_override
    )
    return (x,), options, out, backend


@public(checks.adaptive_pool, "x")
def adaptive_max_pool(
    x: Array,
    output_size: SupportsIndex | Sequence[SupportsIndex | None],
    return_indices: bool = False,
    *,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """Max pooling with windows sized to give `output_size`; 1 is global pooling, and None keeps an axis."""
    options = PoolOptions(channels_last=channels_last, return_indices=return_indices, output_size=output_size)
    return (x,), options, out, backend


@public(checks.adaptive_pool, "x")
def adaptive_avg_pool(
    x: Array,
    output_size: SupportsIndex | Sequence[SupportsIndex | None],
    *,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """Average pooling with windows sized to give `output_size`; 1 is global pooling, and None keeps an axis."""
    return (x,), PoolOptions(channels_last=channels_last, output_size=output_size), out, backend


@public(checks.max_unpool, "x", "indices")
def max_unpool(
    x: Array,
    indices: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: SupportsIndex | Sequence[Ints] = 0,
    output_size: Ints | None = None,
    *,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """Put pooled values back where `indices` says, among zeros. The last duplicate index wins."""
    options = PoolOptions(kernel_size, stride, padding, channels_last=channels_last, output_size=output_size)
    return (x, indices), options, out, backend


@public(checks.pool_backward, "grad", "x")
def max_pool_backward(
    grad: Array,
    x: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    *,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """The gradient of `max_pool` with respect to x."""
    return (grad, x), PoolOptions(kernel_size, stride, padding, dilation, channels_last, ceil_mode), out, backend


@public(checks.pool_backward, "grad")
def avg_pool_backward(
    grad: Array,
    input_shape: Sequence[SupportsIndex],
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: SupportsIndex | None = None,
    *,
    dilation: Ints = 1,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """The gradient of `avg_pool` with respect to its input."""
    window = kernel_size, stride, padding, dilation, channels_last, ceil_mode
    options = PoolOptions(*window, False, count_include_pad, divisor_override, None, input_shape)
    return (grad,), options, out, backend


@public(checks.adaptive_pool_backward, "grad", "x")
def adaptive_max_pool_backward(
    grad: Array,
    x: Array,
    *,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """The gradient of `adaptive_max_pool` with respect to x."""
    return (grad, x), PoolOptions(channels_last=channels_last), out, backend


@public(checks.adaptive_pool_backward, "grad")
def adaptive_avg_pool_backward(
    grad: Array,
    input_shape: Sequence[SupportsIndex],
    *,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """The gradient of `adaptive_avg_pool` with respect to its input."""
    return (grad,), PoolOptions(channels_last=channels_last, input_shape=input_shape), out, backend


max_pool1d = with_rank(max_pool, 1)
max_pool2d = with_rank(max_pool, 2)
max_pool3d = with_rank(max_pool, 3)
avg_pool1d = with_rank(avg_pool, 1)
avg_pool2d = with_rank(avg_pool, 2)
avg_pool3d = with_rank(avg_pool, 3)
adaptive_max_pool1d = with_rank(adaptive_max_pool, 1)
adaptive_max_pool2d = with_rank(adaptive_max_pool, 2)
adaptive_max_pool3d = with_rank(adaptive_max_pool, 3)
adaptive_avg_pool1d = with_rank(adaptive_avg_pool, 1)
adaptive_avg_pool2d = with_rank(adaptive_avg_pool, 2)
adaptive_avg_pool3d = with_rank(adaptive_avg_pool, 3)
max_unpool1d = with_rank(max_unpool, 1)
max_unpool2d = with_rank(max_unpool, 2)
max_unpool3d = with_rank(max_unpool, 3)
