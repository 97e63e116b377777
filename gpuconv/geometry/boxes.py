"""Index spaces: cutting them into boxes of bounded size, and laying them out in memory."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import inf

from gpuconv.geometry.window import Shape, ceil_div

Box = tuple[range, ...]


def even_length(extent: int, longest: int) -> int:
    """The least length that covers `extent` in as few pieces as `longest` does."""
    return ceil_div(extent, ceil_div(extent, longest)) if extent else 1


def pieces(extent: int, longest: int) -> list[range]:
    """The fewest ranges of at most `longest` that cover `extent`, of nearly equal length."""
    length = even_length(extent, longest)
    return [range(start, min(start + length, extent)) for start in range(0, extent, length)]


def equal_pieces(extent: int, longest: int) -> list[tuple[range, int]]:
    """`pieces` without listing them: the first of each length, and how many have it."""
    length = even_length(extent, longest)
    count, rest = divmod(extent, length)
    return [(range(length), count)] + [(range(extent - rest, extent), 1)] * (rest > 0)


def box_shape(extents: Sequence[int], most_cells: int) -> Shape:
    """Of at most `most_cells` cells, keeping the last axes whole for as long as they fit."""
    lengths = []
    room = max(most_cells, 1)
    for extent in reversed(extents):
        lengths.append(even_length(extent, room))
        room = max(room // max(extent, 1), 1)
    return tuple(reversed(lengths))


def boxes(extents: Sequence[int], most_cells: int) -> Iterator[Box]:
    """All those of `box_shape`, in C order."""
    return product(*map(pieces, extents, box_shape(extents, most_cells)))


def dense_strides(shape: Shape, order: Sequence[int], step: int = 1) -> Shape:
    """Strides without gaps, for axes that lie in memory in `order`, slowest first."""
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = step
        step *= shape[axis]
    return tuple(strides)


def slowest_first(strides: Shape) -> tuple[list[int], list[int]]:
    """The axes in memory order, broadcast ones first, and the permutation that undoes that."""
    order = sorted(range(len(strides)), key=lambda axis: -(abs(strides[axis]) or inf))
    return order, sorted(range(len(order)), key=order.__getitem__)
