"""Tile shapes and launches of kernels/hopper/warpgroup_gemm.cu."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gpuconv.geometry.dtypes import FLOAT32
from gpuconv.geometry.problems import Conv, Pass, Precision
from gpuconv.geometry.window import ceil_div, round_up
from gpuconv.gpu.common.blocking import PARTIAL_BYTES
from gpuconv.gpu.common.contraction import Contraction
from gpuconv.gpu.common.destination import Partials
from gpuconv.gpu.common.matrix import Dimension
from gpuconv.gpu.device import CLOCK, LAUNCH_SECONDS, Device
from gpuconv.gpu.gemm.tiles import accumulator_tile_bytes, fewest_slices
from gpuconv.gpu.hopper.operand import LINE_BYTES, Operand, line_bytes, pixel_runs, require
from gpuconv.gpu.plan import Kernel, Launch
from gpuconv.gpu.tensor import Tensor, index_type
from gpuconv.gpu.tensor_map import Element

# CuPy appends -arch=sm_90, which lacks wgmma. From this version on, NVRTC keeps the "a" instead of refusing both.
OPTIONS, LEAST_NVRTC = ("-arch=sm_90a",), (12, 9)

# Rows for each width. Tiles of 192 rows have three warpgroups, and often fill the last wave where 128 would not.
_TILES = {256: (128,), 128: (256, 192, 128), 64: (256, 128), 32: (256,)}
_TF32X3_TILES = {128: (128,), 64: (192,), 32: (192,)}  # two sets of sums must fit in the registers
_FEWEST_STAGES, _MOST_STAGES = 3, 8
_MORE_WAVES = 6  # to try, when a sum is split so that the last wave of jobs is full

# For one SM and clock. The first is cuBLAS's 798 TFLOP/s on an H100, and the second what a published
# GEMM without clusters draws from the L2 cache. The rest are guesses.
_MULTIPLY_ADDS, _CACHE_BYTES, _SHARED_BYTES = 1780, 36, 128
_STEP_CLOCKS, _START_CLOCKS = 40, 3500


def uses_tf32x3(problem: Conv) -> bool:
    return problem.dtype == FLOAT32 and problem.precision is Precision.full


def span(tensor: Tensor) -> int:
    """The elements from a prepared tensor to its high parts, and from those to its low parts."""
    return max(length * step for length, step in zip(tensor.shape, tensor.strides))


@dataclass(frozen=True)
class Pipeline:
    """Implements `Engine`. Where floats are split, b's tensor must be followed by its high and its low parts."""

    device: Device
    problem: Conv
    m: int
    n: int
    k: int
    write_n: int  # the columns that a warp writes at a time

    @property
    def _tf32x3(self) -> bool:
        return uses_tf32x3(self.problem)

    @property
    def _sums_pixels(self) -> bool:
        return self.problem.direction is Pass.backward_weight

    @property
    def _b_nchw(self) -> bool:
        return self._sums_pixels and self.problem.dtype == FLOAT32

    @property
    def _consumers(self) -> int:
        return 3 if self.m == 192 else 2

    @property
    def _stage_bytes(self) -> int:
        return (self.m + self.n * (1 + self._tf32x3)) * self.k * self.problem.dtype.itemsize

    def _shared_bytes(self, stages: int) -> int:
        """Room to align the ring, its stages with their barriers, and each warp's sums."""
        return (
            1024
            + stages * (self._stage_bytes + 16)
            + 4 * self._consumers * accumulator_tile_bytes(16, self.write_n, FLOAT32)
        )

    @property
    def stages(self) -> int:
        return min(_MOST_STAGES, (self.device.shared_bytes - self._shared_bytes(0)) // (self._stage_bytes + 16))

    @property
    def label(self) -> str:
        return f"wgmma{' 3xTF32' * self._tf32x3} {self.m}x{self.n}x{self.k}, {self.stages} stages"

    def _padded_k(self, c: Contraction) -> Dimension:
        return c.k if self._sums_pixels else replace(c.k, count=round_up(c.k.count, self.k))

    def _tiles(self, c: Contraction) -> int:
        return ceil_div(c.to.m.size, self.m) * ceil_div(c.to.n.size, self.n) * c.groups

    def slice_k(self, c: Contraction, split_k: bool) -> int:
        fewest = fewest_slices(c)
        if not split_k:
            return ceil_div(c.k.size, fewest)
        tiles, room, slice_bytes = self._tiles(c), self.device.sm_count, c.to.out.size * c.to.accumulator_type.itemsize
        most = min(c.k.size // (4 * self.k), PARTIAL_BYTES // slice_bytes)
        first_wave = ceil_div(fewest * tiles, room)
        filling = (min(most, waves * room // tiles) for waves in range(first_wave, first_wave + _MORE_WAVES))

        def seconds(slices: int) -> float:
            adding_up = LAUNCH_SECONDS + slices * slice_bytes / self.device.bandwidth
            return self._seconds(c, slices, slices > 1) + adding_up * (slices > 1)

        return ceil_div(c.k.size, min([fewest, *(slices for slices in filling if slices > fewest)], key=seconds))

    def launch(self, c: Contraction, slice_k: int, partials: Partials | None) -> Launch:
        """Raises `Unaddressable` if no tensor map fits an operand."""
        a = Operand(c.a, True)
        b = Operand(pixel_runs(c.b, self.k), False) if self._b_nchw else Operand(c.b, self._sums_pixels)
        # Products cannot transpose floats. The windows of a weight gradient turn on their way to the registers.
        require(c.a.dtype != FLOAT32 or (b.along_k and a.along_k != self._b_nchw))
        element = Element.float32 if self._tf32x3 else Element.tf32 if c.a.dtype == FLOAT32 else Element.bits16
        part = span(c.b.tensor) * self._tf32x3
        maps = (
            a.tensor_map(element, self.m, self.k),
            *(b.tensor_map(element, self.n, self.k, i * part) for i in (1, 2)),
        )
        padded_k, slices = self._padded_k(c), c.slices(slice_k)
        steps, jobs = ceil_div(padded_k.size, self.k), self._tiles(c) * slices
        kernel = Kernel.of(
            "warpgroup_gemm",
            index_t=index_type(c.reach(partials), padded_k.size),
            CONSUMERS=self._consumers,
            TF32X3=self._tf32x3,
            TILE_M=self.m,
            TILE_N=self.n,
            TILE_K=self.k,
            WRITE_N=self.write_n,
            STAGES=self.stages,
            A_ALONG_K=a.along_k,
            B_ALONG_K=b.along_k,
            A_LINE_BYTES=maps[0].swizzle,
            B_LINE_BYTES=maps[1].swizzle,
            B_OF_PIXELS=b.of_pixels,
            B_NCHW=self._b_nchw,
            **c.constants(),
        )
        params = {
            "c": c.params(slice_k, partials),
            "padded_k": padded_k.params(),
            "a": a.params(),
            "b": b.params(),
            "tiles_m": ceil_div(c.to.m.size, self.m),
            "tiles_n": ceil_div(c.to.n.size, self.n),
            "groups": c.groups,
            "b_run": b.matrix.columns.dimension.count,
            "jobs": jobs,
            "slice_steps": steps // slices,
            "long_slices": steps % slices,
            "whole_vectors": c.to.whole_vectors,
            "on_trial": False,
        }
        return Launch(
            replace(kernel, options=OPTIONS),
            min(jobs, self.device.sm_count),
            128 * (1 + self._consumers),
            c.buffers(partials),
            params,
            self._seconds(c, slices, bool(partials)),
            self._shared_bytes(self.stages),
            maps,
        )

    def _seconds(self, c: Contraction, slices: int, to_partials: bool) -> float:
        steps = ceil_div(self._padded_k(c).size, self.k * slices)
        job = (steps * self._step_clocks + self._writing_clocks(c, to_partials)) / CLOCK
        written = c.to.written(slices, to_partials)
        return _START_CLOCKS / CLOCK + self.device.seconds(self._tiles(c) * slices, job, c.operand_bytes + written)

    @property
    def _step_clocks(self) -> float:
        itemsize, products = self.problem.dtype.itemsize, 3 if self._tf32x3 else 1
        math = self.m * self.n * self.k * products * itemsize / 2 / _MULTIPLY_ADDS
        # Every 64 rows read all of b again.
        reads = self.m // 64 * (64 + products * self.n) * self.k * itemsize
        limit = max(math, self._stage_bytes / _CACHE_BYTES, reads / _SHARED_BYTES)
        return limit * (1.1 if self._tf32x3 or self._b_nchw else 1) + _STEP_CLOCKS * 4 / min(self.stages, 4)

    def _writing_clocks(self, c: Contraction, to_partials: bool) -> float:
        """The tensor cores stand idle meanwhile."""
        each = 0.06 if to_partials or c.to.whole_vectors else 0.25
        latency = 900 if c.to.residual and not to_partials else 250
        parts = self.m // self._consumers // 64 * self.n // self.write_n
        return self.m * self.n * each + parts * latency


def engines(c: Contraction, device: Device) -> Iterator[Pipeline]:
    """The tiles of the two widths that suit the layer best. They do not depend on batch or image size."""
    problem, line = c.to.problem, max(LINE_BYTES)
    if problem.direction is not Pass.backward_weight:
        # Only past the last channel of all does a copy give zeros. Another group's NaN must not be read.
        line = line_bytes(c.k, problem.dtype.itemsize, exact=c.groups > 1)
    # A step is one line deep, or 64 pixels where both operands are 16-bit pixels.
    depth = line // problem.dtype.itemsize
    tiles = _TF32X3_TILES if uses_tf32x3(problem) else _TILES
    widths = sorted(tiles, key=lambda n: round_up(c.to.n.size, n) * (1 + 128 / n))[:2]
    for n in widths:
        for m in tiles[n]:
            # Writing fewer columns at a time can leave room for one more stage.
            wide, narrow = (Pipeline(device, problem, m, n, depth, min(n, write_n)) for write_n in (64, 32))
            best = narrow if wide.stages < narrow.stages <= _FEWEST_STAGES + 1 else wide
            if best.stages >= _FEWEST_STAGES:
                yield best
