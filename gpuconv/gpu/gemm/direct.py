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

    def slot_terms(self, c: Contraction, fill_card: bool) -> int:
        slots = ceil_div(self.device.sm_count * 1024, c.to.out.size) if fill_card else 1
        return min(max(ceil_div(c.k.size, slots), _FEWEST_TERMS), _MOST_TERMS)

    def launch(self, c: Contraction, slot_terms: int, partials: Partials | None) -> Launch:
        threads = c.to.out.size * c.slots(slot_terms)
        blocks = ceil_div(threads, _THREADS)
        index = index_type(c.reach(partials), threads)
        params = {
            "c": c.params(slot_terms, partials),
            "rows": c.to.m.size,
            "columns": c.to.n.size,
            "groups": c.groups,
            "threads": threads,
        }
        kernel = Kernel.of("direct", index_t=index, THREADS=_THREADS, **c.constants())
        return Launch(kernel, blocks, _THREADS, c.buffers(partials), params, self._seconds(c, blocks, slot_terms))

    def _seconds(self, c: Contraction, blocks: int, slot_terms: int) -> float:
        terms = min(slot_terms, c.k.size)
        run = 1 if c.k.order is IndexOrder.plain_first else c.k.count
        varying = c.b if c.to.along_n else c.a
        clocks = 10 + 45 / run + varying.spread(False) * varying.dtype.itemsize
        unit = Unit.fma64 if c.to.sum_type.char in "dD" else Unit.fma32
        block = terms * max(clocks / CLOCK, _THREADS / self.device.multiply_adds(unit))
        waiting = terms * (25 + 100 / run) / CLOCK  # one thread's loads, little overlapped
        return self.device.seconds(blocks, block, c.operand_bytes + c.to.traffic) + waiting
