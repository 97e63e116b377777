"""Winograd, Toeplitz matrices and merged phases, and the guard that they run behind."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

import gpuconv
from gpuconv import cpu
from gpuconv.cpu import conv
from gpuconv.cpu.conv import merged, spreading, toeplitz, winograd
from gpuconv.geometry.problems import Activation, Algorithm, Conv, Pass
from gpuconv.geometry.window import Padding
from tests.cpu.convolutions import check, check_non_finite, random_conv
from tests.cpu.problems import axis, conv_shapes, pick, plain_conv, run
from tests.cpu.test_accuracy import OURS, TORCH_2D, error

FLOAT32 = np.dtype(np.float32)


def _winograd_axis(rng, modes):
    size, (before, after) = int(rng.integers(1, 15)), rng.integers(0, 4, 2).tolist()
    return axis(max(size, 3 - before - after), 3, 1, 1, before, after, pick(rng, modes))


def _merged_axis(rng):
    stride, (before, after) = pick(rng, [1, 2, 2, 3]), rng.integers(0, 4, 2).tolist()
    taps = stride + int(rng.integers(4))
    return axis(max(int(rng.integers(1, 11)), taps - before - after), taps, stride, 1, before, after)


def _toeplitz_window(rng, modes):
    stride, (before, after) = pick(rng, [1, 1, 2, 3]), rng.integers(0, 9, 2).tolist()
    taps = stride + int(rng.integers(1, pick(rng, [4, 40])))
    last = axis(max(int(rng.integers(1, 150)), taps - before - after), taps, stride, 1, before, after, pick(rng, modes))
    return [*[axis(pick(rng, [1, 3]), 1, before=pick(rng, [0, 1])) for _ in range(pick(rng, [0, 0, 1, 2]))], last]


WINDOWS = {
    "Winograd": lambda rng, modes: [_winograd_axis(rng, modes) for _ in range(2)],
    "Toeplitz": _toeplitz_window,
    "all in one": lambda rng, _: [_merged_axis(rng) for _ in range(pick(rng, [1, 2, 2, 3]))],
}


@pytest.fixture(params=[*product(Pass, ["Winograd", "Toeplitz"]), (Pass.backward_input, "all in one")], ids=" ".join)
def draw(request, patch, block_size):
    """Gives random problems that go by one shortcut."""
    direction, method = request.param
    for module, name in zip((winograd, toeplitz, merged), WINDOWS):
        patch(module, "pays", lambda *_, wanted=name == method: wanted)
    patch(conv, "_prefers_phases", lambda _: True)
    patch(spreading, "pays", lambda *_: False)
    patch(merged, "suits", lambda *_: True)  # whatever the size of a block

    def problem(rng):
        modes = [Padding.zeros] if direction is Pass.backward_input else pick(rng, [[Padding.zeros], list(Padding)])
        found = replace(random_conv(rng, direction), window=tuple(WINDOWS[method](rng, modes)))
        found = replace(found, channels=1, filters=1) if method == "Toeplitz" else found
        assert method in cpu.method(found)
        return found

    return problem


def test_small_integers_are_exact(draw):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        check(draw(rng), rng)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_non_finite_values_reach_what_plain_arithmetic_does(draw, dtype):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        problem = draw(rng)
        # In Winograd's weight gradient, a cell's terms cancel for the taps that miss it, but only to rounding.
        check_non_finite(problem, dtype, rng, 1e-4 * (problem.direction is Pass.backward_weight))


@pytest.mark.parametrize("value", [3e38, -np.inf])
def test_extreme_values_meet_the_activation_as_they_are(draw, value):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        problem = replace(draw(rng), dtype=FLOAT32, conjugate=False)
        shapes, (data, other) = conv_shapes(problem), problem.factors
        inputs = {data: np.full(shapes[data], value, FLOAT32), other: np.full(shapes[other], 2**-20, FLOAT32)}
        inputs[data][..., ::2] = 1
        if problem.direction is Pass.backward_weight and value == -np.inf:
            inputs = {"x": np.where(rng.random(shapes["x"]) < 0.1, value, 1), "y": np.ones(shapes["y"])}
        expected = plain_conv(problem, inputs)
        (found,) = run(problem, inputs, {problem.result: (shapes[problem.result], FLOAT32)})
        np.testing.assert_allclose(found, expected.clip(0 if problem.activation is Activation.relu else None), 1e-5)


def test_one_guarded_method_can_mend_another():
    problem = Conv(Pass.backward_weight, 4, 64, 1, 1, (axis(28, 1), axis(28, 7, before=3)), FLOAT32)
    assert "Toeplitz" in cpu.method(problem)
    shapes = conv_shapes(problem)
    inputs = {role: np.ones(shapes[role], FLOAT32) for role in "xy"}
    inputs["x"][1, 2, 3, 0] = np.inf
    (found,) = run(problem, inputs, {"w": (shapes["w"], FLOAT32)})
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(found, plain_conv(problem, inputs))


def test_a_named_algorithm_turns_winograd_off():
    problem = Conv(Pass.forward, 4, 1, 128, 128, (axis(28, 3, before=1),) * 2, FLOAT32)
    assert "Winograd" in cpu.method(problem)
    assert "Winograd" not in cpu.method(replace(problem, algorithm=Algorithm.im2col))


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("direction", OURS)
@pytest.mark.parametrize(
    ("x_shape", "filters"), [((2, 64, 56, 56), 64), ((1, 128, 40, 40), 128), ((4, 256, 14, 14), 256)]
)
def test_winograd_is_within_twice_pytorchs_error(x_shape, filters, direction, signed):
    rng, options = np.random.default_rng(0), (1, 1, 1, 1)
    shapes = (x_shape, (filters, x_shape[1], 3, 3), (x_shape[0], filters, *x_shape[2:]))
    arrays = [rng.random(shape, np.float32) - np.float32(signed / 2) for shape in shapes]
    assert "Winograd" in gpuconv.explain(OURS[direction], *arrays, options)
    theirs, exact = (
        TORCH_2D[direction](*[torch.from_numpy(array).to(dtype) for array in arrays], options)
        for dtype in (torch.float32, torch.float64)
    )
    assert error(OURS[direction](*arrays, options), exact) <= 2 * error(theirs.numpy(), exact)
