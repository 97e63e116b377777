"""The input gradient with zero padding, as one forward pass per phase of the stride; see `geometry.phases`."""

from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import at, has_channels_last
from gpuconv.cpu.conv.operands import Fill, Operand, Output, has_zero_padding
from gpuconv.geometry.boxes import pieces
from gpuconv.geometry.phases import Phases, phases, phases_cover
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import Axis, Window

_FEW_CELLS = 1 << 15  # of a phase, that repay its Python


def can_run(p: Conv) -> bool:
    return has_zero_padding(p)


def sliding(axis: Axis, run: Phases, q: range) -> Axis:
    """The windows over the output's gradient that give these `q`. Their padding can be negative."""
    dilation = run.position_step if run.steps > 1 else 1
    before, after = (run.steps - 1) * dilation - q.start, q.stop - axis.positions
    return Axis(axis.positions, run.steps, 1, dilation, before, after, len(q))


class Phase(NamedTuple):
    cells: slice
    taps: slice  # reversed
    axis: Axis  # slides over the output's gradient


@lru_cache(maxsize=256)
def axis_phases(axis: Axis) -> list[Phase]:
    return [
        Phase(
            slice(phase.q.start * axis.stride + phase.first[0] * axis.dilation - axis.before, None, axis.stride),
            slice(phase.first[0] + (phase.steps - 1) * phase.tap_step, None, -phase.tap_step),
            sliding(axis, phase, phase.q),
        )
        for phase in phases(axis, merged=False)
    ]


def clear_gaps(x: Output, window: Window) -> None:
    """If there are cells that no phase will write."""
    if not all(map(phases_cover, window)):
        x.clear()


def input_gradient(forward: Fill, y: Operand, w: Operand, x: Output, window: Window) -> None:
    most = max(blocks.MAX_BYTES // 2 // x.dtype.itemsize, _FEW_CELLS * prod(axis.stride for axis in window))
    clear_gaps(x, window)
    count, together, whole = len(w.array), len(w.array), slice(None)
    if any(axis.stride > 1 for axis in window) and not has_channels_last(x.array):
        # Phases share cache lines, so all of them visit a few groups before the next few.
        together = max(most * count // x.array.size, 1)
    for groups, phase in product(at(*pieces(count, together)), product(*map(axis_phases, window))):
        cells, reversed_taps, axes = zip(*phase)
        flipped = w._replace(array=w.array.swapaxes(1, 2)[groups, :, :, *reversed_taps])
        forward(y.part(whole, groups), flipped, x.part(whole, groups, whole, *cells), axes)
