"""What a kernel over halo tiles fixes when it compiles, and what one subtile costs it."""

from dataclasses import dataclass

from gpuconv.geometry.window import round_up
from gpuconv.gpu.depthwise.layer import COLUMN, Layer, inner_axis
from gpuconv.gpu.device import Unit
from gpuconv.gpu.tensor import WIDEST_ACCESS

MOST_THREADS = 256
_MANY_ROWS = 25


@dataclass(frozen=True, kw_only=True)
class Scheme:
    """Work is counted for one warp: on one subtile with tensor cores, and on a subtile in each thread without."""

    name: str  # of the kernel, before "_gradient"
    rows: int  # of a subtile
    columns: int
    cell_channels: int = 1  # channels in a cell of shared memory
    unit: Unit
    multiply_adds: float
    instructions: float
    read_wavefronts: float  # of shared memory, without bank conflicts
    staging_wavefronts: float  # those that access the tile of positions
    registers: int
    columns_read: int  # by one subtile, from its corner
    band: int  # filter rows that a thread or warp takes at once
    filter_bytes: int  # in shared memory, for the filters of one subtile
    filters: int = 1  # of a subtile
    whole_rows: bool = False  # WHOLE_ROWS in toeplitz.cuh
    saved_by_pairs: float = 0  # of the read wavefronts, if neighbouring threads read the same cells

    def bands_at_once(self, layer: Layer) -> int:
        """In a stencil's gradient, each band of a subtile has a thread of its own."""
        return layer.filter_rows // self.band if layer.is_gradient else 1

    def lead(self, layer: Layer) -> int:
        """LEAD along the columns."""
        across = layer.axes[2]
        return -across.before if self.whole_rows else across.lead(column_multiple(layer))

    @property
    def on_tensor_cores(self) -> bool:
        return self.unit is Unit.mma16

    @property
    def blocks_per_sm(self) -> int:
        """For __launch_bounds__: how many of the largest blocks fit in an SM's registers."""
        return min(3, max(1, 65536 // (MOST_THREADS * round_up(self.registers, 8))))

    @property
    def thread_bound(self) -> int:
        """For __launch_bounds__. A larger bound keeps the rounds for NaNs from taking registers that cost occupancy."""
        return 384 if self.on_tensor_cores and 128 < self.registers <= 168 else MOST_THREADS


def column_multiple(layer: Layer) -> int:
    """A source tile's first column is a multiple of this, so that aligned accesses stay aligned in the tile."""
    if inner_axis(layer.source) != COLUMN:
        return 1
    widest, across = WIDEST_ACCESS // layer.cell.itemsize, layer.axes[2]
    # Where each cell is read very often, copies half as wide cost less than reading past a lead.
    halved = widest > 1 and layer.filter_rows >= _MANY_ROWS and across.lead(widest) > across.lead(widest // 2) == 0
    return widest // (1 + halved)


def vector_size(step: int, itemsize: int, cell_channels: int) -> int:
    """As `vector_size` in stencil.cuh."""
    return 1 if cell_channels > 1 else min(step & -step, WIDEST_ACCESS // itemsize)
