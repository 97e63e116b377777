"""What the pooling schedules ask of a tensor's layout, and other ways to see one."""

from dataclasses import replace
from math import prod

from gpuconv.geometry.boxes import dense_strides
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor, Tensors, channels_last, dense


def is_packed(tensor: Tensor, *, last: bool = False) -> bool:
    """Whether it has no gaps and an aligned start, in C order or with the channels `last`."""
    wanted = (channels_last if last else dense)(tensor.buffer, tensor.dtype, tensor.shape).strides
    in_order = all(n == 1 or step == other for n, step, other in zip(tensor.shape, tensor.strides, wanted))
    return in_order and tensor.offset == 0 and tensor.alignment == WIDEST_ACCESS


def by_planes(tensor: Tensor) -> Tensor:
    """A packed tensor with all of its planes on the batch axis."""
    shape = (prod(tensor.shape[:2]), 1, *tensor.shape[2:])
    return replace(tensor, shape=shape, strides=dense_strides(shape, range(len(shape))))


def images_as_channels(tensors: Tensors) -> Tensors:
    """With all planes on the channel axis, if they lie evenly spaced in every tensor."""

    def merged(tensor: Tensor) -> Tensor:
        (batch, channels, *sizes), (batch_step, channel_step, *steps) = tensor.shape, tensor.strides
        strides = 0, channel_step if channels > 1 else batch_step, *steps
        return replace(tensor, shape=(1, batch * channels, *sizes), strides=strides)

    are_even = all(t.shape[1] == 1 or t.strides[0] == t.shape[1] * t.strides[1] for t in tensors.values())
    return {role: merged(tensor) for role, tensor in tensors.items()} if are_even else tensors


def with_rank(tensor: Tensor, rank: int) -> Tensor:
    """The tensor with leading spatial axes of length 1."""
    shape, strides, extra = tensor.shape, tensor.strides, rank + 2 - len(tensor.shape)
    return replace(tensor, shape=shape[:2] + (1,) * extra + shape[2:], strides=strides[:2] + (0,) * extra + strides[2:])
