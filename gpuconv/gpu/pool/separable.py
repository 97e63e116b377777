"""The plan that takes a pool one axis at a time, so that its cost does not grow with the window.

The last axis goes first, which leaves ties to the first element in C order, and a gradient goes the other way. What
lies between two passes is kept in scratch, for one slab of the result at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod

import numpy as np

from gpuconv.geometry.boxes import Box, dense_strides, even_length, pieces, slowest_first
from gpuconv.geometry.dtypes import DType, accumulator
from gpuconv.geometry.problems import Pool, Reduction
from gpuconv.geometry.window import Axis, Shape, ceil_div, sizes
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import SCRATCH_BYTES, Plan
from gpuconv.gpu.pool.axes import Windows, cells_under, counted_cells, is_identity, padded_cells, shared_divisor
from gpuconv.gpu.pool.lines import SHORTEST_PIECE, holding
from gpuconv.gpu.pool.scan import Scan
from gpuconv.gpu.pool.scan_backward import ScanBackward
from gpuconv.gpu.tensor import Tensor, Tensors, dense, index_type

MOST_BYTES = SCRATCH_BYTES
_MOST_PASSES = 1500  # of all slabs; more would take too long to plan
_SPARSEST = 1 << 12  # places on an axis, for each of its cells and windows
_SHORT = np.dtype(np.uint16)


def plans(problem: Pool, tensors: Tensors, device: Device) -> Iterator[Plan]:
    if any(
        max(axis.covered, axis.stride, axis.dilation) > _SPARSEST * (axis.size + axis.positions)
        for axis in problem.window
    ):
        return
    passes = _Passes(problem, tensors, device)
    if slab := passes.slab():
        slabs = product(*map(pieces, passes.result.shape, slab))
        plan = Plan("pool scan", ()).then(*(step for box in slabs for step in passes.plans(box)))
        if sum(plan.scratch.values()) <= SCRATCH_BYTES:
            yield plan


def _most_cells(axis: Axis, positions: int) -> int:
    """Under so many adjacent windows."""
    ends = (len(cells_under(axis, range(first, first + positions))) for first in (0, axis.positions - positions))
    return min(max(len(padded_cells(axis, range(positions))), *ends), axis.size)


def _shorter(extent: int, length: int) -> int:
    """Cuts an axis into one more piece, or a third more."""
    return even_length(extent, min(length - 1, ceil_div(extent, ceil_div(extent, length) * 4 // 3 or 1)))


@dataclass(frozen=True)
class _Passes:
    problem: Pool
    tensors: Tensors
    device: Device

    @property
    def result(self) -> Tensor:
        return self.tensors["dx" if self.problem.backward else "y"]

    @cached_property
    def _axes(self) -> dict[int, Axis]:
        """Those that need a pass, by their number in a tensor, last first."""
        axes = list(enumerate(self.problem.window, 2))[::-1]
        return {a: axis for a, axis in axes if not is_identity(axis)} or dict(axes[:1])

    @cached_property
    def _index(self) -> DType:
        reaches = (max(tensor.reach, tensor.size) for tensor in self.tensors.values())
        axes = (2 * Windows(axis).magnitude + 64 * axis.dilation for axis in self.problem.window)
        return index_type(*reaches, *axes, prod(map(max, *(t.shape for t in self.tensors.values()))))

    @cached_property
    def _total(self) -> DType:
        return accumulator(self.problem.dtype or self.result.dtype)

    @property
    def _is_average(self) -> bool:
        return self.problem.reduction is Reduction.avg

    def _argmax_type(self, axis: Axis) -> DType:
        return _SHORT if axis.size <= 1 << 16 else self._index

    def _positions(self, box: Box) -> Box:
        """The windows that a box of the result needs."""
        if not self.problem.backward:
            return box
        # Cells that no window covers still get their zeros from a pass, which needs something to go over.
        found = (Windows(axis).positions_over(part) for axis, part in zip(self.problem.window, box[2:]))
        return (*box[:2], *(part or range(max(part.stop, 1) - 1, max(part.stop, 1)) for part in found))

    def _cells(self, box: Box, positions: Box) -> Box:
        """Those of x that a box of the result needs."""
        cells = (*box[:2], *map(cells_under, self.problem.window, positions[2:]))
        if not self.problem.backward:
            return cells
        return tuple(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(cells, box))

    def _measure(self, slab: Shape) -> tuple[float, float]:
        """The most scratch that a slab of this shape needs, and the elements that all slabs move."""
        problem, positions = self.problem, slab
        if problem.backward:
            lengths = (
                min(ceil_div(n + axis.span - 1, axis.stride), axis.positions)
                for axis, n in zip(problem.window, slab[2:])
            )
            positions = (*slab[:2], *lengths)
        cells = (*slab[:2], *map(_most_cells, problem.window, positions[2:]))
        if problem.backward:
            wider = (min(n + 2 * axis.stride, axis.size) for axis, n in zip(problem.window, cells[2:]))
            cells = slab if self._is_average else (*slab[:2], *wider)
        counts = [prod(cells), *(prod(cells[:a]) * prod(positions[a:]) for a in self._axes)]
        size = self._total.itemsize if self._is_average else self.tensors["x"].dtype.itemsize
        size = (
            max(size, self._total.itemsize)
            if problem.backward
            else size + self._index.itemsize * ("indices" in self.tensors)
        )
        between = counts[1:-1]
        scratch = size * min(len(between), 2) * max(between, default=0)
        if problem.backward and not self._is_average:
            scratch += sum(n * self._argmax_type(axis).itemsize for n, axis in zip(counts[1:], self._axes.values()))
        if any(axis.taps > SHORTEST_PIECE for axis in problem.window):
            scratch += 4 * (size + self._index.itemsize) * max(counts) // SHORTEST_PIECE
        return scratch, sum(counts) * prod(map(ceil_div, self.result.shape, slab))

    def slab(self) -> Shape | None:
        """Cuts whichever axis saves the most scratch for the work that it adds, until a slab fits."""
        shape = slab = self.result.shape
        inner = slowest_first(self.result.strides)[0][-1]

        def merit(a: int, cut: Shape) -> float:
            scratch, moved = self._measure(cut)
            return scratch * moved * (1 + (64 if a == inner else 1) / cut[a])

        while self._measure(slab)[0] > MOST_BYTES:
            cuts = [(a, (*slab[:a], _shorter(shape[a], n), *slab[a + 1 :])) for a, n in enumerate(slab) if n > 1]
            if not cuts:
                return None
            slab = min(cuts, key=lambda cut: merit(*cut))[1]
            if prod(map(ceil_div, shape, slab)) * len(self._axes) * len(self.tensors) > _MOST_PASSES:
                return None
        return slab

    def _scratch(self, name: str, dtype: DType, box: Box) -> Tensor:
        """Laid out as the pooled array is, so that only the pass that meets x may have to transpose."""
        order = slowest_first(self.tensors["dy" if self.problem.backward else "y"].strides)[0]
        held = dense(name, dtype, tuple(map(len, box)), order)
        return replace(held, offset=-held.cut(box).offset, is_scratch=True)

    def plans(self, box: Box) -> Iterator[Plan]:
        positions = self._positions(box)
        if not self.problem.backward:
            yield from self._forward(box, positions)
            return
        argmax: dict[int, Tensor] = {}
        if not self._is_average:
            yield from self._forward(box, positions, argmax)
        yield from self._backward(box, positions, argmax)

    def _divisor(self, axis: Axis, is_last: bool) -> int | range:
        """Where every window has the same, it is used once, so that a mean of integers is exact."""
        divisor = shared_divisor(self.problem) if self._is_average else 1
        return counted_cells(axis, self.problem.count_padding) if divisor is None else divisor if is_last else 1

    def _plane_steps(self, along: int, is_first: bool) -> Shape:
        """Each pass adds its own axis to the flat indices, and the first also those that have no pass."""
        steps = (0, 0, *dense_strides(sizes(self.problem.window), range(len(self.problem.window))))
        return tuple(step * (a == along or (is_first and a not in self._axes)) for a, step in enumerate(steps))

    def _forward(self, wanted: Box, positions: Box, argmax: dict[int, Tensor] | None = None) -> Iterator[Plan]:
        """Given `argmax`, it gives no result, and leaves there the cell of its own axis that each pass picked."""
        problem, box = self.problem, list(self._cells(wanted, positions))
        source, carried, fill = self.tensors["x"], None, problem.fill
        value = self._total if self._is_average else source.dtype
        for nth, (a, axis) in enumerate(self._axes.items()):
            box[a], is_last = positions[a], nth == len(self._axes) - 1
            result = self.tensors.get("y") if is_last else self._scratch(f"pass {nth % 2}", value, tuple(box))
            indices = self.tensors.get("indices")
            if argmax is not None:
                indices = argmax[a] = self._scratch(f"argmax {nth}", self._argmax_type(axis), tuple(box))
            elif indices and not is_last:
                indices = self._scratch(f"indices {nth % 2}", self._index, tuple(box))
            scan = Scan(self.device, problem.reduction, axis, a, tuple(box), source, result, value, self._index)
            scan = replace(scan, indices=indices, fill=fill, divisor=self._divisor(axis, is_last))
            if argmax is not None:
                scan = replace(scan, plane_steps=tuple(int(b == a) for b in range(len(box))))
            elif indices:
                scan = replace(scan, source_indices=carried, plane_steps=self._plane_steps(a, is_first=not nth))
            yield holding(scan.plan(), result, indices)
            source, carried = result or source, indices
            fill = fill * axis.taps if fill and self._is_average else fill

    def _backward(self, cells: Box, positions: Box, argmax: dict[int, Tensor]) -> Iterator[Plan]:
        source, box = self.tensors["dy"], list(positions)
        for nth, (a, axis) in reversed(list(enumerate(self._axes.items()))):
            box[a] = cells[a]
            result = self._scratch(f"pass {(nth - 1) % 2}", self._total, tuple(box)) if nth else self.result
            ends = source, result, self._total, self._index
            if self._is_average:
                scan = Scan(self.device, Reduction.avg, axis, a, tuple(box), *ends, backward=True)
                plan = replace(scan, divisor=self._divisor(axis, not nth)).plan()
            else:
                plan = ScanBackward(self.device, axis, a, tuple(box), source, argmax[a], *ends[1:]).plan()
            yield holding(plan, result)
            source = result
