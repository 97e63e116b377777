"""Cuts a pool that goes in several passes into slabs of its result, so that what lies between them fits in scratch."""

from collections.abc import Callable, Sequence
from math import log, prod

from gpuconv.geometry.boxes import Box, even_length, slowest_first
from gpuconv.geometry.problems import Pool, Reduction
from gpuconv.geometry.window import Axis, Shape, ceil_div
from gpuconv.gpu.plan import SCRATCH_BYTES
from gpuconv.gpu.pool.axes import Windows, cells_under, padded_cells
from gpuconv.gpu.tensor import Tensor

MOST_BYTES = SCRATCH_BYTES
_SHORT_ROW = 64  # elements, at which the ends of a slab's rows cost about as much as the rest


def needed(problem: Pool, slab: Box) -> tuple[Box, Box]:
    """The cells and the windows that a slab's passes go over."""
    positions = slab
    if problem.backward:
        # Cells that no window covers still get their zeros from a pass, which needs a window to go over.
        found = (Windows(axis).positions_over(part) for axis, part in zip(problem.window, slab[2:]))
        positions = (*slab[:2], *(part or range(max(part.stop, 1) - 1, max(part.stop, 1)) for part in found))
    cells = (*slab[:2], *map(cells_under, problem.window, positions[2:]))
    if problem.backward:
        cells = tuple(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(cells, slab))
    return cells, positions


def _most_cells(axis: Axis, positions: int) -> int:
    """Under so many adjacent windows."""
    ends = (len(cells_under(axis, range(first, first + positions))) for first in (0, axis.positions - positions))
    return min(max(len(padded_cells(axis, range(positions))), *ends), axis.size)


def _most_needed(problem: Pool, slab: Shape) -> tuple[Shape, Shape]:
    """The extents of `needed`, wherever the slab lies."""
    planes, pairs = slab[:2], list(zip(problem.window, slab[2:]))
    if not problem.backward:
        return (*planes, *(_most_cells(axis, n) for axis, n in pairs)), slab
    pairs = [(axis, min(ceil_div(n + axis.span - 1, axis.stride), axis.positions)) for axis, n in pairs]
    cells = (*planes, *(min(_most_cells(axis, n) + 2 * axis.stride, axis.size) for axis, n in pairs))
    return slab if problem.reduction is Reduction.avg else cells, (*planes, *(n for _, n in pairs))


def _shorter(extent: int, length: int) -> int:
    """Cuts an axis into one more piece, or a third more."""
    return even_length(extent, min(length - 1, ceil_div(extent, ceil_div(extent, length) * 4 // 3)))


def slab_shape(
    problem: Pool, result: Tensor, passes: Sequence[int], scratch: Callable[[Shape], int], cuttable: int, most: int
) -> Shape | None:
    """Of at most `most` slabs, cut along the first few axes. None if there is no such shape.

    After each pass, the axes from its number on are pooled. `scratch` gives the bytes for so many elements before the
    first pass and after each. Each cut takes the axis that saves the most scratch for the work that it adds.
    """
    shape = slab = result.shape
    inner = slowest_first(result.strides)[0][-1]

    def elements(slab: Shape) -> Shape:
        cells, positions = _most_needed(problem, slab)
        return prod(cells), *(prod(cells[:a]) * prod(positions[a:]) for a in passes)

    def measure(slab: Shape) -> tuple[float, float]:
        """The logarithms of the scratch, and of the elements that are moved for each of the result's."""
        counts = elements(slab)
        ends = prod(1 + (_SHORT_ROW if a == inner else 0.1) / n for a, n in enumerate(slab))
        return log(scratch(counts)), log(sum(counts) * ends / prod(slab))

    def cost(cut: Shape) -> float:
        (room, work), (less_room, more_work) = measure(slab), measure(cut)
        return (more_work - work) / max(room - less_room, 1e-3)

    while scratch(elements(slab)) > MOST_BYTES:
        cuts = [(*slab[:a], _shorter(shape[a], n), *slab[a + 1 :]) for a, n in enumerate(slab[:cuttable]) if n > 1]
        if not cuts:
            return None
        slab = min(cuts, key=cost)
        if prod(map(ceil_div, shape, slab)) > most:
            return None
    return slab
