"""Runs a contraction in pieces, so that long sums stay accurate, the device stays full and scratch stays bounded."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Protocol

from gpuconv.geometry.boxes import Box, boxes
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Shape, ceil_div, round_up
from gpuconv.gpu.common.contraction import Contraction
from gpuconv.gpu.common.copy import copy
from gpuconv.gpu.common.destination import Partials
from gpuconv.gpu.common.matrix import Matrix
from gpuconv.gpu.common.split_k import PARTIAL_BYTES, split_k_reduce
from gpuconv.gpu.device import MOST_BLOCKS, Device
from gpuconv.gpu.plan import Launch, Plan
from gpuconv.gpu.tensor import WIDEST_ACCESS

COLUMN_BYTES = 96 << 20
# Each piece takes launches of its own, and time to plan. Huge filters would need thousands, and have gpu/fir.
_MOST_COLUMN_PIECES, _MOST_PARTIAL_PIECES, _MANY_SLICES = 256, 32, 8
_FEW_CHANNELS = 8
_SMALLEST_TILE = 16  # rows or columns that a block takes


class Unaddressable(Exception):
    """An engine cannot read the matrix, as when no tensor map describes it."""


class Engine(Protocol):
    """A kernel that computes contractions, with its choices made."""

    @property
    def label(self) -> str: ...

    def slice_k(self, c: Contraction, split_k: bool) -> int:
        """The K of one split-K slice: as long as stays accurate, or with `split_k` as finishes soonest."""

    def launch(self, c: Contraction, slice_k: int, partials: Partials | None) -> Launch: ...


def is_narrow(problem: Conv) -> bool:
    """Whether a group has too few filters or channels to fill a GEMM's tiles."""
    return min(problem.filters, problem.channels) <= _FEW_CHANNELS


def _all(shape: Shape) -> Box:
    return tuple(map(range, shape))


def _windows_are_b(c: Contraction) -> bool:
    """Which operand is the im2col matrix."""
    return c.to.problem.direction is Pass.backward_weight


def lowered(c: Contraction) -> Contraction:
    """The same contraction, reading its windows from a matrix in scratch."""
    source, dtype = c.b if _windows_are_b(c) else c.a, c.to.problem.dtype
    lines = source if source.along_columns else source.transposed
    pitch = round_up(lines.columns.dimension.size, WIDEST_ACCESS // dtype.itemsize)
    if lines.columns.dimension.size < WIDEST_ACCESS:
        pitch = lines.columns.dimension.size
    packed = Matrix.packed("columns", dtype, lines, pitch)
    packed = packed if source.along_columns else packed.transposed
    return replace(c, b=packed) if _windows_are_b(c) else replace(c, a=packed)


def _result_boxes(c: Contraction, most_elements: int) -> Iterator[tuple[range, Box, Box]]:
    """Boxes of groups, rows and columns that cut the windows' dimension before the other."""
    m, n = c.to.m.shape, c.to.n.shape
    for groups, *rest in boxes((c.groups, *(n + m if _windows_are_b(c) else m + n)), most_elements):
        outer, inner = tuple(rest[: len(m)]), tuple(rest[len(m) :])
        yield (groups, inner, outer) if _windows_are_b(c) else (groups, outer, inner)


def in_blocks(c: Contraction, engine: Engine, device: Device, *, split_k: bool, im2col: bool = False) -> Plan | None:
    """For each box of the result: a launch for each box of K, then one that adds up the slices, if several.

    None if there would be too many.
    """
    to, everything = c.to, (range(c.groups), _all(c.to.m.shape), _all(c.to.n.shape))
    most_elements, k_boxes = to.out.size, [_all(c.k.shape)]
    if im2col:
        # Half the budget is left for padding lines to whole vectors.
        room = COLUMN_BYTES // 2 // to.problem.dtype.itemsize
        windows, other = (to.n, to.m) if _windows_are_b(c) else (to.m, to.n)
        # A long sum leaves room for the partial sums of only a few windows, whose chunks can then be longer.
        summable = PARTIAL_BYTES // (WIDEST_ACCESS * c.slices(engine.slice_k(c, False)) * other.size)
        most_k = min(c.k.size, room // min(c.groups * windows.size, 1024, max(summable, 1)))
        most_elements, k_boxes = room // most_k * other.size, list(boxes(c.k.shape, most_k))
        if len(k_boxes) * ceil_div(to.out.size, most_elements) > _MOST_COLUMN_PIECES:
            return None
    parts = [c.cut(*everything, box) for box in k_boxes] if len(k_boxes) > 1 else [c]
    slice_k = engine.slice_k(parts[0], split_k and len(parts) == 1)
    first_slices = [0, *accumulate(part.slices(slice_k) for part in parts)]
    slices = first_slices.pop()
    if slices > 1 and Partials.of(to, slices).nbytes > PARTIAL_BYTES:
        most_elements = min(most_elements, PARTIAL_BYTES // (slices * to.accumulator_type.itemsize))
        # Lines are padded to whole vectors. The first box is the largest.
        while (
            most_elements > 1
            and Partials.of(to.cut(*next(_result_boxes(c, most_elements))), slices).nbytes > PARTIAL_BYTES
        ):
            most_elements //= 2
        if is_narrow(to.problem) and slices > _MANY_SLICES and to.out.size > _MOST_PARTIAL_PIECES * most_elements:
            return None
    if c.groups * ceil_div(to.m.size, _SMALLEST_TILE) * ceil_div(to.n.size, _SMALLEST_TILE) > MOST_BLOCKS:
        most_elements = min(most_elements, MOST_BLOCKS)

    plans = []
    whole = most_elements >= to.out.size
    for box in [everything] if whole else _result_boxes(c, most_elements):
        destination = to if whole else to.cut(*box)
        partials = Partials.of(destination, slices) if slices > 1 else None
        for k_box, part, first_slice in zip(k_boxes, parts, first_slices):
            piece = part if whole else c.cut(*box, k_box)
            if im2col:
                source, piece = piece, lowered(piece)
                original, packed = (source.b, piece.b) if _windows_are_b(c) else (source.a, piece.a)
                plans.append(Plan("", (copy(original, packed, device),), {"columns": packed.tensor.nbytes}))
            plans.append(Plan("", (engine.launch(piece, slice_k, partials and partials.starting_at(first_slice)),)))
        if partials:
            finish = split_k_reduce(destination, partials.matrix, slices, partials.params["slice"], device)
            plans.append(Plan("", (finish,), {partials.BUFFER: partials.nbytes}))
    return Plan(engine.label, ()).then(*plans)
