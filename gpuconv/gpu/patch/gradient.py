"""Weight gradients with kernels/patch/patch_gradient.cu."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod

from gpuconv.geometry.dtypes import FLOAT32
from gpuconv.geometry.problems import Algorithm, Conv
from gpuconv.geometry.window import Shape, ceil_div, round_up
from gpuconv.gpu.common.blocking import PARTIAL_BYTES
from gpuconv.gpu.common.contraction import Contraction, contractions
from gpuconv.gpu.common.split_k import longest_chain, sum_partials
from gpuconv.gpu.device import CACHE_BYTES_PER_CLOCK, CLOCK, ROUND_TRIP, Device, Unit
from gpuconv.gpu.gemm.tiles import fitting
from gpuconv.gpu.patch import k_order
from gpuconv.gpu.patch.layout import Patch, tilings
from gpuconv.gpu.patch.walk import TileCost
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
        return Patch(self.merged.a.transposed, self.x.dtype, self.x.tile, self.filters // 8)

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

    def _seconds(self, persistent_blocks: int) -> float:
        moved = self.merged.operand_bytes + persistent_blocks * self._slice_bytes
        return self.cost.seconds(self.device, persistent_blocks * self.parts, persistent_blocks, 3000, moved)

    @cached_property
    def _slice_shape(self) -> Shape:
        return (self.problem.groups * self.problem.filters, self.problem.channels, *self.merged.to.n.extents)

    @property
    def _slice_bytes(self) -> int:
        return prod(self._slice_shape) * FLOAT32.itemsize

    @cached_property
    def persistent_blocks(self) -> int:
        """Blocks that share out the tiles of one part: enough to fill some waves of the device."""
        tiles, wave = prod(self.x.tiles), self.device.sm_count * self.occupancy
        most = PARTIAL_BYTES // self._slice_bytes
        counts = (min(tiles, max(1, min(most, waves * wave // self.parts))) for waves in range(1, 5))
        return min(counts, key=lambda count: self._seconds(count) + count * self._slice_bytes / self.device.bandwidth)

    @property
    def blocks(self) -> int:
        return self.persistent_blocks * self.parts

    @cached_property
    def partials(self) -> Tensor:
        shape = (self.persistent_blocks, *self._slice_shape)
        return dense("partials", FLOAT32, shape, (0, 1, *range(3, len(shape)), 2))

    @cached_property
    def cost(self) -> TileCost:
        device, patches = self.device, (self.x, self.y)
        steps = ceil_div(prod(self.x.tile), 16)
        products = steps * self.filters * self.k_vectors // 16
        limits = [
            products * 2048 * CLOCK / device.multiply_adds(Unit.mma16),
            steps * (2 * round_up(self.k_vectors, 2 * self.warps_n) + self.warps_n * self.filters / 4)
            + sum(p.cells * p.vectors for p in patches) / 8,
            (sum(p.instructions for p in patches) + 480 * steps) / 128 + (products + steps * self.k_vectors) / 4,
            sum(p.traffic for p in patches) / CACHE_BYTES_PER_CLOCK,
        ]
        trips = 1 + sum(p.round_trips(_THREADS) for p in patches)
        return TileCost(self.x, limits, trips * ROUND_TRIP, self.occupancy)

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
            "x_patch": x.params(),
            "y_patch": y.params(),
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
                kernel, self.blocks, _THREADS, buffers, params, self._seconds(self.persistent_blocks), self.shared_bytes
            ),
            sum_partials(self.problem, partials, w, self.device),
        )
        label = f"patch gradient {self.filters}x{x.chunk_size}" + k_order.merged_label(groups)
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
        options = [_Schedule(problem, merged, tiled, filters, warps_n, device) for tiled in tilings(patch, _POSITIONS)]
        options = [x for x in options if x.shared_bytes <= device.shared_bytes and x.partials.nbytes <= PARTIAL_BYTES]
        if options:
            yield min(options, key=lambda option: option.cost.work).plan(tensors["w"])
