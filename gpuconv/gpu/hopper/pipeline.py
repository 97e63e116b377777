"""Tile shapes and launches of kernels/hopper/warpgroup_gemm.cu."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from gpuconv.geometry.dtypes import FLOAT32
from gpuconv.geometry.problems import Conv, Pass, Precision
from gpuconv.geometry.window import ceil_div, round_up
from gpuconv.gpu.common.contraction import Contraction
from gpuconv.gpu.common.destination import Partials, accumulator_tile_bytes
from gpuconv.gpu.common.matrix import Dimension
from gpuconv.gpu.common.split_k import longest_chain, slice_count
from gpuconv.gpu.cost import Phase, Work
from gpuconv.gpu.device import Device, Unit
from gpuconv.gpu.hopper.operand import LINE_BYTES, Operand, line_bytes, pixel_runs, require
from gpuconv.gpu.plan import Kernel, Launch
from gpuconv.gpu.tensor import Tensor, index_type
from gpuconv.gpu.tensor_map import Element

# CuPy appends -arch=sm_90, which lacks wgmma. From this version on, NVRTC keeps the "a" instead of refusing both.
OPTIONS, LEAST_NVRTC = ("-arch=sm_90a",), (12, 9)

# Rows for each width. Tiles of 192 rows have three warpgroups, and often fill the last wave where 128 would not.
_TILES = {256: (128,), 192: (128,), 128: (256, 192, 128), 64: (256, 128), 32: (256,)}
_TF32X3_TILES = {128: (128,), 64: (192,), 32: (192,)}  # two sets of accumulators must fit in the registers
_FEWEST_STAGES, _MOST_STAGES = 3, 8


def uses_tf32x3(problem: Conv) -> bool:
    return problem.dtype == FLOAT32 and problem.precision is Precision.full


def span(tensor: Tensor) -> int:
    """The elements from a prepared tensor to its high parts, and from those to its low parts."""
    return max(length * step for length, step in zip(tensor.shape, tensor.strides))


@dataclass(frozen=True)
class Pipeline:
    """Implements `Engine`. With 3xTF32, b's tensor must be followed by its high and its low parts."""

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
    def _k_is_pixels(self) -> bool:
        return self.problem.direction is Pass.backward_weight

    @property
    def _b_nchw(self) -> bool:
        return self._k_is_pixels and self.problem.dtype == FLOAT32

    @property
    def _consumers(self) -> int:
        return 3 if self.m == 192 else 2

    @property
    def _stage_bytes(self) -> int:
        return (self.m + self.n * (1 + self._tf32x3)) * self.k * self.problem.dtype.itemsize

    def _shared_bytes(self, stages: int) -> int:
        """Room to align the ring, its stages with their barriers, and each warp's accumulators."""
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
        return c.k if self._k_is_pixels else replace(c.k, count=round_up(c.k.count, self.k))

    def _tiles(self, c: Contraction) -> int:
        return ceil_div(c.to.m.size, self.m) * ceil_div(c.to.n.size, self.n) * c.groups

    def slice_k(self, c: Contraction, split_k: bool) -> int:
        steps, chain = ceil_div(c.k.size, self.k), longest_chain(self.problem.dtype, on_tensor_cores=True) // self.k
        slices = ceil_div(steps, chain)
        if split_k:
            slices = slice_count(partial(self._jobs, c), steps=steps, chain=chain, slice_bytes=c.to.slice_bytes)
        return ceil_div(c.k.size, slices)

    def launch(self, c: Contraction, slice_k: int, partials: Partials | None) -> Launch:
        """Raises `Unaddressable` if no tensor map fits an operand."""
        a = Operand(c.a, True)
        b = Operand(pixel_runs(c.b, self.k), False) if self._b_nchw else Operand(c.b, self._k_is_pixels)
        # wgmma cannot transpose TF32. Only the windows of a weight gradient are transposed, through registers.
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
            _persistent(self._jobs(c, slices)),
            self._shared_bytes(self.stages),
            maps,
        )

    def _jobs(self, c: Contraction, slices: int) -> Work:
        """As if each job had a block of its own, whose threads are the consumers."""
        size, warps, n = self.problem.dtype.itemsize, 4 * self._consumers, self.n
        instructions = warps * 80.0
        if self._tf32x3:  # a is split in registers, and two sets of products are added up
            instructions += self.m * (4.5 * self.k + 2 * n) / 32
        elif self._b_nchw:  # a is transposed through registers
            instructions += self.m * self.k / 12
        else:  # a narrow wgmma waits for a to be read from shared memory
            n = max(n, 32 + n // 2)
        products = self.m * n * self.k * (3 if self._tf32x3 else 1) * size // 2  # TF32 runs at half the rate
        step = Phase(instructions, products, l2_bytes=self._stage_bytes, round_trips=1 / (self.stages - 1))
        # The tensor cores stand idle while the warps write their parts.
        parts = Phase(self.m // 16 * self.n // self.write_n * 90 + warps * 100)
        loop = step.times(ceil_div(self._padded_k(c).size, self.k * slices))
        phases = loop, parts, c.to.writing(self.m * self.n, 32 * warps, slices)
        dram_bytes = c.dram_bytes(slices, self.device)
        return Work(self.device, self._tiles(c) * slices, 32 * warps, 1, dram_bytes, phases, Unit.wgmma16)


def _persistent(jobs: Work) -> Work:
    """One block for each SM, which fetches its tensor maps and its first stage and then takes job after job."""
    blocks = min(jobs.blocks, jobs.device.sm_count)
    phases = (phase.times(ceil_div(jobs.blocks, blocks)) for phase in jobs.phases)
    return jobs._replace(blocks=blocks, phases=(Phase(round_trips=2), *phases))


def engines(c: Contraction, device: Device) -> Iterator[Pipeline]:
    """The tiles of the two widths that suit the layer best. They do not depend on batch or image size."""
    problem, line = c.to.problem, max(LINE_BYTES)
    if problem.direction is not Pass.backward_weight:
        # TMA fills with zeros only past the array's last channel, so a line must not run into the next group's NaNs.
        line = line_bytes(c.k, problem.dtype.itemsize, exact=c.groups > 1)
    # A step is one line deep, or 64 pixels where both operands are 16-bit pixels.
    depth = line // problem.dtype.itemsize
    tiles = _TF32X3_TILES if uses_tf32x3(problem) else _TILES
    widths = sorted(tiles, key=lambda n: round_up(c.to.n.size, n) * (1 + 128 / n))
    # Only one of the two widest, so that a small problem has a narrower tile to fill the device with.
    wide_widths = [n for n in widths if n > 128]
    for n in [n for n in widths if n not in wide_widths[1:]][:2]:
        for m in tiles[n]:
            # Writing fewer columns at a time can leave room for one more stage.
            wide, narrow = (Pipeline(device, problem, m, n, depth, min(n, write_n)) for write_n in (64, 32))
            best = narrow if wide.stages < narrow.stages <= _FEWEST_STAGES + 1 else wide
            if best.stages >= _FEWEST_STAGES:
                yield best
