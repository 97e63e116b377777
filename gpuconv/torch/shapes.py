"""Result shapes in arithmetic without branches, since a branch on a symbolic size would fix that size's range."""

from typing import Any

import torch

from gpuconv.arguments.normalisation import per_axis
from gpuconv.geometry.window import Axis, Padding, Shape, Window, positions, span
from gpuconv.torch.arguments import Arguments
from gpuconv.torch.normalisation import padding_of


def whole(weight: Shape, rank: int) -> Shape:
    """A weight's shape, with the channel axes that a bare kernel lacks."""
    return (1, 1, *weight)[-rank - 2 :]


def _axes(a: Arguments, sizes: Shape, taps: Shape) -> list[tuple[Any, ...]]:
    """The size, span, stride and two paddings of each spatial axis. "same" is left to the caller."""
    spans = list(map(span, taps, getattr(a, "dilation", (1,) * a.rank)))
    padding = padding_of(vars(a))
    if isinstance(padding, str):
        padding = [(reach - 1, reach - 1) if padding == "full" else (0, 0) for reach in spans]
    return [(*axis, *pair) for *axis, pair in zip(sizes, spans, a.stride, padding)]


def window(a: Arguments, sizes: Shape, taps: Shape) -> Window:
    """What `sliding_window` gives, for arguments that have been checked."""
    axes, modes = [], per_axis("padding_mode", getattr(a, "padding_mode", "zeros"), a.rank)
    for i, (size, reach, stride, before, after) in enumerate(_axes(a, sizes, taps)):
        travel = size - 1 if a.named_padding == "same" else size + before + after - reach
        steps = travel // stride
        if a.named_padding == "same":
            total = torch.sym_max(steps * stride + reach - size, 0)
            before, after = total // 2, total - total // 2
        elif a.named_padding is None and getattr(a, "ceil_mode", False):
            # A last window may overhang, if it starts before the input ends.
            steps = torch.sym_max(steps, torch.sym_min(travel + stride - 1, size + before - 1) // stride)
        axes.append(Axis(size, taps[i], stride, a.dilation[i], before, after, steps + 1, Padding(modes[i])))
    return tuple(axes)


def _positions(a: Arguments, taps: Shape) -> Shape:
    return positions(window(a, a.standard_shape(a.x.shape)[2:], taps))


def _spread(a: Arguments, taps: Shape) -> Shape:
    """The sizes whose windows have x's positions."""
    same = getattr(a, "named_padding", None) == "same"
    return tuple(
        size * stride if same else (size - 1) * stride + reach - before - after
        for size, reach, stride, before, after in _axes(a, a.standard_shape(a.x.shape)[2:], taps)
    )


def _with_sizes(a: Arguments, sizes: Shape) -> Shape:
    return a.join(a.x.shape, a.standard_shape(a.x.shape)[1], sizes)


def convolved(a: Arguments) -> Shape:
    weight = whole(a.weight.shape, a.rank)
    return a.join(a.x.shape, weight[0], _positions(a, weight[2:]))


def transposed(a: Arguments) -> Shape:
    weight = whole(a.weight.shape, a.rank)
    sizes = tuple(size + extra for size, extra in zip(_spread(a, weight[2:]), a.output_padding))
    return a.join(a.x.shape, weight[1] * a.groups, sizes)


def pooled(a: Arguments) -> Shape:
    return _with_sizes(a, _positions(a, a.kernel_size))


def adapted(a: Arguments) -> Shape:
    return _with_sizes(a, a.output_size)


def unpooled(a: Arguments) -> Shape:
    if a.output_size is None:
        return _with_sizes(a, _spread(a, a.kernel_size))
    return _with_sizes(a, tuple(per_axis("output_size", a.layout(a.x.shape).spatial(a.output_size), a.rank)))
