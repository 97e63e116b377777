"""Random problems of every rank, dtype, layout and view, against float64 oracles and the adjoint identities.

The data are small integers, so sums are exact in any order and most comparisons need no tolerance.
"""

from contextlib import contextmanager
from math import prod

import numpy as np
import pytest

import gpuconv
from tests.api import draws
from tests.api.common import ALGORITHMS, EXACT_TYPES, REAL_TYPES, TYPES
from tests.api.disguises import AnyPlan, Disguised
from tests.cpu.problems import pick
from tests.gpu import pool_oracle
from tests.gpu.pool_oracle import assert_rounded, assert_same_bits, small_integers
from tests.support.convolutions import PASSES, Layer, widened
from tests.support.targets import Host


def convolution(target, seed, kind, size):
    direction, dtype = PASSES[seed % 3], TYPES[(seed + seed // 6) % 6]
    fused = None
    if direction != "backward_weight" and kind.random() < 0.5:
        fused = "none" if dtype.kind == "c" else pick(kind, ["none", "relu", "relu6", "gelu", "silu"])
    transposed = fused and direction == "backward_input"
    layer = draws.layer(kind, size, draws.rank_of(seed), *[("zeros",)] * bool(transposed))
    algorithm = ("auto", *ALGORITHMS)[seed % 4]
    case = layer.case(direction, dtype, fused=fused, seed=seed, algorithm=algorithm)
    integers = ["x" if direction == "backward_weight" else "w"] * (kind.random() < 0.2)
    case.arrays.update({name: widened(case.arrays[name]).real.astype(dtype) for name in integers})
    expected = case.expected()
    case.arrays.update({name: case.arrays[name].real.astype(np.int8) for name in integers})
    with noting(case):
        result = case.run(Disguised(target, seed, expected.astype(dtype)))
        assert (result.shape, result.dtype) == (expected.shape, dtype)
        if fused in ("gelu", "silu"):
            assert_rounded(result, expected, fused)
        else:
            np.testing.assert_array_equal(widened(result), widened(expected.astype(dtype)))


def non_finite(target, seed, kind, size):
    """A NaN and both infinities reach exactly the outputs that plain arithmetic takes them to."""
    direction, dtype = PASSES[seed % 3], pick(kind, REAL_TYPES[:3])
    case = draws.network_layer(kind, size).case(direction, dtype, last=pick(kind, ["", "xy"]), seed=seed)
    data = case.arrays["y" if direction == "backward_input" else "x"]
    data.flat[size.integers(data.size, size=3)] = np.nan, np.inf, -np.inf
    expected, runner = case.expected().astype(dtype), AnyPlan(target, seed)
    with noting(case):
        result = case.run(Disguised(runner, seed, expected) if kind.random() < 0.5 else runner)
        np.testing.assert_array_equal(widened(result), widened(expected))


def pooling(target, seed, kind, size):
    reduction = ("max", "avg")[seed % 2]
    dtype = pick(kind, [*(REAL_TYPES if reduction == "max" else TYPES) * 3, *EXACT_TYPES])
    inexact = np.dtype(np.float64) if dtype in EXACT_TYPES else dtype
    sizes, pool = draws.pool(kind, size, draws.rank_of(seed))
    x = small_integers((*draws.planes(kind, size), *sizes), dtype, seed)
    if dtype in REAL_TYPES and size.random() < 0.3:
        x.flat[size.integers(x.size, size=3)] = np.nan, np.inf, -np.inf
    target = AnyPlan(target, seed)
    forward, backward = (getattr(gpuconv, f"{pool.prefix}{reduction}_pool{end}") for end in ("", "_backward"))
    options, backward_options = pool.arguments(reduction, False), pool.arguments(reduction, True)
    with noting(pool, x.shape, x.dtype):
        if reduction == "max" and not all(cells for i, n in enumerate(sizes) for cells, _ in pool.along(i, n)):
            with pytest.raises(ValueError, match="holds only padding"):
                target.call(forward, x, **options)
            return
        y, indices, dy, dx = pool_oracle.expected(reduction, pool, x, inexact)
        if reduction == "max":
            values, found = Disguised(target, seed, y).call(forward, x, return_indices=True, **options)
            assert_same_bits(values, y, "values")
            assert_same_bits(found, indices, "indices")
        else:
            assert_rounded(Disguised(target, seed, y.astype(inexact)).call(forward, x, **options), y, "averages")
        source = x if reduction == "max" else x.shape
        gradient = Disguised(target, seed + 1, dx.astype(inexact)).call(backward, dy, source, **backward_options)
        assert gradient.dtype == inexact
        assert_rounded(gradient, dx, "gradient")


def unpooling(target, seed, kind, size):
    counts, taps, stride, *_ = draws.window(kind, size, draws.rank_of(seed))
    counts, stride = [min(n, 5 if len(taps) < 4 else 2) for n in counts], [min(step, 3) for step in stride]
    sizes = [(n - 1) * step + k + int(size.integers(step)) for n, k, step in zip(counts, taps, stride)]
    x = small_integers((*draws.planes(kind, size), *counts), pick(kind, [*TYPES, *EXACT_TYPES]), seed)
    indices = size.integers(prod(sizes), size=x.shape).astype(pick(kind, [np.int64, np.int64, np.int32, np.uint64]))
    expected = np.zeros((*x.shape[:2], *sizes), x.dtype)
    for place in np.ndindex(x.shape):
        expected[place[:2]].flat[indices[place]] = x[place]
    result = Disguised(target, seed, expected).call(gpuconv.max_unpool, x, indices, taps, stride, output_size=sizes)
    assert (result.dtype, result.shape, result.tobytes()) == (x.dtype, expected.shape, expected.tobytes())


def columns(target, seed, kind, size):
    """im2col is a depthwise convolution with one filter for each tap, and col2im is its input gradient."""
    sizes, taps, *steps = draws.window(kind, size, draws.rank_of(seed))
    (batch, channels), dtype = draws.planes(kind, size), pick(kind, TYPES)
    layer = Layer((batch, channels, *sizes), (channels * prod(taps), 1, *taps), *steps, channels)
    there, back = (layer.case(direction, dtype, seed=seed) for direction in PASSES[:2])
    for case in there, back:
        case.arrays["w"][...] = np.tile(np.eye(prod(taps)), (channels, 1)).reshape(layer.w)
    matrix, image = there.expected().reshape(batch, layer.w[0], -1).astype(dtype), back.expected().astype(dtype)
    with noting(layer, dtype):
        result = Disguised(target, seed, matrix).call(gpuconv.im2col, there.arrays["x"], taps, *steps)
        np.testing.assert_array_equal(result, matrix, strict=True)
        grad = back.arrays["y"].reshape(matrix.shape)
        result = Disguised(target, seed, image).call(gpuconv.col2im, grad, layer.x, taps, *steps)
        np.testing.assert_array_equal(result, image, strict=True)


def adjoints(target, seed, kind, size):
    """<conv(x, w), y> = <x, input gradient> = <w, weight gradient>, which needs no oracle."""
    layer = draws.layer(kind, size, draws.rank_of(seed))
    dtype, algorithm = (np.complex128, np.float64)[seed % 2], ("auto", *ALGORITHMS)[seed // 2 % 4]
    cases = [layer.case(direction, dtype, seed=seed, algorithm=algorithm) for direction in PASSES]
    x, w, y = (cases[0].arrays[name] for name in "xwy")
    with noting(layer):
        forward, dx, dw = (case.run(Disguised(target, seed)) for case in cases)
        assert np.vdot(forward, y) == np.vdot(x, dx) == np.vdot(w, dw)


def pool_adjoints(target, seed, kind, size):
    sizes, pool = draws.pool(kind, size, draws.rank_of(seed))
    x = small_integers((*draws.planes(kind, size), *sizes), np.complex128, seed)
    forward, backward = (getattr(gpuconv, f"{pool.prefix}avg_pool{end}") for end in ("", "_backward"))
    with noting(pool, x.shape):
        y = Disguised(target, seed).call(forward, x, **pool.arguments("avg", False))
        dy = small_integers(y.shape, y.dtype, seed + 1)
        dx = Disguised(target, seed).call(backward, dy, x.shape, **pool.arguments("avg", True))
        assert np.vdot(y, dy) == pytest.approx(np.vdot(x, dx), rel=1e-12, abs=1e-10)


@contextmanager
def noting(*facts):
    try:
        yield
    except Exception as error:
        error.add_note(" ".join(map(repr, facts)))
        raise


def in_runs(counts, length):
    return [
        pytest.param(check, range(first, min(first + length, count)), id=f"{check.__name__}-{first}")
        for check, count in counts.items()
        for first in range(0, count, length)
    ]


ON_NUMPY = {
    convolution: 2000,
    non_finite: 250,
    pooling: 1500,
    unpooling: 250,
    columns: 250,
    adjoints: 500,
    pool_adjoints: 250,
}
KINDS_ON_DEVICES = {
    convolution: 60,
    non_finite: 24,
    pooling: 33,
    unpooling: 6,
    columns: 11,
    adjoints: 4,
    pool_adjoints: 6,
}
SIZES_OF_EACH_KIND = 5


@pytest.mark.parametrize(("check", "seeds"), in_runs(ON_NUMPY, 500))
def test_on_numpy(check, seeds):
    target = Host()
    for seed in seeds:
        with noting("seed", seed):
            check(target, seed, *draws.generators(seed))


@pytest.mark.parametrize(("check", "seeds"), in_runs(KINDS_ON_DEVICES, 12))
@pytest.mark.sweep
def test_on_devices(gpu, check, seeds):
    for seed in seeds:
        for variant in range(SIZES_OF_EACH_KIND):
            with noting("seed", seed, "variant", variant):
                check(gpu, seed, *draws.generators(seed, variant))
