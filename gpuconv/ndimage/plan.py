"""Runs a filter on arrays that are on one side: fused if NumPy can, and otherwise stage by stage."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import at, cover, fit
from gpuconv.cpu.separable import Fused, choose_blocking
from gpuconv.cpu.separable.program import take_root
from gpuconv.geometry.dtypes import Array, DType, real_type
from gpuconv.geometry.filters import Chain, Filter, Reach, Stage
from gpuconv.geometry.window import Shape
from gpuconv.ndimage.merging import merged
from gpuconv.ndimage.slabs import Slab, slabs
from gpuconv.ndimage.stages import Stages, convert, empty_like

# Bytes for the arrays between stages. The rest of the bound on scratch is left to the stages themselves.
_HOST_ROOM, _GPU_ROOM = 32 << 20, 192 << 20


def _with_last_axis(stage: Stage) -> Stage:
    return Stage((*stage.window, Reach()), None if stage.reduction else stage.weights[..., None], stage.reduction)


def _by_turns(y: Array, count: int) -> list[Array]:
    """What so many stages write to: y and one other array by turns, and y last."""
    other = empty_like(y, y.dtype) if count > 1 else None
    return [other if left % 2 else y for left in reversed(range(count))]


class Plan:
    """A filter for inputs of one shape and dtype, with what its first calls have worked out."""

    def __init__(self, image_filter: Filter, shape: Shape, dtype: DType) -> None:
        self.filter, self._shape, self._dtype = image_filter, shape, dtype
        self._stages, self._singles = Stages(image_filter), dict[tuple[Stage, Shape], Plan]()

    @cached_property
    def _fused(self) -> Fused | None:
        found = choose_blocking(self.filter, self._shape)
        return found and Fused(self.filter, found, self._dtype)

    @cached_property
    def _in_parts(self) -> "Plan | None":
        """Real weights treat a complex array as a real one, whose last axis holds the two parts."""
        whole = self.filter
        mixes_parts = whole.magnitude or whole.fill or any(np.iscomplexobj(stage.weights) for stage in whole.stages)
        if self._dtype.kind != "c" or mixes_parts:
            return None
        chains = tuple(tuple(map(_with_last_axis, chain)) for chain in whole.chains)
        parts = replace(
            whole, chains=chains, fill=0, dtype=real_type(whole.dtype), result_dtype=real_type(whole.result_dtype)
        )
        return Plan(parts, (*self._shape, 2), real_type(self._dtype))

    @cached_property
    def _merged(self) -> list[Chain]:
        return merged(self.filter, self._dtype)

    @cached_property
    def _host_bytes(self) -> int:
        return self._bytes_between(self.filter.chains)

    @cached_property
    def _gpu_bytes(self) -> int:
        return self._bytes_between(self._merged)

    def _bytes_between(self, chains: Sequence[Chain]) -> int:
        """For each cell, in the arrays that the stages pass on, and in those that a maximum converts to and from."""
        dtype, result, longest = self.filter.dtype, self.filter.result_dtype, max(map(len, chains))
        selects = any(stage.selects for stage in self.filter.stages)
        converted = selects * ((self._dtype != dtype) + (result != dtype))
        return ((len(chains) > 1) + (longest > 1)) * result.itemsize + converted * dtype.itemsize

    def _stage(self, stage: Stage, x: Array, y: Array, margins: Shape | None = None) -> None:
        if type(x) is not np.ndarray or len(self.filter.stages) == 1 or margins:
            self._stages.run(stage, x, y, margins)
            return
        if (key := (stage, x.shape)) not in self._singles:
            self._singles[key] = Plan(replace(self.filter, chains=((stage,),), magnitude=False), x.shape, x.dtype)
        self._singles[key].run(x, y)

    def _in_place(self, stage: Stage, y: np.ndarray) -> None:
        """Whole lines at a time, from a copy of them."""
        others = [1 if taps > 1 else size for size, taps in zip(y.shape, stage.taps)]
        block = fit(others, prod, 2 * blocks.MAX_BYTES * prod(others) // y.nbytes)
        for box in cover(y.shape, [size if taps > 1 else n for size, taps, n in zip(y.shape, stage.taps, block)]):
            lines = y[at(*box)]
            self._stage(stage, scratch.copy_of(lines), lines)

    def _chain(self, chain: Chain, x: Array, y: Array) -> None:
        if not chain:
            convert(x, y)
        for stage, target in zip(chain, _by_turns(y, len(chain))):
            self._stage(stage, x, target)
            x = target

    def _slab(self, slab: Slab, x: Array, y: Array, cells: int) -> None:
        if not slab.chain:
            convert(x[at(*slab.box)], y)
        for done, stage in enumerate(slab.chain):
            is_last = done == len(slab.chain) - 1
            target = y if is_last else empty_like(y, y.dtype, tuple(map(len, slab.region(done + 1))))
            for source, place in [(x, ...)] if done else slab.inputs(x, cells):
                self._stage(stage, source, target[place], slab.margins(done))
            x = target

    def _add(self, y: Array, term: Array) -> None:
        """The first chain's term is y itself."""
        if self.filter.magnitude:
            term *= term
        if term is not y:
            y += term

    def _in_slabs(self, chains: Sequence[Chain], x: Array, y: Array, cells: int) -> None:
        for i, chain in enumerate(chains):
            lines = [y.shape[stage.taps.index(max(stage.taps))] for stage in chain[1:]]
            if not i and type(x) is np.ndarray and lines and max(lines) <= cells:  # which repeats no halo
                self._stage(chain[0], x, y)
                for stage in chain[1:]:
                    self._in_place(stage, y)
                self._add(y, y)
                continue
            for slab in slabs(chain, x.shape, cells):
                part = y[at(*slab.box)]
                self._slab(slab, x, term := empty_like(part, y.dtype) if i else part, cells)
                self._add(part, term)
                del term  # before the next is allocated

    def _accumulate(self, x: Array, y: Array) -> None:
        """Each stage adds the last one's result to its own, which saves a pass over memory."""
        total = None
        for (stage,), target in zip(self._merged, _by_turns(y, len(self._merged))):
            self._stages.run(stage, x, target, residual=total)
            total = target

    def run(self, x: Array, y: Array) -> None:
        """They are not empty, and do not overlap."""
        on_host = type(x) is np.ndarray
        if on_host and self._fused and self._fused(x, y):
            return
        if on_host and self._in_parts:
            self._in_parts.run(*[array[..., None].view(array.real.dtype) for array in (x, y)])
            return
        chains = self.filter.chains if on_host else self._merged
        cell_bytes, room = (self._host_bytes, _HOST_ROOM) if on_host else (self._gpu_bytes, _GPU_ROOM)
        is_plain_sum = len(chains) > 1 and not (on_host or self.filter.magnitude or self.filter.fill)
        if y.size * cell_bytes > room:  # a slab also holds a copy of its input, and cannot write to two arrays by turns
            self._in_slabs(chains, x, y, room // (cell_bytes + x.itemsize + y.itemsize))
        elif is_plain_sum and y.dtype.kind in "fc" and all(len(chain) == 1 for chain in chains):
            self._accumulate(x, y)
        else:
            others = empty_like(y, y.dtype) if len(chains) > 1 else None
            for i, chain in enumerate(chains):
                self._chain(chain, x, term := others if i else y)
                self._add(y, term)
        if self.filter.magnitude:
            take_root(y)
