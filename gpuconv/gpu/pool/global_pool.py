"""Plans for global pooling and its gradient, with the plane's size left to run time."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from gpuconv.geometry.dtypes import INT64, accumulator, is_inexact
from gpuconv.geometry.problems import Pool, Reduction
from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.cost import elementwise
from gpuconv.gpu.device import Device
from gpuconv.gpu.plan import Constant, Kernel, Launch, Plan
from gpuconv.gpu.pool.axes import windows_of
from gpuconv.gpu.pool.gather import MOST_PARTIALS, Gather, as_plan, everything, power_below
from gpuconv.gpu.pool.general import MOST_ARGMAX
from gpuconv.gpu.pool.layouts import is_packed, with_rank
from gpuconv.gpu.tensor import WIDEST_ACCESS, Tensor, Tensors, dense, index_type

_THREADS = 128
_IN_FLIGHT = 4  # accesses that a thread has under way
_WRITTEN_CELLS = 16  # by one thread of a channels-last gradient
_FEWEST_TERMS, _MOST_TERMS = 8, 64  # vectors that one thread takes from a part; more would add to rounding errors


def plans(problem: Pool, tensors: Tensors, device: Device) -> Iterator[Plan]:
    if not all(axis.taps == axis.size == axis.covered and not axis.before for axis in problem.window):
        return
    if any(axis.positions > 1 for axis in problem.window):
        return
    images = [tensors[role] for role in ("x", "dx") if role in tensors]
    pooled = [tensors[role] for role in ("y", "dy", "indices") if role in tensors]
    dtype = pooled[0].dtype
    if dtype.kind == "c" or problem.dtype or not is_inexact(dtype) or not all(map(is_packed, pooled)):
        return
    if not all(image.dtype == dtype and _is_vectorised(image) for image in images):
        return
    if not problem.backward:
        for label, launches in _Image(problem, tensors["x"], device).reductions(tensors["y"], tensors.get("indices")):
            yield as_plan(launches, label)
        return
    backward = _Image(problem, tensors["dx"], device).backward(tensors["dy"])
    argmax = dense("argmax", INT64, pooled[0].shape)
    if problem.reduction is Reduction.avg:
        yield Plan("pool global, backward", (backward,))
    elif argmax.size <= MOST_ARGMAX:
        for label, launches in _Image(problem, tensors["x"], device).reductions(None, argmax):
            yield as_plan([*launches, backward], label, argmax=argmax.nbytes)


def _vector(image: Tensor) -> int:
    return WIDEST_ACCESS // image.dtype.itemsize


def _is_nchw(image: Tensor) -> bool:
    return is_packed(image) and prod(image.shape[2:]) >= _vector(image)


def _is_vectorised(image: Tensor) -> bool:
    return _is_nchw(image) or (is_packed(image, last=True) and image.shape[1] % _vector(image) == 0)


@dataclass(frozen=True, slots=True)
class _Image:
    """Launches that read or write every vector of `tensor` once."""

    problem: Pool
    tensor: Tensor
    device: Device

    @property
    def _cells(self) -> int:
        return prod(self.tensor.shape[2:])

    @property
    def _nchw(self) -> bool:
        return _is_nchw(self.tensor)

    @property
    def _outputs(self) -> int:
        return prod(self.tensor.shape[:2]) // (1 if self._nchw else _vector(self.tensor))

    @property
    def _is_extreme(self) -> bool:
        return self.problem.reduction is not Reduction.avg

    def backward(self, dy: Tensor) -> Launch:
        parts = ceil_div(self._cells, _WRITTEN_CELLS)
        vectors = ceil_div(self.tensor.size, _vector(self.tensor)) if self._nchw else self._outputs * parts
        threads = ceil_div(vectors, _IN_FLIGHT) if self._nchw else vectors
        buffers = (dy.buffer, "argmax" if self._is_extreme else None, self.tensor.buffer)
        return self._launch("pool_global_backward", threads, 1, 200, buffers, {"vectors": vectors, "parts": parts})

    def reductions(self, y: Tensor | None, indices: Tensor | None) -> Iterator[tuple[str, list[Launch]]]:
        """With their labels. Planes are cut into as few parts as may be, or into enough to fill the device."""
        terms, planes = self._terms(self._cells), prod(self.tensor.shape[:2])
        for lanes in {min(power_below(2 * terms - 1), most) for most in ((32, 8) if self._nchw else (16, 4))}:
            fewest, most = ceil_div(terms, lanes * _MOST_TERMS), terms // (lanes * _FEWEST_TERMS)
            filling = min(self.device.sm_count * 2048 // (self._outputs * lanes), most)
            for cells in {ceil_div(self._cells, parts) for parts in (fewest, max(fewest, filling))}:
                label, parts = f"pool global, {lanes} lanes, parts of {cells}", ceil_div(self._cells, cells)
                if parts == 1:
                    buffers = [tensor.buffer if tensor else None for tensor in (y, indices)]
                    yield label, [self._reduce(lanes, cells, (*buffers, None))]
                elif parts * planes <= MOST_PARTIALS:
                    merge = self._merge(y, indices, parts)
                    index = merge.kernel["index_t"]  # partial results hold an index, so both kernels need one type
                    yield label, [self._reduce(lanes, cells, (None, None, merge.buffers[-1]), index_t=index), merge]

    def _terms(self, cells: int) -> int:
        """The most vectors that a part of so many cells meets. It may start anywhere in one."""
        vector = _vector(self.tensor)
        return (
            ceil_div(cells + (vector - 1) * bool(cells % vector or self._cells % vector), vector)
            if self._nchw
            else cells
        )

    def _reduce(self, lanes: int, cells: int, results: tuple[str | None, ...], **more: Constant) -> Launch:
        vector, terms = _vector(self.tensor), self._terms(cells)
        each = _IN_FLIGHT if self._nchw and terms <= lanes else 1
        outputs, turns = self._outputs * ceil_div(self._cells, cells), ceil_div(terms * each, lanes * _IN_FLIGHT)
        joins = (lanes.bit_length() - 1) * (each if self._nchw else vector)
        instructions = 100 + (turns * _IN_FLIGHT * vector + joins) * (9 if self._is_extreme else 4)
        threads, buffers = ceil_div(outputs, 32 // lanes * each) * 32, (self.tensor.buffer, *results)
        params = {"outputs": outputs, "part_outputs": self._outputs, "part_cells": cells}
        params |= {"lanes": lanes, "warp_outputs": 32 // lanes}
        return self._launch("pool_global", threads, turns, instructions, buffers, params, OUTPUTS=each, **more)

    def _merge(self, y: Tensor | None, indices: Tensor | None, parts: int) -> Launch:
        windows = windows_of(self.problem)
        y, indices = (with_rank(tensor, len(windows)) if tensor else None for tensor in (y, indices))
        x = with_rank(self.tensor, len(windows))
        gather = Gather(self.problem.reduction, False, windows, x, y, indices, divisor=self.problem.divisor)
        return gather.merge(self.device, everything((*x.shape[:2], *[1] * len(windows))), parts)

    def _launch(
        self,
        name: str,
        threads: int,
        turns: int,
        instructions: int,
        buffers: tuple[str | None, ...],
        params: dict[str, int],
        **more: Constant,
    ) -> Launch:
        image = self.tensor
        constants: dict[str, Constant] = {
            "T": image.dtype,
            "Sum": accumulator(image.dtype),
            "REDUCTION": self.problem.reduction,
            "NCHW": self._nchw,
            "RAGGED": bool(image.size % _vector(image)),
            "THREADS": _THREADS,
            "IN_FLIGHT": _IN_FLIGHT,
            "index_t": index_type(image.size, threads * _IN_FLIGHT),
        }
        blocks, divisor = ceil_div(threads, _THREADS), self.problem.divisor or self._cells
        work = elementwise(self.device, blocks, _THREADS, image.nbytes * (1 + 1 / self._cells), instructions, turns)
        channel_vectors = max(self.problem.channels // _vector(image), 1)
        sizes = {"cells": self._cells, "channel_vectors": channel_vectors, "count": divisor, "reciprocal": 1 / divisor}
        sizes["size"] = image.size
        return Launch(Kernel.of(name, **constants | more), blocks, _THREADS, buffers, sizes | params, work)
