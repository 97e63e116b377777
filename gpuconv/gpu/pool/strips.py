"""A small fixed window as the sliding-window kernels see it, and what one thread's strip of it costs."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd, prod
from typing import NamedTuple

import numpy as np

from gpuconv.geometry.dtypes import FLOAT32, DType, accumulator, is_inexact
from gpuconv.geometry.problems import Pool, Reduction
from gpuconv.geometry.window import Axis, Padding, Shape, Window, ceil_div, taps
from gpuconv.gpu.pool.axes import UNIT_AXIS, counted_cells, is_identity, shared_divisor
from gpuconv.gpu.pool.layouts import with_rank
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor, Tensors

_MOST_TAPS, _LONGEST_SPAN, _LONGEST_STRIDE = 16, 64, 4  # on one axis
_MOST_CELLS = 169  # of a window; a scan is quicker for more
_MOST_DEEP_CELLS = 100, 125  # likewise over several frames, for an extreme and for an average
_MOST_COLOURS = 16
_MOST_REGISTERS, _MOST_INSTRUCTIONS = 150, 1500  # past these a strip spills, or compiles slowly


class Reach(NamedTuple):
    """Steps from `a` up to `b` touch an operand's cells from `a * scale + lead` up to `b * scale + trail`."""

    scale: int = 1
    lead: int = 0
    trail: int = 0


