"""The estimated time of blocks that each walk over several tiles."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.device import CLOCK, Device, overlapped
from gpuconv.gpu.patch.layout import Patch


class TileCost(NamedTuple):
    patch: Patch
    limits: Sequence[float]  # clocks for which a tile occupies each k_vector of a SM
    waiting: float  # clocks for which it occupies none
    occupancy: int  # blocks on a SM, which cover each other's waits

    @property
    def work(self) -> float:
        """For comparing tile shapes, whatever the batch."""
        return prod(self.patch.tiles) * (overlapped(self.limits) + self.waiting / self.occupancy) * self.patch.conflicts

    def seconds(
        self, device: Device, blocks: int, persistent_blocks: int, setup_clocks: int, memory_bytes: float
    ) -> float:
        """`persistent_blocks` blocks share out the tiles."""
        busy, sharing = overlapped(self.limits), min(self.occupancy, ceil_div(blocks, device.sm_count))
        walk = ceil_div(prod(self.patch.tiles), persistent_blocks) * max(busy, (busy + self.waiting) / sharing)
        return device.seconds(blocks, (walk + setup_clocks / sharing) / CLOCK, memory_bytes)
