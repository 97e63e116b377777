"""Runs a filter on arrays that are on one side: fused if NumPy can, and otherwise stage by stage."""

from dataclasses import replace
from functools import cached_property
from math import prod

import numpy as np

from gpuconv.cpu import blocks, scratch
from gpuconv.cpu.blocks import at, cover, fit
from gpuconv.cpu.separable import Fused, choose_blocking
from gpuconv.cpu.separable.program import take_root
from gpuconv.geometry.dtypes import Array, DType
from gpuconv.geometry.filters import Chain, Filter, Reach, Stage
from gpuconv.geometry.window import Shape
from gpuconv.ndimage.merging import merged
from gpuconv.ndimage.stages import Stages, convert, empty_like


def _real(dtype: DType) -> DType:
    return np.finfo(dtype).dtype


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
        parts = replace(whole, chains=chains, fill=0, dtype=_real(whole.dtype), result_dtype=_real(whole.result_dtype))
        return Plan(parts, (*self._shape, 2), _real(self._dtype))

    @cached_property
    def _merged(self) -> list[Chain]:
        return merged(self.filter, self._dtype)

    def _stage(self, stage: Stage, x: Array, y: Array) -> None:
        if type(x) is not np.ndarray or len(self.filter.stages) == 1:
            self._stages.run(stage, x, y)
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
        elif type(y) is np.ndarray and y.nbytes > 2 * blocks.MAX_BYTES:  # a second array would be too much scratch
            self._stage(chain[0], x, y)
            for stage in chain[1:]:
                self._in_place(stage, y)
        else:
            for stage, target in zip(chain, _by_turns(y, len(chain))):
                self._stage(stage, x, target)
                x = target

    def _accumulate(self, x: Array, y: Array) -> None:
        """Each stage adds the last one's result to its own, which saves a pass over memory."""
        total = None
        for (stage,), target in zip(self._merged, _by_turns(y, len(self._merged))):
            self._stages.run(stage, x, target, total)
            total = target

    def run(self, x: Array, y: Array) -> None:
        """They are not empty, and do not overlap."""
        on_host = type(x) is np.ndarray
        if on_host and self._fused and self._fused(x, y):
            return
        if on_host and self._in_parts:
            self._in_parts.run(*[array[..., None].view(array.real.dtype) for array in (x, y)])
            return
        first, *others = chains = self.filter.chains if on_host else self._merged
        is_plain_sum = others and not (on_host or self.filter.magnitude or self.filter.fill) and y.dtype.kind in "fc"
        if is_plain_sum and all(len(chain) == 1 for chain in chains):
            self._accumulate(x, y)
            return
        self._chain(first, x, y)
        if self.filter.magnitude:
            y *= y
        term: Array = empty_like(y, y.dtype) if others else None
        for chain in others:
            self._chain(chain, x, term)
            y += np.multiply(term, term, out=term) if self.filter.magnitude else term
        if self.filter.magnitude:
            take_root(y)
