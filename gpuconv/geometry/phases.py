"""The input gradient of a strided window as dense correlations, with no inserted zeros.

With `h = gcd(stride, dilation)`, write `tap = phase + step * stride / h`. Then

    cell = q * stride + phase * dilation - before,    position = q - step * dilation / h

and different (q, phase) never meet in one cell. So each cell is a sum over `step` alone.
"""

from dataclasses import dataclass
from math import gcd

from gpuconv.geometry.window import Axis, ceil_div


@dataclass(frozen=True, slots=True)
class Phases:
    """Consecutive phases of one axis that have the same number of taps."""

    first: range  # each phase's first tap
    steps: int  # taps in each phase
    tap_step: int  # tap = first + step * tap_step
    position_step: int  # position = q - step * position_step
    q: range  # reaches every cell of these phases; with several, some (q, phase) fall outside the input


def _run(axis: Axis, first: range) -> Phases:
    shared = gcd(axis.stride, axis.dilation)
    tap_step = axis.stride // shared
    q = range(
        ceil_div(axis.before - first[-1] * axis.dilation, axis.stride),
        ceil_div(axis.size + axis.before - first[0] * axis.dilation, axis.stride),
    )
    return Phases(first, ceil_div(axis.taps - first[0], tap_step), tap_step, axis.dilation // shared, q)


def all_phases(axis: Axis) -> Phases:
    """Every phase that has taps, as if all had as many as the first: some last steps lie past the kernel."""
    return _run(axis, range(min(axis.stride // gcd(axis.stride, axis.dilation), axis.taps)))


def phases(axis: Axis, *, merged: bool) -> list[Phases]:
    """The phases that have taps and cells: one entry each, or at most two entries if `merged`."""
    every = all_phases(axis)
    longer = axis.taps % every.tap_step
    runs = [every.first[:longer], every.first[longer:]] if merged else [range(r, r + 1) for r in every.first]
    return [found for run in runs if run and (found := _run(axis, run)).q]


def phases_cover(axis: Axis) -> bool:
    """Whether every cell belongs to a phase with taps. The others have a gradient of zero."""
    return gcd(axis.stride, axis.dilation) == 1 and axis.taps >= axis.stride
