"""Every convolution method against explicit lists of cells, exactly."""

from itertools import product

import numpy as np
import pytest

import gpuconv
from gpuconv import cpu
from gpuconv.geometry.problems import Conv, Pass
from gpuconv.geometry.window import Padding
from tests.cpu.convolutions import check, check_non_finite, random_conv
from tests.cpu.problems import axis, conv_shapes, plain_conv, run

SEEDS = 100


@pytest.fixture(
    params=[
        *product(["forward", "backward_weight"], ["bands", "im2col", "flat im2col"]),
        *product(["backward_input"], ["col2im", "flat col2im", "phases", "phases+bands", "phases+flat im2col"]),
        ("backward_input", "padding folded"),
    ],
    ids=" ".join,
)
def direction(request, steer):
    """A pass, steered to one method wherever that can run. Phases also name the method of their forward passes."""
    name, methods = request.param
    steer(*methods.split("+"), *["padding folded"] * methods.startswith("phases"))
    return Pass(name)


def test_random_problems(direction, block_size):
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        check(random_conv(rng, direction), rng)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_non_finite_values_reach_what_plain_arithmetic_does(direction, block_size, dtype):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        check_non_finite(random_conv(rng, direction), dtype, rng)


@pytest.mark.parametrize(
    ("counts", "window"),
    [
        ((2, 3, 1, 1), [axis(40, 31, before=15), axis(37, 9, before=4)]),
        ((3, 40, 1, 1), [axis(14, 13, before=6), axis(14, 13, before=6)]),
        ((2, 2, 20, 3), [axis(9, 3, before=1), axis(70, 5, 2, before=2)]),
        ((1, 2, 600, 2), [axis(5, 3), axis(6, 3)]),
        ((1, 1, 2, 5000), [axis(6, 2)]),
        ((1, 1, 1, 2), [axis(5030, 5000, before=3, mode=Padding.reflect)]),
        ((2, 1, 2, 2), [axis(2, 2, before=1, after=0, mode=mode) for mode in (*Padding, Padding.zeros)]),
        ((2, 1, 2, 3), [axis(5, 2), axis(70, 33, 9, before=4)]),
    ],
    ids=["tall tile", "one tile", "split sum", "many channels", "many filters", "many taps", "rank 6", "rows of taps"],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sizes_beyond_the_random_ones(direction, counts, window, dtype):
    check(Conv(direction, *counts, tuple(window), np.dtype(dtype)), np.random.default_rng(0))


@pytest.mark.parametrize("seed", range(6))
def test_cells_past_the_last_window_get_their_bias_once(direction, block_size, seed):
    check(Conv(direction, 3, 2, 2, 2, (axis(40, 3, 2),) * 2, np.dtype(np.float32)), np.random.default_rng(seed))


def test_a_weight_is_not_rounded_to_a_narrow_type_before_it_multiplies(direction):
    problem = Conv(direction, 1, 1, 1, 1, (axis(3, 2), axis(1, 1)), np.dtype(np.float16))
    shapes, (first, second) = conv_shapes(problem), problem.operands
    inputs = {first: np.full(shapes[first], 3, np.float16), second: np.full(shapes[second], 2049)}
    (found,) = run(problem, inputs, {problem.result: (shapes[problem.result], np.float16)})
    np.testing.assert_array_equal(found, plain_conv(problem, inputs).astype(np.float16))


def test_an_empty_batch_has_a_zero_weight_gradient():
    problem = Conv(Pass.backward_weight, 0, 2, 1, 1, (axis(30, 3), axis(30, 3)), np.dtype(np.float32))
    shapes = conv_shapes(problem)
    (found,) = run(problem, {role: np.ones(shapes[role]) for role in "xy"}, {"w": (shapes["w"], np.float32)})
    assert not found.any()


@pytest.mark.parametrize(
    ("direction", "counts", "window", "method"),
    [
        (Pass.forward, (4, 96, 1, 1), [axis(56, 7, before=3)] * 2, "bands"),
        (Pass.backward_weight, (1, 1, 3, 4), [axis(500, 5)] * 2, "bands"),
        (Pass.forward, (4, 1, 256, 256), [axis(14, 3, 2, before=1)] * 2, "im2col"),
        (Pass.forward, (4, 1, 256, 256), [axis(14, 3, before=1)] * 2, "im2col"),
        (Pass.forward, (1, 1, 1, 1), [axis(10**5, 101)], "polyphase"),
        (Pass.forward, (4, 64, 1, 1), [axis(2000, 101)], "Toeplitz"),
        (Pass.backward_input, (1, 1, 1, 1), [axis(10**5, 64, 2)], "polyphase"),
        (Pass.backward_input, (1, 16, 1, 1), [axis(10**4, 64, 2)], "merged phases"),
        (Pass.backward_input, (1, 1, 1, 1), [axis(1024, 15, 16)] * 2, "merged phases"),
        (Pass.backward_input, (2, 32, 1, 1), [axis(98, 36, dilation=2)] * 2, "phases"),
        (Pass.backward_weight, (1, 512, 1, 1), [axis(14, 13, before=6)] * 2, "flat im2col"),
        (Pass.forward, (1, 1, 512, 512), [axis(7, 3, before=1)] * 2, "im2col"),
        (Pass.backward_input, (4, 96, 1, 1), [axis(56, 5, 2, before=2)] * 2, "merged phases"),
        (Pass.backward_input, (4, 1, 3, 64), [axis(224, 7, 2, before=3)] * 2, "flat col2im"),
        (Pass.backward_input, (4, 1, 64, 256), [axis(56, 1)] * 2, "phases"),
        (Pass.forward, (1, 576, 1, 1), [axis(14, 3, before=1)] * 2, "flat im2col"),
        (Pass.backward_weight, (4, 96, 1, 1), [axis(56, 3, before=1)] * 2, "bands"),
        (Pass.backward_input, (1, 1, 1, 1), [axis(500, 9, before=4, mode=Padding.reflect)] * 2, "padding folded"),
        (Pass.backward_input, (4, 1, 3, 768), [axis(224, 16, 16)] * 2, "merged phases"),
        (Pass.backward_input, (16, 1, 1, 48), [axis(24, 11, 2)] * 3, "col2im"),
    ],
)
def test_the_method_follows_the_shape(direction, counts, window, method):
    assert cpu.method(Conv(direction, *counts, tuple(window), np.dtype(np.float32))).startswith(method)


@pytest.mark.parametrize(("size", "padding"), [(3, 0), (1, 5)])
def test_an_empty_batch_gives_a_weight_gradient_of_zeros(size, padding):
    x, grad, out = np.zeros((0, 2, size)), np.zeros((0, 1, size + 2 * padding - 2)), np.ones((1, 2, 3))
    gpuconv.conv_backward_weight(grad, x, out.shape, padding=padding, out=out, backend="cpu")
    assert not out.any()
