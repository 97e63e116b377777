"""The signatures of the pools."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

from torch import Tensor

from gpuconv.arguments.layout import find_layout
from gpuconv.arguments.normalisation import LARGEST, Ints, PaddingLike, entries, flag, integer, per_axis
from gpuconv.torch import pooling_operators as operators
from gpuconv.torch.calling import check_tensor, invocation, with_rank
from gpuconv.torch.normalisation import Options, flat_padding, length, lengths, ranked, steps, window_stride


def _max_options(
    rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any, *common: Any
) -> dict[str, Any]:
    taps = lengths("kernel_size", kernel_size, rank)
    moves = steps(rank, window_stride(stride, taps), padding, dilation)
    return {**ranked(rank, *common), "kernel_size": taps, "ceil_mode": flag("ceil_mode", ceil_mode), **moves}


def _avg_options(count_include_pad: Any, divisor: Any, *window: Any) -> Options:
    return _max_options(*window) | {
        "count_include_pad": flag("count_include_pad", count_include_pad),
        "divisor_override": None if divisor is None else integer("divisor_override", divisor, -LARGEST),
    }


def _adaptive_options(rank: int, output_size: Any, *common: Any) -> Options:
    return ranked(rank, *common) | {"output_size": lengths("output_size", output_size, rank)}


def _unpool_options(rank: int, kernel_size: Any, stride: Any, padding: Any, output_size: Any, *common: Any) -> Options:
    if isinstance(padding, str):
        raise ValueError(f"max_unpool takes padding as integers, not {padding!r}")
    taps, sizes = lengths("kernel_size", kernel_size, rank), entries(output_size) or [output_size]
    return ranked(rank, *common) | {
        "kernel_size": taps,
        "stride": window_stride(stride, taps),
        "padding": flat_padding(padding, rank),
        "output_size": None if output_size is None else tuple(length("output_size", size, 0) for size in sizes),
    }


def _counts(function: str, rank: int, x: Tensor, output_size: Any, channels_last: Any) -> Any:
    """`output_size`, with x's own size for each None."""
    if all(count is not None for count in entries(output_size) or [output_size]):
        return output_size
    check_tensor("x", x)
    sizes = find_layout(f"{function}{rank}d", rank, "x", x.shape, channels_last).operand("x").arrange(x.shape, 1)[2:]
    return [size if count is None else count for size, count in zip(sizes, per_axis("output_size", output_size, rank))]


def max_pool(
    rank: int,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    channels_last: bool | None = None,
    backend: str | None = None,
) -> Any:
    """`gpuconv.max_pool`, differentiable in x."""
    operator = operators.max_pool_with_indices if flag("return_indices", return_indices) else operators.max_pool
    window = rank, kernel_size, stride, padding, dilation, ceil_mode
    return invocation(operator, (x,), _max_options, *window, channels_last, backend)


def avg_pool(
    rank: int,
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: PaddingLike = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: SupportsIndex | None = None,
    *,
    dilation: Ints = 1,
    channels_last: bool | None = None,
    backend: str | None = None,
) -> Tensor:
    """`gpuconv.avg_pool`, differentiable in x."""
    window = rank, kernel_size, stride, padding, dilation, ceil_mode, channels_last, backend
    return invocation(operators.avg_pool, (x,), _avg_options, count_include_pad, divisor_override, *window)


def adaptive_max_pool(
    rank: int,
    x: Tensor,
    output_size: SupportsIndex | Sequence[SupportsIndex | None],
    return_indices: bool = False,
    *,
    channels_last: bool | None = None,
    backend: str | None = None,
) -> Any:
    """`gpuconv.adaptive_max_pool`, differentiable in x."""
    indexed = flag("return_indices", return_indices)
    operator = operators.adaptive_max_pool_with_indices if indexed else operators.adaptive_max_pool
    counts = _counts("adaptive_max_pool", rank, x, output_size, channels_last)
    return invocation(operator, (x,), _adaptive_options, rank, counts, channels_last, backend)


def adaptive_avg_pool(
    rank: int,
    x: Tensor,
    output_size: SupportsIndex | Sequence[SupportsIndex | None],
    *,
    channels_last: bool | None = None,
    backend: str | None = None,
) -> Tensor:
    """`gpuconv.adaptive_avg_pool`, differentiable in x."""
    counts = _counts("adaptive_avg_pool", rank, x, output_size, channels_last)
    return invocation(operators.adaptive_avg_pool, (x,), _adaptive_options, rank, counts, channels_last, backend)


def max_unpool(
    rank: int,
    x: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: SupportsIndex | Sequence[Ints] = 0,
    output_size: Ints | None = None,
    *,
    channels_last: bool | None = None,
    backend: str | None = None,
) -> Tensor:
    """`gpuconv.max_unpool`, differentiable in x."""
    arguments = rank, kernel_size, stride, padding, output_size, channels_last, backend
    return invocation(operators.max_unpool, (x, indices), _unpool_options, *arguments)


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
