"""Toeplitz matrices, polyphase bands and merged phases, and the guard that they run behind."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import gpuconv
from gpuconv import cpu
from gpuconv.cpu import methods
from gpuconv.cpu.conv import polyphase
from gpuconv.cpu.copying import copy
from gpuconv.geometry.problems import Activation, Conv, Pass
from gpuconv.geometry.window import Padding
from tests.cpu.convolutions import check, check_non_finite, random_conv
from tests.cpu.problems import axis, conv_shapes, pick, plain_conv, run
from tests.cpu.test_replay import replays  # noqa: F401

FLOAT32 = np.dtype(np.float32)


def _merged_axis(rng):
    stride, (before, after) = pick(rng, [1, 2, 2, 3, 4, 9]), rng.integers(0, 4, 2).tolist()
    taps, dilation = max(stride + int(rng.integers(-2, 4)), 1), pick(rng, [1, 1, 1, 2, 3]) if stride < 4 else 1
    span = (taps - 1) * dilation + 1
    return axis(max(int(rng.integers(1, 11 + stride)), span - before - after), taps, stride, dilation, before, after)


def _toeplitz_window(rng, modes):
    stride, (before, after) = pick(rng, [1, 1, 2, 3, 11]), rng.integers(0, 9, 2).tolist()
    taps = stride + int(rng.integers(1, pick(rng, [4, 40])))
    dilation = pick(rng, [1, 1, 2, 3])
    size = max(int(rng.integers(1, 150)), taps * dilation - before - after)
    last = axis(size, taps, stride, dilation, before, after, pick(rng, modes))
    return [*[axis(pick(rng, [1, 3]), 1, before=pick(rng, [0, 1])) for _ in range(pick(rng, [0, 0, 1, 2]))], last]


def _polyphase_window(rng, _):
    stride, taps = pick(rng, [1, 1, 2, 3, 11, 40]), pick(rng, [1, 2, 7, 33, 50, 140])
    before, after = rng.integers(0, pick(rng, [2, 2 * taps]), 2).tolist()
    return [axis(max(int(rng.integers(1, 700)), taps - before - after), taps, stride, 1, before, after)]


def _dilated_window(rng, modes):
    taps, dilation, (before, after) = pick(rng, [2, 3, 5]), pick(rng, [2, 3, 7]), rng.integers(0, 20, 2).tolist()
    size = max(int(rng.integers(1, 200)), taps * dilation - before - after)
    return [axis(size, taps, 1, dilation, before, after, pick(rng, modes))]


WINDOWS = {
    "dilation as rows": _dilated_window,
    "polyphase": _polyphase_window,
    "Toeplitz": _toeplitz_window,
    "merged phases": lambda rng, _: [_merged_axis(rng) for _ in range(pick(rng, [1, 2, 2, 3]))],
}


@pytest.fixture(
    params=[
        *product(Pass, ["Toeplitz"]),
        (Pass.backward_input, "merged phases"),
        (Pass.forward, "polyphase"),
        pytest.param((Pass.backward_input, "polyphase"), marks=pytest.mark.sweep),
        *[pytest.param((p, "dilation as rows"), marks=pytest.mark.sweep) for p in (Pass.forward, Pass.backward_weight)],
    ],
    ids=" ".join,
)
def draw(request, patch, steer, block_size):
    """Gives random problems that go by one shortcut."""
    direction, method = request.param
    # Merged phases take any weight here, whatever the size of a block.
    patch(
        methods, "CONV_METHODS", [m._replace(can_run=bool) if "merged" in m.name else m for m in methods.CONV_METHODS]
    )
    rows = [m._replace(can_run=lambda p: len(p.window) == 1) if "rows" in m.name else m for m in methods.CONV_METHODS]
    patch(methods, "CONV_METHODS", rows)
    patch(polyphase, "_LONG_LINE", 8)
    steer(method, "phases" if method == "Toeplitz" else "bands")

    def problem(rng):
        modes = [Padding.zeros] if direction is Pass.backward_input else pick(rng, [[Padding.zeros], list(Padding)])
        found = replace(random_conv(rng, direction), window=tuple(WINDOWS[method](rng, modes)))
        found = replace(found, channels=1, filters=1) if method in ("Toeplitz", "polyphase") else found
        assert cpu.method(found).startswith("phases" if request.param == (Pass.backward_input, "Toeplitz") else method)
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
        check_non_finite(draw(rng), dtype, rng)


@pytest.mark.parametrize("value", [3e38, -np.inf])
def test_extreme_values_meet_the_activation_as_they_are(draw, value):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        problem = replace(draw(rng), dtype=FLOAT32, conjugate=False)
        shapes, (data, other) = conv_shapes(problem), problem.operands
        inputs = {data: np.full(shapes[data], value, FLOAT32), other: np.full(shapes[other], 2**-20, FLOAT32)}
        inputs[data][..., ::2] = 1
        if problem.direction is Pass.backward_weight and value == -np.inf:
            inputs = {"x": np.where(rng.random(shapes["x"]) < 0.1, value, 1), "y": np.ones(shapes["y"])}
        expected = plain_conv(problem, inputs)
        (found,) = run(problem, inputs, {problem.result: (shapes[problem.result], FLOAT32)})
        np.testing.assert_allclose(found, expected.clip(0 if problem.activation is Activation.relu else None), 1e-5)


def test_an_infinity_in_a_large_row_filters_gradient():
    problem = Conv(Pass.backward_weight, 4, 64, 1, 1, (axis(28, 1), axis(28, 7, before=3)), FLOAT32)
    assert "Toeplitz" in cpu.method(problem)
    shapes = conv_shapes(problem)
    inputs = {role: np.ones(shapes[role], FLOAT32) for role in "xy"}
    inputs["x"][1, 2, 3, 0] = np.inf
    (found,) = run(problem, inputs, {"w": (shapes["w"], FLOAT32)})
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(found, plain_conv(problem, inputs))


@pytest.mark.parametrize("channels", [1, 4, 128])
def test_an_identity_filter_keeps_faint_cells_beside_bright_ones(channels):
    """Transforms such as Winograd's would not, as they round each result at the scale of its whole window."""
    rng = np.random.default_rng(0)
    x = np.exp(rng.uniform(-20, 20, (4, channels, 28, 28))).astype(np.float32)
    w = np.zeros((channels, channels, 3, 3), np.float32)
    w[:, :, 1, 1] = np.eye(channels)
    np.testing.assert_array_equal(gpuconv.conv2d(x, w, padding=1), x)
    np.testing.assert_array_equal(gpuconv.conv_transpose2d(x, w, padding=1), x)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", ">f4", "f8"])
