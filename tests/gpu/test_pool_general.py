"""The kernels that run any pool, gradient, col2im or unpooling."""

from math import prod

import numpy as np
import pytest

import gpuconv
from gpuconv.gpu.plan import SCRATCH_BYTES, Launch
from gpuconv.gpu.pool import gather, general, unpool
from tests.gpu.pool_oracle import (
    BFLOAT16,
    Adaptive,
    assert_same_bits,
    channels_last,
    check,
    fixed,
    small_integers,
)
from tests.support.nvrtc import compile_kernel
from tests.support.planning import meta_array, plans

PASSES = {"max": "ib", "avg": "fb"}


def is_general(plan):
    return plan.label == "pool gather"


def check_both(target, pool, x, **options):
    return [
        plan
        for reduction, passes in PASSES.items()
        for plan in check(target, reduction, pool, x, passes=passes, where=is_general, **options)
    ]


def reversed_view(array):
    return np.flip(np.asfortranarray(np.flip(array)))


def random_pools(count):
    rng = np.random.default_rng(0)
    while count:
        rank = int(rng.choice([1, 1, 2, 2, 2, 3, 4, 6]))
        sizes = rng.integers(1, max(4, 24 // rank**2 + 3), rank).tolist()
        taps, stride, dilation = (rng.integers(1, most, rank).tolist() for most in (3 + 4 // rank, 5, 5))
        padding = [tuple(rng.integers(0, (k - 1) * d + 1, 2).tolist()) for k, d in zip(taps, dilation)]
        averaging = [{}, {"count_include_pad": False}, {"divisor_override": -3}][rng.integers(3)]
        pool = fixed(rank, taps, stride, padding, dilation, bool(rng.integers(2)), **averaging)
        if all(n + sum(pad) > (k - 1) * d for n, pad, k, d in zip(sizes, padding, taps, dilation)):
            count -= 1
            yield pool, (*rng.integers(1, 4, 2).tolist(), *sizes), (np.asarray, channels_last, reversed_view)[count % 3]


def test_random_windows(gpu):
    maxima = 0
    for pool, shape, layout in random_pools(60):
        x = small_integers(shape, np.float32, layout=layout)
        check(gpu, "avg", pool, x, where=is_general, layout=layout)
        if all(cells for axis, size in enumerate(shape[2:]) for cells, _ in pool.along(axis, size)):
            maxima += 1
            check(gpu, "max", pool, x, passes="ib", where=is_general, layout=layout)
    assert maxima > 30


@pytest.mark.parametrize(
    ("sizes", "positions"), [((10,), (4,)), ((3,), (200,)), ((7, 90), (9, 4)), ((5, 4, 6), (2, 4, 7))]
)
def test_adaptive_windows(gpu, sizes, positions):
    check_both(gpu, Adaptive(positions), small_integers((2, 3, *sizes), np.float32))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, BFLOAT16, np.float64], ids=str)
def test_every_kind_of_maximum(gpu, dtype):
    x = small_integers((2, 3, 7, 6), dtype)  # as uint64, these differ by less than a double can tell
    check(gpu, "max", fixed(2, 3, 2, 1), x, passes="i", where=is_general)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.complex64, np.complex128], ids=str)
def test_every_kind_of_average(gpu, dtype):
    check(gpu, "avg", fixed(2, 3, 2, 1), small_integers((2, 3, 7, 6), dtype), where=is_general)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64], ids=str)
def test_a_gradient_may_have_another_dtype_than_x(gpu, dtype):
    check(gpu, "max", fixed(2, 3, 2, 1), small_integers((1, 2, 7, 6), np.int8), grad_dtype=dtype)


@pytest.mark.parametrize("layout", [np.asarray, channels_last])
def test_large_windows_are_shared_by_many_threads_and_keep_the_first_winner(gpu, layout):
    x = small_integers((1, 5, 110, 101), np.float32, layout=layout)
    x[0, 0], x[0, 1, [70, 90], [3, 1]] = -np.inf, np.nan
    ran = check_both(gpu, fixed(2, 100, 7, 2), x, layout=layout)
    assert len(ran[0].launches) == 2


