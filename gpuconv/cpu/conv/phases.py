"""The input gradient with zero padding, as one forward pass per phase of the stride; see `geometry.phases`."""

from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from gpuconv.cpu import blocks
from gpuconv.cpu.blocks import at, has_channels_last
from gpuconv.cpu.conv.matrices import MAX_SERIAL_K
from gpuconv.cpu.conv.operands import Fill, Operand, Output, has_zero_padding, im2col_size
from gpuconv.cpu.conv.roles import LARGE_KERNEL
from gpuconv.cpu.tiles.flat import phase_stride
from gpuconv.geometry.boxes import boxes, pieces
from gpuconv.geometry.phases import Phases, phases, phases_cover
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import Axis, Padding, Window, positions, taps

_FEW_TERMS = 1 << 18  # either method is quick with so few, and col2im's shorter sums are more accurate
_LONG_PHASE = 16  # taps
# Rough costs in nanoseconds.
_GATHER_NS, _GATHER_ROW_NS = 0.08, 2  # lowering the output's gradient: for each element, and each row
_SCATTER_NS, _SCATTER_ROW_NS = 0.35, 6  # likewise for col2im's additions
_MULTIPLY_NS, _FLIP_NS, _PHASE_NS = 0.01, 0.7, 40_000  # for each multiplication, each weight, and each further pass


def can_run(p: Conv) -> bool:
    return has_zero_padding(p)


def pays(p: Conv, phase_ns: float = _PHASE_NS) -> bool:
    """Against col2im. Phases work through every cell of the input, and col2im through every window."""
    window, all_taps, row = p.window, prod(taps(p.window)), p.window[-1].positions
    if p.filters > 1 and p.filters * all_taps > MAX_SERIAL_K and im2col_size(p) <= _FEW_TERMS:
        return False
    if all_taps == 1 and all(axis.stride == 1 for axis in window):
        return True  # one product, straight into the result
    cells = prod((axis.size if axis.mode is Padding.zeros else axis.covered) / axis.stride for axis in window)
    passes = prod(min(phase_stride(axis), axis.taps) for axis in window)
    large = all_taps >= LARGE_KERNEL and all(
        a.span == a.taps for a in window
    )  # it can trade places with y; see `roles`
    gathered = (
        p.batch
        * p.groups
        * p.filters
        * cells
        * (min(all_taps, passes * prod(positions(window))) if large else all_taps)
    )
    # Bands and Toeplitz matrices copy a cell once for all the taps of a long axis.
    reuse = max(max(axis.taps // phase_stride(axis) for axis in window) // _LONG_PHASE, 1)
    cost = gathered * ((_GATHER_NS + _GATHER_ROW_NS / row) / reuse + _MULTIPLY_NS * p.channels)
    cost += _FLIP_NS * p.groups * p.filters * p.channels * (all_taps - 1) + phase_ns * (passes - 1)
    return cost < im2col_size(p) * (_SCATTER_NS + _SCATTER_ROW_NS / row + _MULTIPLY_NS * p.filters)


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
    """Gives every cell the result of a zero sum, if there are some that no phase will write."""
    if not all(map(phases_cover, window)):
        for box in boxes(x.array.shape, blocks.MAX_BYTES // x.dtype.itemsize):
            x.part(*at(*box)).finish(None)


def input_gradient(forward: Fill, y: Operand, w: Operand, x: Output, window: Window) -> None:
    most, whole = blocks.MAX_BYTES // x.dtype.itemsize, slice(None)
    clear_gaps(x, window)
    count = together = len(w.array)
    if any(axis.stride > 1 for axis in window) and not has_channels_last(x.array):
        # Phases share cache lines, so all of them visit a few groups before the next few.
        together = max(most // 2 * count // x.array.size, 1)
    for groups, phase in product(at(*pieces(count, together)), product(*map(axis_phases, window))):
        cells, reversed_taps, axes = zip(*phase)
        flipped = w._replace(array=w.array.swapaxes(1, 2)[groups, :, :, *reversed_taps])
        forward(y.part(whole, groups), flipped, x.part(whole, groups, whole, *cells), axes)
