"""Weight gradients with kernels/hopper/warpgroup_gradient.cu."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod

from gpuconv.geometry.dtypes import FLOAT32
from gpuconv.geometry.problems import Conv
from gpuconv.geometry.window import ceil_div, round_up
from gpuconv.gpu.common.contraction import Contraction, contractions
from gpuconv.gpu.cost import Phase, Work
from gpuconv.gpu.device import Device, Unit
from gpuconv.gpu.hopper.pipeline import OPTIONS
from gpuconv.gpu.patch import k_order
from gpuconv.gpu.patch.layout import Loading
from gpuconv.gpu.patch.weight_parts import STEP, ZEROS_BYTES, WeightParts
from gpuconv.gpu.plan import Kernel, Plan
from gpuconv.gpu.tensor import Tensor, Tensors

_LOADERS, _THREADS, _STAGES = 256, 512, 2
_WIDTHS = (32, 48, 64, 96, 128)
_MOST_REGISTERS, _KEPT_REGISTERS = 200, 28  # of a consumer, and those of them that no wgmma can use
_MMA_VECTORS = 8  # K vectors in the rows of one wgmma


@dataclass(frozen=True)
class Schedule(WeightParts):
    @property
    def shared_bytes(self) -> int:
        return ZEROS_BYTES + _STAGES * (self.tile_bytes + 16)

    @property
    def occupancy(self) -> int:
        return 1

    @property
    def turns(self) -> int:
        return self.steps

    @property
    def mmas(self) -> int:
        """In a step, of both consumers."""
        return self.k_vectors // _MMA_VECTORS

    @cached_property
    def _loading(self) -> Phase:
        x, y = self.x.phase(_LOADERS), self.y.phase(_LOADERS)
        both = x.plus(y, Phase(_LOADERS / 32 * 200))
        return both._replace(round_trips=both.round_trips - (self.y.loading is Loading.copy))

    def work(self, slices: int) -> Work:
        tiles, loading, sums = ceil_div(self.tiles, slices), self._loading, self.filters * self.k_vectors * 8
        step = Phase(
            4 * 9 * self.mmas + 80, sums * STEP, self.mmas * (16 * self.x.read_conflicts + self.filters / 4) + 8
        )
        multiplying = step.times(self.steps)
        together = loading.plus(multiplying)
        writing = Phase(8 * 200 + sums / 6, 0, sums / 16, sums * FLOAT32.itemsize)
        phases = loading, together.times(tiles - 1), multiplying, writing
        return Work(
            self.device, slices * self.parts, _THREADS, 1, self.dram_bytes(slices, loading), phases, Unit.wgmma16
        )

    def plan(self, w: Tensor) -> Plan:
        wanted = _KEPT_REGISTERS + ceil_div(self.mmas, 2) * (self.filters // 2 + 4)
        registers = min(max(176, round_up(wanted, 8)), _MOST_REGISTERS)
        kernel = Kernel.of("warpgroup_gradient", **self.constants(_LOADERS), CONSUMER_REGISTERS=registers)
        return self.plan_with(replace(kernel, options=OPTIONS), _THREADS, w, "wgmma")


def _shapes(problem: Conv, merged: Contraction, device: Device) -> Iterator[Schedule]:
    """For each chunk and range of filters, the fewest parts that its accumulators need."""
    for x, filters in product(k_order.untiled_patches(merged.b.transposed, problem.dtype), _WIDTHS):
        mmas = ceil_div(prod(x.taps) * x.vectors, _MMA_VECTORS)
        most = 2 * min(8, (_MOST_REGISTERS - _KEPT_REGISTERS - 12) * 2 // filters)
        if mmas > 1:
            yield Schedule(problem, merged, x, filters, ceil_div(mmas, ceil_div(mmas, most)) * _MMA_VECTORS, device)


def _step_clocks(shape: Schedule) -> float:
    """A rough price of all parts' work on one step, which does not depend on the size of the problem."""
    multiplying = shape.mmas * max(shape.filters / 2, 24)
    return shape.parts * (max(multiplying, shape.loading_clocks) + min(multiplying, shape.loading_clocks) / 4)


def plans(problem: Conv, tensors: Tensors, device: Device) -> Iterator[Plan]:
    """The shape that suits a long sum, and one with fewer partial sums to write."""
    if problem.dtype.itemsize != 2 or problem.channels == problem.filters == 1:
        return
    (merged,) = contractions(k_order.merge_groups(problem, 32), tensors)
    shapes = [shape for shape in _shapes(problem, merged, device) if shape.is_viable(96, _STAGES)]
    if not shapes:
        return
    large = min(shapes, key=_step_clocks)
    smaller = (shape for shape in shapes if shape.filters * shape.mmas <= 0.6 * large.filters * large.mmas)
    for shape in filter(None, (large, min(smaller, key=_step_clocks, default=None))):
        if best := shape.best_tiled(
            512 if shape.is_viable(384, _STAGES) else 256 if shape.is_viable(192, _STAGES) else 128
        ):
            yield replace(best.plan(tensors["w"]), spare=shape is not large)
