"""Sliding windows: `cell = position * stride + tap * dilation - before` along each axis."""

from dataclasses import dataclass
from enum import StrEnum, auto


class Padding(StrEnum):
    """What a cell outside the input reads."""

    zeros = auto()
    reflect = auto()  # d c b | a b c d | c b a
    symmetric = auto()  # c b a | a b c d | d c b
    replicate = auto()
    circular = auto()


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def span(taps: int, dilation: int) -> int:
    """Cells from a window's first tap to its last."""
    return dilation * (taps - 1) + 1


def count_positions(size: int, reach: int, stride: int, before: int, after: int, ceil_mode: bool) -> int:
    """How many windows of `reach` cells fit; below 1 when none does."""
    travel = size + before + after - reach
    steps = travel // stride
    overhangs = ceil_mode and travel % stride > 0 and (steps + 1) * stride < size + before
    return steps + (2 if overhangs else 1)


@dataclass(frozen=True, slots=True)
class Axis:
    """One spatial axis, always described in the forward direction.

    `positions` is authoritative: with ceil_mode the last window overhangs `after`, and for a transposed
    convolution with output padding `after` can be negative.
    """

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    positions: int
    mode: Padding = Padding.zeros

    @property
    def span(self) -> int:
        return span(self.taps, self.dilation)

    @property
    def covered(self) -> int:
        """Cells from the first window's first tap to the last window's last."""
        return (self.positions - 1) * self.stride + self.span

    @property
    def leaves_input(self) -> bool:
        return self.before > 0 or self.covered - self.before > self.size

    def real_taps(self, position: int) -> range:
        """The taps of one window that fall inside the input."""
        start = position * self.stride - self.before
        first = max(0, ceil_div(-start, self.dilation))
        return range(first, min(self.taps, ceil_div(self.size - start, self.dilation)))


Window = tuple[Axis, ...]
Shape = tuple[int, ...]


def sizes(window: Window) -> Shape:
    return tuple(axis.size for axis in window)


def taps(window: Window) -> Shape:
    return tuple(axis.taps for axis in window)


def positions(window: Window) -> Shape:
    return tuple(axis.positions for axis in window)
