"""The general kernels' view of one axis, fixed or adaptive, and of a problem's rank."""

from dataclasses import dataclass, replace
from math import gcd, prod
from typing import Any

from gpuconv.geometry.problems import AdaptivePool, Pool
from gpuconv.geometry.window import Axis, Padding, ceil_div, taps

_COMPILED_RANKS = (2, 3, 6)


def compiled_rank(rank: int) -> int:
    return min(compiled for compiled in _COMPILED_RANKS if compiled >= rank)


def counted_cells(axis: Axis, count_padding: bool) -> range:
    """The cells that count toward an average's divisor."""
    return range(-axis.before, axis.size + axis.after) if count_padding else range(axis.size)


def is_identity(axis: Axis) -> bool:
    return axis.taps == 1 == min(axis.stride, axis.size) and axis.size == axis.positions and not axis.before


def shared_divisor(problem: Pool) -> int | None:
    """What every average divides by, or None if they differ."""
    counted = [counted_cells(axis, problem.count_padding) for axis in problem.window]
    whole = all(
        cells.start <= -axis.before and axis.covered - axis.before <= cells.stop
        for axis, cells in zip(problem.window, counted)
    )
    return problem.divisor or (prod(taps(problem.window)) if whole else None)


def padded_cells(axis: Axis, positions: range) -> range:
    """From the first window's first tap to the last one's last."""
    return range(positions.start * axis.stride - axis.before, positions[-1] * axis.stride - axis.before + axis.span)


def cells_under(axis: Axis, positions: range) -> range:
    """Includes every cell that the windows read, through the padding too. It is never empty."""
    cells, end = padded_cells(axis, positions), axis.size - 1
    first, last = cells.start, cells.stop - 1
    if axis.mode is Padding.circular and (first < 0 or last > end):
        return range(axis.size)
    if axis.mode in (Padding.reflect, Padding.symmetric):
        first, last = min(first, 2 * end - last), max(last, -first)
    return range(min(max(first, 0), end), min(max(last, 0), end) + 1)


UNIT_AXIS = Axis(1, 1, 1, 1, 0, 0, 1)


@dataclass(frozen=True, slots=True)
class Windows:
    """`Windows` in ranges.cuh. Of an adaptive axis only the size and positions matter."""

    axis: Axis
    adaptive: bool = False
    padded: Axis | None = None  # the problem's own axis, if its padding is read and so counts as cells of `axis`

    @property
    def period(self) -> int:
        """The positions from one window to the next that can share a cell with it."""
        return self.axis.dilation // gcd(self.axis.stride, self.axis.dilation)

    @property
    def most_cells(self) -> int:
        """No window has more real cells."""
        axis = self.axis
        if self.adaptive:
            return min(axis.size, ceil_div(axis.size, axis.positions) + 1)
        return min(axis.taps, ceil_div(axis.size, axis.dilation))

    @property
    def most_positions(self) -> int:
        """No cell is in more windows."""
        axis = self.axis
        if self.adaptive:
            return min(axis.positions, ceil_div(axis.positions, axis.size) + 1)
        return ceil_div(min(axis.positions, ceil_div(axis.span, axis.stride)), self.period)

    @property
    def magnitude(self) -> int:
        """A bound on the kernel's arithmetic along this axis."""
        axis = self.axis
        if self.adaptive:
            return (axis.size + 1) * (axis.positions + 1)
        axis = self.padded or axis
        return max(2 * (axis.size + axis.before + axis.after + axis.stride + axis.dilation), self.period**2)

    def positions_over(self, cells: range) -> range:
        """Includes every window with a tap on one of the cells."""
        axis = self.axis
        if self.adaptive:
            return range(cells.start * axis.positions // axis.size, ceil_div(cells.stop * axis.positions, axis.size))
        first = max(0, ceil_div(cells.start + axis.before - axis.span + 1, axis.stride))
        return range(first, min(axis.positions, (cells[-1] + axis.before) // axis.stride + 1))

    @property
    def params(self) -> dict[str, Any]:
        common = self.axis.dilation // self.period
        copied = ("size", "positions", "stride", "dilation", "taps", "before")
        return {name: getattr(self.axis, name) for name in copied} | {
            "adaptive": self.adaptive,
            "common": common,
            "period": self.period,
            "inverse": pow(self.axis.stride // common, -1, self.period),
        }


def _with_padding(axis: Axis, problem: Pool) -> Windows:
    if axis.mode is Padding.zeros and problem.fill is None:
        return Windows(axis)
    return Windows(replace(axis, size=axis.covered, before=0, after=0), padded=axis)


def windows_of(problem: Pool | AdaptivePool) -> list[Windows]:
    if isinstance(problem, Pool):
        found = [_with_padding(axis, problem) for axis in problem.window]
    else:
        pairs = zip(problem.sizes, problem.positions)
        found = [Windows(replace(UNIT_AXIS, size=size, positions=count), adaptive=True) for size, count in pairs]
    return [Windows(UNIT_AXIS)] * (compiled_rank(len(found)) - len(found)) + found
