"""The operations that filter one flattened tile, bound to their scratch."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from gpuconv.cpu.pooling.sweep import halvings
from gpuconv.cpu.scratch import strided_view
from gpuconv.cpu.separable.blocking import Blocking
from gpuconv.cpu.separable.products import BAND, Call, Products, shared_bands
from gpuconv.geometry.dtypes import FLOAT32, Array, DType, truncation_type
from gpuconv.geometry.filters import Chain, Filter, Rounding, Stage
from gpuconv.geometry.problems import Reduction
from gpuconv.geometry.window import Shape, ceil_div

Allocator = Callable[[Shape, DType], np.ndarray]

_OPERATIONS = {Reduction.max: np.maximum, Reduction.min: np.minimum, Reduction.avg: np.add}


def assignment(target: np.ndarray, source: Any) -> Call:
    return partial(target.__setitem__, ..., source)


def take_root(squares: Array) -> None:
    """In place, on either side. NumPy would take the root of bytes in float16, slowly."""
    np.sqrt(squares, out=squares, dtype=np.promote_types(squares.dtype, FLOAT32), casting="unsafe")


class Program:
    """Once `memory` holds a tile, the `calls` leave its true windows in `results`, ready to be assigned."""

    def __init__(self, image_filter: Filter, blocking: Blocking, products: Products, empty: Allocator) -> None:
        self._filter, self._blocking, self._products, self._empty = image_filter, blocking, products, empty
        self._buffers: list[np.ndarray] = []
        self._needed = blocking.needed()
        longest = max((line.length for lines in products.values() for _, line in lines), default=0)
        self._capacity = blocking.cells + max(longest - self._needed, 0)  # a product may overrun by no more
        self.memory = empty((self._capacity,), image_filter.dtype)
        self.memory.fill(0)
        self.calls: list[Call] = []
        if len(image_filter.chains) == 1 and not image_filter.magnitude:
            run = self._assignable(self._chain(image_filter.chains[0]), self._needed)
        else:
            run = self._total()
        self.run, self.results = run[: self._needed], strided_view(run, blocking.block, blocking.steps)

    def _spare(self, dtype: DType, *busy: np.ndarray) -> np.ndarray:
        """A buffer that none of the `busy` runs lies in."""
        for buffer in self._buffers:
            if buffer.dtype == dtype and not any(np.may_share_memory(buffer, run) for run in busy):
                return buffer
        self._buffers.append(self._empty((self._capacity,), dtype))
        return self._buffers[-1]

    def _converted(self, run: np.ndarray, length: int, dtype: DType) -> np.ndarray:
        if run.dtype == dtype:
            return run
        target = self._spare(dtype)
        self.calls.append(assignment(target[:length], run[:length]))
        return target

    def _assignable(self, run: np.ndarray, length: int) -> np.ndarray:
        """In a type that NumPy converts to the result's as a C cast would."""
        dtype = self._filter.result_dtype
        if dtype.kind == "f" or run.dtype.kind != "f" or self._filter.rounding is Rounding.truncate:
            return run
        return self._converted(run, length, truncation_type(dtype))

    def _as_result(self, run: np.ndarray, length: int) -> np.ndarray:
        return self._converted(self._assignable(run, length), length, self._filter.result_dtype)

    def _rounded(self, run: np.ndarray, length: int) -> np.ndarray:
        if self._filter.rounding is Rounding.wrap:
            return self._converted(self._as_result(run, length), length, self._filter.dtype)
        if self._filter.rounding is Rounding.truncate:
            self.calls.append(partial(np.trunc, run[:length], run[:length]))
        return run

    def _by_halves(
        self, reduction: Reduction, source: np.ndarray, length: int, taps: int, step: int, *busy: np.ndarray
    ) -> np.ndarray:
        """Each window from its two halves, as in a sweep."""
        run = source
        for parts, odd in halvings(taps, reduction is not Reduction.avg):
            length -= (parts[-1] + bool(odd)) * step
            first, *others = [run[part * step :][:length] for part in parts]
            run = self._spare(run.dtype, run, source, *busy)
            for term in others + ([source[odd * step :][:length]] if odd else []):
                self.calls.append(partial(_OPERATIONS[reduction], first, term, out=run[:length]))
                first = run[:length]
        return run

    def _pool(self, stage: Stage, run: np.ndarray, length: int) -> np.ndarray:
        assert stage.reduction
        for taps, step in zip(stage.taps, self._blocking.steps):
            run = self._by_halves(stage.reduction, run, length, taps, step)
            length -= (taps - 1) * step
        return run

    def _with_middles(self, step: int, run: np.ndarray, length: int, shared: int, *busy: np.ndarray) -> list[Call]:
        """Adds the sum of a long mean's `shared` bands to the last row of each band, which all its windows hold.

        Returns the call that puts those rows back as they were.
        """
        count = ceil_div(length, BAND * step)
        bands = run[BAND * step :][: (count + shared - 1) * BAND * step].reshape(-1, BAND, step)
        sums, ones = self._spare(run.dtype, run, *busy)[: len(bands) * step], np.ones((1, BAND), run.dtype)
        self.calls.append(partial(np.matmul, ones, bands, sums.reshape(-1, 1, step)))
        middles = self._by_halves(Reduction.avg, sums, len(sums), shared, step, run, *busy)[: count * step]
        last, kept = run[: count * BAND * step].reshape(count, BAND, step)[:, -1], self._empty((count, step), run.dtype)
        self.calls += [assignment(kept, last), partial(np.add, kept, middles.reshape(count, step), last)]
        return [assignment(last, kept)]

    def _correlation(self, stage: Stage, run: np.ndarray, valid: int, length: int) -> np.ndarray:
        overrun = max(line.length for _, line in self._products[stage]) - length
        if overrun and not np.may_share_memory(run, self.memory):
            # What is left there would be multiplied by zeros, and may not be finite.
            self.calls.append(partial(run[valid : valid + overrun].fill, 0))
        total = self._spare(run.dtype, run)
        for i, (start, line) in enumerate(self._products[stage]):
            shared = 0 if start else shared_bands(stage, self._blocking)
            restore = self._with_middles(line.step, run, length, shared, total) if shared else []
            target = self._spare(run.dtype, run, total) if i else total
            self.calls += line.calls(run[start:], target) + restore
            if i:
                self.calls.append(partial(np.add, total[:length], target[:length], total[:length]))
        return total

    def _chain(self, chain: Chain) -> np.ndarray:
        # Its first window is further in if other chains need more padding.
        padding = self._blocking.distance([axis.before for axis in self._blocking.window])
        run = self.memory[padding - self._blocking.halo(chain)[0] :]
        for i, stage in enumerate(chain):
            valid, length = self._blocking.needed(chain[i:]), self._blocking.needed(chain[i + 1 :])
            run = self._rounded(run, valid) if i else run
            multiplies = stage in self._products
            run = self._correlation(stage, run, valid, length) if multiplies else self._pool(stage, run, valid)
            if stage.reduction is Reduction.avg and (count := prod(stage.taps)) > 1:
                self.calls.append(partial(np.divide, run[:length], np.array(count, run.dtype), run[:length]))
        return run

    def _total(self) -> np.ndarray:
        total = self._empty((self._needed,), self._filter.result_dtype)
        for i, chain in enumerate(self._filter.chains):
            term = self._as_result(self._chain(chain), self._needed)[: self._needed]
            if self._filter.magnitude:
                self.calls.append(partial(np.multiply, term, term, term if i else total))
            elif not i:
                self.calls.append(assignment(total, term))
            if i:
                self.calls.append(partial(np.add, total, term, total))
        if self._filter.magnitude:
            self.calls.append(partial(take_root, total))
        return total