@pytest.fixture
def several_channels(monkeypatch):
    """Makes the launch whose threads have the most channels look the quickest."""

    def seconds(launch):
        constants = dict(launch.kernel.constants)
        return 1 / constants.get("SETS", 1) / constants.get("VECTOR", 1)

    monkeypatch.setattr(gather, "SEVERAL_CHANNELS_FROM", 0)
    monkeypatch.setattr(Launch, "seconds", property(seconds))


@pytest.mark.parametrize(
    ("pool", "dtype", "channels", "layout"),
    [
        (Adaptive((3, 13)), np.float32, 19, np.asarray),
        (fixed(2, [9, 8], 5, 2), np.float16, 24, channels_last),
        pytest.param(Adaptive((2, 3)), np.float32, 12, channels_last, marks=pytest.mark.sweep),
        pytest.param(fixed(2, 3, 2, 1, 2), np.float64, 3, reversed_view, marks=pytest.mark.sweep),
    ],
)
def test_a_thread_serves_several_channels(gpu, several_channels, pool, dtype, channels, layout):
    for plan in check_both(gpu, pool, small_integers((2, channels, 11, 10), dtype, layout=layout), layout=layout):
        assert all(launch.kernel["SETS"] * launch.kernel["VECTOR"] > 1 for launch in plan.launches)


def test_a_cell_in_many_windows_is_shared_by_many_threads(gpu):
    ran = check_both(gpu, fixed(1, 9000, 1, 8999), small_integers((1, 1, 2), np.float32))
    assert len(ran[-1].launches) == 2


def test_a_mean_of_a_million_cells_is_accurate(gpu):
    x = np.random.default_rng(0).uniform(1000, 1001, (1, 1, 1024, 1025)).astype(np.float32)
    y = gpu.call(gpuconv.adaptive_avg_pool, x, 1)
    np.testing.assert_allclose(y.item(), x.mean(dtype=np.float64), rtol=3e-7)
    assert plans(gpuconv.adaptive_avg_pool, x, 1)[0].launches[0].blocks > 100


@pytest.mark.parametrize(
    "pool",
    [
        fixed(1, 2**39, 2**38, 2**39 - 1),
        fixed(1, 4, 3 * (2**36 + 1) - 1, [(3 * (2**36 + 1) - 1, 2**38)], 2**36 + 1),
        fixed(2, 2**30, 2**29, 2**29, count_include_pad=False),
    ],
)
def test_windows_far_larger_than_the_input(gpu, pool):
    x = small_integers((1, 2, *[5] * len(pool.taps)), np.float32)
    ran = check(gpu, "avg", pool, x, where=is_general)
    assert {launch.kernel["index_t"] for plan in ran for launch in plan.launches} == {np.dtype(np.int64)}


def test_adaptive_windows_whose_products_need_64_bits(gpu):
    x = small_integers((1, 1, 50_021), np.float32)
    starts = np.arange(50_001) * 50_021
    first, end = starts[:-1] // 50_000, -(-starts[1:] // 50_000)
    sums = np.concatenate([[0], x.ravel().cumsum()])
    y = gpu.call(gpuconv.adaptive_avg_pool1d, x, 50_000)
    np.testing.assert_allclose(y.ravel(), (sums[end] - sums[first]) / (end - first), rtol=2e-7)


@pytest.mark.parametrize("pool", [fixed(2, 3, 2, 1), fixed(2, 2, 5), fixed(2, 9, 1, 8), Adaptive((4, 13))])
@pytest.mark.parametrize("layout", [np.asarray, channels_last])
def test_a_max_gradient_in_chunks(gpu, monkeypatch, pool, layout):
    monkeypatch.setattr(general, "MOST_ARGMAX", 7)
    monkeypatch.setattr(general, "MOST_PARTIALS", 60)
    x = small_integers((2, 2, 9, 7) if pool != fixed(2, 9, 1, 8) else (1, 2, 2, 2), np.float32, layout=layout)
    (plan,) = check(gpu, "max", pool, x, passes="b", where=is_general, layout=layout)
    assert len(plan.launches) > 2
    assert plan.scratch["argmax"] <= 7 * 8


