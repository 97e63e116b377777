"""Pooling, unpooling, im2col and col2im against explicit lists of cells."""

from dataclasses import replace
from math import prod

import numpy as np
import pytest

import gpuconv
from gpuconv.cpu import blocks
from gpuconv.cpu.pooling import planning, times
from gpuconv.cpu.pooling.argmax import Argmax
from gpuconv.geometry.problems import AdaptivePool, Columns, Pool, Reduction, Unpool
from gpuconv.geometry.window import ceil_div, positions, sizes
from tests.cpu.problems import (
    REAL_TYPES,
    TYPES,
    axis,
    combined,
    gathered,
    pick,
    random_window,
    run,
    scattered,
    small_integers,
    wide,
    window_cells,
)

SEEDS = range(150)


def adaptive_cells(size, count):
    cells = np.full((size, count), -1)
    for position in range(count):
        window = range(position * size // count, ceil_div((position + 1) * size, count))
        cells[: len(window), position] = window
    return cells[(cells >= 0).any(1)]


def random_pool(rng, reduction):
    """The forward problem, its cells, and the shapes of x and y."""
    planes = pick(rng, [1, 2]), pick(rng, [1, 2, 5])
    window = random_window(rng, ceil_mode=rng.random() < 0.5)
    extents, counts, cells = sizes(window), positions(window), window_cells(window)
    problem = Pool(reduction, False, *planes, window, rng.random() < 0.5, pick(rng, [None, None, -3]))
    if rng.random() < 0.25:
        problem = AdaptivePool(reduction, False, *planes, extents, counts)
        cells = combined(map(adaptive_cells, extents, counts), extents)
    if reduction is Reduction.max and (cells < 0).all(0).any():
        return random_pool(rng, reduction)
    return problem, cells, (*planes, *extents), (*planes, *counts)


def divisors(problem, cells):
    if isinstance(problem, Pool) and problem.divisor:
        return problem.divisor
    if isinstance(problem, Pool) and problem.count_padding:
        cells = window_cells([replace(a, size=a.before + a.size + a.after, before=0, after=0) for a in problem.window])
    return np.maximum((cells >= 0).sum(0), 1)


def assert_rounds_to(found, expected, problem):
    epsilon = {"float16": 2**-10, "bfloat16": 2**-7}.get(found.dtype.name) or np.finfo(found.dtype).eps
    slack = 64 * min(epsilon, 2**-23) * max(abs(expected).max(), 1)
    np.testing.assert_allclose(wide(found), expected, rtol=epsilon, atol=slack, err_msg=str(problem))


def steer_to(way, patch):
    """Wherever it is legal."""
    patch(times, "quickest", lambda ways: ways.get(way, ways["tiles"])[1])


@pytest.fixture(params=["tiles", "sweep", "lines"])
def method(request, patch):
    steer_to(request.param, patch)


def test_average_gradients_by_segments(block_size, patch):
    steer_to("segments", patch)
    test_average(block_size, None)


def test_average(block_size, method):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        problem, cells, x_shape, y_shape = random_pool(rng, Reduction.avg)
        dtype = pick(rng, TYPES)
        x, dy = (small_integers(rng, shape, dtype) for shape in (x_shape, y_shape))
        (y,) = run(problem, {"x": x}, {"y": (y_shape, dtype)}, rng)
        assert_rounds_to(y, (gathered(wide(x), cells).sum(2) / divisors(problem, cells)).reshape(y_shape), problem)

        (dx,) = run(replace(problem, backward=True), {"dy": dy}, {"dx": (x_shape, dtype)}, rng)
        shares = wide(dy).reshape(*y_shape[:2], 1, -1) / divisors(problem, cells)
        assert_rounds_to(dx, scattered(shares.repeat(len(cells), 2), cells, x_shape[2:]), problem)


def awkward_values(rng, shape):
    """Many ties, among them the lowest value, both zeros and NaNs of both signs."""
    dtype = np.dtype(pick(rng, [*REAL_TYPES, *REAL_TYPES, np.int8, np.uint64, np.int64, bool]))
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        return rng.choice(np.array([low, low, low, low + 1, high - 1, high], dtype), shape)
    specials = [[-np.inf] * 5 + [-1], [0.0, -0.0, -1], [0.0, -1, -2], [np.nan, -np.nan, np.inf, 1, 2], range(50)]
    return rng.choice(np.array(pick(rng, specials), float), shape).astype(dtype)


def test_maximum(block_size, method):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        problem, cells, x_shape, y_shape = random_pool(rng, Reduction.max)
        x = awkward_values(rng, x_shape)
        ranks = np.unique(x if x.dtype.kind in "iu" else wide(x), return_inverse=True)[1].reshape(x_shape)
        winners = cells[gathered(ranks, cells, -1).argmax(2), np.arange(cells.shape[1])]
        expected = np.take_along_axis(x.reshape(*x_shape[:2], -1), winners, 2)
        for extra in ({}, {"indices": (y_shape, np.int64)}):
            y, *indices = run(problem, {"x": x}, {"y": (y_shape, x.dtype)} | extra, rng)
            assert y.tobytes() == expected.tobytes(), problem
        np.testing.assert_array_equal(indices[0].ravel(), winners.ravel(), str(problem))

        dy = small_integers(rng, y_shape, pick(rng, TYPES))
        (dx,) = run(replace(problem, backward=True), {"x": x, "dy": dy}, {"dx": (x_shape, dy.dtype)}, rng)
        assert_rounds_to(dx, scattered(wide(dy).reshape(winners.shape), winners, x_shape[2:]), problem)


@pytest.mark.parametrize("taps", [(4, 5), (7, 13), (31, 18)])
def test_long_windows_are_swept_by_halves(taps, patch):
    steer_to("sweep", patch)
    rng, window = np.random.default_rng(0), tuple(axis(50, count, before=count // 2) for count in taps)
    x, cells = small_integers(rng, (2, 12, 50, 50), np.float32), window_cells(window)
    shape = (2, 12, *positions(window))
    sums, maxima = (Pool(kind, False, 2, 12, window, divisor=1) for kind in (Reduction.avg, Reduction.max))
    assert planning.plan_pool(sums, x).swept
    (y,) = run(sums, {"x": x}, {"y": (shape, np.float32)})
    np.testing.assert_array_equal(y, gathered(x, cells).sum(2).reshape(shape))
    _, indices = run(maxima, {"x": x}, {"y": (shape, np.float32), "indices": (shape, np.int64)})
    winners = cells[gathered(x, cells, -np.inf).argmax(2), np.arange(cells.shape[1])]
    np.testing.assert_array_equal(indices, winners.reshape(shape))


@pytest.mark.parametrize(("taps", "stride", "dilation"), [(301, 1, 1), (200, 7, 1), (150, 2, 3)])
def test_long_windows_keep_huge_values_and_nans_to_themselves(taps, stride, dilation):
    rng, window = np.random.default_rng(0), (axis(4000, taps, stride, dilation, before=taps // 2),)
    x, cells, shape = rng.random((2, 2, 4000), np.float32), window_cells(window), (2, 2, *positions(window))
    x[0, 0, 1000], x[0, 1, [5, 2000, 2010]] = 1e30, [np.inf, -np.nan, np.nan]
    sums, maxima = (Pool(kind, False, 2, 2, window, divisor=1) for kind in (Reduction.avg, Reduction.max))
    assert planning.plan_pool(sums, x).by_lines
    (y,) = run(sums, {"x": x}, {"y": (shape, np.float32)})
    np.testing.assert_allclose(y, gathered(wide(x), cells).sum(2), rtol=3e-7)
    winners = cells[gathered(x, cells, -np.inf).argmax(2), np.arange(cells.shape[1])]
    (y,) = run(maxima, {"x": x}, {"y": (shape, np.float32)})
    assert y.tobytes() == np.take_along_axis(x, winners, 2).tobytes()


def test_a_window_is_searched_once_however_many_boxes_it_spans(patch, monkeypatch):
    patch(blocks, "MAX_BYTES", 4096)
    searches, locator = [], Argmax.locator
    monkeypatch.setattr(Argmax, "locator", lambda *args: searches.append(args) or locator(*args))
    x, problem = np.random.default_rng(0).random((1, 1, 90, 90)), Pool(Reduction.max, True, 1, 1, (axis(90, 90),) * 2)
    (dx,) = run(problem, {"x": x, "dy": np.ones((1, 1, 1, 1))}, {"dx": (x.shape, x.dtype)})
    np.testing.assert_array_equal(dx, x == x.max())
    assert len(searches) == 1


def test_columns(block_size):
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        problem = Columns(False, pick(rng, [1, 2]), pick(rng, [1, 3]), random_window(rng))
        cells, dtype = window_cells(problem.window), pick(rng, TYPES)
        x = small_integers(rng, (problem.batch, problem.channels, *sizes(problem.window)), dtype)
        shape = (problem.batch, problem.channels * len(cells), cells.shape[1])
        (columns,) = run(problem, {"x": x}, {"columns": (shape, dtype)}, rng)
        np.testing.assert_array_equal(wide(columns), gathered(wide(x), cells).reshape(shape), str(problem))

        columns = small_integers(rng, shape, dtype)
        (back,) = run(replace(problem, backward=True), {"columns": columns}, {"x": (x.shape, dtype)}, rng)
        assert_rounds_to(
            back, scattered(wide(columns).reshape(*x.shape[:2], *cells.shape), cells, x.shape[2:]), problem
        )


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_unpool_keeps_the_last_duplicate(dtype, block_size):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        window = random_window(rng)
        y = rng.integers(1, 100, (2, 3, *positions(window))).astype(dtype)
        indices = rng.integers(prod(sizes(window)), size=y.shape).astype(pick(rng, [np.int64, np.uint16]))
        expected = np.zeros((2, 3, *sizes(window)), dtype)
        for place in np.ndindex(y.shape):
            expected[place[:2]].flat[indices[place]] = y[place]
        problem = Unpool(2, 3, sizes(window), positions(window))
        (x,) = run(problem, {"y": y, "indices": indices}, {"x": (expected.shape, dtype)}, rng)
        np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("last", [False, True], ids=["channels first", "channels last"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int16])
@pytest.mark.parametrize("shape", [(3, 5, 7, 7), (2, 3, 17, 19), (2, 2, 4099), (1, 70, 601), (1, 3, 257, 259)])
def test_global_pools_count_every_cell_once(shape, dtype, last):
    x, space = small_integers(np.random.default_rng(0), shape, dtype), tuple(range(2, len(shape)))
    x[0, 0].flat[0] = x[0, 1].flat[-1] = 100
    x = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1) if last else x
    mean = gpuconv.avg_pool(x, shape[2:], backend="cpu")
    np.testing.assert_array_equal(mean, x.mean(space, np.float64, keepdims=True).astype(mean.dtype))
    np.testing.assert_array_equal(gpuconv.max_pool(x, shape[2:], backend="cpu"), x.max(space, keepdims=True))
