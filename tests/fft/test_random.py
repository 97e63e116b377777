"""Random convolutions by FFT on NumPy, against explicit lists of cells."""

from dataclasses import replace

import numpy as np
import pytest

from gpuconv.cpu import arena, replay
from gpuconv.fft import folded, scatter, tiling
from gpuconv.fft import transforms as layouts
from gpuconv.geometry.problems import Activation, Algorithm, Pass
from tests.cpu.conftest import patch  # noqa: F401
from tests.cpu.convolutions import random_conv
from tests.cpu.problems import conv_shapes, pick, plain_conv, run, small_integers, wide
from tests.cpu.test_replay import replays  # noqa: F401

SEEDS = [range(30), pytest.param(range(30, 400), marks=pytest.mark.sweep)]


def forget():
    for remembering in (tiling.tiling, layouts._steps, layouts._layout):
        remembering.cache_clear()


@pytest.fixture(params=["one tile", "small tiles", "crumbs", "folded", "in place"])
def tile_size(request, monkeypatch):
    """Small problems then cross every kind of boundary."""
    if request.param == "folded":
        monkeypatch.setattr(tiling, "_LONG", 2)
        monkeypatch.setattr(tiling, "_TWIDDLE_NS", -1e6)
        monkeypatch.setattr(folded, "_WHOLE_TABLE", 8)
    elif request.param == "in place":
        for name, value in {"_LARGE_CELLS": 1, "_ALIASING_BYTES": 32, "_CACHED_CELLS": 2, "_LONG_RUN": 2}.items():
            monkeypatch.setattr(layouts, name, value)
    elif request.param != "one tile":
        monkeypatch.setattr(layouts, "_FILLED_WHOLE", 0)
        monkeypatch.setattr(tiling, "TILE_BYTES", 4096 if request.param == "small tiles" else 768)
        monkeypatch.setattr(tiling, "SHORT_SUM", 4)
        monkeypatch.setattr(tiling, "_STEP_NS", 10 if request.param == "small tiles" else 1000)
    forget()
    yield
    forget()


def draw(rng, direction):
    problem = replace(random_conv(rng, direction), algorithm=Algorithm.fft)
    return problem, conv_shapes(problem)


def assert_close(found, expected, problem):
    """To the result's own rounding, and the accumulator's at the scale of the largest result."""
    own = {"float16": 2**-10, "bfloat16": 2**-7}.get(problem.dtype.name, 0)
    scale = max(abs(expected[np.isfinite(expected)]).max(initial=0), 9)
    slack = (2e-6 if problem.dtype.name not in ("float64", "complex128") else 4e-15) * scale
    np.testing.assert_allclose(wide(found), expected, rtol=own, atol=slack, err_msg=str(problem))


@pytest.mark.parametrize("seeds", SEEDS, ids=len)
@pytest.mark.parametrize("direction", Pass)
def test_any_window_dtype_and_layout(direction, tile_size, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        problem, shapes = draw(rng, direction)
        shape = shapes[problem.result]
        types = [problem.dtype] * 3 + [np.int8]
        inputs = {role: small_integers(rng, shapes[role], pick(rng, types)) for role in problem.operands}
        expected = plain_conv(problem, inputs)
        if direction is not Pass.backward_weight and seed % 2:
            inputs |= {"bias": rng.integers(-3, 4, shape[1]), "residual": small_integers(rng, shape, problem.dtype)}
            expected = expected + inputs["bias"].reshape(-1, *[1] * len(problem.window)) + wide(inputs["residual"])
        (found,) = run(problem, inputs, {problem.result: (shape, problem.dtype)}, rng)
        assert_close(found, expected.clip(0) if problem.activation is Activation.relu else expected, problem)


@pytest.mark.parametrize("seeds", SEEDS, ids=len)
@pytest.mark.parametrize("direction", Pass)
def test_non_finite_values_reach_what_plain_arithmetic_does(direction, tile_size, seeds, monkeypatch):
    for seed in [*seeds[::2], *seeds[1::6]]:
        monkeypatch.setattr(scatter, "_HOLE_NS", 1e-6 if seed % 4 < 2 else 1e12)  # one by one, or by counting
        rng = np.random.default_rng(seed)
        problem, shapes = draw(rng, direction)
        problem = replace(problem, dtype=np.dtype(pick(rng, ["f4", "f8", "c8"])), activation=Activation.none)
        inputs = {role: small_integers(rng, shapes[role], problem.dtype) for role in problem.operands}
        data = inputs["y" if direction is Pass.backward_input else "x"]
        values = [np.nan, np.inf, np.inf, -np.inf] if seed % 2 == 0 else [np.nan]
        data.flat[rng.integers(data.size, size=3)] = rng.choice(values, 3)
        (found,) = run(problem, inputs, {problem.result: (shapes[problem.result], problem.dtype)})
        with np.errstate(invalid="ignore"):
            expected = plain_conv(problem, inputs)
        if problem.dtype.kind == "c":
            found, expected = (np.where(np.isfinite(array), array, np.nan) for array in (found, expected))
        assert_close(found, expected, problem)


@pytest.mark.parametrize("seeds", SEEDS, ids=len)
def test_holes_in_the_kernel_give_the_same_one_by_one_and_by_counting(tile_size, seeds, monkeypatch):
    for seed in seeds[::4]:
        rng = np.random.default_rng(seed)
        problem, shapes = draw(rng, Pass.forward)
        problem = replace(problem, dtype=np.dtype("f4"), activation=Activation.none)
        inputs = {role: small_integers(rng, shapes[role], problem.dtype) for role in "xw"}
        for role in pick(rng, ["w", "xw"]):
            values = pick(rng, [[np.nan], [np.inf], [np.inf, -np.inf]])
            inputs[role].flat[rng.integers(inputs[role].size, size=2)] = values
        found = []
        for time in (1e-6, 1e12):
            monkeypatch.setattr(scatter, "_HOLE_NS", time)
            found += run(problem, inputs, {"y": (shapes["y"], problem.dtype)})
        np.testing.assert_array_equal(*found, str(problem))


@pytest.mark.parametrize("tile_size", ["small tiles", "folded"], indirect=True)
@pytest.mark.parametrize("direction", Pass)
def test_a_replay_gives_the_same_bits(direction, tile_size, replays, patch):  # noqa: F811
    for seed in range(12):
        rng = np.random.default_rng(seed)
        problem, shapes = draw(rng, direction)
        inputs = {role: rng.standard_normal(shapes[role]).astype(problem.dtype) for role in problem.operands}
        found = set()
        for most in (1500, 0):  # a recording may have so many steps
            patch(replay, "_MAX_STEPS", most)
            arena.current.arena.recordings.clear()
            found.add(run(problem, inputs, {problem.result: (shapes[problem.result], problem.dtype)})[0].tobytes())
        assert len(found) == 1, problem
    assert replays
