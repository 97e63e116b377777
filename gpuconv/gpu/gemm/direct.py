"""Launches of kernels/gemm/direct.cu."""

from dataclasses import dataclass
from functools import partial

from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.common import epilogue
from gpuconv.gpu.common.contraction import Contraction
from gpuconv.gpu.common.destination import Partials
from gpuconv.gpu.common.matrix import IndexOrder
from gpuconv.gpu.common.split_k import slice_count
from gpuconv.gpu.cost import Phase, Work
from gpuconv.gpu.device import Device, Unit
from gpuconv.gpu.plan import Kernel, Launch
from gpuconv.gpu.tensor import index_type

_THREADS = 128
# The kernel adds up this many products, and then adds that to its total. A slice has at most as many such steps, so no
# chain of additions is longer than this.
_STEP = 128
INSTRUCTIONS_PER_PRODUCT = 9
_UNIT_SHARE = 0.8  # a guess at its share of the FMA peak, since each waits for its loads and for the one before


@dataclass(frozen=True)
class Direct:
    """Implements `Engine`."""

    device: Device

    @property
    def label(self) -> str:
        return "direct"

    def slice_k(self, c: Contraction, split_k: bool) -> int:
        steps = ceil_div(c.k.size, _STEP)
        slices = ceil_div(steps, _STEP)
        if split_k:
            slices = slice_count(partial(self._work, c), steps=steps, chain=_STEP, slice_bytes=c.to.slice_bytes)
        return ceil_div(c.k.size, slices)

    def launch(self, c: Contraction, slice_k: int, partials: Partials | None) -> Launch:
        threads = c.to.out.size * c.slices(slice_k)
        blocks = ceil_div(threads, _THREADS)
        index = index_type(c.reach(partials), threads)
        params = {
            "c": c.params(slice_k, partials),
            "rows": c.to.m.size,
            "columns": c.to.n.size,
            "groups": c.groups,
            "threads": threads,
            "fill": epilogue.fill(c.to.problem),
        }
        kernel = Kernel.of("direct", index_t=index, THREADS=_THREADS, HAS_FILL=bool(c.to.problem.fill), **c.constants())
        return Launch(kernel, blocks, _THREADS, c.buffers(partials), params, self._work(c, c.slices(slice_k)))

    def _work(self, c: Contraction, slices: int) -> Work:
        k, warps = ceil_div(c.k.size, slices), _THREADS // 32
        run = 1 if c.k.order is IndexOrder.plain_first else c.k.count  # values of K that share their coordinates
        varying = c.b if c.to.along_n else c.a
        sectors = varying.overfetch(False) * varying.dtype.itemsize
        # Each product costs two loads and an FMA, and each run one update of the coordinates.
        instructions, round_trips = warps * (INSTRUCTIONS_PER_PRODUCT + 55 / run), 0.05 + 0.15 / run
        loop = Phase(instructions, _THREADS / _UNIT_SHARE, warps * (2 + sectors / 4), round_trips=round_trips)
        phases = Phase(warps * 150, round_trips=1), loop.times(k)
        unit = Unit.fma(c.to.accumulator_type)
        blocks, occupancy = ceil_div(c.to.out.size * slices, _THREADS), self.device.occupancy(_THREADS, 0, 48)
        return Work(self.device, blocks, _THREADS, occupancy, c.dram_bytes(slices, self.device), phases, unit)
