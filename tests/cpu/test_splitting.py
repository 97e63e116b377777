"""A problem that is split among threads has the same answer, whichever way it is split."""

from zlib import crc32

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import gpuconv as g
from gpuconv.api.extended import extended_conv, extended_pool
from gpuconv.cpu import splitting, threads
from gpuconv.fft import lines
from gpuconv.geometry.problems import Pass
from tests.cpu.convolutions import check, check_non_finite, random_conv
from tests.cpu.problems import disguised, pick, small_integers
from tests.cpu.test_extended import draw


@pytest.fixture
def splits(eager_threads, patch):
    """Splits in directions drawn at random, and gives the set of those that were used."""
    used, directions, split = set(), splitting._directions, splitting._split

    def some_directions(*args):
        every, rng = directions(*args), np.random.default_rng(crc32(repr(args).encode()))
        return [direction for direction in every if rng.random() < 0.6] or every

    def recorded(*args):
        used.update(found := split(*args))
        return found

    patch(splitting, "_directions", some_directions)
    patch(splitting, "_split", recorded)
    return used


@pytest.mark.parametrize("direction", Pass)
def test_convolutions(direction, splits):
    rng = np.random.default_rng(1)
    for _ in range(80):
        check(random_conv(rng, direction), rng)
    for _ in range(10):
        check_non_finite(random_conv(rng, direction), np.float32, rng)
    assert splits >= {"batch", "groups", 0, 1, "channels" if direction is Pass.backward_input else "filters"}


def same_on_one_thread(call, **tolerances):
    found = call()
    with threadpool_limits(1, "blas"):
        np.testing.assert_allclose(found, call(), **{"rtol": 1e-12, "atol": 1e-12} | tolerances, strict=True)


def test_fft(splits):
    rng = np.random.default_rng(2)
    x, w, y = (rng.standard_normal(shape) for shape in [(2, 2, 40, 60), (3, 2, 5, 4), (2, 3, 38, 30)])
    x[0, 0, 20, 30] = np.nan
    options = {"stride": (1, 2), "padding": 1, "algorithm": "fft"}
    same_on_one_thread(lambda: g.conv(x, w, **options))
    same_on_one_thread(lambda: g.conv_backward_input(y, w, x.shape, **options))
    same_on_one_thread(lambda: g.conv_backward_weight(y, x, w.shape, **options))
    assert splits


def test_an_fft_that_stays_whole_spreads_its_transforms(eager_threads, patch):
    jobs, spread = [], threads.spread
    patch(lines, "_THREAD_CELLS", 100)
    patch(threads, "spread", lambda tasks, appetite: (jobs.append(tasks[0].func.__name__), spread(tasks, appetite)))
    x = np.random.default_rng(0).standard_normal((40, 50))
    same_on_one_thread(lambda: g.conv2d(x, x, padding="full", algorithm="fft"))
    assert {"rfft_n_even", "irfft"} <= set(jobs)


@pytest.mark.parametrize("seed", range(20))
def test_pools_and_columns(seed, splits):
    rng = np.random.default_rng(seed)
    x = disguised(rng, small_integers(rng, (2, 3, *rng.integers(9, 30, 2)), np.float64))
    window, ceil_mode = (pick(rng, [3, 4, (2, 5)]), pick(rng, [1, 2, 3]), pick(rng, [0, 1])), bool(seed % 2)
    y, indices = g.max_pool(x, *window, 1, ceil_mode, True)
    columns = g.im2col(x, *window)
    for call in (
        lambda: g.max_pool(x, *window, 1, ceil_mode),
        lambda: g.max_pool(x, *window, 1, ceil_mode, True)[1],
        lambda: g.max_pool_backward(y, x, *window, 1, ceil_mode),
        lambda: g.max_unpool(y, indices, *window, x.shape[2:]) if not ceil_mode else y,
        lambda: g.avg_pool(x, *window, ceil_mode, seed % 3 > 0),
        lambda: g.avg_pool_backward(y, x.shape, *window, ceil_mode, seed % 3 > 0),
        lambda: g.adaptive_avg_pool(x, (4, 5)),
        lambda: g.im2col(x, *window),
        lambda: g.col2im(columns, x.shape, *window),
    ):
        same_on_one_thread(call)
    assert splits


def test_fills_padding_modes_and_integer_results(splits):
    for seed in range(30):
        x, options, windows = draw(seed)
        taps, axes = windows.shape[x.ndim :], tuple(range(x.ndim, windows.ndim))
        np.testing.assert_array_equal(extended_pool(x, "min", taps, **options), windows.min(axes))
        np.testing.assert_allclose(
            extended_pool(x, "avg", taps, dtype="f8", result_dtype="f8", **options), windows.mean(axes)
        )
        found = extended_conv(x, np.ones((4, 1, *taps)), groups=4, dtype="f4", result_dtype="i4", **options)
        np.testing.assert_array_equal(found, windows.sum(axes))
    assert splits >= {"batch", "channels", "groups", 0, 1}
