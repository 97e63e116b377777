"""Where a GEMM's result goes: the planning side of kernels/common/destination.cuh."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gpuconv.geometry.boxes import Box
from gpuconv.geometry.dtypes import DType, accumulator
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import round_up
from gpuconv.gpu.common import epilogue
from gpuconv.gpu.common.matrix import Dimension, Matrix
from gpuconv.gpu.cost import Phase
from gpuconv.gpu.plan import Constant
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor


def accumulator_tile_bytes(m: int, n: int, accumulator_type: DType) -> int:
    """For kernels/common/accumulator_tile.cuh, whichever way its lines run."""
    return max(m * (n + 8), n * (m + 4)) * accumulator_type.itemsize


@dataclass(frozen=True)
class Destination:
    problem: Conv
    out: Matrix
    bias: Matrix | None = None
    residual: Matrix | None = None

    @property
    def m(self) -> Dimension:
        return self.out.rows.dimension

    @property
    def n(self) -> Dimension:
        return self.out.columns.dimension

    @property
    def accumulator_type(self) -> DType:
        return accumulator(self.problem.dtype)

    @property
    def along_n(self) -> bool:
        return self.out.along_columns

    @cached_property
    def _matrices(self) -> dict[str, Matrix]:
        found = {self.problem.result: self.out, "bias": self.bias, "residual": self.residual}
        return {role: matrix for role, matrix in found.items() if matrix}

    @cached_property
    def _tensors(self) -> dict[str, Tensor]:
        return {role: matrix.tensor for role, matrix in self._matrices.items()}

    @cached_property
    def reach(self) -> int:
        return max(self.out.size, *(matrix.reach for matrix in self._matrices.values()))

    @cached_property
    def whole_vectors(self) -> bool:
        """Whether the result can be written, and the residual read, in the result's 16-byte runs."""
        run = WIDEST_ACCESS // self.out.dtype.itemsize
        return all(matrix.vector(self.along_n, run) == run for matrix in (self.out, self.residual) if matrix)

    @cached_property
    def traffic(self) -> float:
        """Bytes that writing the result moves."""
        # Sectors written in parts are mostly completed in the cache, unless other launches have the other phases.
        waste = 0.5 if self.n.extents[-1] > 1 else 1
        written = (matrix for matrix in (self.out, self.residual) if matrix)
        return sum(x.size * x.dtype.itemsize * max(x.overfetch(self.along_n), 1) ** waste for x in written)

    @property
    def slice_bytes(self) -> int:
        """Of one split-K slice's partial sums."""
        return self.out.size * self.accumulator_type.itemsize

    def writing(self, elements: int, threads: int, slices: int) -> Phase:
        """The work of kernels/common/tile_writer.cuh on a tile of so many elements."""
        size = self.accumulator_type.itemsize
        if slices > 1:
            run, per_run, l2_bytes = WIDEST_ACCESS // size, 10, float(elements * size)
        else:
            run = WIDEST_ACCESS // self.out.dtype.itemsize if self.whole_vectors else 1
            per_run, l2_bytes = (40 if self.along_n else 14) + run, self.traffic * elements / self.out.size
        added = slices == 1 and self.residual is not None
        per_run += run * (3 * added + (slices == 1 and self.bias is not None))
        # Each accumulator is stored to shared memory and read back.
        instructions, wavefronts = elements / 32 * (1 + per_run / run), elements * (size / 64 + 1 / 32 / run)
        return Phase(instructions, 0, wavefronts, l2_bytes, round_trips=added * elements / threads / 32)

    def with_each(self, change: Callable[[Matrix], Matrix]) -> "Destination":
        bias, residual = (matrix and change(matrix) for matrix in (self.bias, self.residual))
        return Destination(self.problem, change(self.out), bias, residual)

    def cut(self, groups: range, m: Box, n: Box) -> "Destination":
        return self.with_each(lambda matrix: matrix.cut(groups, m, n))

    def buffers(self) -> tuple[str | None, ...]:
        return epilogue.buffers(self.problem, self._tensors)

    def constants(self) -> dict[str, Constant]:
        return epilogue.constants(self.problem, self._tensors) | {
            "RANK": len(self.out.start),
            "OutMatrix": self.out.type,
            "M_ORDER": self.m.order,
            "N_ORDER": self.n.order,
            "OUT_ALONG_N": self.along_n,
        }

    def params(self) -> dict[str, Any]:
        out = self.out.params()
        bias, residual = (matrix.params() if matrix else out for matrix in (self.bias, self.residual))
        return {"m": self.m.params(), "n": self.n.params(), "out": out, "bias": bias, "residual": residual}


@dataclass(frozen=True)
class Partials:
    """Scratch for split-K's partial sums: `slices` matrices shaped and oriented like the result."""

    BUFFER = "partials"

    matrix: Matrix
    slices: int
    params: dict[str, int]  # for the kernels that write them

    @staticmethod
    def of(to: Destination, slices: int) -> "Partials":
        like = to.out if to.along_n else to.out.transposed
        pitch = round_up(like.columns.dimension.size, WIDEST_ACCESS // to.accumulator_type.itemsize)
        matrix = Matrix.packed(Partials.BUFFER, to.accumulator_type, like, pitch)
        row, column = (pitch, 1) if to.along_n else (1, pitch)
        params = {"offset": 0, "slice": matrix.tensor.size, "group": matrix.group_stride, "row": row, "column": column}
        return Partials(matrix if to.along_n else matrix.transposed, slices, params)

    @property
    def size(self) -> int:
        return self.slices * self.params["slice"]

    @property
    def nbytes(self) -> int:
        return self.size * self.matrix.dtype.itemsize

    def starting_at(self, index: int) -> "Partials":
        return replace(self, params=self.params | {"offset": index * self.params["slice"]})