@dataclass(frozen=True)
class SlidingPool:
    """The problem with three spatial axes. Steps are as in strips.cuh."""

    problem: Pool
    window: Window
    tensors: Tensors  # by role
    roles: tuple[str, str, str]  # the kernel's source, other and result; the other may be absent

    @property
    def dtype(self) -> DType:
        return self.tensors[self.roles[0]].dtype

    @property
    def total(self) -> DType:
        """The type of the sums."""
        result = self.problem.dtype or self.tensors[self.roles[2]].dtype
        return accumulator(result) if is_inexact(result) else FLOAT32

    @property
    def mode(self) -> Padding:
        return next((axis.mode for axis in self.window if axis.leaves_input), Padding.zeros)

    @property
    def is_extreme(self) -> bool:
        return self.problem.reduction is not Reduction.avg

    @property
    def values(self) -> dict[str, Tensor]:
        """Every tensor but the indices."""
        return {role: tensor for role, tensor in self.tensors.items() if role != "indices"}

    @property
    def steps(self) -> list[range]:
        if not self.problem.backward:
            return [range(axis.positions) for axis in self.window]
        *outer, row = self.window
        shifted = [range(axis.before // axis.stride, ceil_div(axis.size + axis.before, axis.stride)) for axis in outer]
        return [*shifted, range(ceil_div(row.size, row.stride))]

    @cached_property
    def shape(self) -> Shape:
        """How many planes there are, and steps on each axis."""
        return (prod(self.tensors[self.roles[0]].shape[:2]), *map(len, self.steps))

    @cached_property
    def reach(self) -> dict[str, list[Reach]]:
        return {role: self._reach(role) for role in self.tensors}

    def _reach(self, role: str) -> list[Reach]:
        found: list[Reach] = []
        for a, axis in enumerate(self.window):
            shift = 0 if a == 2 else axis.before  # of the cells that a backward step owns
            windows = Reach()
            if self.problem.backward:
                lead = axis.before - shift
                windows = Reach(1, -((axis.taps - 1 - lead) // axis.stride), ceil_div(lead, axis.stride))
            if role == "x":
                lead, trail = (end * axis.stride - axis.before for end in (windows.lead, windows.trail - 1))
                found.append(Reach(axis.stride, lead, trail + axis.span))
            else:
                found.append(Reach(axis.stride, -shift, -shift) if role == "dx" else windows)
        return found

    def extents(self, role: str, steps: Shape) -> Shape:
        """Of the cells that a box of steps touches, wherever it lies and however small the tensor is."""
        return tuple(n * reach.scale + reach.trail - reach.lead for n, reach in zip(steps, self.reach[role]))

    @property
    def kept_rows(self) -> int:
        """KEPT_ROWS in windows.cuh."""
        rows = self.window[1]
        return max(rows.taps - rows.stride, 0) if rows.dilation == 1 else 0

    @property
    def counted(self) -> list[range]:
        return [counted_cells(axis, self.problem.count_padding) for axis in self.window]

    @property
    def is_padded(self) -> bool:
        """Whether a window may have a tap outside the input."""
        return any(axis.before or axis.after or axis.covered > axis.size for axis in self.window)

    @property
    def divisor(self) -> int | None:
        """Of every window, or None if they differ."""
        return 1 if self.is_extreme else shared_divisor(self.problem)


def _is_small(axis: Axis) -> bool:
    is_short = axis.taps <= _MOST_TAPS and max(axis.before, axis.after) < axis.span <= _LONGEST_SPAN
    return is_short and axis.stride <= _LONGEST_STRIDE


def _channels_as_rows(tensor: Tensor) -> Tensor:
    (batch, *rest), (batch_step, *steps) = tensor.shape, tensor.strides
    return replace(tensor, shape=(batch, 1, *rest), strides=(batch_step, 0, *steps))


def _ends_in_colours(problem: Pool) -> bool:
    """Whether a short last axis, which is not pooled, stands where channels would be in NHWC."""
    *others, last = problem.window
    return problem.channels == 1 and bool(others) and is_identity(last) and 1 < last.size <= _MOST_COLOURS


def _last_axis_as_channels(tensor: Tensor) -> Tensor:
    shape, strides = ((values[0], values[-1], *values[2:-1]) for values in (tensor.shape, tensor.strides))
    return replace(tensor, shape=shape, strides=strides)


def _holds(dtype: DType, fill: float | None) -> bool:
    """Whether the fill can be read as one of the source's elements."""
    with np.errstate(all="ignore"):
        return fill is None or np.array(fill).astype(dtype).item() == fill


def as_sliding(problem: Pool, tensors: Tensors) -> SlidingPool | None:
    """None if the sliding-window kernels cannot run the problem."""
    window = problem.window
    roles = ("dy", "x", "dx") if problem.backward else ("x", "indices", "y")
    dtype, *others = {tensor.dtype for role, tensor in tensors.items() if role != "indices"}
    if any(each.kind in "cb" for each in (dtype, *others)):
        return None
    is_deep = len(window) == 3 and window[0].taps > 1
    most = _MOST_DEEP_CELLS[problem.reduction is Reduction.avg] if is_deep else _MOST_CELLS
    if len(window) > 3 or not all(map(_is_small, window)) or prod(taps(window)) > most:
        return None
    if problem.backward and (
        (others and problem.reduction is not Reduction.avg) or any(axis.dilation > 1 for axis in window)
    ):
        return None
    if len({axis.mode for axis in window if axis.leaves_input}) > 1 or not _holds(
        tensors[roles[0]].dtype, problem.fill
    ):
        return None
    if all(axis.positions == 1 for axis in window):  # the window changes with the image, and would compile each time
        return None
    if _ends_in_colours(problem) and "indices" not in tensors:
        window, tensors = window[:-1], {role: _last_axis_as_channels(tensor) for role, tensor in tensors.items()}
    elif len(window) == 1 and "indices" not in tensors and not tensors[roles[0]].channels_innermost:
        # A signal has no rows to walk down, but its channels serve as well.
        window = (replace(UNIT_AXIS, size=problem.channels, positions=problem.channels), *window)
        tensors = {role: _channels_as_rows(tensor) for role, tensor in tensors.items()}
    tensors = {role: with_rank(tensor, 3) for role, tensor in tensors.items()}
    return SlidingPool(problem, (UNIT_AXIS,) * (3 - len(window)) + window, tensors, roles)


@dataclass(frozen=True)
class Strip:
    """What a thread does in one row of steps. The counts are estimates from the kernels' source."""

    work: SlidingPool
    width: int
    channels: int = 1
    row_vectors: bool = False
    staged: bool = False

    @cached_property
    def _windows(self) -> Shape:
        """Slices, rows and columns of them."""
        return self.work.extents("dy" if self.work.problem.backward else "y", (1, 1, self.width))

    @cached_property
    def lead_in(self) -> float:
        """The work before a strip's first result, in rows of steps."""
        kept = self.work.kept_rows / self.work.window[1].stride * ("x" in self.work.tensors)
        return self._windows[1] - 1 + kept / 2

    def lines(self, role: str) -> int:
        """Of an operand, that each row of steps reads or writes."""
        frames, rows, _ = self.work.window
        if role == "x":
            return self._windows[0] * frames.taps * (rows.taps - self.work.kept_rows)
        return frames.stride * rows.stride if role == "dx" else self._windows[0]

    def line_cells(self, role: str) -> int:
        return self.work.extents(role, (1, 1, self.width))[2]

    def _used_cells(self, role: str) -> int:
        """Of a line. A dilated window skips some."""
        columns, cells = self.work.window[2], self.line_cells(role)
        return min(cells, self.width * columns.taps) if columns.dilation > 1 else cells

    def cells(self, role: str) -> int:
        return self.lines(role) * self._used_cells(role)

    def accesses(self, role: str) -> int:
        core, lead, trail = self.work.reach[role][2]
        core *= self.width
        if self.row_vectors and self.work.mode is Padding.zeros and self.work.window[2].dilation == 1:
            vector = gcd(core, WIDEST_ACCESS // self.work.dtype.itemsize)
            return self.lines(role) * (1 + sum(ceil_div(max(halo, 0), vector) for halo in (-lead, trail)))
        return self.lines(role) * max(self._used_cells(role) - (core - 1) * self.row_vectors, 1)

    @property
    def checks_cells(self) -> bool:
        return self.work.is_padded or not self.staged

    @property
    def counts_taps(self) -> bool:
        """A scalar strip always does, so that one kernel serves every size."""
        is_scalar = self.channels == 1 and not self.staged and not self.row_vectors
        is_constant = self.work.is_extreme or self.work.problem.divisor or self.work.problem.reads_padding
        return self.work.divisor is None or (is_scalar and not is_constant)

    @property
    def _words(self) -> int:
        """Registers for one reduced cell."""
        dtype = self.work.dtype if self.work.is_extreme else self.work.total
        return ceil_div(self.channels * (dtype.itemsize if is_inexact(dtype) else max(dtype.itemsize, 4)), 4)

    @property
    def _tracks_taps(self) -> bool:
        return self.work.is_extreme and len(self.work.tensors) == 3

    @cached_property
    def instructions(self) -> float:
        work, (frames, _, across) = self.work, self._windows
        each = 3 if self.checks_cells else 1
        total = 15.0 + sum(6 * self.lines(role) + each * self.accesses(role) for role in work.tensors)
        if "x" in work.tensors:
            depth, height, width = taps(work.window)
            joins = across * (self.lines("x") * (width - 1) + frames * (depth * height - 1))
            if not work.is_extreme:  # the frames are added up first
                rows = self.lines("x") // depth
                joins = rows * ((depth - 1) * self._used_cells("x") + across * (width - 1)) + across * (height - 1)
            total += (
                joins
                * self._words
                * ((6 if is_inexact(work.dtype) else 2.5) + 1.5 * self._tracks_taps if work.is_extreme else 1)
            )
        if work.problem.backward:
            total += (
                self.width
                * self.channels
                * (3.25 * prod(taps(work.window)) if work.is_extreme else sum(taps(work.window)))
            )
        converted = sum(map(self.cells, work.tensors)) - (self.cells("x") if work.is_extreme else 0)
        return total + converted * self.channels * (4 if "indices" in work.tensors else 1)

    @cached_property
    def registers(self) -> int:
        work, (frames, _, across) = self.work, self._windows
        depth, _, columns = work.window
        kept_rows = work.kept_rows
        loaded = sum(self.cells(role) for role in ("x", "dy") if role in work.tensors)
        total = 28 + loaded * ceil_div(self.channels * work.dtype.itemsize, 4) // 2
        if "x" in work.tensors:
            total += (
                frames
                * ((depth.taps if work.is_extreme else 1) * kept_rows + 1)
                * across
                * self._words
                * (1 + self._tracks_taps)
            )
        if work.problem.backward:
            sums = (depth.stride * kept_rows * self.width * columns.stride + frames * across) * self.channels
            total += sums * work.total.itemsize // 4
        return total

    @property
    def fits(self) -> bool:
        return self.registers <= _MOST_REGISTERS and self.instructions <= _MOST_INSTRUCTIONS
