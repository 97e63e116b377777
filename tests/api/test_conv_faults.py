"""Faults that convolutions are prone to: an example with a known answer, then the rest of its kind."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo
from numpy import inf, nan

import gpuconv
from gpuconv import conv, conv_backward_input, conv_backward_weight, conv_transpose
from tests.api.common import MODES, REAL_TYPES, a, assert_values
from tests.support.convolutions import PASSES, Layer, channels_last, widened

SMALL = Layer((2, 4, 5, 6), (6, 2, 3, 2), stride=(1, 2), padding=1, groups=2)


def assert_exact(case, target):
    result = case.run(target)
    assert_values(result, widened(case.expected().astype(result.dtype)))


@pytest.mark.parametrize(
    ("function", "args", "options", "expected"),
    [
        pytest.param(conv, (a(1, 2, 3, 4)[..., ::-1], a(1, 10)), {}, [34, 23, 12], id="negative strides"),
        pytest.param(
            conv,
            (np.arange(33, dtype="float16")[1:].reshape(1, 8, 2, 2), np.ones((1, 8, 1, 1), "float16")),
            {},
            [120, 128, 136, 144],
            id="unaligned view",
        ),
        pytest.param(conv, (a(200, 250, dtype="uint8"), a(2, 2, dtype="uint8")), {}, [900], id="integers"),
        pytest.param(conv, (a(1 + 2**-12, dtype="float32"), a(1, dtype="float32")), {}, [1 + 2**-12], id="no TF32"),
        pytest.param(conv, (a(1, 1, 1, nan, 1, 1, 1), a(1, 1, 1)), {}, [3, nan, nan, nan, 3], id="one NaN"),
        pytest.param(conv, (a(1, 2, 3), a(1, 10, 100)), {"padding": [(2, 0)]}, [100, 210, 321], id="asymmetric"),
        pytest.param(
            conv,
            (a(1, 2, 3), a(1, 10, 100)),
            {"padding": 4, "dilation": 4, "padding_mode": "circular"},
            [213, 321, 132],
            id="wraps twice",
        ),
        pytest.param(
            conv_backward_weight, (np.ones((0, 1, 2)), np.ones((0, 1, 3)), (1, 1, 2)), {}, [0, 0], id="empty batch"
        ),
        pytest.param(
            conv_transpose,
            (a(1, 2), a(1, 10, 100), [0.5], 2, 1, 1),
            {},
            [10.5, 102.5, 20.5, 200.5],
            id="output_padding",
        ),
        pytest.param(
            conv_backward_input,
            (np.ones((1, 2, 2)), a(1, 2, 3, 4).reshape(2, 1, 2), (1, 2, 5), 2),
            {"groups": 2},
            [1, 2, 1, 2, 0, 3, 4, 3, 4, 0],
            id="grouped strided gradient",
        ),
        pytest.param(conv_backward_input, (a(1) + 0j, a(3) - 1j, (1, 1, 1)), {}, [3 + 1j], id="conjugated gradient"),
    ],
)
def test_known_answers(each_algorithm, function, args, options, expected):
    assert_values(each_algorithm.call(function, *args, **options), expected)


@pytest.mark.parametrize("direction", PASSES)
def test_negative_and_zero_strides_on_every_axis(each_algorithm, direction):
    for axis, name in product(range(4), "xwy"):
        case = SMALL.case(direction)
        array = case.arrays[name]
        for view in np.flip(array, axis), np.broadcast_to(array.take([0], axis), array.shape):
            case.arrays[name] = view
            assert_exact(case, each_algorithm)


def test_overlapping_input_views(each_algorithm):
    case = SMALL.case("forward")
    for name in "xw":
        array = case.arrays[name]
        case.arrays[name] = np.lib.stride_tricks.as_strided(array, array.shape, (array.itemsize,) * 4)
    assert_exact(case, each_algorithm)


def test_every_misalignment_of_arrays_that_otherwise_take_wide_accesses(each_algorithm):
    layer = Layer((2, 16, 4, 4), (16, 16, 1, 1))

    def shifted(array, offset):
        memory = np.zeros(array.nbytes + 32, np.uint8)
        view = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % 16 + offset, array.strides)
        view[...] = array
        return view

    for offset in 0, 1, 2, 8:
        case = layer.case("forward", np.float16, last="xwy", fused="none")
        case.arrays.update({name: shifted(array, offset) for name, array in case.arrays.items()})
        case.options["out"] = case.arrays["y"]
        assert_exact(case, each_algorithm)


def test_out_is_the_input(each_algorithm):
    x = a(1, 2, 3, 4)
    assert each_algorithm.call(conv, x, a(1, 1, 1), padding=1, out=x) is x
    assert_values(x, [3, 6, 9, 7])


@pytest.mark.parametrize("direction", PASSES)
def test_out_overlaps_any_input_in_any_way(each_algorithm, direction):
    layer = Layer((4, 4, 3, 3), (4, 4, 3, 3), padding=1)
    fused = None if direction == "backward_weight" else "none"
    for name in layer.case(direction, fused=fused).arrays:
        for overlapping in (lambda m: m[:144], lambda m: m[1:145], lambda m: m[143::-1], lambda m: m[::2]):
            case, memory = layer.case(direction, fused=fused), np.zeros(288, np.float32)
            shared = memory[: case.arrays[name].size].reshape(case.arrays[name].shape)
            shared[...] = case.arrays[name]
            case.arrays[name], case.options["out"] = shared, overlapping(memory).reshape(layer.x)
            expected = case.expected()
            assert_values(case.run(each_algorithm), expected)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64"])
def test_integers_never_wrap(each_algorithm, dtype):
    extreme = True if dtype == "bool" else np.iinfo(dtype).min or np.iinfo(dtype).max
    x = a(extreme, extreme, dtype=dtype)
    np.testing.assert_array_equal(each_algorithm.call(conv, x, x), a(2 * float(extreme) ** 2), strict=True)


@pytest.mark.parametrize("direction", PASSES)
def test_every_bit_of_float32_counts_in_long_sums(each_algorithm, direction):
    """A one-hot factor selects elements of the other. TF32 would keep only 11 of their 24 bits."""
    batch, channels, filters = (640 if direction == name else 40 for name in ("backward_weight", *PASSES[:2]))
    case = Layer((batch, channels, 1), (filters, channels, 1)).case(direction, values="normal")
    one_hot = case.arrays["y" if direction == "backward_weight" else "w"]
    one_hot[..., 0] = np.eye(*one_hot.shape[:2])
    np.testing.assert_allclose(case.run(each_algorithm), case.expected(), rtol=2**-21)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("direction", PASSES)
def test_nan_and_infinity_stay_in_their_windows_and_groups(each_algorithm, direction, dtype):
    for layer in Layer((2, 6, 7, 9), (4, 3, 3, 2), (2, 3), 0, (1, 2), 2), Layer((2, 8, 9, 9), (8, 1, 3, 3), groups=8):
        for value, place in product((nan, inf), ((0, 0, 0, 0), (1, 1, 2, 2), (-1, -1, -1, -1))):
            case = layer.case(direction, dtype)
            case.arrays["y" if direction == "backward_input" else "x"][place] = value
            assert_exact(case, each_algorithm)


@pytest.mark.parametrize("mode", MODES)
def test_padding_of_any_width_on_either_side(each_algorithm, mode):
    for size, padding, direction in product((1, 2, 3), ((0, 8), (8, 0), (7, 11)), PASSES):
        assert_exact(Layer((2, 2, size), (2, 2, 3), 1, (padding,), 2, 1, mode).case(direction), each_algorithm)


def test_windows_that_never_touch_the_input(each_algorithm):
    layer = Layer((2, 2, 2), (2, 2, 2), stride=9, padding=3, dilation=7)
    for direction, fused in [*product(PASSES, [None]), ("forward", "relu"), ("backward_input", "relu")]:
        assert_exact(layer.case(direction, fused=fused), each_algorithm)


@pytest.mark.parametrize("step", [2**31 - 1, 2**32, 2**40])
def test_huge_strides_padding_and_dilations(each_algorithm, step):
    x, w, call = a(1, 2, 3), a(1, 10), each_algorithm.call
    for options, y in (
        ({"stride": step}, [21]),
        ({"stride": step, "padding": step}, [0, 21, 0]),
        ({"dilation": step, "padding": [(step, 0)]}, [10, 20, 30]),
        ({"dilation": step, "padding": [(0, step)], "padding_mode": "replicate"}, [31, 32, 33]),
        ({"stride": step, "padding": [(0, step)], "padding_mode": "circular"}, [21, (21, 32, 13)[step % 3]]),
    ):
        assert_values(call(conv, x, w, **options), y)
        grad = a(*range(1, len(y) + 1))
        assert np.vdot(w, call(conv_backward_weight, grad, x, w.shape, **options)) == np.vdot(grad, y), options
        assert np.vdot(x, call(conv_backward_input, grad, w, x.shape, **options)) == np.vdot(grad, y), options


def test_batch_past_the_grid_limit(each_algorithm):
    assert_values(each_algorithm.call(conv, np.arange(70001.0).reshape(-1, 1, 1), a(4)), 4 * np.arange(70001))


@pytest.mark.parametrize("direction", PASSES)
def test_channels_and_filters_past_the_grid_limit(each_algorithm, direction):
    for layer in Layer((1, 66000, 1), (1, 66000, 1)), Layer((1, 1, 1), (66000, 1, 1)):
        assert_exact(layer.case(direction), each_algorithm)


@pytest.mark.parametrize("direction", PASSES)
def test_groups_past_the_grid_limit(target, direction):
    assert_exact(Layer((1, 66000, 2), (66000, 1, 1), groups=66000).case(direction), target)


def test_an_empty_batch_overwrites_the_weight_gradient(each_algorithm):
    out = channels_last(np.full(SMALL.w, nan, np.float32))
    replace(SMALL, x=(0, *SMALL.x[1:])).case("backward_weight", out=out).run(each_algorithm)
    assert_values(out, np.zeros(SMALL.w))


def test_output_padding_reveals_cells_and_bias_reaches_them_all(each_algorithm):
    for stride, padding, extra in product((2, 3, 5), (0, 1, 2), (0, 1)):
        layer = Layer((2, 2, 2 * stride + 3 - 2 * padding + extra), (3, 2, 3), stride, padding)
        assert_exact(layer.case("backward_input", fused="none"), each_algorithm)


def test_gradients_conjugate_and_nothing_else_does(each_algorithm):
    for direction, fused in [*product(PASSES, [None]), ("backward_input", "none")]:
        assert_exact(SMALL.case(direction, np.complex64, fused=fused), each_algorithm)


def test_a_small_part_survives_beside_a_large_one(each_algorithm):
    x, w = a(1 + 2**-60 * 1j, 2**-60 + 1j, dtype="complex64"), a(3, dtype="complex64")
    assert_values(each_algorithm.call(conv, x, w), 3 * x)


@pytest.mark.parametrize("dtype", REAL_TYPES, ids=str)
def test_subnormals_are_not_flushed(each_algorithm, dtype):
    least = float(finfo(dtype).smallest_subnormal)
    x, w, bias = a(least, 2 * least, -least, dtype=dtype), a(1, 2, dtype=dtype), np.array([least], dtype)
    assert_values(each_algorithm.call(conv, x, w, bias, activation="relu"), [6 * least, least])


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_16_bit_sums_and_what_is_added_to_them_are_float32(each_algorithm, dtype):
    x, w = np.full((1, 3001, 1), 32, dtype), np.ones((1, 3001, 1), dtype)
    bias, residual = np.array([-90000], np.float32), a(-6031, dtype=np.float32)
    result = each_algorithm.call(conv, x, w, bias, residual=residual)
    np.testing.assert_array_equal(result, a(1, dtype=dtype), strict=True)


@pytest.mark.parametrize("dtype", REAL_TYPES, ids=str)
def test_activations_at_the_extremes(target, dtype):
    x, one = a(nan, inf, 60000, -60000, 0, dtype=dtype), a(1, dtype=dtype)
    large = float(x[0, 0, 2])
    for activation in "relu", "gelu", "silu":
        assert_values(target.call(conv, x, one, activation=activation), [nan, inf, large, 0, 0])
    assert_values(target.call(conv, x, one, activation="relu6"), [nan, 6, 6, 0, 0])


@pytest.mark.parametrize("bias", [2, 2.0, np.int64(2), np.array(2.0)])
@pytest.mark.parametrize("name", ["conv", "conv1d", "conv_transpose", "conv_transpose1d"])
def test_a_stride_is_not_taken_for_a_bias(target, name, bias):
    with pytest.raises(TypeError, match=rf"bias is a scalar.*{name}\(x, weight, stride="):
        target.call(getattr(gpuconv, name), a(1, 2, 3), a(1), bias, 1)
