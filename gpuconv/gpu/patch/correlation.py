"""Forward passes and input gradients with kernels/patch/patch_gemm.cu."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

from gpuconv.geometry.phases import all_phases, phases, phases_cover
from gpuconv.geometry.problems import Algorithm, Conv, Pass
from gpuconv.geometry.window import ceil_div, round_up
from gpuconv.gpu.common.band import banded, can_band
from gpuconv.gpu.common.contraction import Contraction, contractions, phase_contraction
from gpuconv.gpu.common.destination import accumulator_tile_bytes
from gpuconv.gpu.common.split_k import longest_chain
from gpuconv.gpu.cost import Phase, Work, elementwise, with_refetches
from gpuconv.gpu.device import Device, Unit
from gpuconv.gpu.gemm.tiles import fitting
from gpuconv.gpu.patch import k_order
from gpuconv.gpu.patch.layout import Loading, Patch, best_tiled
from gpuconv.gpu.plan import Constant, Kernel, Launch, Plan
from gpuconv.gpu.shared_layout import WAVEFRONT_BYTES
from gpuconv.gpu.tensor import Tensors, index_type

_THREADS = 128
_RING_REGISTERS, _ACCUMULATOR_AND_RING_REGISTERS = 48, 176
_ROWS = {16: 256, 32: 256, 64: 256, 96: 192, 128: 128}  # of a tile with so many columns: what registers hold
_CACHED_WEIGHTS = 80 << 10  # bytes that stay in the L1 cache from one tile to the next
_MOST_BANDED_ROWS = 4
_FRAGMENTS = "weight fragments"


@dataclass(frozen=True)
class _Schedule:
    given: Contraction
    merged: Contraction  # the same, with narrow groups merged
    patch: Patch
    m: int
    n: int
    device: Device

    @property
    def warps_n(self) -> int:
        return ceil_div(self.n, 64)

    @property
    def warp_n(self) -> int:
        return self.n // self.warps_n

    @cached_property
    def _steps_and_ring(self) -> tuple[int, int]:
        """The MMA steps of a chunk, padded to a multiple of the ring's length, and that length."""
        steps = ceil_div(prod(self.patch.taps) * self.patch.vectors, 2)
        spare = min(_RING_REGISTERS, _ACCUMULATOR_AND_RING_REGISTERS - self.m * self.n // _THREADS)
        rings = range(min(steps, spare * 4 // self.warp_n, 9), min(steps, 2) - 1, -1)
        ring = min(rings, key=lambda ring: round_up(steps, ring) * (1 + 0.1 / ring))
        return round_up(steps, ring), ring

    @property
    def steps(self) -> int:
        return self._steps_and_ring[0]

    @property
    def chunks(self) -> int:
        return ceil_div(self.merged.k.count, self.patch.chunk_size)

    @property
    def tiles_n(self) -> int:
        return ceil_div(self.merged.to.n.size, self.n)

    @cached_property
    def persistent_blocks(self) -> int:
        """Those that share out the tiles of one range of columns."""
        tiles = prod(self.patch.tiles)
        if self.chunks > 1:
            return tiles
        return min(tiles, max(1, self.device.sm_count * self.occupancy // (self.merged.groups * self.tiles_n)))

    @property
    def blocks(self) -> int:
        return self.persistent_blocks * self.merged.groups * self.tiles_n

    @property
    def fragment_elements(self) -> int:
        return self.merged.groups * self.tiles_n * self.n * self.chunks * self.steps * 2 * self.patch.vector_size

    @cached_property
    def _accumulator_bytes(self) -> int:
        return round_up(accumulator_tile_bytes(self.m, self.n, self.given.to.accumulator_type), WAVEFRONT_BYTES)

    @cached_property
    def patch_start(self) -> int:
        """Past the accumulators, so that the next tile's can be prefetched, if that costs no occupancy."""
        both = self._accumulator_bytes + self.patch.nbytes
        is_free = self.device.occupancy(_THREADS, both, self.registers) == 65536 // (_THREADS * self.registers)
        return self._accumulator_bytes * (is_free and self.chunks == 1 and self.patch.loading is Loading.copy)

    @property
    def shared_bytes(self) -> int:
        return max(self.patch_start + self.patch.nbytes, self._accumulator_bytes)

    @property
    def registers(self) -> int:
        return 168 if self.m * self.n <= 4096 else 255

    @property
    def occupancy(self) -> int:
        return self.device.occupancy(_THREADS, self.shared_bytes, self.registers)

    def _multiplying_chunk(self) -> Phase:
        patch, warp_steps = self.patch, self.steps * _THREADS // 32
        a, b = self.m * self.warps_n * 32 // _THREADS // 16, self.warp_n // 16  # fragments of a warp, in a step
        ring = self._steps_and_ring[1]
        streams = self.chunks * self.steps > ring
        rounding = 8 * a * (patch.dtype.itemsize == 4 and patch.loading is Loading.copy)
        weights = self.n * self.steps * 32
        cached = self.chunks * weights <= _CACHED_WEIGHTS and self.persistent_blocks < prod(patch.tiles)
        return Phase(
            instructions=warp_steps * (2 * a * b + 2 * a * patch.read_conflicts + b * streams + rounding + 4),
            multiply_adds=self.m * self.n * self.steps * 2 * patch.vector_size,
            wavefronts=warp_steps * 4 * (a * patch.read_conflicts + b * streams),
            l2_bytes=0 if cached else weights,
            round_trips=0 if cached else self.steps / ring / 2,  # each only as far as the L2 cache
        )

    @cached_property
    def work(self) -> Work:
        patch, to, loading = self.patch, self.merged.to, self.patch.phase(_THREADS)
        tiles, outputs = ceil_div(prod(patch.tiles), self.persistent_blocks), self.m * self.n
        written = patch.written_bytes(to, self.n)
        per_output = 6 if patch.writes_vectors(to) else 14 * prod(patch.tile) / self.m
        writing = Phase((outputs * per_output + self.m * 40) / 32, 0, outputs / 12, written, 1)
        phases = (
            Phase(_THREADS // 32 * 200, round_trips=1),
            loading.times(tiles * self.chunks),
            self._multiplying_chunk().times(tiles * self.chunks),
            writing.times(tiles),
        )
        unit = Unit.mma16 if patch.dtype.itemsize == 2 else Unit.mma_tf32
        moved = (self.chunks * loading.l2_bytes + self.tiles_n * written) * prod(patch.tiles) * self.merged.groups
        dram_bytes = with_refetches(self.given.operand_bytes + to.traffic, moved)
        return Work(self.device, self.blocks, _THREADS, self.occupancy, dram_bytes, phases, unit)

    @property
    def _merged_count(self) -> int:
        """The groups that were merged into one."""
        return self.given.groups // self.merged.groups

    def _packing(self, shared: dict[str, Constant], k_params: dict[str, Any]) -> Launch:
        given, merged, patch, dtype = self.given, self.merged, self.patch, self.given.to.problem.dtype
        threads = self.fragment_elements // patch.vector_size
        return Launch(
            Kernel.of(
                "patch_weights",
                **shared,
                RANK=len(patch.taps),
                B=given.b.type,
                OperandType=dtype,
                N_ORDER=merged.to.n.order,
                WARP_N=self.warp_n,
            ),
            ceil_div(threads, _THREADS),
            _THREADS,
            (given.b.tensor.buffer, _FRAGMENTS),
            {
                "weights": {"w": given.b.params(), "n": merged.to.n.params(), "k_order": k_params},
                "steps": self.steps,
                "chunks": self.chunks,
                "strips": self.tiles_n * self.warps_n,
                "threads": threads,
            },
            elementwise(self.device, ceil_div(threads, _THREADS), _THREADS, 32 * threads, 300),
        )

    def _multiplying(self, shared: dict[str, Constant]) -> Launch:
        given, merged, patch = self.given, self.merged, self.patch
        ring, k_vectors = self._steps_and_ring[1], 2 * self.steps
        pads_k = patch.pixels > 1 or k_vectors > prod(patch.taps) * patch.vectors or given.b.leaves_tensor
        constants = given.constants() | merged.to.constants() | shared
        return Launch(
            Kernel.of(
                "patch_gemm",
                **constants,
                AXES=len(patch.tile),
                Source=patch.source,
                LOADING=patch.loading,
                TILE_M=self.m,
                TILE_N=self.n,
                WARPS_M=_THREADS // 32 // self.warps_n,
                K_VECTORS=k_vectors,
                CHUNKS=self.chunks,
                RING=ring,
                BLOCKS_PER_SM=65536 // (_THREADS * self.registers),
                PADDED=pads_k or self._merged_count > 1,
            ),
            self.blocks,
            _THREADS,
            (given.a.tensor.buffer, _FRAGMENTS, *given.to.buffers()),
            {
                "source": merged.a.params(),
                "to": merged.to.params(),
                "tiling": patch.tiling_params(),
                "patch": patch.params(_THREADS),
                "tiles_n": self.tiles_n,
                "merged_groups": merged.groups,
                "tiles": prod(patch.tiles),
                "tile_step": self.persistent_blocks,
                "patch_start": self.patch_start,
                "whole_vectors": patch.writes_vectors(merged.to),
                "k_offset": patch.k_offsets(k_vectors),
            },
            self.work,
            self.shared_bytes,
        )

    def plan(self) -> Plan:
        patch = self.patch
        shared: dict[str, Constant] = {
            "index_t": index_type(self.given.reach(None), patch.reach, self.fragment_elements),
            "THREADS": _THREADS,
            "CHANNEL_VECTORS": patch.vectors,
            "PIXELS": patch.pixels,
        }
        k_params = k_order.params(patch, self._merged_count, self.merged.to.n.count)
        return Plan(
            f"patch mma {self.m}x{self.n}x{patch.chunk_size}"
            + k_order.merged_label(self._merged_count)
            + ", banded" * self.given.banded,
            (self._packing(shared, k_params), self._multiplying(shared)),
            {_FRAGMENTS: self.fragment_elements * self.given.to.problem.dtype.itemsize},
            Algorithm.implicit_gemm,
        )


def patch_contractions(problem: Conv, tensors: Tensors) -> list[Contraction]:
    """Phases that share a launch are padded to the same taps. The last axis's always do, so that rows are whole."""
    if problem.direction is Pass.forward:
        return contractions(problem, tensors)
    *outer, last = problem.window
    fill_tiles = problem.channels >= 64  # which merged groups never do
    runs = [phases(axis, merged=True) if fill_tiles else [all_phases(axis)] for axis in outer]
    return [phase_contraction(problem, tensors, part) for part in product(*runs, [all_phases(last)])]


def _schedule(given: Contraction, merged: Contraction, device: Device, halved: bool) -> _Schedule | None:
    """With the best shape for the usual tile, or for one with half its positions."""
    n = fitting(merged.to.n.size, _ROWS)
    m = _ROWS[n]
    # Fewer vectors where a strided patch would otherwise crowd other blocks out.
    spacing = prod(merged.a.rows.cells)
    most_vectors = 8 if m * spacing <= 256 else 4 if m * spacing <= 512 else 2
    patch = k_order.untiled_patch(merged.a, given.to.problem.dtype, most_vectors)
    while patch.vectors > 1 and prod(patch.taps) * patch.vectors > k_order.MOST_K_VECTORS:
        patch = replace(patch, vectors=patch.vectors // 2)
    needs_split_k = given.k.size > longest_chain(given.to.problem.dtype, on_tensor_cores=True)
    if needs_split_k or prod(patch.taps) > k_order.MOST_K_VECTORS or (halved and m <= 128):
        return None
    m = 128 if halved else m

    def tiled(patch: Patch) -> _Schedule:
        return _Schedule(given, merged, patch, m, n, device)

    def fits(patch: Patch) -> bool:
        return tiled(patch).shared_bytes <= device.shared_bytes

    best = best_tiled(patch, m, fits, lambda patch: tiled(patch).work)
    return tiled(best) if best else None


def _arrangements(problem: Conv, tensors: Tensors) -> Iterator[tuple[list[Contraction], list[Contraction], bool]]:
    """The contractions as given and with groups merged, and whether that way is a spare one."""
    given = patch_contractions(problem, tensors)
    for wider, merged in enumerate(dict.fromkeys(k_order.merge_groups(problem, width) for width in (16, 32))):
        yield given, patch_contractions(merged, tensors), bool(wider)
    # With few columns the time goes in reading windows, which neighbouring rows of the image can share.
    width = min(_MOST_BANDED_ROWS, min(_ROWS) // max([1, *(c.to.n.size for c in given)]))
    overlaps = len(problem.window) > 1 and all(c.k.extents[-2] > c.a.rows.cells[-2] for c in given)
    if width > 1 and problem.groups == 1 and overlaps and all(can_band(c, -2) for c in given):
        bands = [banded(c, width, -2) for c in given]
        yield bands, bands, False


def plans(problem: Conv, tensors: Tensors, device: Device) -> Iterator[Plan]:
    if problem.direction is Pass.backward_input and not all(map(phases_cover, problem.window)):
        return
    for given, merged, is_spare in _arrangements(problem, tensors):
        parts = list(zip(given, merged))
        fills_device = True
        for halved in (False, True):
            found = [schedule for part in parts if (schedule := _schedule(*part, device, halved))]
            if len(found) == len(parts):
                first, *others = (schedule.plan() for schedule in found)
                # Wide layers would load each patch several times, and have many GEMM kernels to choose from already.
                spare = is_spare or (halved and fills_device) or found[0].tiles_n > 1
                yield replace(first.then(*others), spare=spare)
                fills_device = found[0].blocks >= device.sm_count and found[0].occupancy > 1
