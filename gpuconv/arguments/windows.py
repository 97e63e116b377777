"""Builds windows from kernel sizes, strides, padding and dilation."""

from collections.abc import Callable
from enum import StrEnum, auto
from typing import Any

from gpuconv.arguments.normalisation import choice, entries, integer, integers, per_axis
from gpuconv.geometry.window import Axis, Padding, Shape, Window, ceil_div, count_positions, span


class NamedPadding(StrEnum):
    valid = auto()
    same = auto()
    full = auto()


def padding_pairs(padding: Any, rank: int, read: Callable[[str, Any, int], int] = integer) -> list[tuple[int, int]]:
    items = entries(padding)
    if rank == 1 and items is not None and len(items) == 2:
        padding = [items]
    pairs = []
    for item in per_axis("padding", padding, rank):
        sides = entries(item)
        sides = [item, item] if sides is None else sides
        if len(sides) != 2:
            raise ValueError(f"padding entry {item!r} must be an integer or a (before, after) pair")
        pairs.append((read("padding", sides[0], 0), read("padding", sides[1], 0)))
    return pairs


def pool_strides(stride: Any, taps: Shape) -> Shape:
    """None, or as in PyTorch an empty sequence, means the window's size."""
    return taps if stride is None or entries(stride) == [] else integers("stride", stride, len(taps))


def _padding(padding: Any, sizes: Shape, spans: Shape, strides: Shape) -> list[tuple[int, int]]:
    if not isinstance(padding, str):
        return padding_pairs(padding, len(sizes))
    named = choice("padding", padding, NamedPadding)
    if named is NamedPadding.same:
        totals = [max((ceil_div(n, s) - 1) * s + reach - n, 0) for n, reach, s in zip(sizes, spans, strides)]
        return [(total // 2, total - total // 2) for total in totals]
    return [(reach - 1, reach - 1) if named is NamedPadding.full else (0, 0) for reach in spans]


def _steps(taps: Shape, stride: Any, dilation: Any) -> tuple[Shape, Shape, Shape]:
    """Strides, dilations and spans. Dilating a single tap changes nothing, so it counts as 1."""
    given = integers("dilation", dilation, len(taps))
    dilations = tuple(step if count > 1 else 1 for count, step in zip(taps, given))
    return integers("stride", stride, len(taps)), dilations, tuple(map(span, taps, dilations))


def sliding_window(
    sizes: Shape,
    taps: Shape,
    stride: Any,
    padding: Any,
    dilation: Any,
    *,
    ceil_mode: bool = False,
    padding_mode: Any = "zeros",
    taps_name: str = "kernel_size",
) -> Window:
    strides, dilations, spans = _steps(taps, stride, dilation)
    modes = [choice("padding_mode", mode, Padding) for mode in per_axis("padding_mode", padding_mode, len(sizes))]
    ceil_mode = ceil_mode and not isinstance(padding, str)
    window = []
    for i, (before, after) in enumerate(_padding(padding, sizes, spans, strides)):
        count = count_positions(sizes[i], spans[i], strides[i], before, after, ceil_mode)
        if count < 1:
            raise ValueError(
                f"{taps_name} {taps} with dilation {dilations} spans {spans[i]} cells on spatial axis {i}, but "
                f"the input {sizes} has {sizes[i] + before + after} with its padding; use a smaller kernel or "
                f"{spans[i] - sizes[i] - before - after} more cells of padding"
            )
        mode = modes[i] if before or after else Padding.zeros
        window.append(Axis(sizes[i], taps[i], strides[i], dilations[i], before, after, count, mode))
    return tuple(window)


def transposed_window(
    positions: Shape, taps: Shape, stride: Any, padding: Any, output_padding: Any, dilation: Any
) -> Window:
    """The window of the convolution whose input gradient is this transposed convolution."""
    rank = len(positions)
    strides, dilations, spans = _steps(taps, stride, dilation)
    extras = integers("output_padding", output_padding, rank, 0)
    limits = tuple(map(max, strides, integers("dilation", dilation, rank)))
    if any(extra >= limit for extra, limit in zip(extras, limits)):
        raise ValueError(f"output_padding {extras} must be below the stride or the dilation, here {limits}")
    same = isinstance(padding, str) and padding == NamedPadding.same
    if same and any(extras):
        raise ValueError(f"output_padding must be 0 with padding='same', which fixes the size, not {extras}")
    same_sizes = tuple(count * step for count, step in zip(positions, strides))
    window = []
    for i, (before, after) in enumerate(_padding(padding, same_sizes, spans, strides)):
        covered = (positions[i] - 1) * strides[i] + spans[i]
        size = same_sizes[i] if same else covered - before - after + extras[i]
        if size < 1:
            raise ValueError(
                f"padding={padding!r} removes all {covered + extras[i]} cells of the result on spatial axis {i}; "
                "its two sides must add up to less"
            )
        window.append(Axis(size, taps[i], strides[i], dilations[i], before, covered - before - size, positions[i]))
    return tuple(window)
