"""Which convolutions go by shifts, and how. Weights are (groups, filters, channels, *taps)."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from gpuconv.cpu import blocks
from gpuconv.cpu.conv.matrices import FEW_COPIES, MAX_SERIAL_K
from gpuconv.cpu.tiles.axes import without_padding
from gpuconv.cpu.tiles.flat import SLACK, FlatAxis, flat_axis, flat_axis_of
from gpuconv.geometry.window import Padding, Shape, Window, positions

_FEW_DOTS = 30  # weights in a group whose gradients are quicker as dot products than after copying


class Plan(NamedTuple):
    flat_axes: list[FlatAxis]  # the input's; a run has (first axis, images, later axes)
    after: int  # taps that shift the results
    dilation: int  # between those, in rows
    skipped: int  # rows of padding before the first one that is multiplied
    depth: int  # rows of the lowered matrix
    cells: int  # of one image's run
    size: int  # of its scratch for one group
    dots: bool  # each weight's gradient is a dot product of two runs where they lie


@lru_cache(maxsize=256)
def plan(weight: Shape, window: Window) -> Plan:
    flat_axes, filters, depth = [flat_axis(axis, range(axis.positions)) for axis in window], weight[1], prod(weight[2:])
    (first, *others), after, skipped = flat_axes[0].tile_axes, 1, 0
    if not others and depth // first.taps + filters * first.taps < depth:
        (real, skipped), after = without_padding(first), first.taps
        flat_axes[0] = flat_axis_of(real._replace(positions=real.length, taps=1))
    row, depth = prod(along.pitch for along in flat_axes[1:]), depth // after
    cells, flats = flat_axes[0].positions * row, weight[2] * prod(len(along.tile_axes) for along in flat_axes)
    size = flats * (prod(along.positions + along.reach for along in flat_axes) + SLACK)
    size += depth * (cells + SLACK) + filters * (after + 1) * (first.length * row + SLACK)
    return Plan(flat_axes, after, first.dilation, skipped, depth, cells, size, prod(weight[1:]) <= _FEW_DOTS)


def _pays(weight: Shape, window: Window, batch: int, gradient: bool) -> bool:
    """Against bands, which have much to do for each row of a plane."""
    found, count = plan(weight, window), prod(positions(window))
    if weight[0] == 1 or 2 * found.cells > 3 * count or batch * count * weight[0] * prod(weight[2:]) < FEW_COPIES:
        return False
    phases, dilated = prod(len(along.tile_axes) for along in found.flat_axes), window[0].dilation > 1
    few_phases = phases <= 4 and all(a.stride <= 2 and a.dilation == 1 and a.mode is Padding.zeros for a in window)
    if gradient:
        return (found.after > 1 and phases == 1) or (found.dots and found.depth > 1 and few_phases)
    if weight[1] > 1:
        return False
    narrow = batch * prod(positions(window[1:])) <= 16
    if found.after > 1 and all(axis.stride == 1 for axis in window):
        return narrow or (dilated and found.depth <= 3 and all(axis.mode is Padding.zeros for axis in window))
    return narrow and few_phases and 1 < found.depth <= 9


def suits(weight: Shape, window: Window, batch: int, itemsize: int, gradient: bool) -> bool:
    largest = max(prod(weight), prod(axis.covered for axis in window))
    if len(window) < 2 or window[0].taps > MAX_SERIAL_K or largest > blocks.MAX_BYTES // 8:
        return False
    found = plan(weight, window)
    fits = found.depth <= MAX_SERIAL_K and found.size * itemsize <= blocks.MAX_BYTES
    return fits and _pays(weight, window, batch, gradient)
