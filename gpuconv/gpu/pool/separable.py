"""Plans that take a pool one axis at a time, so that its cost does not grow with the window.

The last axis goes first, which leaves ties to the first element in C order, and a gradient goes the other way. In a
volume with a small window, one pass of a sliding-window kernel may take the last two axes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf, prod

import numpy as np

from gpuconv.geometry.boxes import Box, dense_strides, slowest_first
from gpuconv.geometry.dtypes import DType, accumulator
from gpuconv.geometry.problems import Pool, Reduction
from gpuconv.geometry.window import Axis, Shape, sizes, taps
from gpuconv.gpu.device import MOST_BLOCKS, Device
from gpuconv.gpu.plan import SCRATCH_BYTES, Plan
from gpuconv.gpu.pool import sliding
from gpuconv.gpu.pool.axes import UNIT_AXIS, Windows, counted_cells, is_identity, shared_divisor
from gpuconv.gpu.pool.lines import SHORTEST_PIECE, Chooser, holding
from gpuconv.gpu.pool.scan import Scan
from gpuconv.gpu.pool.scan_backward import ScanBackward
from gpuconv.gpu.pool.slabs import Slabs, equal_planes
from gpuconv.gpu.tensor import Tensor, Tensors, dense, index_type

# To a plane, since each takes time to plan. More scans are allowed only where nothing else would be done by then.
_MOST_SLIDING_SLABS, _USUAL_SCANS, _MOST_SCANS = 48, 2000, 60_000
_PLANNING_SECONDS = 2e-4  # of a scan
_SPARSEST = 1 << 12  # places on an axis, for each of its cells and windows
_CLEARING = 0.5  # of what a pass there and back costs
_SHORT = np.dtype(np.uint16)


def plans(problem: Pool, tensors: Tensors, device: Device, to_beat: float) -> Iterator[Plan]:
    """The best of the other plans takes `to_beat` seconds."""
    window, most_scans = problem.window, int(min(to_beat / _PLANNING_SECONDS, _MOST_SCANS))
    if any(max(axis.covered, axis.stride, axis.dilation) > _SPARSEST * (axis.size + axis.positions) for axis in window):
        return
    for slides in (False, True) if len(window) == 3 and min(taps(window)) > 1 else (False,):
        for partial_bytes in SCRATCH_BYTES // 2, inf:  # the first is a hope, which keeps long windows in few slabs
            plan = _Passes(problem, tensors, device, slides, partial_bytes, most_scans).plan()
            if not plan or any(launch.blocks > MOST_BLOCKS for launch in plan.launches):
                break
            if sum(plan.scratch.values()) <= SCRATCH_BYTES:
                yield plan
                break


@dataclass(frozen=True)
class _Passes:
    problem: Pool
    tensors: Tensors
    device: Device
    slides: bool  # whether the pass that meets x takes two axes
    partial_bytes: float  # the most that slabs leave room for, of long windows' partial results
    most_scans: int  # if the usual number is too few
    chooser: Chooser = field(default_factory=Chooser)

    def plan(self) -> Plan | None:
        if not (found := self._slabs()):
            return None
        slabs, shape = found
        steps = []
        for problem, tensors, loops in equal_planes(self.problem, self.tensors, shape[:2]):
            part, inside = replace(self, problem=problem, tensors=tensors), []
            cut = replace(slabs, problem=problem, result=part._result)
            for step in (step for slab in cut.boxes(shape) for step in part._steps(cut, slab)):
                if not step:
                    return None
                inside.append(step)
            steps.append(Plan("", ()).then(*inside).repeated(*loops))
        return Plan("pool scan" + ", by planes" * self.slides, ()).then(*steps)

    def _slabs(self) -> tuple[Slabs, Shape] | None:
        passes = (3,) * self.slides + tuple(self._axes)
        bounds = [scans // (len(passes) * len(self.tensors)) for scans in (_USUAL_SCANS, self.most_scans)]
        cuttable = 3 if self.slides else len(self._result.shape)
        ways = [Slabs(self.problem, self._result, passes, self._scratch_bytes)]
        if self.problem.backward and not self._is_average and not self.slides:
            ways.append(replace(ways[0], by_windows=passes[0], carry_bytes=self._total.itemsize + self._index.itemsize))

        def work(slabs: Slabs, shape: Shape) -> float:
            """Slabs of windows have to clear the result first."""
            return slabs.work(shape) + _CLEARING * self._result.size * bool(slabs.by_windows)

        for most in [_MOST_SLIDING_SLABS] if self.slides else bounds:
            if found := [(way, shape) for way in ways if (shape := way.shape(cuttable, most))]:
                return min(found, key=lambda pair: work(*pair))
        return None

    @cached_property
    def _has_partials(self) -> bool:
        return max(taps(self.problem.window)) > SHORTEST_PIECE

    @cached_property
    def _partial_limit(self) -> float:
        """Tiles give up speed to leave fewer partial results only where no slabs are small enough to hold them all."""
        is_cramped = self._has_partials and not replace(self, partial_bytes=inf)._slabs()
        return self.partial_bytes if is_cramped else inf

    @property
    def _result(self) -> Tensor:
        return self.tensors["dx" if self.problem.backward else "y"]

    @cached_property
    def _axes(self) -> dict[int, Axis]:
        """Those that need a scan, by their number in a tensor, last first."""
        axes = list(enumerate(self.problem.window[: 1 if self.slides else None], 2))[::-1]
        return {a: axis for a, axis in axes if not is_identity(axis)} or dict(axes[:1])

    @cached_property
    def _index(self) -> DType:
        tensors = self.tensors.values()
        axes = (2 * Windows(axis).magnitude + 64 * axis.dilation for axis in self.problem.window)
        return index_type(*(tensor.reach for tensor in tensors), *axes, prod(map(max, *(t.shape for t in tensors))))

    @property
    def _is_average(self) -> bool:
        return self.problem.reduction is Reduction.avg

    @cached_property
    def _total(self) -> DType:
        return accumulator(self.problem.dtype or self._result.dtype)

    @property
    def _value(self) -> DType:
        """What a forward pass leaves for the next."""
        return self._total if self._is_average else self.tensors["x"].dtype

    def _argmax_type(self, cells: int) -> DType:
        return _SHORT if cells <= 1 << 16 else self._index

    def _carried_type(self, a: int) -> DType:
        """Of the indices that a pass leaves. They count only the axes from its own on, unless one has no pass."""
        first = next((b for b in range(2, a) if b not in self._axes), a)
        return self._argmax_type(prod(sizes(self.problem.window)[first - 2 :]))

    def _scratch_bytes(self, counts: Shape) -> int:
        """Passes take turns with two buffers, and a maximum's gradient keeps what each scan picked."""
        size = self._value.itemsize + self._index.itemsize * ("indices" in self.tensors)
        size, between = max(size, self._total.itemsize * self.problem.backward), counts[1:-1]
        total = size * min(len(between), 2) * max(between, default=0)
        if self.problem.backward and not self._is_average:
            total += sum(
                n * self._argmax_type(axis.size).itemsize
                for n, axis in zip(counts[1 + self.slides :], self._axes.values())
            )
        if self._has_partials:
            # Partial results. This is at least four times too much for a window that is most of a slab's cells.
            total += int(min(4 * (size + self._index.itemsize) * max(counts) // SHORTEST_PIECE, self.partial_bytes))
        return total

    def _scratch(self, name: str, dtype: DType, box: Box) -> Tensor:
        """Laid out as the pooled array is, so that only the pass that meets x may have to transpose."""
        order = slowest_first(self.tensors["dy" if self.problem.backward else "y"].strides)[0]
        held = dense(name, dtype, tuple(map(len, box)), order)
        return replace(held, offset=-held.cut(box).offset, is_scratch=True)

    def _steps(self, slabs: Slabs, slab: Box) -> Iterator[Plan | None]:
        cells, positions = slabs.needed(slab)
        argmax: dict[int, Tensor] = {}
        if not (self.problem.backward and self._is_average):
            yield from self._forward(cells, positions, argmax)
        if self.problem.backward:
            yield from self._backward(slab, positions, argmax, slabs.by_windows)

    def _divisor(self, is_last: bool) -> int | None:
        """Where every window has the same, it is used once, so that a mean of integers is exact."""
        divisor = shared_divisor(self.problem) if self._is_average else 1
        return divisor if is_last or divisor is None else 1

    def _scan(self, a: int, box: Box, source: Tensor, result: Tensor | None, is_last: bool) -> Scan:
        axis, problem = self._axes[a], self.problem
        divisor = self._divisor(is_last) or counted_cells(axis, problem.count_padding)
        return Scan(
            self.device,
            self.chooser,
            problem.reduction,
            axis,
            a,
            box,
            source,
            result,
            self._value,
            self._index,
            divisor=divisor,
            partial_bytes=self._partial_limit,
        )

    def _slide(self, box: Box, **tensors: Tensor | None) -> Plan | None:
        """The last two axes of the planes in `box`."""
        planes, backward = box[:3], "dx" in tensors
        batch, channels, frames = map(len, planes)
        window = replace(UNIT_AXIS, size=frames, positions=frames), *self.problem.window[1:]
        problem = replace(self.problem, backward=backward, batch=batch, channels=channels, window=window)
        problem = replace(problem, divisor=self._divisor(backward))
        found = sliding.plans(problem, {role: t.cut(planes) for role, t in tensors.items() if t}, self.device)
        best = min(found, key=lambda plan: plan.seconds, default=None)
        return best and holding(best, *tensors.values())

    def _forward(self, cells: Box, positions: Box, argmax: dict[int, Tensor]) -> Iterator[Plan | None]:
        """For a gradient it gives no result, and leaves in `argmax` the cell of its own axis that each scan picked."""
        problem, final = self.problem, self.tensors.get("indices")
        plane_steps = (0, 0, *dense_strides(sizes(problem.window), range(len(problem.window))))
        source, carried = self.tensors["x"], None

        def between(nth: int, box: Box, index: DType) -> tuple[Tensor, Tensor | None]:
            indices = self._scratch(f"indices {nth % 2}", index, box) if final else None
            return self._scratch(f"pass {nth % 2}", self._value, box), indices

        if self.slides:
            source, carried = between(0, (*cells[:3], *positions[3:]), self._index)
            yield self._slide(cells, x=self.tensors["x"], y=source, indices=carried)
        for nth, (a, axis) in enumerate(self._axes.items(), self.slides):
            box, is_last = (*cells[:a], *positions[a:]), a == min(self._axes)
            result, indices = (self.tensors.get("y"), final) if is_last else between(nth, box, self._carried_type(a))
            scan = self._scan(a, box, source, result, is_last)
            if problem.backward:
                indices = argmax[a] = self._scratch(f"argmax {nth}", self._argmax_type(axis.size), box)
                scan = replace(scan, plane_steps=tuple(int(b == a) for b in range(len(box))))
            elif self.slides:  # its indices are whole, but start at the slab's first frame
                scan = replace(scan, first_index=cells[2].start * plane_steps[2])
            elif final:  # each pass adds its own axis, and the first also those that have no pass
                steps = (step * (b == a or not (nth or b in self._axes)) for b, step in enumerate(plane_steps))
                scan = replace(scan, plane_steps=tuple(steps))
            # A sum of padding is that of all the fills in it.
            fill = (
                problem.fill * prod(taps(problem.window)[a - 1 :])
                if problem.fill and self._is_average
                else problem.fill
            )
            yield holding(replace(scan, source_indices=carried, indices=indices, fill=fill).plan(), result, indices)
            source, carried = result or source, final and indices

    def _backward(
        self, cells: Box, positions: Box, argmax: dict[int, Tensor], by_windows: int | None
    ) -> Iterator[Plan | None]:
        source = self.tensors["dy"]
        for nth, (a, axis) in reversed(list(enumerate(self._axes.items(), self.slides))):
            box = (*cells[:a], range(axis.size) if a == by_windows else cells[a], *positions[a + 1 :])
            result = self._scratch(f"pass {(nth - 1) % 2}", self._total, box) if nth else self._result
            if self._is_average:
                plan = replace(self._scan(a, box, source, result, not nth), backward=True).plan()
            else:
                scan = ScanBackward(
                    self.device, self.chooser, axis, a, box, source, argmax[a], result, self._total, self._index
                )
                plan = scan.continuing(positions[a]) if a == by_windows else scan.plan()
            yield holding(plan, result)
            source = result
        if self.slides:
            yield self._slide(cells, dy=source, x=self.tensors.get("x"), dx=self._result)
