"""Launches of kernels/gemm/direct.cu."""

from dataclasses import dataclass

from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.common.contraction import Contraction
from gpuconv.gpu.common.destination import Partials
from gpuconv.gpu.common.matrix import IndexOrder
from gpuconv.gpu.device import CLOCK, Device, Unit
from gpuconv.gpu.plan import Kernel, Launch
from gpuconv.gpu.tensor import index_type

_THREADS = 128
_MOST_TERMS = 16384
_FEWEST_TERMS = 128


@dataclass(frozen=True)
class Direct:
    """Implements `Engine`."""

    device: Device

    @property
    def label(self) -> str:
        return "direct"

    def slice_k(self, c: Contraction, split_k: bool) -> int:
        slices = ceil_div(self.device.sm_count * 1024, c.to.out.size) if split_k else 1
        return min(max(ceil_div(c.k.size, slices), _FEWEST_TERMS), _MOST_TERMS)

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
        }
        kernel = Kernel.of("direct", index_t=index, THREADS=_THREADS, **c.constants())
        return Launch(kernel, blocks, _THREADS, c.buffers(partials), params, self._seconds(c, blocks, slice_k))

    def _seconds(self, c: Contraction, blocks: int, slice_k: int) -> float:
        terms = min(slice_k, c.k.size)
        run = 1 if c.k.order is IndexOrder.plain_first else c.k.count
        varying = c.b if c.to.along_n else c.a
        clocks = 10 + 45 / run + varying.overfetch(False) * varying.dtype.itemsize
        unit = Unit.fma64 if c.to.accumulator_type.char in "dD" else Unit.fma32
        block = terms * max(clocks / CLOCK, _THREADS / self.device.multiply_adds(unit))
        waiting = terms * (25 + 100 / run) / CLOCK  # one thread's loads, little overlapped
        return self.device.seconds(blocks, block, c.operand_bytes + c.to.traffic) + waiting