@pytest.mark.parametrize(
    ("shape", "window"),
    [((64, 64, 1024, 1024), (3, 2, 1)), ((1, 1, 70_000, 70_000), (3, 1, 1)), ((1, 1, 3), (10**8, 1, 10**8 - 1))],
)
def test_scratch_is_bounded_and_indices_are_wide_enough(shape, window):
    x = meta_array(shape, np.float16)
    dy = meta_array((*shape[:2], *gpuconv.output_size(shape[2:], *window)), np.float16)
    for plan in plans(gpuconv.max_pool_backward, dy, x, *window):
        assert sum(plan.scratch.values()) <= SCRATCH_BYTES
        assert len(plan.launches) < 2000
        assert prod(shape) < 2**31 or all(launch.kernel["index_t"] == np.int64 for launch in plan.launches)


def test_the_kernels_compile_and_keep_subnormals():
    x, y = meta_array((2, 3, 9, 9), np.float32), meta_array((2, 3, 4, 4), np.float32)
    calls = [
        (gpuconv.adaptive_max_pool_backward, y, x),
        (gpuconv.adaptive_avg_pool, x, 4),
        (gpuconv.adaptive_avg_pool_backward, y, x.shape),
    ]
    for kernel in {launch.kernel for call in calls for launch in plans(*call)[0].launches}:
        assert ".ftz" not in compile_kernel(kernel, 75).ptx


def test_col2im_is_the_adjoint_of_im2col(gpu):
    for pool, shape, layout in random_pools(25):
        window = pool.taps, pool.stride, pool.padding, pool.dilation
        cells = gpuconv.im2col(np.arange(1, prod(shape) + 1).reshape(shape), *window, backend="cpu")
        columns = small_integers(cells.shape, np.float32, layout=layout)
        wanted = np.bincount(cells.ravel(), columns.ravel(), prod(shape) + 1)[1:].reshape(shape)
        np.testing.assert_array_equal(gpu.call(gpuconv.col2im, columns, shape, *window), wanted)


def unpooled(y, indices, sizes):
    x = np.zeros((*y.shape[:2], prod(sizes)), y.dtype)
    for plane in np.ndindex(y.shape[:2]):
        for value, cell in zip(y[plane].ravel(), indices[plane].ravel()):
            if 0 <= cell < prod(sizes):
                x[plane][cell] = value
    return x.reshape(*y.shape[:2], *sizes)


@pytest.mark.parametrize("most_owners", [unpool.MOST_OWNERS, 100, 13])
@pytest.mark.parametrize(("dtype", "index", "layout"), [("f4", "i8", np.asarray), ("f2", "u1", channels_last)])
def test_the_last_duplicate_wins_an_unpooling(gpu, monkeypatch, most_owners, dtype, index, layout):
    monkeypatch.setattr(unpool, "MOST_OWNERS", most_owners)
    y = layout(np.arange(1, 73, dtype=dtype).reshape(2, 3, 3, 4))
    indices = reversed_view(np.random.default_rng(0).integers(0, 12, y.shape).astype(index) * 4)
    ((plan, x),) = gpu.each_plan(gpuconv.max_unpool, y, indices, 2)
    assert_same_bits(x, unpooled(y, indices, (6, 8)), plan.label)
    assert plan.scratch["owners"] <= 4 * most_owners


def test_unchecked_bad_indices_are_skipped(gpu, monkeypatch):
    monkeypatch.setattr(gpu.runtime, "extremes", lambda array: None)  # as under graph capture
    y, indices = np.arange(1, 6, dtype="f4").reshape(1, 1, 5), np.array([[[-1, 3, 10, 2**32 + 3, -(2**63)]]])
    assert_same_bits(gpu.call(gpuconv.max_unpool1d, y, indices, 2), unpooled(y, indices, (10,)), "")
