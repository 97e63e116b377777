"""Weight gradients with kernels/patch/patch_gradient.cu."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod

from gpuconv.geometry.dtypes import FLOAT32
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import ceil_div, round_up
from gpuconv.gpu.common.contraction import Contraction, contractions
from gpuconv.gpu.cost import Phase, Work
from gpuconv.gpu.device import Device, Unit
from gpuconv.gpu.patch import k_order
from gpuconv.gpu.patch.weight_parts import ZEROS_BYTES, WeightParts
from gpuconv.gpu.plan import Kernel, Plan
from gpuconv.gpu.tensor import Tensor, Tensors

_THREADS, _WARPS = 128, 4
_OPERAND_REGISTERS = 184
_POSITIONS = 256


@dataclass(frozen=True)
class _Schedule(WeightParts):
    warps_n: int

    @property
    def shared_bytes(self) -> int:
        exchange = self.filters * self.k_vectors * 8 * FLOAT32.itemsize * (self.warps_n < _WARPS)
        return max(ZEROS_BYTES + self.tile_bytes, exchange)

    @property
    def registers(self) -> int:
        return 168 if self.filters * self.k_vectors // self.warps_n // 4 <= 72 else 255

    @property
    def occupancy(self) -> int:
        return self.device.occupancy(_THREADS, self.shared_bytes, self.registers)

    @property
    def turns(self) -> int:
        return ceil_div(self.steps, _WARPS // self.warps_n)

    @cached_property
    def _tile_phases(self) -> tuple[Phase, ...]:
        mmas, x_reads = self.filters * self.k_vectors // 16, round_up(self.k_vectors, 2 * self.warps_n) // 2
        y_reads = self.warps_n * self.filters // 16
        wavefronts = 4 * (x_reads * self.x.read_conflicts + y_reads) + self.warps_n
        step = Phase(mmas + 3 * x_reads + 4 * y_reads + 25 * self.warps_n, mmas * 16 * 8 * 16, wavefronts)
        return self.x.phase(_THREADS), self.y.phase(_THREADS), step.times(self.steps), Phase(_WARPS * 180)

    def work(self, slices: int) -> Work:
        tiles, partials = ceil_div(self.tiles, slices), self.filters * self.k_vectors * 8
        ends = Phase(_WARPS * 300 + partials / 4, 0, partials / 4, 2 * partials * FLOAT32.itemsize, 1)
        phases = (ends, *(phase.times(tiles) for phase in self._tile_phases))
        dram_bytes = self.dram_bytes(slices, *self._tile_phases)
        return Work(self.device, slices * self.parts, _THREADS, self.occupancy, dram_bytes, phases, Unit.mma16)

    def plan(self, w: Tensor) -> Plan:
        kernel = Kernel.of(
            "patch_gradient",
            **self.constants(_THREADS),
            WARPS_N=self.warps_n,
            BLOCKS_PER_SM=1 if self.flushes else 65536 // (_THREADS * self.registers),
        )
        return self.plan_with(kernel, _THREADS, w, "mma")


def _shapes(problem: Conv, merged: Contraction, device: Device) -> Iterator[_Schedule]:
    """For each chunk and range of filters, the fewest parts and warps that its accumulators need."""
    for x, filters in product(k_order.untiled_patches(merged.b.transposed, problem.dtype), (16, 32, 48, 64)):
        # The fragments of x take registers too.
        most, k_vectors = _OPERAND_REGISTERS // (filters // 4 + 4), prod(x.taps) * x.vectors
        k_vectors = ceil_div(k_vectors, ceil_div(k_vectors, most * _WARPS))
        warps_n = next(warps for warps in (1, 2, _WARPS) if k_vectors <= most * warps)
        yield _Schedule(problem, merged, x, filters, round_up(k_vectors, warps_n), device, warps_n)


def _step_clocks(shape: _Schedule) -> float:
    """A rough price of all parts' work on one step, which does not depend on the size of the problem."""
    multiplying = shape.k_vectors * (shape.filters / 10 + 1) + shape.warps_n * (shape.filters / 8 + 4)
    return shape.parts * (multiplying + shape.loading_clocks)


def plans(problem: Conv, tensors: Tensors, device: Device) -> Iterator[Plan]:
    if problem.dtype.itemsize != 2:  # only 16-bit matrices can be read transposed
        return
    (merged,) = contractions(k_order.merge_groups(problem, 16), tensors)
    shapes = (shape for shape in _shapes(problem, merged, device) if shape.is_viable(_POSITIONS // 2, 2))
    if (shape := min(shapes, key=_step_clocks, default=None)) and (best := shape.best_tiled(_POSITIONS)):
        yield best.plan(tensors["w"])
