"""The signatures of the convolutions."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import torch
from torch import Tensor

from gpuconv.arguments.normalisation import Ints, PaddingLike, integer, integers, per_axis
from gpuconv.torch import convolution_operators as operators
from gpuconv.torch.operators import check_tensors
from gpuconv.torch.spellings import layout_flag, steps, with_rank, word


def _autocast(tensor: Tensor, x: Tensor) -> Tensor:
    """`torch.library.register_autocast` fixes one dtype, whereas a convolution follows the block's."""
    device = x.device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return tensor
    eligible = tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(torch.get_autocast_dtype(device)) if eligible else tensor


def _fused(
    rank: int, x: Tensor, weight: Tensor, bias: Any, residual: Any, groups: Any, channels_last: Any, **words: Any
) -> dict[str, Any]:
    """The arguments that both operators take. Bias and residual keep their dtype: the accumulator adds them."""
    check_tensors(x=x, weight=weight, bias=bias, residual=residual)
    return {
        "x": _autocast(x, x),
        "weight": _autocast(weight, x),
        "bias": bias,
        "residual": residual,
        "rank": rank,
        "groups": integer("groups", groups),
        "channels_last": layout_flag(channels_last),
        **{name: word(name, value) for name, value in words.items()},
    }


def conv(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    dilation: Ints = 1,
    groups: SupportsIndex = 1,
    *,
    padding_mode: str | Sequence[str] = "zeros",
    activation: str | None = None,
    residual: Tensor | None = None,
    precision: str = "full",
    algorithm: str = "auto",
    channels_last: bool | None = None,
    backend: str | None = None,
) -> Tensor:
    """`gpuconv.conv`, differentiable in x, weight, bias and residual."""
    words = {"activation": activation, "precision": precision, "algorithm": algorithm, "backend": backend}
    return operators.conv(
        **_fused(rank, x, weight, bias, residual, groups, channels_last, **words),
        **steps(rank, stride, padding, dilation),
        padding_mode=[word("padding_mode", mode) for mode in per_axis("padding_mode", padding_mode, rank)],
    )


def conv_transpose(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: PaddingLike = 0,
    output_padding: Ints = 0,
    groups: SupportsIndex = 1,
    dilation: Ints = 1,
    *,
    activation: str | None = None,
    residual: Tensor | None = None,
    precision: str = "full",
    algorithm: str = "auto",
    channels_last: bool | None = None,
    backend: str | None = None,
) -> Tensor:
    """`gpuconv.conv_transpose`, differentiable in x, weight, bias and residual."""
    words = {"activation": activation, "precision": precision, "algorithm": algorithm, "backend": backend}
    return operators.conv_transpose(
        **_fused(rank, x, weight, bias, residual, groups, channels_last, **words),
        **steps(rank, stride, padding, dilation),
        output_padding=integers("output_padding", output_padding, rank, 0),
    )


conv1d = with_rank(conv, 1)
conv2d = with_rank(conv, 2)
conv3d = with_rank(conv, 3)
conv_transpose1d = with_rank(conv_transpose, 1)
conv_transpose2d = with_rank(conv_transpose, 2)
conv_transpose3d = with_rank(conv_transpose, 3)
