"""Any pass of a convolution as one correlation with no stride or dilation: out[p] = sum of weights[t] * source[p + t].

Along each spatial axis the three arrays meet where `x's cell + before = y's position * stride + w's tap * dilation`.
Either operand can be the source. Cutting positions and taps into phases then leaves steps of one, so a spatial axis
becomes up to four coordinates. Batch, group, filter and channel are one coordinate each.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, prod
from typing import NamedTuple

from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Axis, Padding, Shape, ceil_div
from gpuconv.gpu.tensor import Tensor, Tensors

SOURCE, WEIGHTS, OUT = range(3)  # as in fir.cu
_PLAIN_AXES = {"batch": "xy", "group": "xwy", "filter": "wy", "channel": "xw"}  # and the arrays that have them
_COMMUTING_PAYS = 0.7  # the share of the products that it must leave


class Coordinate(NamedTuple):
    axis: int
    positions: int
    taps: int
    steps: Shape  # along the axis of the source, the weights and the result
    picks_weights: bool = False  # the weights move with the position, and there is one tap


class Array(NamedTuple):
    tensor: Tensor  # with an axis for each that coordinates name
    start: Shape  # where all coordinates are zero


class _Slide(NamedTuple):
    """`source's index * upsample = position * stride + tap * dilation - before`, with a stride or an upsample of 1."""

    positions: int
    taps: int
    stride: int
    dilation: int
    upsample: int
    before: int
    flipped: str = ""  # the arrays that are read backwards to make it so

    def coordinates(self, axis: int) -> tuple[list[Coordinate], Shape]:
        """The one along which the window slides and then the phases, and each array's index where all are zero."""
        positions, taps, stride, dilation, upsample, before, _ = self
        shared = gcd(stride * upsample, dilation)
        tap_phases, position_phases = stride * upsample // shared, dilation // shared
        first, phases = 0, [Coordinate(axis, 1, min(tap_phases, taps), (dilation, 1, 0))]
        start = (-before, 0, 0)
        if upsample > 1:
            # A phase of the taps now writes its own positions. Those that no phase reaches get taps past the last.
            first = ceil_div(1 - shared - before, upsample)
            positions = (positions - 1 - before + (tap_phases - 1) * dilation) // upsample + 1 - first
            phases = [
                Coordinate(axis, tap_phases, 1, (0, 1, -dilation), picks_weights=True),
                Coordinate(axis, shared, 1, (0, taps, 1), picks_weights=True),
            ]
            start = (first, 0, before + first * upsample)
        steps = (stride * position_phases, tap_phases, upsample * position_phases)
        sliding = Coordinate(axis, ceil_div(positions, position_phases), ceil_div(taps, tap_phases), steps)
        phases.append(Coordinate(axis, min(position_phases, positions), 1, (stride, 0, upsample)))
        return [sliding, *(phase for phase in phases if phase.positions * phase.taps > 1)], start


def _slide(axis: Axis, roles: str) -> _Slide:
    """`roles` names the source, the weights and the result."""
    source, weights, out = tuple(roles)
    count, step = {"x": axis.size, "w": axis.taps, "y": axis.positions}, {"w": axis.dilation, "y": axis.stride}
    counts = count[out], count[weights]
    if source == "x":
        return _Slide(*counts, step[out], step[weights], 1, axis.before)
    if out == "x":
        return _Slide(*counts, 1, step[weights], step[source], (counts[1] - 1) * step[weights] - axis.before, weights)
    before = axis.size - 1 + axis.before - (count[source] - 1) * step[source]
    return _Slide(*counts, step[out], 1, step[source], before, source + weights)


