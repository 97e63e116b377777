"""Bad arguments are named before any work is done."""

import numpy as np
import pytest

import gpuconv
from tests.api.common import OPERATIONS, example_calls, with_arrays

ONES = np.ones((2, 3, 6, 8), np.float32)
NOT_INTEGERS = [(1.0, TypeError), ("2", TypeError), (True, TypeError), ([1, 1.5], TypeError), ({1}, TypeError)]
NOT_STEPS = [*NOT_INTEGERS, (0, ValueError), (-1, ValueError), ((1, 1, 1), ValueError), (2**40 + 1, ValueError)]
NOT_SHAPES = [(3, TypeError), ((2, 3.0, 6, 8), TypeError), ((2, 3, -6, 8), ValueError), ((6, 8), ValueError)]
NOT_FLAGS = [("no", TypeError), (2, TypeError), (1.0, TypeError)]
BAD_OPTIONS = {
    "stride": [*NOT_STEPS, ((step for step in (1, 1)), TypeError)],
    "dilation": [*NOT_STEPS, (None, TypeError)],
    "kernel_size": NOT_STEPS,
    "output_size": NOT_STEPS,
    "padding": [
        (-1, ValueError),
        ("half", ValueError),
        ([(1, 2, 3), 0], ValueError),
        ((1,) * 4, ValueError),
        (0.0, TypeError),
        (None, TypeError),
    ],
    "output_padding": [(1, ValueError), (-1, ValueError), (0.0, TypeError)],
    "groups": [(0, ValueError), (3, ValueError), (1.0, TypeError), (None, TypeError)],
    "padding_mode": [("wrap", ValueError), (None, TypeError), (["zeros"] * 3, ValueError)],
    "activation": [("tanh", ValueError), (np.tanh, TypeError), (lambda x: x, TypeError)],
    "precision": [("half", ValueError), (32, TypeError)],
    "algorithm": [("winograd", ValueError), (None, TypeError)],
    "backend": [("cuda", ValueError), (0, TypeError), (["gpu"], TypeError)],
    "divisor_override": [(0, ValueError), (1.5, TypeError)],
    "input_shape": [*NOT_SHAPES, (ONES, TypeError)],
    "weight_shape": [*NOT_SHAPES, (ONES, TypeError)],
    "bias": [(np.ones(5), ValueError), (np.ones((1, 4, 1, 1)), ValueError)],
    "residual": [(np.ones((2, 1, 1, 1)), ValueError), (np.ones(()), ValueError)],
    **dict.fromkeys(("ceil_mode", "return_indices", "count_include_pad", "channels_last"), NOT_FLAGS),
}


def assert_refused(target, function, given, name, value, error):
    arrays = with_arrays(target.put, given)
    out = target.put(np.full_like(function(**given), 7))
    with pytest.raises(error, match=rf"\b{name}\b") as raised:
        function(**{"out": out, **arrays, name: value})
    assert len(str(raised.value)) < 400
    assert not target.launched
    assert (target.get(out) == 7).all()


@pytest.mark.parametrize("function", OPERATIONS)
def test_bad_options(target, function):
    given = example_calls()[function]
    for name in BAD_OPTIONS.keys() & function.__annotations__:
        for value, error in BAD_OPTIONS[name]:
            assert_refused(target, function, given, name, value, error)


@pytest.mark.parametrize("function", OPERATIONS)
def test_bad_arrays(target, function):
    given = example_calls()[function]
    for name, array in given.items():
        if isinstance(array, np.ndarray):
            unsupported = [array.astype(dtype) for dtype in (object, str, "timedelta64[s]", [("field", "f4")])]
            for value in np.ma.masked_array(array), list(np.ma.masked_array(array)), None, "text", {}, *unsupported:
                assert_refused(target, function, given, name, value, TypeError)
            for value in array.ravel(), array[..., :0], array.reshape(*array.shape, *[1] * 6), [[1, 2], [3]], 1:
                assert_refused(target, function, given, name, value, ValueError)


@pytest.mark.parametrize("function", OPERATIONS)
def test_bad_out(target, function):
    given = example_calls()[function]
    result = function(**given)
    strided = np.lib.stride_tricks.as_strided
    for value, error in (
        (target.put(result[1:]), ValueError),
        (target.put(result[None]), ValueError),
        (target.put(result.astype(np.float64)), TypeError),
        (target.put(strided(result, strides=(0, *result.strides[1:]))), ValueError),
        (target.put(strided(result, strides=(4,) * result.ndim)), ValueError),
        (strided(result, writeable=False), ValueError),
        (np.ma.masked_array(result), TypeError),
        (result.tolist(), TypeError),
    ):
        assert_refused(target, function, given, "out", value, error)


