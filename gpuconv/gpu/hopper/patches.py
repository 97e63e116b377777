"""Forward passes and input gradients with kernels/hopper/warpgroup_patch.cu."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

from gpuconv.geometry.dtypes import FLOAT32
from gpuconv.geometry.problems import Activation, Algorithm, Conv
from gpuconv.geometry.window import ceil_div, round_up
from gpuconv.gpu.common.contraction import Contraction
from gpuconv.gpu.common.destination import accumulator_tile_bytes
from gpuconv.gpu.common.matrix import IndexOrder
from gpuconv.gpu.common.no_terms import unreached
from gpuconv.gpu.common.split_k import longest_chain
from gpuconv.gpu.cost import Phase, Work, elementwise, seconds, with_refetches
from gpuconv.gpu.device import Device, Unit
from gpuconv.gpu.gemm.tiles import has_narrow_operands
from gpuconv.gpu.hopper.pipeline import OPTIONS
from gpuconv.gpu.patch import k_order
from gpuconv.gpu.patch.correlation import patch_contractions
from gpuconv.gpu.patch.layout import VECTOR_BYTES, Loading, Patch, best_tiled
from gpuconv.gpu.plan import Constant, Kernel, Launch, Plan
from gpuconv.gpu.tensor import Tensors, index_type
from gpuconv.gpu.tensor_map import Element, TensorMap

_LOADERS, _CONSUMERS, _THREADS, _PACKERS = 224, 256, 512, 128  # threads
_ROWS = {32: 512, 64: 256, 96: 256, 128: 256}  # of a tile with so many columns
_FEWEST_COLUMNS = 24  # narrower groups are merged by the patch kernel for mma.sync
_MOST_STAGES, _MAP_ROW_BYTES = 16, 512
_PACKED = "packed weights"


def _depth(m: int, n: int, steps: int) -> int:
    """As many steps as have room in the registers beside the accumulators."""
    most = (160 if n == 128 else 144) * _CONSUMERS - m * n
    return max(depth for depth in range(1, 6) if steps % depth == 0 and depth * m * 8 <= most)


def _stages(m: int, n: int, steps: int, clocks: int) -> int:
    """A ring that loads so far ahead. It needs a trip to the L2 cache, and is best with two to DRAM."""
    return min(_MOST_STAGES, 2 + ceil_div(clocks, steps * m * n // 128))


@dataclass(frozen=True)
class Schedule:
    c: Contraction
    patch: Patch
    m: int
    n: int
    steps: int  # of a stage
    stages: int
    device: Device

    @property
    def _stage_bytes(self) -> int:
        return 2 * self.steps * self.n * VECTOR_BYTES

    @property
    def _chunks(self) -> int:
        return ceil_div(self.c.k.count, self.patch.chunk_size)

    @property
    def _chunk_stages(self) -> int:
        return ceil_div(prod(self.patch.taps) * self.patch.vectors, 2 * self.steps)

    @property
    def _k_vectors(self) -> int:
        return self._chunk_stages * 2 * self.steps

    @property
    def _tiles_n(self) -> int:
        return ceil_div(self.c.to.n.size, self.n)

    @property
    def _jobs(self) -> int:
        return prod(self.patch.tiles) * self.c.groups * self._tiles_n

    @property
    def _paired_jobs(self) -> int:
        last = self._jobs % self.device.sm_count
        return last if 2 * last <= self.device.sm_count else 0

    @property
    def _packed_bytes(self) -> int:
        return self.c.groups * self._tiles_n * self._chunks * self._chunk_stages * self._stage_bytes

    @property
    def _lane_columns(self) -> int:
        """The epilogue is then unrolled, so not with a long activation, nor with a residual to wait for."""
        to = self.c.to
        is_short = to.problem.activation not in (Activation.gelu, Activation.silu) and not to.residual
        return (
            VECTOR_BYTES // to.out.dtype.itemsize if to.along_n and to.n.order is IndexOrder.plain and is_short else 2
        )

    @property
    def shared_bytes(self) -> int:
        """The weights' ring, each warp's accumulators, the barriers and the patches."""
        accumulators = _CONSUMERS // 32 * accumulator_tile_bytes(*((16, 64) if self.n % 64 == 0 else (32, 32)), FLOAT32)
        return self.stages * self._stage_bytes + accumulators + 384 + 2 * self.patch.nbytes

    @cached_property
    def work(self) -> Work:
        patch, to, loading = self.patch, self.c.to, self.patch.phase(_LOADERS).times(self._chunks)
        steps, mmas = self._chunks * self._chunk_stages * self.steps, self.m // 64
        rounding = 8 * (patch.dtype.itemsize == 4 and patch.loading is Loading.copy)
        written = patch.written_bytes(to, self.n)
        multiplying = Phase(
            instructions=steps * (4 * mmas * (3 + rounding) + 80) + loading.instructions,
            multiply_adds=steps * self.m * self.n * 16,  # TF32 runs at half the rate
            wavefronts=steps * mmas * (16 * patch.read_conflicts + self.n / 4) + loading.wavefronts,
            l2_bytes=steps * self.n * 2 * VECTOR_BYTES + loading.l2_bytes,
            round_trips=loading.round_trips,
        )
        # The tensor cores stand idle while the consumers write.
        outputs = self.m * self.n
        writing = Phase(outputs / 32 * (6 if patch.writes_vectors(to) else 10), 0, outputs / 12, written)
        if self._lane_columns > 2 and to.whole_vectors:
            writing = Phase(outputs / 32, 0, outputs / 64, written)
        writing = writing._replace(
            round_trips=bool(to.residual) * outputs / 8192 * (1 if patch.writes_vectors(to) else 4)
        )
        moved = (loading.l2_bytes / self._tiles_n + written) * self._jobs
        dram_bytes = with_refetches(self.c.operand_bytes + to.traffic, moved)
        rounds, is_paired = self._jobs // self.device.sm_count, self._paired_jobs > 0
        rounds += self._jobs % self.device.sm_count > 0 and not is_paired
        phases = [Phase(round_trips=2), multiplying.times(rounds), writing.times(rounds + is_paired * 0.7)]
        if is_paired:
            wavefronts = (multiplying.wavefronts + loading.wavefronts) / 2
            phases.append(multiplying._replace(multiply_adds=multiplying.multiply_adds / 2, wavefronts=wavefronts))
        blocks = min(self._jobs + self._paired_jobs, self.device.sm_count)
        return Work(self.device, blocks, _CONSUMERS, 1, dram_bytes, tuple(filter(any, phases)), Unit.wgmma16)

    def _packing(self, shared: dict[str, Constant]) -> Launch:
        c, threads = self.c, self._packed_bytes // VECTOR_BYTES
        constants: dict[str, Constant] = shared | {
            "THREADS": _PACKERS,
            "RANK": len(self.patch.taps),
            "OperandType": self.patch.dtype,
        }
        vector = self.patch.vector_size
        is_plain = (
            c.b.dtype == self.patch.dtype
            and c.b.columns.plain == self.patch.pixels == 1
            and c.k.order is not IndexOrder.plain_first
        )
        order = k_order.params(self.patch, 1, c.to.n.count)
        return Launch(
            Kernel.of("warpgroup_weights", **constants, B=c.b.type, N_ORDER=c.to.n.order),
            blocks := ceil_div(threads, _PACKERS),
            _PACKERS,
            (c.b.tensor.buffer, _PACKED),
            {
                "weights": {"w": c.b.params(), "n": c.to.n.params(), "k_order": order},
                "k_vectors": self._k_vectors,
                "chunks": self._chunks,
                "side": (side := 32 if c.b.rows.plain == 1 else 2),
                "sides": self.n // side,
                "turns": 1 if c.b.columns.plain == 1 else prod(self.patch.taps),
                "lane_columns": self._lane_columns,
                "whole_vectors": is_plain and c.k.count % vector == 0 and c.b.vector(True) == vector,
                "tiles_n": self._tiles_n,
                "threads": threads,
            },
            elementwise(self.device, blocks, _PACKERS, self._packed_bytes, 270),
        )

    def _k_masks(self, pixel: int) -> list[int]:
        patch, last = self.patch, self.c.k.extents[-1]
        row = [-(tap * patch.pixels + pixel < last) for tap in range(patch.taps[-1]) for _ in range(patch.vectors)]
        masks = row * prod(patch.taps[:-1])
        return masks + [0] * (k_order.MOST_K_VECTORS - len(masks))

    def _multiplying(self, shared: dict[str, Constant]) -> Launch:
        c, patch = self.c, self.patch
        pads_k = patch.pixels > 1 or self._k_vectors > prod(patch.taps) * patch.vectors
        kernel = Kernel.of(
            "warpgroup_patch",
            **c.constants() | shared,
            THREADS=_LOADERS,
            AXES=len(patch.tile),
            Source=patch.source,
            LOADING=patch.loading,
            TILE_M=self.m,
            TILE_N=self.n,
            STAGES=self.stages,
            STEPS=self.steps,
            DEPTH=_depth(self.m, self.n, self.steps),
            LANE_COLUMNS=self._lane_columns,
            K_VECTORS=k_order.MOST_K_VECTORS,
            MASKED=pads_k and not c.b.leaves_tensor,
            PHASED=c.b.leaves_tensor,
        )
        params = {
            "c": c.params(c.k.size, None),
            "tiling": patch.tiling_params(),
            "patch": patch.params(_LOADERS),
            "k_order": k_order.params(patch, 1, c.to.n.count),
            "tiles_n": self._tiles_n,
            "groups": c.groups,
            "jobs": self._jobs + self._paired_jobs,
            "whole_jobs": self._jobs - self._paired_jobs,
            "chunks": self._chunks,
            "chunk_stages": self._chunk_stages,
            "patch_bytes": patch.nbytes,
            "whole_vectors": patch.writes_vectors(c.to),
            "on_trial": False,
            "k_offset": patch.k_offsets(k_order.MOST_K_VECTORS),
            "k_masks": [{"of": self._k_masks(pixel)} for pixel in range(patch.pixels)],
        }
        row = _MAP_ROW_BYTES
        sizes = row // 2, 1, self._packed_bytes // row
        weights = TensorMap(_PACKED, 0, Element.bits16, sizes, (row, row), row // 2, self._stage_bytes // row, 0)
        buffers = c.a.tensor.buffer, _PACKED, *c.to.buffers()
        blocks, kernel = self.work.blocks, replace(kernel, options=OPTIONS)
        return Launch(kernel, blocks, _THREADS, buffers, params, self.work, self.shared_bytes, (weights,))

    def plan(self) -> Plan:
        shared: dict[str, Constant] = {
            "index_t": index_type(self.c.reach(None), self.patch.reach, self._packed_bytes),
            "CHANNEL_VECTORS": self.patch.vectors,
            "PIXELS": self.patch.pixels,
        }
        return Plan(
            f"patch wgmma {self.m}x{self.n}x{self.patch.chunk_size}",
            (self._packing(shared), self._multiplying(shared)),
            {_PACKED: self._packed_bytes},
            Algorithm.implicit_gemm,
        )


def _tiled(untiled: Schedule) -> Schedule | None:
    def fits(patch: Patch) -> bool:
        return replace(untiled, patch=patch).shared_bytes <= untiled.device.shared_bytes

    best = best_tiled(untiled.patch, untiled.m, fits, lambda patch: replace(untiled, patch=patch).work)
    return replace(untiled, patch=best) if best else None


def _schedule(c: Contraction, m: int, n: int, device: Device) -> Schedule | None:
    """With the longest chunk whose patch leaves room for a second, and the best shape for the tile."""
    dtype = c.to.problem.dtype
    if c.k.size > longest_chain(dtype, on_tensor_cores=True):
        return None
    # A tile's patch is at least this much larger than the tile.
    spacing = prod(c.a.rows.cells)
    untiled = k_order.untiled_patches(c.a, dtype)
    for patch in sorted(untiled, key=lambda x: ceil_div(c.k.count, x.chunk_size) * (x.vectors + 0.5)):
        k_vectors = prod(patch.taps) * patch.vectors
        if k_vectors > k_order.MOST_K_VECTORS or (patch.vectors > 1 and m * spacing * patch.vectors > 3072):
            continue
        lengths = [steps for steps in (4, 6, 5, 3, 2) if _depth(m, n, steps) > 1]
        steps = min(lengths, key=lambda steps: round_up(k_vectors, 2 * steps) * (1 + 0.05 * (steps < 4)))

        if found := _tiled(Schedule(c, patch, m, n, steps, _stages(m, n, steps, 600), device)):
            longer = replace(found, stages=_stages(m, n, steps, 2000))
            if longer.shared_bytes <= device.shared_bytes:
                return longer
            # The ring's length is compiled in, so a tile that is nearly as good saves a kernel.
            other = _tiled(replace(longer, patch=patch))
            return other if other and seconds(other.work) < 1.1 * seconds(found.work) else found
    return None


def plans(problem: Conv, tensors: Tensors, device: Device) -> Iterator[Plan]:
    depthwise = problem.channels == problem.filters == 1
    if depthwise or not has_narrow_operands(problem):
        return
    if all(axis.taps == 1 for axis in problem.window):  # a patch would save no loads
        return
    parts = patch_contractions(problem, tensors)
    columns = max(c.to.n.size for c in parts)
    if columns < _FEWEST_COLUMNS or not all(c.to.m.size for c in parts):
        return
    n = min(_ROWS, key=lambda n: round_up(columns, n) * (1 + 32 / n))
    found = [schedule.plan() for c in parts if (schedule := _schedule(c, _ROWS[n], n, device))]
    if len(found) == len(parts):
        plan = unreached(problem, tensors, device).then(*found)
        yield replace(plan, label=found[0].label, algorithm=found[0].algorithm)