@dataclass(frozen=True)
class Correlation:
    problem: Conv
    tensors: Tensors
    roles: str  # "x", "w" or "y" for each of the source, the weights and the result

    @property
    def is_commuted(self) -> bool:
        """Whether the weights are the array that usually has the padding."""
        return self.roles[SOURCE] != ("y" if self.problem.direction is Pass.backward_input else "x")

    @cached_property
    def slides(self) -> list[_Slide]:
        return [_slide(axis, self.roles) for axis in self.problem.window]

    @property
    def products(self) -> int:
        """Padding included."""
        spatial = (slide.positions * slide.taps // slide.upsample or 1 for slide in self.slides)
        return prod(self._plain.values()) * prod(spatial)

    @cached_property
    def _plain(self) -> dict[str, int]:
        p = self.problem
        counts = zip(_PLAIN_AXES, (p.batch, p.groups, p.filters, p.channels))
        return {name: count for name, count in counts if count > 1}

    @property
    def modes(self) -> list[Padding]:
        return [*(axis.mode for axis in self.problem.window), *(Padding.zeros for _ in self._plain)]

    def view(self, tensor: Tensor, role: str) -> Tensor:
        """A tensor shaped like that array, with the spatial axes first and then the plain ones."""
        p, (outer, inner, *strides), offset = self.problem, tensor.strides, tensor.offset
        steps = {
            "x": {"batch": outer, "group": inner * p.channels, "channel": inner},
            "w": {"group": outer * p.filters, "filter": outer, "channel": inner},
            "y": {"batch": outer, "group": inner * p.filters, "filter": inner},
        }[role]
        if role in self.slides[0].flipped:
            offset += sum((size - 1) * stride for size, stride in zip(tensor.shape[2:], strides))
            strides = [-stride for stride in strides]
        shape = (*tensor.shape[2:], *(count if name in steps else 1 for name, count in self._plain.items()))
        return replace(tensor, shape=shape, strides=(*strides, *(steps.get(x, 0) for x in self._plain)), offset=offset)

    @cached_property
    def arrays(self) -> list[Array]:
        starts = zip(*(slide.coordinates(0)[1] for slide in self.slides), *[(0, 0, 0)] * len(self._plain))
        return [Array(self.view(self.tensors[role], role), start) for role, start in zip(self.roles, starts)]

    @cached_property
    def coordinates(self) -> list[Coordinate]:
        """First the one along which threads slide, and then the others as the source has them in memory."""
        by_axis = [slide.coordinates(axis)[0] for axis, slide in enumerate(self.slides)]
        found = [coordinate for some in by_axis for coordinate in some]
        for axis, (name, count) in enumerate(self._plain.items(), len(self.slides)):
            steps = tuple(int(role in _PLAIN_AXES[name]) for role in self.roles)
            counts = (count, 1) if steps[OUT] else (1, count)
            found.append(Coordinate(axis, *counts, steps, picks_weights=bool(steps[WEIGHTS] and steps[OUT])))
        strides = [abs(stride) for stride in self.arrays[SOURCE].tensor.strides]
        sizes = self.arrays[SOURCE].tensor.shape
        inner = min(range(len(by_axis)), key=lambda axis: (sizes[axis] == 1, strides[axis]))

        def reads_for_each_product(c: Coordinate) -> float:
            return (1 / min(c.positions, 12) + 1 / min(c.taps, 28)) * (1 if c.axis == inner else 1.5)

        first = min((some[0] for some in by_axis), key=reads_for_each_product)
        found.remove(first)
        return [first, *sorted(found, key=lambda c: c.steps[SOURCE] * strides[c.axis])]


def as_correlation(problem: Conv, tensors: Tensors) -> Correlation:
    """The smaller operand is the weights, where the larger would mostly multiply padding."""
    roles = {Pass.forward: "xwy", Pass.backward_input: "ywx", Pass.backward_weight: "xyw"}[problem.direction]
    usual, commuted = (Correlation(problem, tensors, order) for order in (roles, roles[1::-1] + roles[OUT]))
    zero_padded = not problem.fill and all(axis.mode is Padding.zeros for axis in problem.window)
    possible = zero_padded and all(min(slide.stride, slide.upsample) == 1 for slide in commuted.slides)
    return commuted if possible and commuted.products < _COMMUTING_PAYS * usual.products else usual
