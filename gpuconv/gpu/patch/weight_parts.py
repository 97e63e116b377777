"""A weight gradient cut into parts and split-K slices: the planning side of kernels/patch/gradient.cuh."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from operator import mul

from gpuconv.geometry.dtypes import FLOAT32
from gpuconv.geometry.problems import Algorithm, Conv
from gpuconv.geometry.window import Shape, ceil_div, round_up
from gpuconv.gpu.common.contraction import Contraction
from gpuconv.gpu.common.split_k import PARTIAL_BYTES, longest_chain, slice_count, sum_partials
from gpuconv.gpu.cost import Phase, Work, with_refetches
from gpuconv.gpu.device import Device
from gpuconv.gpu.patch import k_order
from gpuconv.gpu.patch.layout import VECTOR_BYTES, Loading, Patch, best_tiled
from gpuconv.gpu.plan import Constant, Kernel, Launch, Plan
from gpuconv.gpu.shared_layout import WAVEFRONT_BYTES
from gpuconv.gpu.tensor import Tensor, dense, index_type

STEP = 16  # positions in one MMA
ZEROS_BYTES = 128
_MOST_K_VECTORS = 640  # their offsets are kernel parameters, which must fit in 4 KiB


@dataclass(frozen=True)
class WeightParts(ABC):
    """A part has `filters` filters, and `k_vectors` of the K vectors of one chunk of `x`."""

    problem: Conv
    merged: Contraction
    x: Patch
    filters: int
    k_vectors: int
    device: Device

    @property
    @abstractmethod
    def shared_bytes(self) -> int: ...

    @property
    @abstractmethod
    def occupancy(self) -> int: ...

    @property
    @abstractmethod
    def turns(self) -> int:
        """The steps of a tile that one accumulator takes."""

    @abstractmethod
    def work(self, slices: int) -> Work: ...

    @abstractmethod
    def plan(self, w: Tensor) -> Plan: ...

    @cached_property
    def y(self) -> Patch:
        x, spare = self.x, STEP * (prod(self.x.tile) % STEP > 0)
        return Patch(self.merged.a.transposed, x.dtype, x.tile, self.filters // 8, spare_cells=spare, padded=x.padded)

    @cached_property
    def tiles(self) -> int:
        return prod(self.x.tiles)

    @property
    def steps(self) -> int:
        """Of a tile."""
        return ceil_div(prod(self.x.tile), STEP)

    @property
    def strips(self) -> int:
        return ceil_div(self.merged.to.m.size, self.filters)

    @property
    def ranges(self) -> int:
        return ceil_div(prod(self.x.taps) * self.x.vectors, self.k_vectors)

    @property
    def chunks(self) -> int:
        return ceil_div(self.merged.to.n.count, self.x.chunk_size)

    @cached_property
    def parts(self) -> int:
        return self.strips * self.ranges * self.chunks * self.merged.groups

    @property
    def _x_start(self) -> int:
        return round_up(4 * STEP * (self.steps + 1), WAVEFRONT_BYTES)

    @cached_property
    def tile_bytes(self) -> int:
        return round_up(self._x_start + self.x.nbytes + self.y.nbytes, WAVEFRONT_BYTES)

    @cached_property
    def _slice_shape(self) -> Shape:
        return (self.problem.groups * self.problem.filters, self.problem.channels, *self.merged.to.n.extents)

    @property
    def _slice_bytes(self) -> int:
        return prod(self._slice_shape) * FLOAT32.itemsize

    @cached_property
    def slices(self) -> int:
        """Flushing lifts the limit on their length."""
        return slice_count(self.work, steps=self.tiles, chain=self.tiles, slice_bytes=self._slice_bytes)

    @property
    def _chain(self) -> int:
        """The tiles between flushes."""
        return max(1, longest_chain(self.problem.dtype, on_tensor_cores=True) // (STEP * self.turns))

    @property
    def flushes(self) -> bool:
        return self.tiles > self._chain * self.slices

    def dram_bytes(self, slices: int, *loading: Phase) -> float:
        """`loading` is that of one tile."""
        moved = sum(phase.l2_bytes for phase in loading) * self.tiles * self.merged.groups
        return with_refetches(self.merged.operand_bytes, moved) + self.device.spilled(slices * self._slice_bytes)

    def _vectors_per_position(self) -> tuple[float, int]:
        """Of x and of y, in a tile of about 200 positions with equal sides."""
        x = self.x
        axes = list(zip(x.taps, x.windows.rows.cells, x.windows.columns.cells))
        side = 200 ** (1 / max(1, sum(taps > 1 for taps, _, _ in axes)))
        cells = prod(stride + max(0, (taps - 1) * gap + 1 - stride) / side for taps, stride, gap in axes) / x.pixels
        return cells * x.vectors, self.filters // 8

    @property
    def loading_clocks(self) -> float:
        """Roughly, for one step, before the tile is known."""
        clocks = (0.6 if patch.loading is Loading.copy else 1.6 for patch in (self.x, self.y))
        return STEP * sum(map(mul, self._vectors_per_position(), clocks))

    def is_viable(self, positions: int, copies: int) -> bool:
        """Whether shared memory is likely to hold so many copies of a tile, and parameters and scratch suffice."""
        nbytes = copies * positions * sum(self._vectors_per_position()) * VECTOR_BYTES
        bounded = self.ranges * self.k_vectors <= _MOST_K_VECTORS and self._slice_bytes <= PARTIAL_BYTES
        return bounded and nbytes <= self.device.shared_bytes

    def best_tiled(self, positions: int) -> "WeightParts | None":
        def fits(x: Patch) -> bool:
            return replace(self, x=x).shared_bytes <= self.device.shared_bytes

        def one_wave(x: Patch) -> Work:
            tiled = replace(self, x=x)
            return tiled.work(min(tiled.tiles, max(1, self.device.sm_count * tiled.occupancy // self.parts)))

        best = best_tiled(self.x, positions, fits, one_wave, STEP)
        return replace(self, x=best) if best else None

    @cached_property
    def _partials(self) -> Tensor:
        shape = (self.slices, *self._slice_shape)
        return dense("partials", FLOAT32, shape, (0, 1, *range(3, len(shape)), 2))

    def constants(self, loaders: int) -> dict[str, Constant]:
        x, y = self.x, self.y
        return {
            "index_t": index_type(x.reach, y.reach, self._partials.size, 2 * self.merged.k.size),
            "THREADS": loaders,
            "RANK": len(x.taps),
            "AXES": len(x.tile),
            "OperandType": self.problem.dtype,
            "X": x.source,
            "Y": y.source,
            "X_LOADING": x.loading,
            "Y_LOADING": y.loading,
            "CHANNEL_VECTORS": x.vectors,
            "PIXELS": x.pixels,
            "FILTERS": self.filters,
            "K_VECTORS": self.k_vectors,
            "CHUNK_K_VECTORS": self.ranges * self.k_vectors,
            "FLUSHES": self.flushes,
        }

    def plan_with(self, kernel: Kernel, threads: int, w: Tensor, unit: str) -> Plan:
        x, y, partials, groups = self.x, self.y, self._partials, self.problem.groups // self.merged.groups
        params = {
            "x": x.windows.params(),
            "y": y.windows.params(),
            "tiling": x.tiling_params(),
            "x_patch": x.params(kernel["THREADS"]),
            "y_patch": y.params(kernel["THREADS"]),
            "k_order": k_order.params(x, groups, self.merged.to.m.size),
            "strips": self.strips,
            "chunks": self.chunks,
            "merged_groups": self.merged.groups,
            "tiles": self.tiles,
            "tile_step": self.slices,
            "chain": self._chain,
            "slice_stride": partials.strides[0],
            "filter_stride": partials.strides[1],
            "tap_stride": partials.strides[3:],
            "padded_positions": STEP * self.steps,
            "windows": STEP * (self.steps + 1),
            "x_start": self._x_start,
            "y_start": self._x_start + x.nbytes,
            "tile_bytes": self.tile_bytes,
            "on_trial": False,
            "k_offset": x.k_offsets(self.ranges * self.k_vectors),
        }
        buffers, work = (x.windows.tensor.buffer, y.windows.tensor.buffer, partials.buffer), self.work(self.slices)
        launches = (
            Launch(kernel, work.blocks, threads, buffers, params, work, self.shared_bytes),
            sum_partials(self.problem, partials, w, self.device),
        )
        label = f"patch gradient {unit} {self.filters}x{x.chunk_size}" + k_order.merged_label(groups)
        return Plan(label, launches, {partials.buffer: partials.nbytes}, Algorithm.implicit_gemm)
