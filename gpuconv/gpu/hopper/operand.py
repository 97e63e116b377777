"""A matrix as TMA reads it: the planning side of kernels/hopper/tma_tile.cuh."""

from dataclasses import dataclass, replace
from typing import Any

from gpuconv.geometry.window import Padding, Shape, round_up
from gpuconv.gpu.common.blocking import Unaddressable
from gpuconv.gpu.common.matrix import Dimension, IndexOrder, Matrix, Steps
from gpuconv.gpu.tensor import WIDEST_ACCESS
from gpuconv.gpu.tensor_map import Element, Positions, TensorMap

LINE_BYTES = (128, 64)
_LONGEST_STEP = 8


def require(condition: object) -> None:
    if not condition:
        raise Unaddressable


def line_bytes(channels: Dimension, itemsize: int, *, exact: bool) -> int:
    """Longer lines cost less for each byte, but pad more. `exact` lines must not pad at all."""
    used = channels.count * itemsize
    lengths = [length for length in LINE_BYTES if not (exact and used % length)]
    require(lengths)
    return min(lengths, key=lambda length: round_up(used, length) * (1 + 16 / length))


def pixel_runs(matrix: Matrix, depth: int) -> Matrix:
    """An NCHW y, disguised as 1x1 filters: each run of adjacent pixels stands for the channels of one group."""
    run, moves, ones = 1, list(matrix.columns.moves), (1,) * len(matrix.start)
    while moves and moves[0][1] == run:
        run *= moves.pop(0)[0]
    runs = matrix.columns.dimension.size // run
    # A step that ran past a run's end would multiply the next run's infinities by zeros.
    require(runs == 1 or (run % depth == 0 and moves[0][:2] == (runs, matrix.groups * matrix.group_stride)))
    return replace(
        matrix,
        tensor=replace(matrix.tensor, shape=(*matrix.tensor.shape[:2], *ones)),
        columns=Steps.evenly(Dimension.of(run, ones, plain_last=True), 1),
        groups=matrix.groups * runs,
    )


@dataclass(frozen=True)
class Operand:
    """Its columns are k. Channels are the dimension that is adjacent in memory, and lines are the other."""

    matrix: Matrix
    of_pixels: bool  # lines are (batch, position) rather than filters

    @property
    def along_k(self) -> bool:
        return self.matrix.columns.plain == 1

    @property
    def _channels(self) -> Steps:
        return self.matrix.columns if self.along_k else self.matrix.rows

    @property
    def _lines(self) -> Steps:
        return self.matrix.rows if self.along_k else self.matrix.columns

    def line_bytes(self, depth: int) -> int:
        """Along the rows, a line must not run from one tap into the next."""
        channels, itemsize = self._channels.dimension, self.matrix.dtype.itemsize
        if self.along_k:
            return depth * itemsize
        return line_bytes(channels, itemsize, exact=channels.order is not IndexOrder.plain)

    @property
    def _group_steps(self) -> tuple[int, int]:
        """In channels and in lines."""
        stride, line = self.matrix.group_stride, self._lines.plain
        if self.matrix.groups == 1:
            return 0, 0
        return (stride, 0) if self.of_pixels or stride < line or line <= 0 else (0, stride // line)

    @property
    def _tap_reaches(self) -> Shape:
        return tuple((taps - 1) * step for taps, step in zip(self._channels.dimension.extents, self._channels.cells))

    @property
    def _lowest(self) -> Shape:
        return tuple(min(reach, 0) for reach in self._tap_reaches)

    def params(self) -> dict[str, Any]:
        return dict(zip(("group_channels", "group_lines"), self._group_steps), lowest=self._lowest)

    def _positions(self) -> Positions:
        matrix, counts = self.matrix, self._lines.dimension.extents
        steps = [step if count > 1 else 1 for step, count in zip(self._lines.cells, counts)]
        lower = [start + low for start, low in zip(matrix.start, self._lowest)]
        ends = zip(lower, counts, steps, matrix.tensor.shape[2:])
        upper = [first + (count - 1) * step - (size - 1) for first, count, step, size in ends]
        # The axes share 16 bits for each corner, and 16 for the tap.
        limit = 1 << 16 // len(counts)
        require(all(-limit <= 2 * corner < limit for corner in lower + upper) and max(steps) <= _LONGEST_STEP)
        require(max(map(abs, self._tap_reaches)) < limit - 1)
        return Positions(*(tuple(reversed(values)) for values in (lower, upper, steps)))

    def tensor_map(self, element: Element, rows: int, depth: int, offset: int = 0) -> TensorMap:
        """For tiles of rows x depth, of the matrix that lies `offset` elements after this one."""
        matrix, tensor, itemsize = self.matrix, self.matrix.tensor, element.itemsize
        channels, lines = self._channels.dimension, self._lines.dimension
        require(set(matrix.modes) <= {Padding.zeros} and not matrix.slides)
        require(self._channels.plain == 1 and channels.order is not IndexOrder.plain_first)
        require(lines.order is not (IndexOrder.plain_last if self.of_pixels else IndexOrder.plain_first))
        group_channels, group_lines = self._group_steps
        require(matrix.groups == 1 or max(group_channels, group_lines) > 0)
        sizes = (
            (matrix.groups - 1) * group_channels + channels.count,
            *reversed(tensor.shape[2:]),
            (matrix.groups - 1) * group_lines + lines.count,
        )
        strides, covered = [], round_up(sizes[0] * itemsize, WIDEST_ACCESS)
        for size, step in zip(sizes[1:], (*reversed(tensor.strides[2:]), self._lines.plain)):
            strides.append(step * itemsize if size > 1 else covered)
            require(covered <= strides[-1] < 1 << 40)
            covered = strides[-1] * size
        start = (tensor.offset + offset) * itemsize
        require(not any(x % WIDEST_ACCESS for x in (tensor.alignment, start, group_channels * itemsize, *strides)))
        require(max(sizes) < 2**31 - 2**16)
        line = self.line_bytes(depth)
        box = line // itemsize, rows if self.along_k else depth
        positions = self._positions() if self.of_pixels else None
        return TensorMap(tensor.buffer, start, element, sizes, tuple(strides), *box, line, positions)
