"""Runs a contraction in pieces, so that long sums stay accurate, the device stays full and scratch stays bounded."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, product
from math import prod
from typing import Protocol

from gpuconv.geometry.boxes import Box, box_shape, equal_pieces, pieces
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Shape, ceil_div, round_up
from gpuconv.gpu.common.contraction import Contraction
from gpuconv.gpu.common.copy import copy
from gpuconv.gpu.common.destination import Partials
from gpuconv.gpu.common.matrix import Matrix
from gpuconv.gpu.common.split_k import PARTIAL_BYTES, split_k_reduce
from gpuconv.gpu.device import MOST_BLOCKS, Device
from gpuconv.gpu.plan import Launch, Loop, Plan
from gpuconv.gpu.tensor import WIDEST_ACCESS

COLUMN_BYTES = 96 << 20
# Each piece takes launches of its own. Huge filters would need thousands, and have gpu/fir.
_MOST_COLUMN_PIECES, _MOST_PARTIAL_PIECES, _MANY_SLICES = 256, 32, 8
# Beyond this, one box's plan slides through space, and its parameters are packed anew for every launch.
MOST_PLANNED_BOXES = 256
_MOST_MAPPED_BOXES = 1024  # for TMA, whose tensor maps cannot slide
_FEW_CHANNELS, _LONG_FILTER = 8, 32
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


def is_long(problem: Conv) -> bool:
    return any(axis.taps >= _LONG_FILTER for axis in problem.window)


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


def _result_shape(c: Contraction, most_elements: int) -> Shape:
    """Of boxes of groups, rows and columns that cut the windows' dimension before the other."""
    m, n = c.to.m.shape, c.to.n.shape
    if not _windows_are_b(c):
        return box_shape((c.groups, *m, *n), most_elements)
    groups, *rest = box_shape((c.groups, *n, *m), most_elements)
    return groups, *rest[len(n) :], *rest[: len(n)]


def _apart(c: Contraction, box: Box) -> tuple[range, Box, Box]:
    rank = len(c.to.m.shape)
    return box[0], box[1 : 1 + rank], box[1 + rank :]


def _plain_shifts(c: Contraction) -> dict[int, dict[str, int]]:
    """For the groups and the plain coordinates of a box: the bytes by which one step moves in each buffer."""
    written = [matrix for matrix in (c.to.out, c.to.bias, c.to.residual) if matrix]
    places = _apart(c, tuple(map(range, range(1 + 2 * len(c.to.m.shape)))))
    rows, columns = (len(side.apart(box)[0]) for side, box in zip((c.to.m, c.to.n), places[1:]))
    steps = {
        0: [(x, x.group_stride) for x in (c.a, c.b, *written)],
        rows: [(x, x.rows.plain) for x in (c.a, *written)],
        columns: [(c.b, c.b.rows.plain), *((x, x.columns.plain) for x in written)],
    }
    return {place: {x.tensor.buffer: step * x.dtype.itemsize for x, step in each} for place, each in steps.items()}


def _looping(c: Contraction, box: Box, repeats: Shape) -> tuple[Contraction, list[Loop]]:
    """The loops that repeat a box along each coordinate, and the contraction as their launches see it."""
    loops = []
    for place, count in enumerate(repeats):
        if count == 1:
            continue
        if shifts := _plain_shifts(c).get(place):
            loop = Loop(range(count), {buffer: len(box[place]) * step for buffer, step in shifts.items()})
            c = c.moving(loop.shifts)
        else:
            loop = Loop(range(count), {}, slides=True)
            _, m, n = _apart(c, tuple(part if other == place else range(0) for other, part in enumerate(box)))
            c = c.sliding(loop, *(tuple(map(len, side.apart(part)[1])) for side, part in ((c.to.m, m), (c.to.n, n))))
        loops.append(loop)
    return c, loops


