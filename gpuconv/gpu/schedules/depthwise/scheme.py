"""What a kernel over halo tiles fixes when it compiles, and what one patch costs it."""

from dataclasses import dataclass

from gpuconv.geometry.window import round_up
from gpuconv.gpu.card import Unit
from gpuconv.gpu.schedules.depthwise.layer import COLUMN, Layer, inner_axis
from gpuconv.gpu.tensor import WIDEST_ACCESS

MOST_THREADS = 256


@dataclass(frozen=True)
class Scheme:
    """Work is counted for one warp: on one patch with tensor cores, and on a patch in each thread without."""

    name: str  # of the kernel, before "_gradient"
    rows: int  # of a patch
    columns: int
    lanes: int  # channels in a cell of shared memory
    unit: Unit
    multiply_adds: float
    instructions: float
    wavefronts: float  # of shared memory, without bank conflicts
    registers: int
    columns_read: int  # by one patch, from its corner
    band: int  # filter rows that a thread or warp takes at once
    ring: int = 1  # source planes that a block keeps while it walks along the depth

    @property
    def by_warps(self) -> bool:
        return self.unit is Unit.mma16

    @property
    def resident(self) -> int:
        """The largest blocks that share a multiprocessor's registers, which sets the compiler's limit."""
        return min(3, max(1, 65536 // (MOST_THREADS * round_up(self.registers, 8))))


def column_multiple(layer: Layer) -> int:
    """A source tile's first column is a multiple of this, so that aligned accesses stay aligned in the tile."""
    return WIDEST_ACCESS // layer.source.dtype.itemsize if inner_axis(layer.source) == COLUMN else 1


def chunk(step: int, itemsize: int, lanes: int) -> int:
    """As `chunk_for` in stencil.cuh."""
    return 1 if lanes > 1 else min(step & -step, WIDEST_ACCESS // itemsize)
