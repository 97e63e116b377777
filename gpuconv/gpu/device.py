"""What planning knows of a GPU: its limits, and its peak rates."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.window import ceil_div, round_up

MOST_BLOCKS, MOST_THREADS = 2**31 - 1, 1024  # of a launch, on every device
CLOCK = 1.7e9  # taken to be every device's, since it hardly changes how plans rank


class Unit(Enum):
    fma32 = auto()
    fma64 = auto()
    mma16 = auto()
    mma_tf32 = auto()
    mma64 = auto()
    wgmma16 = auto()

    @staticmethod
    def fma(dtype: DType) -> "Unit":
        """For sums of this type, real or complex."""
        return Unit.fma64 if dtype.char in "dD" else Unit.fma32


class _Peaks(NamedTuple):
    multiply_adds: tuple[int, ...]  # per SM and clock, in Unit's order
    dram_bytes: float  # per SM and clock
    l2_mib: int
    l2_rate: float = 1  # per SM and clock, as a share of Hopper's


# From datasheets, but Hopper's wgmma is at what cuBLAS reaches, and its mma.sync at 62% of the peak.
_PEAKS = {
    75: _Peaks((64, 2, 512, 0, 0, 0), 5.0, 4, 0.65),
    80: _Peaks((64, 32, 1024, 512, 64, 0), 9.0, 40, 0.9),
    86: _Peaks((128, 2, 256, 128, 2, 0), 4.5, 6, 0.5),
    89: _Peaks((128, 2, 256, 128, 2, 0), 2.8, 32, 0.45),
    90: _Peaks((128, 64, 1270, 635, 128, 1780), 13.4, 50),
    120: _Peaks((128, 2, 256, 128, 2, 0), 5.5, 32, 0.45),
}


@cache
def _peaks_of(arch: int) -> _Peaks:
    return _PEAKS[max((known for known in _PEAKS if known <= arch), default=75)]


@dataclass(frozen=True, slots=True)
class Device:
    name: str
    arch: int  # 90 for compute capability 9.0
    sm_count: int
    shared_bytes: int  # the most that one block can have
    memory_bytes: int
    nvrtc: tuple[int, int]

    @property
    def has_tensor_cores(self) -> bool:
        """Whether it has Ampere's mma.sync shapes, ldmatrix and cp.async."""
        return self.arch >= 80

    @property
    def has_float16_mma(self) -> bool:
        """Turing has one shape, and ldmatrix. Its GTX, MX and small Quadro chips accept it but have no tensor cores."""
        return self.has_tensor_cores or (self.arch == 75 and bool(re.search(r"RTX|\bT4G?\b", self.name)))

    @property
    def has_fast_float64_mma(self) -> bool:
        """Whether its tensor cores multiply float64 faster than its CUDA cores do."""
        return self.multiply_adds(Unit.mma64) > self.multiply_adds(Unit.fma64)

    def allows(self, blocks: int, threads: int, shared_bytes: int) -> bool:
        return blocks <= MOST_BLOCKS and threads <= MOST_THREADS and shared_bytes <= self.shared_bytes

    @property
    def _peaks(self) -> _Peaks:
        return _peaks_of(self.arch)

    def multiply_adds(self, unit: Unit) -> float:
        """Per clock, on one SM."""
        return self._peaks.multiply_adds[unit.value - 1]

    @property
    def bandwidth(self) -> float:
        """Bytes per second, for the whole device."""
        return self._peaks.dram_bytes * self.sm_count * CLOCK

    @property
    def l2_rate(self) -> float:
        return self._peaks.l2_rate

    def spilled(self, scratch_bytes: float) -> float:
        """The DRAM traffic of writing or reading so much scratch: none, if it stays in the L2 cache."""
        return scratch_bytes if scratch_bytes > self._peaks.l2_mib * 2**20 * 0.45 else 0

    def occupancy(self, threads: int, shared_bytes: int, registers: int) -> int:
        """Blocks that one SM runs at a time."""
        reserved = 1024 if self.arch >= 80 else 0  # by CUDA, for each block
        by_memory = (self.shared_bytes + reserved) // max(shared_bytes + reserved, 1)
        most_threads = 1024 if self.arch == 75 else 1536 if self.arch in (86, 87, 89) or self.arch >= 120 else 2048
        # Each quarter of an SM has its own registers, and gives a thread eight at a time.
        by_registers = 4 * (512 // round_up(registers, 8)) // ceil_div(threads, 32)
        return max(1, min(by_memory, by_registers, most_threads // threads, 16))
