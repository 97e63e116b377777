"""Random convolutions, and the checks that every method has to pass."""

from dataclasses import replace

import numpy as np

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
        role: small_integers(rng, shapes[role], pick(rng, [problem.dtype] * 3 + [np.int8])) for role in problem.operands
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


def check_non_finite(problem, dtype, rng):
    problem = replace(problem, dtype=np.dtype(dtype), activation=Activation.none)
    shapes = conv_shapes(problem)
    inputs = {role: rng.standard_normal(shapes[role]).astype(dtype) for role in problem.operands}
    result = {problem.result: (shapes[problem.result], dtype)}
    (clean,) = run(problem, inputs, result)
    data = inputs["y" if problem.direction is Pass.backward_input else "x"]
    data.flat[rng.integers(data.size, size=3)] = rng.choice(pick(rng, [[np.nan], [np.nan, np.inf, -np.inf]]), 3)
    (found,) = run(problem, inputs, result)
    with np.errstate(invalid="ignore"):
        expected = plain_conv(problem, inputs)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(found), finite, str(problem))
    np.testing.assert_array_equal(found[finite], clean[finite], str(problem))
    if dtype is np.float32:
        np.testing.assert_array_equal(found[~finite], expected[~finite], str(problem))