@pytest.mark.parametrize(
    ("function", "changes", "error", "message"),
    [
        (gpuconv.conv, {"weight": np.ones((4, 2, 3, 3))}, ValueError, r"3 channels.*\(4, 2, 3, 3\).*takes 2"),
        (gpuconv.conv, {"x": np.ones((2, 6, 8, 3))}, ValueError, "pass channels_last=True"),
        (gpuconv.conv, {"weight": np.ones((4, 3, 9, 3))}, ValueError, "weight's kernel.*3 more cells of padding"),
        (gpuconv.conv, {"x": ONES[0]}, ValueError, "without its batch axis, call a name that ends in 2d"),
        (gpuconv.conv, {"weight": np.ones((3, 1, 3, 3))}, ValueError, "its own filter, pass groups=3$"),
        (gpuconv.conv, {"bias": "same"}, TypeError, "bias must be an array of numbers, not 'same'.*padding='same'"),
        (gpuconv.conv, {"x": "photo.jpg"}, TypeError, "x must be an array of numbers, not 'photo.jpg'$"),
        (gpuconv.conv, {"bias": (2, 2)}, ValueError, r"bias has shape \(2,\).*stride comes after it.*\(4,\)"),
        (gpuconv.conv, {"bias": np.ones(4, complex)}, TypeError, "bias is complex128"),
        (gpuconv.conv, {"residual": np.ones((2, 4, 4, 6), complex)}, TypeError, "residual is complex128"),
        (gpuconv.conv, {"x": ONES + 1j, "activation": "relu"}, TypeError, "activation='relu' needs a real result"),
        (gpuconv.conv_transpose, {"padding": 3}, ValueError, "padding=3 removes all 6 cells"),
        (gpuconv.conv_transpose, {"padding": "same", "stride": 2, "output_padding": 1}, ValueError, "must be 0"),
        (gpuconv.conv_backward_input, {"stride": 2}, ValueError, r"grad has shape.*\(2, 4, 2, 3\)"),
        (gpuconv.conv_backward_input, {"input_shape": ONES}, TypeError, r"pass its \.shape"),
        (gpuconv.conv_backward_weight, {"padding": 1}, ValueError, r"grad has shape.*\(2, 4, 6, 8\)"),
        (gpuconv.max_pool, {"x": ONES + 1j}, TypeError, "x is complex64"),
        (gpuconv.adaptive_max_pool, {"x": ONES + 1j}, TypeError, "x is complex64"),
        (gpuconv.max_pool_backward, {"x": ONES + 1j}, TypeError, "x is complex64"),
        (gpuconv.adaptive_avg_pool_backward, {"input_shape": (2, 5, 6, 8)}, ValueError, "grad has shape"),
        (gpuconv.max_unpool, {"padding": "same"}, ValueError, "padding='same'"),
        (gpuconv.max_unpool, {"indices": np.zeros((2, 3, 3, 4))}, TypeError, "indices has dtype float64"),
        (gpuconv.max_unpool, {"output_size": (8, 8)}, ValueError, r"output_size \(8, 8\).*\(6, 8\)"),
        (gpuconv.col2im, {"kernel_size": 2}, ValueError, r"columns has shape.*\(2, 12, 35\)"),
    ],
)
def test_messages_say_what_would_fit(target, function, changes, error, message):
    with pytest.raises(error, match=message):
        target.call(function, **example_calls()[function] | changes)


def test_a_list_of_device_arrays_is_named(gpu):
    with pytest.raises(TypeError, match="x must be one array, so stack"):
        gpuconv.max_pool2d([gpu.put(image) for image in ONES], 2)


def test_a_stack_of_bare_kernels_is_not_taken_for_another_rank():
    with pytest.raises(ValueError, match=r"\(8, 8\); add the missing one with .*weight\[:, None\]$"):
        gpuconv.conv2d(np.ones((8, 8)), np.ones((4, 3, 3)))


def test_explain_given_a_result_shows_the_right_call():
    with pytest.raises(TypeError, match=r"^function.{,100}; call explain\(gpuconv.conv2d, x"):
        gpuconv.explain(ONES)
