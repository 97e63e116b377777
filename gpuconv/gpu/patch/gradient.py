"""Weight gradients with kernels/patch/patch_gradient.cu."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from math import prod

from gpuconv.geometry.dtypes import FLOAT32
from gpuconv.geometry.problems import Algorithm, Conv
from gpuconv.geometry.window import Shape, ceil_div, round_up
from gpuconv.gpu.common.contraction import Contraction, contractions
from gpuconv.gpu.common.split_k import PARTIAL_BYTES, longest_chain, slice_count, sum_partials
from gpuconv.gpu.cost import Phase, Work, with_refetches
from gpuconv.gpu.device import Device, Unit
from gpuconv.gpu.gemm.tiles import fitting
from gpuconv.gpu.patch import k_order
from gpuconv.gpu.patch.layout import Patch, best_tiled
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.tensor import Tensor, Tensors, dense, index_type

_THREADS, _WARPS = 128, 4
_ACCUMULATOR_REGISTERS, _OPERAND_REGISTERS = 144, 184
_POSITIONS = 256


@dataclass(frozen=True)
class _Schedule:
    problem: Conv
    merged: Contraction
    x: Patch
    filters: int
    warps_n: int
    device: Device

    @cached_property
    def y(self) -> Patch:
        return Patch(self.merged.a.transposed, self.x.dtype, self.x.tile, self.filters // 8, padded=self.x.padded)

    @property
    def k_vectors(self) -> int:
        return round_up(prod(self.x.taps) * self.x.vectors, self.warps_n)

    @property
    def strips(self) -> int:
        return ceil_div(self.merged.to.m.size, self.filters)

    @property
    def chunks(self) -> int:
        return ceil_div(self.merged.to.n.count, self.x.chunk_size)

    @property
    def x_start(self) -> int:
        return round_up(128 + 4 * round_up(prod(self.x.tile), 16), 128)

    @property
    def shared_bytes(self) -> int:
        exchange = self.filters * self.k_vectors * 8 * FLOAT32.itemsize * (self.warps_n < _WARPS)
        return max(self.x_start + self.x.nbytes + self.y.nbytes, exchange)

    @property
    def registers(self) -> int:
        return 168 if self.filters * self.k_vectors // self.warps_n // 4 <= 72 else 255

    @cached_property
    def occupancy(self) -> int:
        return self.device.occupancy(_THREADS, self.shared_bytes, self.registers)

    @property
    def parts(self) -> int:
        """Of the weights. Each block takes one."""
        return self.strips * self.chunks * self.merged.groups

    @cached_property
    def _slice_shape(self) -> Shape:
        return (self.problem.groups * self.problem.filters, self.problem.channels, *self.merged.to.n.extents)

    @property
    def _slice_bytes(self) -> int:
        return prod(self._slice_shape) * FLOAT32.itemsize

    @cached_property
    def persistent_blocks(self) -> int:
        """The split-K slices, which share out the tiles of one part. Flushing lifts the limit on their length."""
        tiles = prod(self.x.tiles)
        return slice_count(self.work, steps=tiles, chain=tiles, slice_bytes=self._slice_bytes)

    @property
    def fits(self) -> bool:
        return self.shared_bytes <= self.device.shared_bytes and self._slice_bytes <= PARTIAL_BYTES

    @property
    def blocks(self) -> int:
        return self.persistent_blocks * self.parts

    @cached_property
    def partials(self) -> Tensor:
        shape = (self.persistent_blocks, *self._slice_shape)
        return dense("partials", FLOAT32, shape, (0, 1, *range(3, len(shape)), 2))

    @cached_property
    def _tile_phases(self) -> tuple[Phase, ...]:
        steps = ceil_div(prod(self.x.tile), 16)
        mmas, x_reads = self.filters * self.k_vectors // 16, round_up(self.k_vectors, 2 * self.warps_n) // 2
        y_reads = self.warps_n * self.filters // 16
        wavefronts = 4 * (x_reads * self.x.read_conflicts + y_reads) + self.warps_n
        step = Phase(mmas + 3 * x_reads + 4 * y_reads + 25 * self.warps_n, mmas * 16 * 8 * 16, wavefronts)
        return self.x.phase(_THREADS), self.y.phase(_THREADS), step.times(steps), Phase(_WARPS * 180)

    def work(self, slices: int) -> Work:
        tiles, partials = ceil_div(prod(self.x.tiles), slices), self.filters * self.k_vectors * 8
        ends = Phase(_WARPS * 300 + partials / 2, 0, partials / 4, partials * FLOAT32.itemsize, 3)
        phases = (ends, *(phase.times(tiles) for phase in self._tile_phases))
        moved = sum(phase.l2_bytes for phase in self._tile_phases) * prod(self.x.tiles) * self.merged.groups
        dram_bytes = with_refetches(self.merged.operand_bytes, moved) + slices * self._slice_bytes
        return Work(self.device, slices * self.parts, _THREADS, self.occupancy, dram_bytes, phases, Unit.mma16)

    @property
    def one_wave(self) -> Work:
        """For comparing tiles."""
        return self.work(min(prod(self.x.tiles), max(1, self.device.sm_count * self.occupancy // self.parts)))

    def plan(self, w: Tensor) -> Plan:
        x, y, partials, dtype = self.x, self.y, self.partials, self.problem.dtype
        groups = self.problem.groups // self.merged.groups
        chain = longest_chain(dtype, on_tensor_cores=True) // 16 // ceil_div(prod(x.tile), 16 * _WARPS // self.warps_n)
        flushes = prod(x.tiles) > chain * self.persistent_blocks
        kernel = Kernel.of(
            "patch_gradient",
            index_t=index_type(x.reach, y.reach, partials.size, 2 * self.merged.k.size),
            THREADS=_THREADS,
            RANK=len(x.taps),
            AXES=len(x.tile),
            OperandType=dtype,
            X=x.source,
            Y=y.source,
            X_LOADING=x.loading,
            Y_LOADING=y.loading,
            CHANNEL_VECTORS=x.vectors,
            PIXELS=x.pixels,
            FILTERS=self.filters,
            K_VECTORS=self.k_vectors,
            WARPS_N=self.warps_n,
            FLUSHES=flushes,
            BLOCKS_PER_SM=1 if flushes else 65536 // (_THREADS * self.registers),
        )
        params = {
            "x": x.windows.params(),
            "y": y.windows.params(),
            "tiling": x.tiling_params(),
            "x_patch": x.params(_THREADS),
            "y_patch": y.params(_THREADS),
            "k_order": k_order.params(x, groups, self.merged.to.m.size),
            "strips": self.strips,
            "chunks": self.chunks,
            "merged_groups": self.merged.groups,
            "tiles": prod(x.tiles),
            "tile_step": self.persistent_blocks,
            "chain": chain,
            "slice_stride": partials.strides[0],
            "filter_stride": partials.strides[1],
            "tap_stride": partials.strides[3:],
            "x_start": self.x_start,
            "y_start": self.x_start + x.nbytes,
            "k_offset": x.k_offsets(self.k_vectors),
        }
        buffers = (x.windows.tensor.buffer, y.windows.tensor.buffer, partials.buffer)
        launches = (
            Launch(
                kernel, self.blocks, _THREADS, buffers, params, self.work(self.persistent_blocks), self.shared_bytes
            ),
            sum_partials(self.problem, partials, w, self.device),
        )
        label = f"patch gradient mma {self.filters}x{x.chunk_size}" + k_order.merged_label(groups)
        return Plan(label, launches, {partials.buffer: partials.nbytes}, Algorithm.implicit_gemm)


def _fitted(merged: Contraction) -> tuple[Patch, int, int] | None:
    """The widest patch and range of filters whose accumulators fit in registers, and the warps that share the patch."""
    windows, widest = merged.b.transposed, fitting(merged.to.m.size, (16, 32, 64))
    narrow = min(widest, 32)
    for most_vectors, filters in ((8, widest), (4, widest), (2, widest), (2, narrow), (1, narrow), (1, 16)):
        patch = k_order.untiled_patch(windows, merged.to.problem.dtype, most_vectors)
        k_vectors = prod(patch.taps) * patch.vectors
        for warps_n in (1, 2, 4):
            # The fragments of x take registers too.
            if (filters // 4 + 4) * ceil_div(k_vectors, warps_n) <= _OPERAND_REGISTERS:
                return patch, filters, warps_n
    # The narrowest choice may spill a few, as there is no other.
    return (patch, filters, _WARPS) if filters // 4 * ceil_div(k_vectors, _WARPS) <= _ACCUMULATOR_REGISTERS else None


def plans(problem: Conv, tensors: Tensors, device: Device) -> Iterator[Plan]:
    if problem.dtype.itemsize != 2:  # only 16-bit matrices can be read transposed
        return
    (merged,) = contractions(k_order.merge_groups(problem, 16), tensors)
    if fit := _fitted(merged):
        patch, filters, warps_n = fit
        tiled = partial(_Schedule, problem, merged, filters=filters, warps_n=warps_n, device=device)
        if best := best_tiled(patch, _POSITIONS, lambda x: tiled(x).fits, lambda x: tiled(x).one_wave):
            yield tiled(best).plan(tensors["w"])
