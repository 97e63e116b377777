"""Pooling as a plain loop over windows, and a check of every candidate plan against it."""

from dataclasses import dataclass, field
from itertools import product
from math import prod

import ml_dtypes
import numpy as np

import gpuconv

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def channels_last(array):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


def small_integers(shape, dtype, seed=0, layout=np.asarray):
    """Few different values, so that most windows have ties and every sum is exact."""
    real, imaginary = np.random.default_rng(seed).integers(-4, 5, (2, *shape))
    kind = np.dtype(dtype).kind
    return layout((real + 1j * imaginary if kind == "c" else real > 2 if kind == "b" else real).astype(dtype))


@dataclass(frozen=True)
class Fixed:
    """Entries are per axis, and those of `padding` are (before, after) pairs."""

    taps: tuple
    stride: tuple
    padding: tuple
    dilation: tuple = ()
    ceil_mode: bool = False
    averaging: dict = field(default_factory=dict)
    prefix = ""

    def arguments(self, reduction, backward):
        options = {"kernel_size": self.taps, "stride": self.stride, "padding": self.padding}
        options |= {"dilation": self.dilation or 1, "ceil_mode": self.ceil_mode}
        return options | (self.averaging if reduction == "avg" else {})

    def along(self, axis, size):
        """Each window's real cells, and how many cells its average counts."""
        taps, stride, (before, after) = self.taps[axis], self.stride[axis], self.padding[axis]
        dilation = self.dilation[axis] if self.dilation else 1
        count = gpuconv.output_size(size, taps, stride, [(before, after)], dilation, ceil_mode=self.ceil_mode)
        for start in range(-before, count * stride - before, stride):
            padded = range(start, min(start + taps * dilation, size + after), dilation)
            real = [cell for cell in range(size) if cell in padded]
            yield real, len(padded if self.averaging.get("count_include_pad", True) else real)


@dataclass(frozen=True)
class Adaptive:
    positions: tuple
    averaging: dict = field(default_factory=dict)
    prefix = "adaptive_"

    def arguments(self, reduction, backward):
        return {} if backward else {"output_size": self.positions}

    def along(self, axis, size):
        count = self.positions[axis]
        for position in range(count):
            cells = range(position * size // count, -(-(position + 1) * size // count))
            yield cells, len(cells)


def fixed(rank, taps, stride, padding=0, dilation=1, ceil_mode=False, **averaging):
    def each(value):
        return tuple(value) if isinstance(value, list) else (value,) * rank

    pairs = tuple(pad if isinstance(pad, tuple) else (pad, pad) for pad in each(padding))
    return Fixed(each(taps), each(stride), pairs, each(dilation), ceil_mode, averaging)


def _wide(array):
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _windows(pool, sizes):
    """The result's spatial shape, and each window's flat cells and divisor."""
    axes = [list(pool.along(axis, size)) for axis, size in enumerate(sizes)]
    numbers = np.arange(prod(sizes)).reshape(sizes)
    found = []
    for window in product(*axes):
        cells, counts = zip(*window)
        divisor = pool.averaging.get("divisor_override") or max(prod(counts), 1)
        found.append((numbers[np.ix_(*cells)].ravel(), divisor))
    return tuple(map(len, axes)), found


def expected(reduction, pool, x, dtype=np.float64, layout=np.asarray):
    """y, the indices of a maximum, a gradient dy of the given dtype, and dx."""
    positions, windows = _windows(pool, x.shape[2:])
    shape = (*x.shape[:2], *positions)
    dy = small_integers(shape, dtype, 1, layout)
    planes, grads = x.reshape(prod(x.shape[:2]), -1), _wide(dy).reshape(-1, len(windows))
    dx = np.zeros(planes.shape, grads.dtype)
    if reduction == "avg":
        wide = _wide(planes)
        with np.errstate(invalid="ignore"):
            y = np.stack([wide[:, cells].sum(1) / divisor for cells, divisor in windows], 1)
        for grad, (cells, divisor) in zip(grads.T, windows):
            dx[:, cells] += grad[:, None] / divisor
        return y.reshape(shape), None, dy, dx.reshape(x.shape)
    ordered = planes if x.dtype.kind in "iub" else _wide(planes)
    indices = np.stack([cells[ordered[:, cells].argmax(1)] for cells, _ in windows], 1)
    np.add.at(dx, (np.arange(len(dx))[:, None], indices), grads)
    return np.take_along_axis(planes, indices, 1).reshape(shape), indices.reshape(shape), dy, dx.reshape(x.shape)


def assert_rounded(actual, wanted, label):
    """Within one rounding to the result's dtype, and a few in the type of the sums."""
    epsilon = float(ml_dtypes.finfo(actual.dtype).eps)
    summing = min(epsilon, float(np.finfo(np.float32).eps))
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
    np.testing.assert_allclose(_wide(actual), wanted, rtol=epsilon, atol=8 * summing * scale, err_msg=label)


def assert_same_bits(actual, wanted, label):
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), label
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits), wanted.view(bits), err_msg=label)


def check(target, reduction, pool, x, *, passes="fb", where=lambda plan: True, layout=np.asarray, grad_dtype=None):
    """Runs the accepted candidates forward ("f"), with indices ("i") or backward ("b"), and returns them."""
    y, indices, dy, dx = expected(reduction, pool, x, grad_dtype or x.dtype, layout)
    name, ran = f"{pool.prefix}{reduction}_pool", []
    for direction in passes:
        function = getattr(gpuconv, name + "_backward" * (direction == "b"))
        arrays = (dy, x if reduction == "max" else x.shape) if direction == "b" else (x,)
        options = pool.arguments(reduction, direction == "b") | ({"return_indices": True} if direction == "i" else {})
        results = list(target.each_plan(function, *arrays, where=where, **options))
        assert results, f"no plan for {direction}"
        for plan, result in results:
            label = f"{function.__name__} by {plan.label} on {x.dtype} {x.shape} with {pool}"
            if direction == "i":
                result, found = result
                assert_same_bits(found, indices, label)
            if direction == "b":
                assert_rounded(result, dx, label)
            else:
                (assert_same_bits if reduction == "max" else assert_rounded)(result, y, label)
            ran.append(plan)
    return ran
