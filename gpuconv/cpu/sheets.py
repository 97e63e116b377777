"""A sheet is a slab laid out as one long run, in which a tap is the same shift for every window.

NumPy is several times quicker on one long run than on many short rows. The price is a few false windows, which
straddle the end of a row and are dropped.
"""

from dataclasses import replace
from functools import lru_cache
from math import gcd
from typing import NamedTuple

from gpuconv.cpu.lines import Line, line
from gpuconv.geometry.window import Axis

SLACK = 48  # about the cells that a run gains by being aligned and spaced


class Spread(NamedTuple):
    """One axis of a sheet. Tap `t` is tap `t // len(lines)` of line `t % len(lines)`."""

    lines: tuple[Line, ...]  # as a rule one for each phase of the stride, and so with a stride of 1
    pitch: int  # cells from one row to the next, with which it shares its padding
    positions: int
    taps: int
    reach: int  # cells from a window's first tap to its last


def _pitch(along: Line) -> int:
    if len(along.moves) != 1 or not isinstance(places := along.moves[0][0], slice):
        return along.length
    return max(along.length - int(places.start), int(places.stop), along.positions)


def spread_of(*lines: Line) -> Spread:
    count, reach = lines[0].positions, max(along.length - along.positions for along in lines)
    return Spread(lines, max(map(_pitch, lines)), count, sum(along.taps for along in lines), reach)


@lru_cache(maxsize=1024)
def spread(axis: Axis, positions: range) -> Spread:
    step = axis.stride // gcd(axis.stride, axis.dilation)
    return spread_of(*[line(axis, positions, range(tap, axis.taps, step)) for tap in range(min(step, axis.taps))])


def spread_everywhere(axis: Axis, positions: range) -> Spread:
    """With false windows between these consecutive ones, at every cell, so that there is a single phase."""
    return spread(replace(axis, stride=1), range(positions.start * axis.stride, positions[-1] * axis.stride + 1))
