"""The input gradient with zero padding, as one forward pass per phase of the stride; see `geometry.phases`."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import at, has_channels_last
from gpuconv.cpu.conv.correlation import correlate
from gpuconv.cpu.conv.operands import Fill, Operand, Output
from gpuconv.geometry.boxes import boxes, pieces
from gpuconv.geometry.phases import phases, phases_cover
from gpuconv.geometry.window import Axis, Window


class Phase(NamedTuple):
    cells: slice
    taps: slice  # reversed
    axis: Axis  # slides over the output's gradient; its padding can be negative


@lru_cache(maxsize=256)
def axis_phases(axis: Axis) -> list[Phase]:
    found = []
    for phase in phases(axis, merged=False):
        tap, q, later = phase.first[0], phase.q, phase.steps - 1
        before, after = later * phase.position_step - q.start, q.stop - axis.positions
        found.append(
            Phase(
                slice(q.start * axis.stride + tap * axis.dilation - axis.before, None, axis.stride),
                slice(tap + later * phase.tap_step, None, -phase.tap_step),
                Axis(axis.positions, phase.steps, 1, phase.position_step if later else 1, before, after, len(q)),
            )
        )
    return found


def clear_gaps(x: Output, window: Window) -> None:
    """Finishes the cells that no phase has, along with all the others."""
    if not all(map(phases_cover, window)):
        for box in boxes(x.array.shape, blocks.MAX_BYTES // x.dtype.itemsize):
            x.part(at(*box)).finish(None)


def input_gradient(y: Operand, w: Operand, x: Output, window: Window, forward: Fill = correlate) -> None:
    most, whole = blocks.MAX_BYTES // x.dtype.itemsize, slice(None)
    clear_gaps(x, window)
    count = together = len(w.array)
    if any(axis.stride > 1 for axis in window) and not has_channels_last(x.array):
        # Phases share cache lines, so all of them visit a few groups before the next few.
        together = max(most // 2 * count // x.array.size, 1)
    for groups, phase in product(at(*pieces(count, together)), product(*map(axis_phases, window))):
        cells, taps, axes = zip(*phase)
        flipped = w._replace(array=w.array.swapaxes(1, 2)[groups, :, :, *taps])
        forward(y.part(whole, groups), flipped, x.part((whole, groups, whole, *cells)), axes)
