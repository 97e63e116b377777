"""Launches of kernels/gemm/gemm.cu, and the work that they do."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from math import prod

from gpuconv.geometry.dtypes import FLOAT32, DType, accumulator
from gpuconv.geometry.problems import Pass
from gpuconv.geometry.window import Padding, ceil_div
from gpuconv.gpu.common.contraction import Contraction
from gpuconv.gpu.common.destination import Partials, accumulator_tile_bytes
from gpuconv.gpu.common.matrix import SECTOR, IndexOrder, Matrix
from gpuconv.gpu.common.split_k import longest_chain, slice_count
from gpuconv.gpu.cost import Phase, Work
from gpuconv.gpu.device import Device, Unit
from gpuconv.gpu.plan import Kernel, Launch
from gpuconv.gpu.tensor import WIDEST_ACCESS, index_type

_MOST_GATHERED_TAPS, _GATHERING_BYTES = 31, 16  # on all axes together; of shared memory, for each thread


class MathOp(Enum):
    fma = auto()
    mma = auto()
    tf32x3 = auto()


def stored_type(dtype: DType, math_op: MathOp) -> DType:
    """What tiles hold in shared memory."""
    return accumulator(dtype) if math_op is MathOp.fma else dtype


def load_vector(matrix: Matrix, stored: DType) -> int:
    """The elements in one load."""
    return matrix.vector(matrix.along_columns, WIDEST_ACCESS // max(stored.itemsize, matrix.dtype.itemsize))


def loads_async(matrix: Matrix, dtype: DType, stored: DType, device: Device) -> bool:
    whole_words = load_vector(matrix, stored) * stored.itemsize >= 4
    return device.has_tensor_cores and matrix.dtype == dtype == stored and whole_words


def can_gather(matrix: Matrix, dtype: DType, stored: DType, device: Device) -> bool:
    """Whether tile_gatherer.cuh can load it, and cp.async or vectors cannot."""
    taps = sum(matrix.columns.dimension.extents) if matrix.modes or matrix.leaves_tensor else 0
    is_scalar = load_vector(matrix, stored) == 1 and not loads_async(matrix, dtype, stored, device)
    return (
        is_scalar and not matrix.along_columns and set(matrix.modes) <= {Padding.zeros} and taps <= _MOST_GATHERED_TAPS
    )


def _unit(dtype: DType, math_op: MathOp) -> Unit:
    if math_op is MathOp.fma:
        return Unit.fma(dtype)
    return Unit.mma64 if dtype.char in "dD" else Unit.mma16 if dtype.itemsize == 2 else Unit.mma_tf32


@dataclass(frozen=True)
class Gemm:
    """Implements `Engine`."""

    device: Device
    dtype: DType
    math_op: MathOp
    m: int
    n: int
    k: int
    warps_m: int
    warps_n: int
    stages: int
    write_n: int  # the columns that are written at a time
    warps_k: int = 1
    gathers: bool = False  # a, if it can

    @property
    def label(self) -> str:
        math = "mma 3xTF32" if self.math_op is MathOp.tf32x3 else self.math_op.name
        return f"gemm {math} {self.m}x{self.n}x{self.k}"

    @property
    def unit(self) -> Unit:
        return _unit(self.dtype, self.math_op)

    @property
    def threads(self) -> int:
        return 32 * self.warps_m * self.warps_n * self.warps_k

    @property
    def stored(self) -> DType:
        return stored_type(self.dtype, self.math_op)

    @property
    def stage_bytes(self) -> int:
        return (self.m + self.n) * self.k * self.stored.itemsize

    @property
    def shared_bytes(self) -> int:
        acc = self.warps_k * accumulator_tile_bytes(self.m, self.write_n, accumulator(self.dtype))
        return max(self.stages * self.stage_bytes + self.gathers * self.threads * _GATHERING_BYTES, acc)

    @property
    def occupancy(self) -> int:
        acc = self.m * self.n * self.warps_k // self.threads * accumulator(self.dtype).itemsize // 4
        registers = min(255, 100 + acc * (1 if self.math_op is MathOp.mma else 2))
        return self.device.occupancy(self.threads, self.shared_bytes, registers)

    def _tiles(self, c: Contraction) -> tuple[int, int]:
        return ceil_div(c.to.m.size, self.m), ceil_div(c.to.n.size, self.n)

    def _gathers(self, c: Contraction) -> bool:
        """Each warp needs 32 rows by at least 16 bytes of K, and has a lane for each of its values of K."""
        run, warps = WIDEST_ACCESS // self.stored.itemsize, self.threads // 32
        fits = self.m * self.k >= self.threads * run and self.m >= 32 and self.k <= 32 * warps and run > 1
        return self.gathers and fits and can_gather(c.a, self.dtype, self.stored, self.device)

    def slice_k(self, c: Contraction, split_k: bool) -> int:
        steps, chain = ceil_div(c.k.size, self.k), longest_chain(self.dtype, self.math_op is not MathOp.fma) // self.k
        slices = ceil_div(steps, chain)
        if split_k and self.warps_k == 1:
            slices = slice_count(self._work(c), steps=steps, chain=chain, slice_bytes=c.to.slice_bytes)
        return ceil_div(steps, slices) * self.k

    def launch(self, c: Contraction, slice_k: int, partials: Partials | None) -> Launch:
        tiles_m, tiles_n = self._tiles(c)
        blocks = tiles_m * tiles_n * c.groups * c.slices(slice_k)
        constants = c.constants()
        if c.to.problem.direction is not Pass.backward_weight and c.to.m.order is IndexOrder.plain:
            constants["M_ORDER"] = IndexOrder.plain_first  # an image of one position needs no kernel of its own
        kernel = Kernel.of(
            "gemm",
            index_t=index_type(c.reach(partials)),
            THREADS=self.threads,
            MATH_OP=self.math_op,
            BANDED=c.banded,
            TILE_M=self.m,
            TILE_N=self.n,
            TILE_K=self.k,
            WARPS_M=self.warps_m,
            WARPS_K=self.warps_k,
            STAGES=self.stages,
            WRITE_N=self.write_n,
            A_GATHERED=self._gathers(c),
            A_ALONG_K=c.a.along_columns or self._gathers(c),
            B_ALONG_K=c.b.along_columns,
            A_VECTOR=load_vector(c.a, self.stored),
            B_VECTOR=load_vector(c.b, self.stored),
            **constants,
        )
        params = {
            "c": c.params(slice_k, partials),
            "tiles_m": tiles_m,
            "tiles_n": tiles_n,
            "groups": c.groups,
            "stage_bytes": self.stage_bytes,
            "whole_vectors": c.to.whole_vectors,
        }
        work = self._work(c)(c.slices(slice_k))
        return Launch(kernel, blocks, self.threads, c.buffers(partials), params, work, self.shared_bytes)

    def _loading(self, matrix: Matrix, rows: int) -> Phase:
        """The work of tile_loader.cuh on one tile of an operand."""
        vector, rank = load_vector(matrix, self.stored), len(matrix.start)
        is_async = loads_async(matrix, self.dtype, self.stored, self.device)
        loads = max(rows * self.k / vector / 32, 1)
        # A thread finds the coordinates of each of its values of K, and then checks and loads each of its rows there.
        across = min((self.k if matrix.along_columns else rows) // vector, 32, 128 // (vector * self.stored.itemsize))
        ks = max(1, self.k // (across * vector if matrix.along_columns else self.threads // across))
        per_k = 3 if matrix.columns.dimension.order is IndexOrder.plain else 4 + 6 * rank
        per_load = 4 + 2 * (not is_async) + 2.5 * rank * (len(matrix.type.arguments) > 1)
        # The L1 cache keeps some of a sector that a strided read uses in parts.
        l2_bytes = rows * self.k * matrix.dtype.itemsize * matrix.overfetch(matrix.along_columns) ** 0.75
        wavefronts = max(loads, l2_bytes / 128) * (1.5 if vector * self.stored.itemsize == 16 and is_async else 3)
        round_trips = 1 / (self.stages - 1) if is_async else 1
        return Phase(self.threads // 32 * ks * per_k + loads * per_load, 0, wavefronts, l2_bytes, round_trips)

    def _gathering(self, matrix: Matrix) -> Phase:
        """The work of tile_gatherer.cuh on one tile of a."""
        loads, sectors = self.m * self.k / 32, matrix.overfetch(False) * matrix.dtype.itemsize + 1
        instructions = self.threads // 32 * (15 + 8 * len(matrix.start)) + 7 * loads
        wavefronts = loads * (max(1, sectors / 4) + 16 / self.m + self.stored.itemsize / 4)
        # The L1 cache serves all taps but the first.
        l2_bytes = loads * sectors * SECTOR / prod(matrix.columns.dimension.extents) ** 0.5
        return Phase(instructions, 0, wavefronts, l2_bytes, 1 if self.stages == 2 else 0.6)

    def _step(self, c: Contraction) -> tuple[Phase, ...]:
        """One trip of the main loop."""
        a = self._gathering(c.a) if self._gathers(c) else self._loading(c.a, self.m)
        b, size = self._loading(c.b, self.n), self.stored.itemsize
        a_reads, b_reads = self.m * self.warps_n * self.k, self.n * self.warps_m * self.k
        products = self.m * self.n * self.k * (4 if self.dtype.kind == "c" else 1)
        wavefronts = (a_reads + b_reads) * size / 128
        if self.math_op is MathOp.fma:
            instructions, wavefronts = products / 32 + wavefronts * 1.5, wavefronts * 4
        else:
            # Without ldmatrix, which cannot transpose 32 bits, each element of a fragment is read by itself.
            instructions = sum(
                reads * size / 512 if size == 2 or (size == 4 and matrix.along_columns) else reads / 32
                for reads, matrix in ((a_reads, c.a), (b_reads, c.b))
            )
            if self.math_op is MathOp.tf32x3:
                instructions, products = instructions + (4 * (a_reads + b_reads) + products / 8) / 32, 3 * products
            elif self.dtype == FLOAT32:
                instructions += 2 * (a_reads + b_reads) / 32  # to round them
            instructions += products / (16 * 8 * (16 if size == 2 else 8))
        loading = Phase(a.instructions + b.instructions, 0, a.wavefronts + b.wavefronts)
        trips, instructions = max(a.round_trips, b.round_trips), instructions + self.threads // 32 * 25
        multiplying = Phase(instructions, products, wavefronts, a.l2_bytes + b.l2_bytes, trips)
        # A few wide loads hide among the MMAs. Many narrow ones queue up, and hold the warp back.
        if all(load_vector(matrix, self.stored) * size == WIDEST_ACCESS for matrix in (c.a, c.b)):
            return (loading.plus(multiplying),)
        return loading, multiplying

    def _work(self, c: Contraction) -> Callable[[int], Work]:
        """By the number of split-K slices."""
        step, (tiles_m, tiles_n), occupancy = self._step(c), self._tiles(c), self.occupancy
        prologue = Phase(self.threads // 32 * (350 + 200 * self._gathers(c)), round_trips=1)
        unit = self.unit

        def work(slices: int) -> Work:
            steps = ceil_div(c.k.size, self.k * slices)
            phases = (
                prologue,
                *(phase.times(steps) for phase in step),
                c.to.writing(self.m * self.n, self.threads, slices),
            )
            blocks, dram_bytes = tiles_m * tiles_n * c.groups * slices, c.dram_bytes(slices, self.device)
            return Work(self.device, blocks, self.threads, occupancy, dram_bytes, phases, unit)

        return work
