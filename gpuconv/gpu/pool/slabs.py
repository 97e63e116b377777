"""Cuts a pool that goes in several passes into slabs of its result, so that what lies between them fits in scratch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product, starmap
from math import log, prod

from gpuconv.geometry.boxes import Box, equal_pieces, even_length, slowest_first
from gpuconv.geometry.problems import Pool, Reduction
from gpuconv.geometry.window import Axis, Shape, ceil_div, positions
from gpuconv.gpu.plan import SCRATCH_BYTES, Loop
from gpuconv.gpu.pool.axes import Windows, cells_under, padded_cells
from gpuconv.gpu.tensor import Tensor, Tensors

MOST_BYTES = SCRATCH_BYTES
_SHORT_ROW = 64  # elements, at which the ends of a slab's rows cost about as much as the rest


def _most_cells(axis: Axis, count: int) -> int:
    """Under so many adjacent windows."""
    ends = (len(cells_under(axis, range(first, first + count))) for first in (0, axis.positions - count))
    return min(max(len(padded_cells(axis, range(count))), *ends), axis.size)


def _shorter(extent: int, length: int) -> int:
    """Cuts an axis into one more piece, or a third more."""
    return even_length(extent, min(length - 1, ceil_div(extent, ceil_div(extent, length) * 4 // 3)))


def equal_planes(problem: Pool, tensors: Tensors, shape: Shape) -> Iterator[tuple[Pool, Tensors, list[Loop]]]:
    """Cuts the batch and the channels to at most `shape`, with one problem for all pieces of a size."""
    for runs in product(*map(equal_pieces, (problem.batch, problem.channels), shape)):
        planes = [first for first, _ in runs]
        loops = [
            Loop(range(count), {t.buffer: len(first) * t.strides[a] * t.dtype.itemsize for t in tensors.values()})
            for a, (first, count) in enumerate(runs)
            if count > 1
        ]
        cut = {role: t.cut(planes).moving(*(loop.shifts for loop in loops)) for role, t in tensors.items()}
        yield replace(problem, batch=len(planes[0]), channels=len(planes[1])), cut, loops


@dataclass(frozen=True)
class Slabs:
    """They cut the result. But along the axis `by_windows` a gradient's slabs cut the windows, and share cells.

    That suits the axis whose pass meets x, because the other passes then go over each of its windows only once.
    """

    problem: Pool
    result: Tensor
    passes: Sequence[int]  # after each, the axes from its number on are pooled
    scratch: Callable[[Shape], int]  # the bytes for so many elements before the first pass and after each
    by_windows: int | None = None
    carry_bytes: int = 0  # that each line along that axis hands to the next slab

    @cached_property
    def extents(self) -> Shape:
        counts = (*self.result.shape[:2], *positions(self.problem.window))
        return tuple(counts[a] if a == self.by_windows else n for a, n in enumerate(self.result.shape))

    def _cuts_cells(self, a: int) -> bool:
        return self.problem.backward and a != self.by_windows

    def needed(self, slab: Box) -> tuple[Box, Box]:
        """The cells and the windows that a slab's passes go over."""

        def along(a: int, axis: Axis) -> tuple[range, range]:
            part = slab[a]
            if not self._cuts_cells(a):
                return cells_under(axis, part), part
            # Cells that no window covers still get their zeros from a pass, which needs a window to go over.
            found = Windows(axis).positions_over(part)
            found = found or range(max(found.stop, 1) - 1, max(found.stop, 1))
            cells = cells_under(axis, found)
            return range(min(cells.start, part.start), max(cells.stop, part.stop)), found

        cells, windows = zip(*starmap(along, enumerate(self.problem.window, 2)))
        return (*slab[:2], *cells), (*slab[:2], *windows)

    def _elements(self, slab: Shape) -> Shape:
        """Before the first pass and after each, wherever the slab lies."""

        def along(a: int, axis: Axis) -> tuple[int, int]:
            if not self._cuts_cells(a):
                return _most_cells(axis, slab[a]), slab[a]
            count = min(ceil_div(slab[a] + axis.span - 1, axis.stride), axis.positions)
            is_average = self.problem.reduction is Reduction.avg
            return slab[a] if is_average else min(_most_cells(axis, count) + 2 * axis.stride, axis.size), count

        cells, windows = zip(*starmap(along, enumerate(self.problem.window, 2)))
        found = prod(cells), *(prod(cells[: a - 2]) * prod(windows[a - 2 :]) for a in self.passes)
        return tuple(prod(slab[:2]) * count for count in found)

    def _unit(self, a: int) -> int:
        """Slabs of windows start on the same line, so that each line can hand a sum on to itself."""
        return min(Windows(self.problem.window[a - 2]).period, self.extents[a]) if a == self.by_windows else 1

    def _bytes(self, slab: Shape) -> int:
        counts, a = self._elements(slab), self.by_windows
        return self.scratch(counts) + (counts[1] // slab[a] * self._unit(a) * self.carry_bytes if a else 0)

    def work(self, slab: Shape) -> float:
        """The elements that all slabs' passes move."""
        inner = slowest_first(self.result.strides)[0][-1]
        ends = prod(1 + (_SHORT_ROW if a == inner else 0.1) / n for a, n in enumerate(slab))
        return sum(self._elements(slab)) * ends * prod(self.extents) / prod(slab)

    def shape(self, cuttable: int, most: int) -> Shape | None:
        """Of at most `most` slabs to a plane, cut along the first few axes. None if there is no such shape.

        Each cut takes the axis that saves the most scratch for the work that it adds.
        """
        slab, units = self.extents, list(map(self._unit, range(cuttable)))

        def shortened(a: int) -> Shape:
            length = _shorter(ceil_div(self.extents[a], units[a]), ceil_div(slab[a], units[a]))
            return *slab[:a], length * units[a], *slab[a + 1 :]

        while (room := self._bytes(slab)) > MOST_BYTES:
            work, cuts = self.work(slab), [shortened(a) for a, unit in enumerate(units) if slab[a] > unit]
            cuts = [cut for cut in cuts if prod(map(ceil_div, self.extents[2:], cut[2:])) <= most]
            if not cuts:
                return None
            slab = min(cuts, key=lambda cut: log(self.work(cut) / work) / max(log(room / self._bytes(cut)), 1e-3))
        return slab

    def boxes(self, shape: Shape) -> Iterator[Box]:
        """Those that share cells come one after another."""
        cuts = [[range(extent)[i : i + n] for i in range(0, extent, n)] for extent, n in zip(self.extents, shape)]
        a = self.by_windows or len(cuts) - 1
        return ((*box[:a], last, *box[a:]) for *box, last in product(*cuts[:a], *cuts[a + 1 :], cuts[a]))
