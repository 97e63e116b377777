"""The signatures of the convolutions."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

from torch import Tensor

from gpuconv.arguments.normalisation import Ints, PaddingLike, integer, per_axis
from gpuconv.torch import convolution_operators as operators
from gpuconv.torch.calling import autocast, invocation, with_rank
from gpuconv.torch.normalisation import Options, lengths, ranked, steps, word


def _shared(rank: int, stride: Any, padding: Any, dilation: Any, groups: Any, *rest: Any) -> dict[str, Any]:
    *words, channels_last, backend = rest
    return {
        **ranked(rank, channels_last, backend),
        **steps(rank, stride, padding, dilation),
        "groups": integer("groups", groups),
        **{name: word(name, value) for name, value in zip(("activation", "precision", "algorithm"), words)},
    }


def _conv_options(padding_mode: Any, rank: int, *shared: Any) -> Options:
    modes = tuple(word("padding_mode", mode) for mode in per_axis("padding_mode", padding_mode, rank))
    return _shared(rank, *shared) | {"padding_mode": modes}


def _transpose_options(output_padding: Any, rank: int, *shared: Any) -> Options:
    return _shared(rank, *shared) | {"output_padding": lengths("output_padding", output_padding, rank, 0)}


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
    shared = rank, stride, padding, dilation, groups, activation, precision, algorithm, channels_last, backend
    # Autocast leaves the bias and the residual alone, since the accumulator adds them.
    return invocation(operators.conv, (*autocast(x, weight), bias, residual), _conv_options, padding_mode, *shared)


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
    shared = rank, stride, padding, dilation, groups, activation, precision, algorithm, channels_last, backend
    tensors = *autocast(x, weight), bias, residual
    return invocation(operators.conv_transpose, tensors, _transpose_options, output_padding, *shared)


conv1d = with_rank(conv, 1)
conv2d = with_rank(conv, 2)
conv3d = with_rank(conv, 3)
conv_transpose1d = with_rank(conv_transpose, 1)
conv_transpose2d = with_rank(conv_transpose, 2)
conv_transpose3d = with_rank(conv_transpose, 3)
