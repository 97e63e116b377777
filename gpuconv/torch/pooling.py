"""The signatures of the pools."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

from torch import Tensor

from gpuconv.arguments.layout import find_layout
from gpuconv.arguments.normalisation import LARGEST, Ints, PaddingLike, entries, flag, integer, integers, per_axis
from gpuconv.arguments.windows import pool_strides
from gpuconv.torch import pooling_operators as operators
from gpuconv.torch.operators import check_tensors
from gpuconv.torch.spellings import flat_padding, layout_flag, length, steps, with_rank, word


def _common(rank: int, x: Tensor, channels_last: Any, backend: Any) -> dict[str, Any]:
    check_tensors(x=x)
    return {"x": x, "rank": rank, "channels_last": layout_flag(channels_last), "backend": word("backend", backend)}


def _window(rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any) -> dict[str, Any]:
    taps = integers("kernel_size", kernel_size, rank)
    moves = steps(rank, pool_strides(stride, taps), padding, dilation)
    return {"kernel_size": taps, "ceil_mode": flag("ceil_mode", ceil_mode), **moves}


def _adaptive(function: str, rank: int, x: Tensor, output_size: Any, channels_last: Any, backend: Any) -> Any:
    common = _common(rank, x, channels_last, backend)
    sizes = find_layout(f"{function}{rank}d", rank, "x", x.shape, channels_last).split("x", x.shape)[2]
    wanted = zip(sizes, per_axis("output_size", output_size, rank))
    return common | {"output_size": [size if n is None else length("output_size", n) for size, n in wanted]}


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
    window = _window(rank, kernel_size, stride, padding, dilation, ceil_mode)
    return operator(**_common(rank, x, channels_last, backend), **window)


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
    return operators.avg_pool(
        **_common(rank, x, channels_last, backend),
        **_window(rank, kernel_size, stride, padding, dilation, ceil_mode),
        count_include_pad=flag("count_include_pad", count_include_pad),
        divisor_override=None if divisor_override is None else integer("divisor_override", divisor_override, -LARGEST),
    )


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
    return operator(**_adaptive("adaptive_max_pool", rank, x, output_size, channels_last, backend))


def adaptive_avg_pool(
    rank: int,
    x: Tensor,
    output_size: SupportsIndex | Sequence[SupportsIndex | None],
    *,
    channels_last: bool | None = None,
    backend: str | None = None,
) -> Tensor:
    """`gpuconv.adaptive_avg_pool`, differentiable in x."""
    return operators.adaptive_avg_pool(**_adaptive("adaptive_avg_pool", rank, x, output_size, channels_last, backend))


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
    check_tensors(indices=indices)
    if isinstance(padding, str):
        raise ValueError(f"max_unpool takes padding as integers, not {padding!r}")
    taps, sizes = integers("kernel_size", kernel_size, rank), entries(output_size) or [output_size]
    return operators.max_unpool(
        **_common(rank, x, channels_last, backend),
        indices=indices,
        kernel_size=taps,
        stride=pool_strides(stride, taps),
        padding=flat_padding(padding, rank),
        output_size=None if output_size is None else [length("output_size", size) for size in sizes],
    )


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