@dataclass(frozen=True)
class Blocks:
    """For each box of the result: a launch for each box of K, then one that adds up the slices, if several."""

    c: Contraction
    engine: Engine
    device: Device
    im2col: bool
    shape: Shape  # of a box of the result
    k_boxes: Sequence[Box]
    first_slices: Sequence[int]  # of each box of K, and then the number of slices
    slice_k: int
    share: int  # contractions that are planned along with this one

    @property
    def _extents(self) -> Shape:
        return self.c.groups, *self.c.to.m.shape, *self.c.to.n.shape

    @property
    def count(self) -> int:
        """Of the pieces, each with one box of K."""
        return prod(map(ceil_div, self._extents, self.shape)) * len(self.k_boxes)

    def _box(self, box: Box, repeats: Shape = (), k_boxes: int | None = None) -> Plan:
        """The first of so many equal boxes along each coordinate. With only the first few boxes of K, if asked."""
        (c, loops), slices, plans = _looping(self.c, box, repeats), self.first_slices[-1], []
        for k_box, first_slice in zip(self.k_boxes[:k_boxes], self.first_slices):
            piece = c if self.count == 1 else c.cut(*_apart(c, box), k_box)
            partials = Partials.of(piece.to, slices) if slices > 1 else None
            if self.im2col:
                source, piece = piece, lowered(piece)
                original, packed = (source.b, piece.b) if _windows_are_b(c) else (source.a, piece.a)
                plans.append(Plan("", (copy(original, packed, self.device),), {"columns": packed.tensor.nbytes}))
            launch = self.engine.launch(piece, self.slice_k, partials and partials.starting_at(first_slice))
            plans.append(Plan("", (launch,)))
        if k_boxes:
            plans = [Plan("", ()).then(*plans).repeated(Loop(range(len(self.k_boxes) // k_boxes), {}))]
        if partials:
            finish = split_k_reduce(piece.to, partials.matrix, slices, partials.params["slice"], self.device)
            plans.append(Plan("", (finish,), {partials.BUFFER: partials.nbytes}))
        return Plan(self.engine.label, ()).then(*plans).repeated(*loops)

    def sketch(self) -> Plan:
        """The first piece in place of all, which cannot run."""
        return self._box(_all(self.shape), k_boxes=1).repeated(Loop(range(self.c.to.out.size // prod(self.shape)), {}))

    def plan(self) -> Plan:
        """Equal boxes take turns with the same launches, unless they are a few that differ in their cells."""
        if self.count == 1:
            return self._box(())
        plain, counts = _plain_shifts(self.c), list(map(ceil_div, self._extents, self.shape))
        unlike = self.share * prod(count for place, count in enumerate(counts) if place not in plain)
        if unlike > MOST_PLANNED_BOXES:
            try:
                return self._looping_over(range(len(counts)))
            except Unaddressable:
                if unlike > _MOST_MAPPED_BOXES:
                    raise
        return self._looping_over(plain)

    def _looping_over(self, places: Container[int]) -> Plan:
        cuts = [
            equal_pieces(extent, length) if place in places else [(part, 1) for part in pieces(extent, length)]
            for place, (extent, length) in enumerate(zip(self._extents, self.shape))
        ]
        first, *rest = (self._box(box, repeats) for box, repeats in (zip(*runs) for runs in product(*cuts)))
        return first.then(*rest)


def in_blocks(
    c: Contraction, engine: Engine, device: Device, *, split_k: bool, im2col: bool = False, share: int = 1
) -> Blocks | None:
    """None if there would be too many pieces, for one of `share` contractions."""
    to, most_elements, k_shape = c.to, c.to.out.size, c.k.shape
    if im2col:
        # Half the budget is left for padding lines to whole vectors.
        room = COLUMN_BYTES // 2 // to.problem.dtype.itemsize
        windows, other = (to.n, to.m) if _windows_are_b(c) else (to.m, to.n)
        # A long sum leaves room for the partial sums of only a few windows, whose chunks can then be longer.
        summable = PARTIAL_BYTES // (WIDEST_ACCESS * c.slices(engine.slice_k(c, False)) * other.size)
        most_k = min(c.k.size, room // min(c.groups * windows.size, 1024, max(summable, 1)))
        most_elements, k_shape = room // most_k * other.size, box_shape(c.k.shape, most_k)
        count = prod(map(ceil_div, c.k.shape, k_shape)) * ceil_div(to.out.size, most_elements)
        if count > max(1, _MOST_COLUMN_PIECES // share):
            return None
    k_boxes = list(product(*map(pieces, c.k.shape, k_shape)))
    first = c.cut(range(c.groups), _all(to.m.shape), _all(to.n.shape), k_boxes[0]) if len(k_boxes) > 1 else c
    slice_k = engine.slice_k(first, split_k and len(k_boxes) == 1)
    first_slices = [0, *accumulate(ceil_div(prod(map(len, box)), slice_k) for box in k_boxes)]
    slices = first_slices[-1]
    if slices > 1 and Partials.of(to, slices).nbytes > PARTIAL_BYTES:
        most_elements = min(most_elements, PARTIAL_BYTES // (slices * to.accumulator_type.itemsize))
        # Lines are padded to whole vectors. The first box is the largest.
        while (
            most_elements > 1
            and Partials.of(to.cut(*_apart(c, _all(_result_shape(c, most_elements)))), slices).nbytes > PARTIAL_BYTES
        ):
            most_elements //= 2
        if is_narrow(to.problem) and slices > _MANY_SLICES and to.out.size > _MOST_PARTIAL_PIECES * most_elements:
            return None
    if c.groups * ceil_div(to.m.size, _SMALLEST_TILE) * ceil_div(to.n.size, _SMALLEST_TILE) > MOST_BLOCKS:
        most_elements = min(most_elements, MOST_BLOCKS)
    return Blocks(c, engine, device, im2col, _result_shape(c, most_elements), k_boxes, first_slices, slice_k, share)
