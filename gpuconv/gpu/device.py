"""What planning knows of a GPU: its limits, and rough rates for ranking plans."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from gpuconv.geometry.window import ceil_div

MOST_BLOCKS, MOST_THREADS = 2**31 - 1, 1024  # of a launch, on every device
CLOCK = 1.7e9
LAUNCH_SECONDS = 2.5e-6
ROUND_TRIP = 700  # clocks, to memory and back
CACHE_BYTES_PER_CLOCK = 32  # from the L2 cache into one SM


class Unit(Enum):
    fma32 = auto()
    fma64 = auto()
    mma16 = auto()
    mma_tf32 = auto()
    mma64 = auto()


# Per SM and clock: multiply-adds in Unit's order, then bytes of device memory.
# From datasheets, with mma.sync at 62% of Hopper's peak. Not fitted to measurements.
_RATES = {
    75: (64, 2, 0, 0, 0, 5.0),
    80: (64, 32, 1024, 512, 64, 9.0),
    86: (128, 2, 256, 128, 2, 4.5),
    90: (128, 64, 1270, 635, 128, 13.4),
    120: (128, 2, 256, 128, 2, 5.5),
}


def overlapped(clocks: Sequence[float]) -> float:
    """The time of work that keeps several units busy for so many clocks each: mostly the slowest one's."""
    return 0.8 * max(clocks) + 0.2 * sum(clocks)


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

    def allows(self, blocks: int, threads: int, shared_bytes: int) -> bool:
        return blocks <= MOST_BLOCKS and threads <= MOST_THREADS and shared_bytes <= self.shared_bytes

    @property
    def _rates(self) -> tuple[float, ...]:
        return _RATES[max((arch for arch in _RATES if arch <= self.arch), default=75)]

    def multiply_adds(self, unit: Unit) -> float:
        """Per second, on one SM."""
        return self._rates[unit.value - 1] * CLOCK

    @property
    def bandwidth(self) -> float:
        """Bytes per second, for the whole device."""
        return self._rates[-1] * self.sm_count * CLOCK

    def occupancy(self, threads: int, shared_bytes: int, registers: int) -> int:
        """Blocks that one SM runs at a time."""
        by_memory = (self.shared_bytes + 1024) // (shared_bytes + 1024)
        return max(1, min(by_memory, 65536 // (threads * registers), 2048 // threads, 16))

    def seconds(self, blocks: int, block_seconds: float, memory_bytes: float) -> float:
        """A launch's estimated time, when each block keeps a SM busy for `block_seconds`."""
        busy, moving = ceil_div(blocks, self.sm_count) * block_seconds, memory_bytes / self.bandwidth
        return LAUNCH_SECONDS + max(busy, moving) + 0.15 * min(busy, moving)
