"""Max and average pooling, fixed and adaptive, with their gradients and unpooling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import SupportsIndex

from gpuconv.api import pooling_checks as describe
from gpuconv.api.ranks import with_rank
from gpuconv.arguments.call import Operation
from gpuconv.arguments.normalisation import Ints, PaddingLike
from gpuconv.dispatch.run import run
from gpuconv.geometry.dtypes import Array
from gpuconv.geometry.problems import Reduction

_MAX = Operation("max_pool", ("x",), partial(describe.pool, Reduction.max))
_AVG = Operation("avg_pool", ("x",), partial(describe.pool, Reduction.avg))
_MAX_BACKWARD = Operation("max_pool_backward", ("grad", "x"), partial(describe.pool_backward, Reduction.max))
_AVG_BACKWARD = Operation("avg_pool_backward", ("grad",), partial(describe.pool_backward, Reduction.avg))
_ADAPTIVE_MAX = Operation("adaptive_max_pool", ("x",), partial(describe.adaptive_pool, Reduction.max))
_ADAPTIVE_AVG = Operation("adaptive_avg_pool", ("x",), partial(describe.adaptive_pool, Reduction.avg))
_ADAPTIVE_MAX_BACKWARD = Operation(
    "adaptive_max_pool_backward", ("grad", "x"), partial(describe.adaptive_pool_backward, Reduction.max)
)
_ADAPTIVE_AVG_BACKWARD = Operation(
    "adaptive_avg_pool_backward", ("grad",), partial(describe.adaptive_pool_backward, Reduction.avg)
)
_UNPOOL = Operation("max_unpool", ("x", "indices"), describe.max_unpool)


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
    options = (channels_last, return_indices, kernel_size, stride, padding, dilation, ceil_mode)
    return run(_MAX, (x,), options, out, backend)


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
    window = (kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, divisor_override)
    return run(_AVG, (x,), (channels_last, False, *window), out, backend)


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
    return run(_ADAPTIVE_MAX, (x,), (channels_last, return_indices, output_size), out, backend)


def adaptive_avg_pool(
    x: Array,
    output_size: SupportsIndex | Sequence[SupportsIndex | None],
    *,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """Average pooling with windows sized to give `output_size`; 1 is global pooling, and None keeps an axis."""
    return run(_ADAPTIVE_AVG, (x,), (channels_last, False, output_size), out, backend)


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
    return run(_UNPOOL, (x, indices), (kernel_size, stride, padding, output_size, channels_last), out, backend)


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
    options = (channels_last, kernel_size, stride, padding, dilation, ceil_mode)
    return run(_MAX_BACKWARD, (grad, x), options, out, backend)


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
    window = (kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, divisor_override)
    return run(_AVG_BACKWARD, (grad,), (input_shape, channels_last, *window), out, backend)


def adaptive_max_pool_backward(
    grad: Array,
    x: Array,
    *,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """The gradient of `adaptive_max_pool` with respect to x."""
    return run(_ADAPTIVE_MAX_BACKWARD, (grad, x), (channels_last,), out, backend)


def adaptive_avg_pool_backward(
    grad: Array,
    input_shape: Sequence[SupportsIndex],
    *,
    channels_last: bool | None = None,
    out: Array | None = None,
    backend: str | None = None,
) -> Array:
    """The gradient of `adaptive_avg_pool` with respect to its input."""
    return run(_ADAPTIVE_AVG_BACKWARD, (grad,), (input_shape, channels_last), out, backend)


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
