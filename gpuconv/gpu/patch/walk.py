"""The estimated time of blocks that each walk over several tiles."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.device import CLOCK, Device, overlapped
from gpuconv.gpu.patch.layout import Patch


class TileCost(NamedTuple):
    patch: Patch
    limits: Sequence[float]  # clocks for which a tile occupies each unit of a multiprocessor
    waiting: float  # clocks for which it occupies none
    resident: int  # blocks on a multiprocessor, which cover each other's waits

    @property
    def work(self) -> float:
        """For comparing tile shapes, whatever the batch."""
        return prod(self.patch.tiles) * (overlapped(self.limits) + self.waiting / self.resident) * self.patch.conflicts

    def seconds(self, device: Device, blocks: int, walkers: int, setup_clocks: int, memory_bytes: float) -> float:
        """`walkers` blocks share out the tiles."""
        busy, sharing = overlapped(self.limits), min(self.resident, ceil_div(blocks, device.sm_count))
        walk = ceil_div(prod(self.patch.tiles), walkers) * max(busy, (busy + self.waiting) / sharing)
        return device.seconds(blocks, (walk + setup_clocks / sharing) / CLOCK, memory_bytes)
