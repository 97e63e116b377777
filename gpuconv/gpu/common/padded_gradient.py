"""The input gradient through reflected, replicated or circular padding.

The gradient of the padded input is an ordinary one. It is computed in boxes, which fold.py adds back. Where windows
step over most cells of an axis, a box holds only the cells that they read. A large input with thin padding gets the
gradient for zero padding instead, and then only its borders are redone so.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from gpuconv.geometry.boxes import Box, box_shape, equal_pieces, even_length, pieces
from gpuconv.geometry.dtypes import accumulator
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import Axis, Padding, Shape, Window, ceil_div
from gpuconv.gpu.common.fold import Coordinate, Folding, fold
from gpuconv.gpu.common.repack import within_scratch_bound
from gpuconv.gpu.device import Device
from gpuconv.gpu.offers import Offer, cheapest_first, completed, revised
from gpuconv.gpu.plan import Loop, Plan
from gpuconv.gpu.tensor import Tensor, Tensors, channels_last, dense

PADDED_BYTES = 64 << 20
BORDERS_FROM_BYTES = 12 << 20  # of x; folding less takes no longer than the borders' launches do
_THIN = 16  # an axis over its margin
_SPARSE_PAYS = 2  # how much less work it must leave, for each axis
_FEW_KINDS = 12  # of boxes, each of which takes milliseconds to plan
_SHORTEST_ROW = 64  # of a box that is not cut in the usual order
_LONGEST_SPARSE = 1 << 30  # the kernel multiplies two remainders by the period

Planner = Callable[[Conv, Tensors, Device], Sequence[Offer]]


class _Part(NamedTuple):
    """One axis of a gradient with zero padding: its `place` in a box, and the positions and taps that reach it."""

    axis: Axis
    place: range
    positions: range
    taps: range


def _margin(axis: Axis) -> int:
    """No cell further than this from both ends is read through the padding."""
    return min(max(axis.before, axis.covered - axis.before - axis.size, 0) + 1, axis.size)


def _zero_padded(axis: Axis, cells: range) -> Axis:
    """The axis whose input is these cells of the padded one."""
    after = axis.covered - axis.before - cells.stop
    return replace(axis, size=len(cells), before=axis.before + cells.start, after=after, mode=Padding.zeros)


class _Dense(NamedTuple):
    """Consecutive padded cells. With a `gap` left out of the middle, the two ends fold just as the whole axis does."""

    axis: Axis
    padded: range
    gap: int = 0

    @staticmethod
    def whole(axis: Axis) -> "_Dense":
        padded = range(-axis.before, axis.covered - axis.before)
        return _Dense(axis, range(axis.size) if axis.mode is Padding.zeros else padded)

    @staticmethod
    def ends(axis: Axis) -> "_Dense":
        gap = axis.size - 2 * _margin(axis)
        return _Dense(axis, range(min(-axis.before, 0), max(axis.covered - axis.before, axis.size) - gap), gap)

    @property
    def extents(self) -> tuple[int, int]:
        return len(self.padded), 1

    def kinds(self, length: int, _: int) -> int:
        """About how many boxes of this length have unlike parts: those near an end, and one for each stride phase."""
        axis = self.axis
        near_ends = 2 * (min(axis.span, axis.positions * axis.stride) // length)
        return min(ceil_div(len(self.padded), length), near_ends + 1 + axis.stride // gcd(axis.stride, length))

    def parts(self, held: range, _: range) -> Iterator[_Part]:
        """One on each side of the gap. Without the positions that cannot reach them, most boxes' parts are alike."""
        axis, cells = self.axis, self.padded[held.start : held.stop]
        split = max(0, (axis.size - self.gap) // 2 - cells.start) if self.gap else len(cells)
        for place, shift in ((range(len(cells))[:split], 0), (range(len(cells))[split:], self.gap)):
            if place:
                inner = _zero_padded(axis, range(cells[place.start] + shift, cells[place[-1]] + shift + 1))
                first = min(max(0, ceil_div(inner.before - axis.span + 1, axis.stride)), axis.positions - 1)
                positions = range(axis.positions)[
                    first : max(first, (inner.before + inner.size - 1) // axis.stride) + 1
                ]
                before = inner.before - first * axis.stride
                after = inner.after - (axis.positions - positions.stop) * axis.stride
                inner = replace(inner, before=before, after=after, positions=len(positions))
                yield _Part(inner, place, positions, range(axis.taps))

    def folding(self, held: range, _: range, stride: int) -> Folding:
        coordinates, axis = (Coordinate(len(held), 1, stride), Coordinate()), self.axis
        return Folding(axis.size - self.gap, axis.mode, self.padded[held.start], coordinates, _margin(axis), self.gap)


class _Sparse(NamedTuple):
    """A cell for each tap of each window, as if the windows lay end to end."""

    axis: Axis

    @property
    def extents(self) -> tuple[int, int]:
        return self.axis.positions, self.axis.taps

    def kinds(self, positions: int, taps: int) -> int:
        return prod(map(len, map(equal_pieces, self.extents, (positions, taps))))

    def parts(self, positions: range, taps: range) -> Iterator[_Part]:
        size = len(positions) * len(taps)
        yield _Part(Axis(size, len(taps), len(taps), 1, 0, 0, len(positions)), range(size), positions, taps)

    def folding(self, positions: range, taps: range, stride: int) -> Folding:
        axis = self.axis
        first = positions.start * axis.stride + taps.start * axis.dilation - axis.before
        windows = Coordinate(len(positions), axis.stride, stride * len(taps))
        return Folding(
            axis.size, axis.mode, first, (windows, Coordinate(len(taps), axis.dilation, stride)), _margin(axis)
        )


_Span = _Dense | _Sparse


def _spans(window: Window) -> Sequence[_Span]:
    """Each axis dense or sparse, for the least work."""

    def options(axis: Axis) -> list[_Span]:
        whole = _Dense.whole(axis)
        may_pay = _SPARSE_PAYS * axis.positions * axis.taps < len(whole.padded) and axis.size < _LONGEST_SPARSE
        return [whole, _Sparse(axis)] if may_pay else [whole]

    def work(spans: Sequence[_Span]) -> float:
        """The box's cells, and the rows that the kernel tries for a cell of x, at each hit on the axes before."""
        held, sizes = [prod(span.extents) for span in spans], [axis.size for axis in window]
        tried = sum(prod(held[:a]) * min(span.extents) * prod(sizes[a:]) for a, span in enumerate(spans))
        return (len(spans) * prod(held) + tried) * _SPARSE_PAYS ** sum(isinstance(span, _Sparse) for span in spans)

    return min(product(*map(options, window)), key=work)


@dataclass(frozen=True)
class _Planes:
    """Some images and channels, which `loops` then move over others like them."""

    problem: Conv
    tensors: Tensors
    loops: tuple[Loop, ...]
    device: Device
    planner: Planner
    spans: Sequence[_Span]
    planned: dict[tuple[Window, Tensor, Tensor, Tensor], list[Offer]] = field(default_factory=dict)

    def _gradient(self, parts: Sequence[_Part], padded: Tensor) -> tuple[list[Offer], Loop]:
        """The plans for one part of a box as if it read the start of y and w, and the move to where it does read."""
        window, places, positions, taps = zip(*parts)
        y, w = (t.cut((*map(range, t.shape[:2]), *box)) for t, box in zip(self._operands, (positions, taps)))
        shifts = {t.buffer: (t.offset - whole.offset) * t.dtype.itemsize for t, whole in zip((y, w), self._operands)}
        y, w = (replace(t, offset=whole.offset).moving(shifts) for t, whole in zip((y, w), self._operands))
        key = window, y, w, (x := padded.cut((*map(range, padded.shape[:2]), *places)))
        if key not in self.planned:

            def with_room(plan: Plan) -> Plan | None:
                plan = plan.then(Plan("", (), {padded.buffer: padded.nbytes}))
                return plan if within_scratch_bound(plan) else None

            found = self.planner(replace(self.problem, window=window), {"x": x, "y": y, "w": w}, self.device)
            self.planned[key] = list(revised(found, with_room))
        return self.planned[key], Loop(range(1, 2), shifts)

    @property
    def _operands(self) -> tuple[Tensor, Tensor]:
        return self.tensors["y"], self.tensors["w"]

    def steps(self, box: Box) -> Iterator[tuple[list[Offer], Loop]]:
        """The choices for each step of one box, which has two ranges for each axis."""
        x, held = self.tensors["x"], list(zip(self.spans, box[::2], box[1::2]))
        layout = channels_last if x.channels_innermost else dense
        padded = layout(
            "padded", accumulator(self.problem.dtype), (*x.shape[:2], *(len(a) * len(b) for _, a, b in held))
        )
        for parts in product(*(span.parts(a, b) for span, a, b in held)):
            yield self._gradient(parts, padded)
        axes = list(map(Folding.unpadded, x.shape[:2], padded.strides))
        axes += [span.folding(a, b, stride) for (span, a, b), stride in zip(held, padded.strides[2:])]
        launches = tuple(fold(padded, x, axes, any(part.start for part in box), self.device))
        yield [Plan("", launches, {padded.buffer: padded.nbytes})], Loop(range(1), {})

    def offers(self, shape: Shape) -> Iterator[Offer]:
        """For boxes of this shape. They differ in the first step, and in others that are like it."""
        extents = [extent for span in self.spans for extent in span.extents]
        steps = [step for box in product(*map(pieces, extents, shape)) for step in self.steps(box)]
        first, best = steps[0][0], {id(found): found for found, _ in steps}
        chosen = {key: next(cheapest_first(found)) for key, found in best.items() if found is not first}

        def complete(plan: Plan) -> Plan:
            start, *rest = (chosen.get(id(found), plan).repeated(move) for found, move in steps)
            return start.then(*rest).repeated(*self.loops)

        return completed(first, complete)


def _planes(problem: Conv, tensors: Tensors, shape: Shape) -> Iterator[tuple[Conv, Tensors, tuple[Loop, ...]]]:
    """Cuts the batch, the groups and their channels to at most `shape`, with one problem for all pieces of a size."""
    x, w, y = (tensors[role] for role in "xwy")
    filters, channels = problem.filters, problem.channels
    strides = (
        {x: x.strides[0], y: y.strides[0]},
        {x: x.strides[1] * channels, y: y.strides[1] * filters, w: w.strides[0] * filters},
        {x: x.strides[1], w: w.strides[1]},
    )
    for runs in product(*map(equal_pieces, (problem.batch, problem.groups, channels), shape)):
        batch, groups, part = (first for first, _ in runs)
        start, some = groups.start * channels + part.start, range(groups.start * filters, groups.stop * filters)
        cut = {"x": x.cut((batch, range(start, start + len(groups) * len(part))))}
        cut |= {"y": y.cut((batch, some)), "w": w.cut((some, part))}
        loops = tuple(
            Loop(range(count), {t.buffer: len(first) * step * t.dtype.itemsize for t, step in steps.items()})
            for (first, count), steps in zip(runs, strides)
            if count > 1
        )
        cut = {role: tensor.moving(*(loop.shifts for loop in loops)) for role, tensor in cut.items()}
        yield replace(problem, batch=len(batch), groups=len(groups), channels=len(part)), cut, loops


def _followed(offers: Sequence[Offer], others: Sequence[Sequence[Offer]]) -> list[Offer]:
    """Each of the offers, and then the best of each of the others."""
    best = [next(cheapest_first(found)) for found in others]
    return list(completed(offers, lambda plan: plan.then(*best)))


def _plane_shape(spans: Sequence[_Span], usual: Shape, most_cells: int) -> Shape:
    """Of a box. The usual ones are thin slices, which all differ under a large filter; thicker ones may be alike."""

    def kinds(shape: Shape) -> int:
        return prod(span.kinds(a, b) for span, a, b in zip(spans, shape[::2], shape[1::2]))

    if kinds(usual) <= _FEW_KINDS:
        return usual
    extents = [n for span in spans for n in span.extents]
    shortest = [max(span.axis.span, _SHORTEST_ROW if span is spans[-1] else 1) for span in spans for _ in range(2)]
    shape, order = list(extents), sorted(range(len(extents)), key=lambda a: shortest[a] / extents[a])
    # Axes that the filter covers least of are cut first, and at first no shorter than the filter.
    for a, least in (*((a, shortest[a]) for a in order), *((a, 1) for a in order)):
        if prod(shape) > most_cells:
            shape[a] = even_length(extents[a], max(least, most_cells * shape[a] // prod(shape)))
    return min(usual, tuple(shape), key=kinds)


def _folded(problem: Conv, tensors: Tensors, device: Device, planner: Planner, spans: Sequence[_Span]) -> list[Offer]:
    extents = (problem.batch, problem.groups, problem.channels, *(n for span in spans for n in span.extents))
    most_cells = PADDED_BYTES // accumulator(problem.dtype).itemsize
    shape = box_shape(extents, most_cells)
    first, *rest = (
        list(_Planes(*planes, device, planner, spans).offers(_plane_shape(spans, shape[3:], most_cells)))
        for planes in _planes(problem, tensors, shape[:3])
    )
    return _followed(first, rest)


def offers(problem: Conv, tensors: Tensors, device: Device, planner: Planner) -> list[Offer]:
    """`planner` plans input gradients with zero padding."""
    window = tuple(axis if axis.leaves_input else replace(axis, mode=Padding.zeros) for axis in problem.window)
    moded = {a: axis for a, axis in enumerate(window) if axis.mode is not Padding.zeros}
    folded, is_small = partial(_folded, problem, tensors, device, planner), tensors["x"].nbytes < BORDERS_FROM_BYTES
    if any(is_small or axis.size < _THIN * _margin(axis) for axis in moded.values()):
        return folded(_spans(window))
    spans = list(map(_Dense.whole, window))
    borders = [folded([*spans[:a], _Dense.ends(axis), *spans[a + 1 :]]) for a, axis in moded.items()]
    window = tuple(_zero_padded(axis, range(axis.size)) for axis in window)
    return _followed(planner(replace(problem, window=window), tensors, device), borders)