@pytest.mark.parametrize(
    "view",
    [lambda x: x[..., 1::2], lambda x: x[::-1, :, ::2], lambda x: x[:, :3].swapaxes(1, 2), lambda x: x[..., 2::-1]],
    ids=["odd", "even", "short and transposed", "short and reversed"],
)
def test_large_copies_of_strided_rows(view, dtype):
    source = view(np.random.default_rng(0).integers(0, 200, (500, 50, 60)).astype(dtype))
    copy(target := np.zeros(source.shape, dtype), source)
    np.testing.assert_array_equal(target, source)


def test_replays_are_exact(draw, replays):  # noqa: F811
    for seed in range(2):
        rng = np.random.default_rng(seed)
        check(draw(rng), rng)
        check_non_finite(draw(rng), np.float32, rng)
    assert replays


def test_float32_narrows_as_in_numpy_at_and_beside_every_tie():
    exact = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (exact + np.append(exact[1:], np.float32(2**16))) / 2
    values = np.stack([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), exact * 2**-30])
    values = np.concatenate([values, -values, values * 4, np.where(exact == 1, np.nan, values)])[::-1]
    with np.errstate(over="ignore"):
        copy(narrow := np.empty(values.shape, np.float16), values)
        assert narrow.tobytes() == values.astype(np.float16).tobytes()


def test_every_float16_widens_exactly():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    for values in (every, every[np.isfinite(every)]):
        copy(wide := np.empty(len(values), np.float32), values)
        assert wide.tobytes() == values.astype(np.float32).tobytes()


@pytest.mark.parametrize("direction", Pass)
@pytest.mark.parametrize(
    "along", [axis(5000, 17, 1, 16, before=9), axis(5000, 40, 7, before=9)], ids=["rows", "phases"]
)
def test_long_signals(direction, along):
    check(Conv(direction, 1, 1, 1, 1, (along,), FLOAT32), np.random.default_rng(0))
