"""Where an axis may be cut, so that each block with its halo is an ordinary smaller problem."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from gpuconv.geometry.window import Axis, Padding, Shape, ceil_div


@dataclass(frozen=True, slots=True)
class Cuts:
    inputs: Shape  # the length of each block
    outputs: Shape  # and of its result
    halo: tuple[int, int] = (0, 0)  # cells from the blocks before and after


def _lengths(edges: Sequence[int]) -> Shape:
    return tuple(stop - start for start, stop in pairwise(edges))


def cut_channels(chunks: Shape, channels: int, filters: int) -> Cuts:
    """Keeps the cuts that fall between groups, each of which turns `channels` into `filters`."""
    groups = _lengths(sorted({edge // channels for edge in accumulate(chunks, initial=0) if edge % channels == 0}))
    return Cuts(tuple(count * channels for count in groups), tuple(count * filters for count in groups))


def split(chunks: Shape, longest: int) -> Shape:
    """Cuts each chunk that is too long into nearly equal parts."""
    counts = [max(ceil_div(chunk, longest), 1) for chunk in chunks]
    return tuple((chunk + part) // count for chunk, count in zip(chunks, counts) for part in range(count))


def _reach(axis: Axis, first: int, stop: int) -> tuple[int, int]:
    """The cells from window `first` to the end of the window before `stop`."""
    return first * axis.stride - axis.before, (stop - 1) * axis.stride - axis.before + axis.span


def cut_space(chunks: Shape, axis: Axis, lead: int) -> Cuts:
    """Keeps the cuts that leave a halo within the next block, and all padding to the first and last blocks.

    A window belongs to the block that holds the cell `lead` cells into it.
    """
    shortest = max(lead, axis.span - 1 - lead, 1)
    mirrors = axis.mode in (Padding.reflect, Padding.symmetric)
    cells, windows, before, after = [0], [0], 0, 0
    for edge in accumulate(chunks):
        window = ceil_div(edge + axis.before - lead, axis.stride)
        start, stop = _reach(axis, window, window)  # where the later block starts reading, and the earlier one stops
        if (
            windows[-1] < window < axis.positions
            and min(edge - cells[-1], axis.size - edge) >= shortest
            and 0 <= start < axis.size - mirrors * axis.after
            and mirrors * axis.before < stop <= axis.size
        ):
            cells.append(edge)
            windows.append(window)
            before, after = max(before, edge - start), max(after, stop - edge)
    return Cuts(_lengths([*cells, axis.size]), _lengths([*windows, axis.positions]), (before, after))


def part(axis: Axis, first: int, stop: int) -> tuple[range, Axis]:
    """The cells that windows `first` to `stop` read, and those windows as an axis of their own."""
    start, end = _reach(axis, first, stop)
    start, before = (start, 0) if first else (0, axis.before)
    end, after = (end, 0) if stop < axis.positions else (axis.size, axis.after)
    return range(start, end), replace(axis, size=end - start, before=before, after=after, positions=stop - first)
