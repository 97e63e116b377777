"""Every convolution method against explicit lists of cells, exactly."""

import os

import numpy as np
import pytest

from gpuconv.cpu import conv
from gpuconv.cpu.conv.bands import blocking
from gpuconv.geometry.problems import Activation, Conv, Pass
from gpuconv.geometry.window import Padding
from tests.cpu.problems import TYPES, conv_shapes, pick, plain_conv, random_window, run, small_integers, wide


def random_conv(rng, direction):
    dtype = pick(rng, TYPES)
    window = random_window(rng, pick(rng, [[Padding.zeros], list(Padding)]))
    counts = [pick(rng, [1, 1, 2, 3]) for _ in range(4)]
    fused = direction is not Pass.backward_weight and dtype.kind != "c" and rng.random() < 0.3
    conjugate = direction is not Pass.forward and dtype.kind == "c" and rng.random() < 0.5
    return Conv(direction, *counts, window, dtype, conjugate, Activation.relu if fused else Activation.none)


def check(problem, rng):
    shapes = conv_shapes(problem)
    shape = shapes[problem.result]
    inputs = {
        role: small_integers(rng, shapes[role], pick(rng, [problem.dtype] * 3 + [np.int8])) for role in problem.factors
    }
    expected = plain_conv(problem, inputs)
    if problem.direction is not Pass.backward_weight:
        for role, size in (("bias", (shape[1], *[1] * len(problem.window))), ("residual", shape)):
            if rng.random() < 0.4:
                term = small_integers(rng, size, pick(rng, [problem.dtype, np.float64, np.int64]))
                inputs[role], expected = term.ravel() if role == "bias" else term, expected + wide(term)
    if problem.activation is Activation.relu:
        expected = np.maximum(expected, 0)
    (found,) = run(problem, inputs, {problem.result: (shape, problem.dtype)}, rng)
    np.testing.assert_array_equal(wide(found), wide(expected.astype(problem.dtype)), str(problem))


@pytest.fixture(
    params=[
        "forward bands",
        "forward im2col",
        "backward_weight bands",
        "backward_weight im2col",
        "backward_input bands",
        "backward_input im2col",
        "backward_input col2im",
    ]
)
def direction(request, patch):
    """A pass, steered to one method wherever that is legal."""
    name, method = request.param.split()
    patch(blocking, "_FEWEST_COLUMNS", 1 if method == "bands" else np.inf)
    patch(blocking, "_FEWEST_COPIES", 0)
    patch(conv, "_prefers_phases", lambda problem: method != "col2im")
    return Pass(name)


def test_random_problems(direction, block_size):
    for seed in range(int(os.environ.get("N", 100))):
        rng = np.random.default_rng(seed)
        check(random_conv(rng, direction), rng)
