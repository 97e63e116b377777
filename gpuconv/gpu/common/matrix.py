"""Arrays seen as matrices: the planning side of kernels/common/matrix.cuh."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, lru_cache
from itertools import islice, product
from math import gcd, prod
from operator import add, mul
from typing import Any

from gpuconv.geometry.boxes import Box, dense_strides
from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import Padding, Shape
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Loop, Stepped, Template
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor

SECTOR = 32  # bytes that device memory moves at a time


class IndexOrder(Enum):
    plain = auto()
    plain_first = auto()
    plain_last = auto()


@dataclass(frozen=True)
class Dimension:
    """Rows or columns, numbered by a plain coordinate (batch or channel) and one spatial coordinate for each axis."""

    order: IndexOrder
    count: int
    extents: Shape

    @staticmethod
    def of(count: int, extents: Shape, plain_last: bool) -> "Dimension":
        order = (
            IndexOrder.plain if prod(extents) == 1 else IndexOrder.plain_last if plain_last else IndexOrder.plain_first
        )
        return Dimension(order, count, extents)

    @cached_property
    def size(self) -> int:
        return self.count * prod(self.extents)

    @property
    def shape(self) -> Shape:
        return self.slowest_first(self.count, self.extents)

    def slowest_first(self, plain: Any, spatial: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*spatial, plain) if self.order is IndexOrder.plain_last else (plain, *spatial)

    def apart(self, coordinates: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
        """Undoes `slowest_first`."""
        return (
            (coordinates[-1], coordinates[:-1])
            if self.order is IndexOrder.plain_last
            else (coordinates[0], coordinates[1:])
        )

    def params(self) -> dict[str, Any]:
        return {"size": self.size, "count": self.count, "extent": self.extents}


@dataclass(frozen=True)
class Steps:
    """A dimension, and what one unit of each coordinate adds to the offset and to the cell of its axis."""

    dimension: Dimension
    plain: int
    strides: Shape
    cells: Shape

    @staticmethod
    def over(tensor: Tensor, dimension: Dimension, plain_axis: int, cells: Shape = ()) -> "Steps":
        cells = cells or (0,) * len(dimension.extents)
        strides = tuple(step * stride for step, stride in zip(cells, tensor.strides[2:]))
        return Steps(dimension, tensor.strides[plain_axis], strides, cells)

    @staticmethod
    def evenly(dimension: Dimension, step: int) -> "Steps":
        """Each row or column lies `step` after the one before."""
        coordinates = dimension.shape
        plain, strides = dimension.apart(dense_strides(coordinates, range(len(coordinates)), step))
        return Steps(dimension, plain, strides, (0,) * len(strides))

    @cached_property
    def moves(self) -> tuple[tuple[int, int, int | None], ...]:
        """The extent, stride and axis of each coordinate that varies, fastest first."""
        dimension = self.dimension
        spatial = tuple(zip(dimension.extents, self.strides, range(len(self.strides))))
        coordinates = dimension.slowest_first((dimension.count, self.plain, None), spatial)
        return tuple(coordinate for coordinate in reversed(coordinates) if coordinate[0] > 1)

    def params(self) -> dict[str, Any]:
        # Counting past the end overflows into coordinates that never vary, which must not misalign the address.
        strides = [stride * (extent > 1) for stride, extent in zip(self.strides, self.dimension.extents)]
        return {"plain": self.plain * (self.dimension.count > 1), "stride": strides, "cell": self.cells}


@lru_cache(maxsize=1024)
def _overfetch(moves: tuple[tuple[int, int, int | None], ...], itemsize: int) -> float:
    steps = [[coordinate * stride for coordinate in range(min(extent, 32))] for extent, stride, _ in reversed(moves)]
    offsets = [sum(parts) * itemsize for parts in islice(product(*steps), 32)]
    return len({offset // SECTOR for offset in offsets}) * SECTOR / (len(offsets) * itemsize)


@dataclass(frozen=True)
class Matrix:
    """One matrix for each group, within `tensor`, whose axes after the first two are the spatial ones."""

    tensor: Tensor
    rows: Steps
    columns: Steps
    groups: int
    group_stride: int
    start: Shape  # the cells of element (0, 0)
    modes: tuple[Padding, ...] = ()  # what cells outside the tensor read; zeros by default
    read_along_columns: bool | None = None  # overrides `along_columns`
    slides: tuple[tuple[Loop, Shape], ...] = ()  # the cells that each turn of a loop adds to `start`

    @staticmethod
    def packed(buffer: str, dtype: DType, like: "Matrix", pitch: int) -> "Matrix":
        """A matrix of the same shape with nothing left out: each row is contiguous, and they lie `pitch` apart."""
        rows, rank = like.rows.dimension, len(like.start)
        tensor = Tensor(buffer, dtype, (like.groups * rows.size, pitch, *(1,) * rank), (pitch, 1, *(0,) * rank))
        sides = Steps.evenly(rows, pitch), Steps.evenly(like.columns.dimension, 1)
        return Matrix(replace(tensor, is_scratch=True), *sides, like.groups, rows.size * pitch, (0,) * rank)

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def size(self) -> int:
        return self.groups * self.rows.dimension.size * self.columns.dimension.size

    def dram_bytes(self, device: Device) -> float:
        """Of the elements that it touches, each counted once."""
        nbytes = min(self.size, self.tensor.size) * self.dtype.itemsize
        return device.spilled(nbytes) if self.tensor.is_scratch else nbytes

    @property
    def offset(self) -> int:
        return self.tensor.offset + self._distance(self.start)

    def _distance(self, cells: Shape) -> int:
        return sum(map(mul, cells, self.tensor.strides[2:]))

    @property
    def _slid_moves(self) -> list[tuple[int, int, None]]:
        """As `Steps.moves`, for the loops."""
        return [(len(loop.turns), self._distance(cells), None) for loop, cells in self.slides]

    @property
    def transposed(self) -> "Matrix":
        turned = None if self.read_along_columns is None else not self.read_along_columns
        return replace(self, rows=self.columns, columns=self.rows, read_along_columns=turned)

    @cached_property
    def _cell_ranges(self) -> list[tuple[int, int]]:
        ranges = []
        for axis, start in enumerate(self.start):
            ends = [(steps.dimension.extents[axis] - 1) * steps.cells[axis] for steps in (self.rows, self.columns)]
            ends += [loop.turns[-1] * cells[axis] for loop, cells in self.slides]
            ranges.append((start + sum(min(end, 0) for end in ends), start + sum(max(end, 0) for end in ends)))
        return ranges

    @cached_property
    def _leaves(self) -> list[bool]:
        return [low < 0 or high >= size for (low, high), size in zip(self._cell_ranges, self.tensor.shape[2:])]

    @property
    def leaves_tensor(self) -> bool:
        return any(self._leaves)

    @property
    def guarded(self) -> "Matrix":
        """The same, but kernels check its cells even if none lies outside."""
        return self if self.modes else replace(self, modes=(Padding.zeros,) * len(self.start))

    @property
    def type(self) -> Template:
        return Template("Matrix", (self.dtype, *(self.guarded if self.leaves_tensor else self).modes))

    @cached_property
    def reach(self) -> int:
        """A bound on every offset and cell that a kernel computes, in the padding too."""
        moves = [*self.rows.moves, *self.columns.moves, (self.groups, self.group_stride, None), *self._slid_moves]
        offsets = abs(self.offset) + sum((extent - 1) * abs(stride) for extent, stride, _ in moves)
        cells = [abs(cell) for pair in self._cell_ranges for cell in pair]
        padded = any(mode is not Padding.zeros for mode in self.modes)
        return max(offsets, *cells, *self.tensor.shape[2:], self.tensor.reach) * (2 if padded else 1)

    @cached_property
    def _periods(self) -> tuple[int, int]:
        return self._period(along_columns=False), self._period(along_columns=True)

    def _period(self, along_columns: bool) -> int:
        """What divides the length and the offset of every run of adjacent elements, real or padding."""
        along, across = (self.columns, self.rows) if along_columns else (self.rows, self.columns)
        run, moves = 1, list(along.moves)
        while moves and moves[0][1] == run and (moves[0][2] is None or not self._leaves[moves[0][2]]):
            run *= moves.pop(0)[0]
        steps = [stride for _, stride, _ in (*moves, *across.moves, *self._slid_moves)]
        steps += [self.group_stride] * (self.groups > 1)
        if self.modes:
            steps += [stride for stride, leaves in zip(self.tensor.strides[2:], self._leaves) if leaves]
        return gcd(run, self.offset, *steps)

    def vector(self, along_columns: bool, wanted: int = 0) -> int:
        """The most successive elements, up to `wanted` or one access, that are aligned and all real or all padding."""
        aligned = self.tensor.alignment // self.dtype.itemsize
        if wanted and self.tensor.alignment == WIDEST_ACCESS:
            aligned = wanted
        return gcd(aligned, wanted, self._periods[along_columns])

    def overfetch(self, along_columns: bool) -> float:
        """Bytes moved for each byte used, when a warp takes successive elements."""
        return _overfetch((self.columns if along_columns else self.rows).moves, self.dtype.itemsize)

    @cached_property
    def along_columns(self) -> bool:
        """Whether successive columns lie closer in memory than successive rows."""
        if self.read_along_columns is not None:
            return self.read_along_columns
        rank = [(max(self.overfetch(along), 1), -self.vector(along)) for along in (True, False)]
        return rank[0] <= rank[1]

    def cut(self, groups: range, rows: Box, columns: Box) -> "Matrix":
        """Each box has a range for every coordinate, slowest first. Not for packed matrices, which have no cells."""
        shift, start, sides = groups.start * self.group_stride, list(self.start), []
        for steps, box in ((self.rows, rows), (self.columns, columns)):
            plain, spatial = steps.dimension.apart(box)
            shift += plain.start * steps.plain
            for axis, part in enumerate(spatial):
                start[axis] += part.start * steps.cells[axis]
            dimension = replace(steps.dimension, count=len(plain), extents=tuple(map(len, spatial)))
            sides.append(replace(steps, dimension=dimension))
        tensor = replace(self.tensor, offset=self.tensor.offset + shift)
        return replace(self, tensor=tensor, rows=sides[0], columns=sides[1], groups=len(groups), start=tuple(start))

    def sliding(self, loop: Loop, rows: Shape, columns: Shape) -> "Matrix":
        """Each turn of the loop moves it by so much in the spatial coordinates of its rows and columns."""
        cells = tuple(map(add, map(mul, rows, self.rows.cells), map(mul, columns, self.columns.cells)))
        return replace(self, slides=(*self.slides, (loop, cells))) if any(cells) else self

    def params(self) -> dict[str, Any]:
        found = {
            "offset": self.offset,
            "group": self.group_stride,
            "row": self.rows.params(),
            "column": self.columns.params(),
            "start": self.start,
            "size": self.tensor.shape[2:],
            "stride": self.tensor.strides[2:],
        }
        if self.slides:
            found["offset"] = Stepped(self.offset, {loop: self._distance(cells) for loop, cells in self.slides})
            found["start"] = [
                Stepped(first, {loop: cells[axis] for loop, cells in self.slides})
                for axis, first in enumerate(self.start)
            ]
        return found


def whole(tensor: Tensor, channels_last: bool = True) -> Matrix:
    """A tensor (A, B, *spatial) with B as the columns and the rest as the rows, or else A as the rows."""
    (first, second, *sizes), ones = tensor.shape, (1,) * (len(tensor.shape) - 2)
    rows = Dimension.of(first, tuple(sizes) if channels_last else ones, plain_last=False)
    columns = Dimension.of(second, ones if channels_last else tuple(sizes), plain_last=False)
    sides = Steps.over(tensor, rows, 0, ones), Steps.over(tensor, columns, 1, ones)
    return Matrix(tensor, *sides, 1, 0, (0,) * len(ones))
