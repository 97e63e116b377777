"""Recorded calls give the bits of direct ones, and methods that break the rules of recording are run directly."""

import weakref
from functools import partial

import numpy as np
import pytest

import gpuconv as g
from gpuconv.cpu import arena, replay, scratch
from gpuconv.geometry.problems import Pass
from tests.api.test_error_state import _interrupted
from tests.cpu.convolutions import check, check_non_finite, random_conv
from tests.cpu.problems import conv_shapes, disguised, pick, run


@pytest.fixture
def replays(patch):
    """Records every call at once, on an arena that is full of NaNs. Gives the list of replays that ran to their end."""
    played, play = [], replay._Recording.play

    def checked(recording, arrays):
        start = arena.current.arena.top() - recording.scratch_bytes
        np.frombuffer(arena.current.arena.memory, np.uint8)[max(start, 0) :][: recording.scratch_bytes] = 255
        play(recording, arrays)
        played.append(recording)

    patch(replay, "_DIRECT_CALLS", 0)
    patch(replay._Recording, "play", checked)
    return played


METHODS = [
    *[
        (direction, method)
        for direction in ("forward", "backward_weight")
        for method in ("bands", "im2col", "flat im2col")
    ],
    *[("backward_input", method) for method in ("flat col2im", "phases", "merged phases", "padding folded+phases")],
]


@pytest.mark.parametrize(("direction", "method"), METHODS)
def test_convolutions(direction, method, steer, replays, patch):
    steer(*method.split("+"))
    rng = np.random.default_rng(0)
    for _ in range(60):
        check(random_conv(rng, Pass(direction)), rng)
    assert len(replays) >= 5
    for _ in range(10):
        check_non_finite(random_conv(rng, Pass(direction)), np.float32, rng)
    for seed in range(20):
        problem = random_conv(rng, Pass(direction))
        shapes = conv_shapes(problem)
        inputs = {role: rng.standard_normal(shapes[role]).astype(problem.dtype) for role in problem.operands}
        found = set()
        for most in (1500, 0):  # a recording may have so many steps
            patch(replay, "_MAX_STEPS", most)
            arena.current.arena.recordings.clear()
            result = {problem.result: (shapes[problem.result], problem.dtype)}
            found.add(run(problem, inputs, result, np.random.default_rng(seed))[0].tobytes())
        assert len(found) == 1, problem


@pytest.mark.parametrize("threads", ["one thread", "several"])
def test_pools_and_split_convolutions(threads, request, replays, patch):
    if threads == "several":
        request.getfixturevalue("eager_threads")
    rng, most_steps = np.random.default_rng(0), replay._MAX_STEPS
    for _ in range(30):
        x = rng.standard_normal((2, pick(rng, [3, 24]), *rng.integers(8, 60, 2))).astype(pick(rng, ["f4", "f8", "f2"]))
        x[0, 0, 0, :2] = pick(rng, [1, 1, 1, np.nan, -np.inf])
        x = disguised(rng, np.maximum(x, pick(rng, [-np.inf, 0, -0.0])))
        window = pick(rng, [(2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 0), ((2, 7), 3, 1), (x.shape[2:], 1, 0)])
        w, y = x[0, :, None, :3, :3], g.avg_pool(x, *window, backend="cpu")
        for call in (
            partial(g.max_pool, x, *window),
            partial(g.max_pool, x, *window, return_indices=True),
            partial(g.avg_pool, x, *window, count_include_pad=False),
            partial(pick(rng, [g.adaptive_avg_pool, g.adaptive_max_pool]), x, (5, 11)),
            partial(g.adaptive_avg_pool_backward, y, x.shape),
            partial(g.max_pool_backward, y, x, *window),
            partial(g.avg_pool_backward, y, x.shape, *window),
            partial(g.conv, x, w, padding=1, groups=len(w)),
            partial(g.conv_backward_weight, x[:, :2], x[:, :2], (2, 2, 3, 3), padding=1),
        ):
            found = set()
            for most in (most_steps, 0):
                patch(replay, "_MAX_STEPS", most)
                arena.current.arena.recordings.clear()
                found.add(np.asarray(call(backend="cpu")).tobytes())
            assert len(found) == 1, (call.func, x.shape, x.dtype, window)
    assert len(replays) > 90


@pytest.mark.parametrize("window", [(151, 1, 75), (33, 2, 5), (40, 16, 0)])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_long_pooling_windows(window, dtype, replays, patch):
    x = np.random.default_rng(0).standard_normal((1, 2, 200, 300)).astype(dtype)
    y = g.avg_pool(x, *window, backend="cpu")
    calls = [partial(pool, x, *window) for pool in (g.max_pool, g.avg_pool)]
    calls.append(partial(g.avg_pool_backward, y, x.shape, *window))
    replayed = [call(backend="cpu").tobytes() for call in calls]
    assert len(replays) >= 3
    patch(replay, "_MAX_STEPS", 0)
    arena.current.arena.recordings.clear()
    assert replayed == [call(backend="cpu").tobytes() for call in calls]


def test_a_repeated_call_is_replayed_on_its_own_arrays_and_keeps_none(replays):
    w = np.ones((8, 1, 3, 3), np.float32)
    for value in (1, 2, np.nan, 3):
        x = np.full((2, 8, 40, 40), value, np.float32)
        y = g.conv2d(x, w, np.full(8, value), groups=8, activation="relu", backend="cpu")
        np.testing.assert_array_equal(y, 10 * value)
    assert len(replays) == 3
    assert len(set(replays)) == 1
    kept = [weakref.ref(x), weakref.ref(y)]
    del x, y
    assert [each() for each in kept] == [None, None]


def test_scratch_that_is_in_use_is_left_alone(replays):
    def double(arrays):
        replay.do(np.add, arrays["x"], arrays["x"], twice := scratch.empty_like(arrays["x"], arrays["x"].dtype))
        replay.assign(arrays["y"], twice)

    method, arrays = replay.replayed(double), {"x": np.ones(10**4), "y": np.empty(10**4)}
    method(arrays)
    mine = scratch.zeros((10**4,), arrays["x"].dtype)
    method(arrays)
    assert (len(replays), mine.max(), arrays["y"].min()) == (2, 0, 2)


@pytest.mark.parametrize(
    "method",
    [
        lambda a: np.negative(a["x"], a["y"]),
        lambda a: replay.assign(a["y"], -a["x"]),
        lambda a: replay.do(partial(np.negative, a["x"]), a["y"]),
        lambda a: (replay.refuse(), replay.do(np.negative, a["x"], a["y"])),
    ],
    ids=["writes", "computes", "hides an array", "refuses"],
)
def test_a_method_that_breaks_the_rules_is_run_directly(method, replays):
    method, y = replay.replayed(method), np.empty(3)
    for value in (1.0, 2.0):
        method({"x": np.full(3, value), "y": y})
        assert (y == -value).all()
    assert not replays


def test_an_interrupt_at_any_point_of_recording_leaves_the_arena_usable(patch):
    patch(replay, "_DIRECT_CALLS", 0)
    method = replay.replayed(lambda a: replay.assign(a["y"], scratch.copy_of(a["x"])))
    before, arrays, step = arena.current.arena, {"x": np.ones(3), "y": np.zeros(3)}, 0
    while _interrupted(partial(method, arrays), step):
        assert arena.current.arena is before
        arrays["x"] += 1
        method(arrays)
        assert (arrays["y"] == arrays["x"]).all()
        before.recordings.clear()
        step += 1
    assert step > 20
