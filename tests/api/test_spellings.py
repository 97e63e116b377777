"""The ways to spell sizes and padding, and `output_size`."""

from ast import literal_eval
from itertools import product

import numpy as np
import pytest

import gpuconv
from gpuconv import output_size
from tests.api.common import a, assert_values, example_calls


@pytest.mark.parametrize(
    "two", [np.int64(2), np.uint8(2), (2,), [2], [2, 2], (np.int8(2), 2), np.array(2), np.array([2, 2]), range(2, 3)]
)
def test_every_spelling_of_an_integer(two):
    calls = example_calls()
    for function, names in {
        gpuconv.conv: ["stride", "padding", "dilation"],
        gpuconv.conv_transpose: ["stride", "padding", "dilation"],
        gpuconv.max_pool: ["kernel_size", "stride", "dilation"],
        gpuconv.avg_pool: ["kernel_size", "stride", "padding"],
        gpuconv.adaptive_avg_pool: ["output_size"],
        gpuconv.max_unpool: ["kernel_size", "stride"],
        gpuconv.im2col: ["kernel_size", "stride", "padding", "dilation"],
    }.items():
        for name in names:
            expected = function(**calls[function] | {name: 2})
            np.testing.assert_array_equal(function(**calls[function] | {name: two}), expected, strict=True)


def test_narrow_numpy_integers_do_not_overflow():
    assert output_size(np.uint8(200), np.uint8(3), padding=np.uint8(200), dilation=np.uint8(200)) == 200


def test_a_list_changed_between_calls_is_read_again():
    stride = [1]
    assert_values(gpuconv.conv(a(1, 2, 3), a(1), stride=stride), [1, 2, 3])
    stride[0] = 2
    assert_values(gpuconv.conv(a(1, 2, 3), a(1), stride=stride), [1, 3])


@pytest.mark.parametrize(
    ("padding", "stride", "pairs"),
    [
        ((1, 2), 1, [(1, 1), (2, 2)]),
        ([1, (0, 2)], 1, [(1, 1), (0, 2)]),
        ([(1, 2)], 1, [(1, 2), (1, 2)]),
        (np.array([[0, 1], [2, 3]]), 1, [(0, 1), (2, 3)]),
        ("valid", 1, [(0, 0), (0, 0)]),
        ("full", 2, [(3, 3), (4, 4)]),
        ("same", 1, [(1, 2), (2, 2)]),
        ("same", 2, [(1, 1), (1, 2)]),
        ("same", 8, [(0, 0), (0, 0)]),
    ],
)
def test_every_spelling_of_padding(padding, stride, pairs):
    x, w = np.arange(48).reshape(6, 8), np.arange(12).reshape(4, 3)
    result = gpuconv.conv2d(x, w, None, stride, padding, (1, 2))
    np.testing.assert_array_equal(result, gpuconv.conv2d(np.pad(x, pairs), w, None, stride, 0, (1, 2)), strict=True)


def test_same_divides_the_size_by_the_stride_and_transposed_is_its_adjoint():
    for size, taps, stride, dilation in product(range(1, 7), range(1, 5), range(1, 5), (1, 2)):
        x, w = a(*range(1, size + 1)), a(*range(1, taps + 1))
        options = {"stride": stride, "padding": "same", "dilation": dilation}
        for result in gpuconv.conv(x, w, **options), gpuconv.avg_pool1d(x, taps, ceil_mode=True, **options):
            assert result.shape[2] == output_size(size, taps, **options) == -(-size // stride)
        spread = gpuconv.conv_transpose(x, w, **options)
        assert_values(spread, gpuconv.conv_backward_input(x, w, (1, 1, size * stride), **options))


def test_output_size_returns_what_it_is_given():
    assert type(output_size(np.int32(227), 11, 4)) is int
    assert output_size(227, 11, 4, exact=True) == 55
    assert output_size((7,), 3, 3) == (2,)
    assert output_size((7, 9), (3, 2), (3, 1), [0, (1, 0)], (1, 4), ceil_mode=True) == (3, 6)


@pytest.mark.parametrize(("size", "error"), [(0, ValueError), ((), ValueError), (7.0, TypeError), (None, TypeError)])
def test_output_size_names_a_bad_size(size, error):
    with pytest.raises(error, match=r"^size"):
        output_size(size, 1)


def test_exact_names_the_nearest_settings():
    with pytest.raises(ValueError, match=r"size 7.*padding=1 or .*stride=2 or stride=4"):
        output_size(7, 3, 3, exact=True)
    with pytest.raises(ValueError, match="size 7 on axis 1"):
        output_size((9, 7), 3, 3, exact=True)


def test_exact_refuses_just_what_does_not_tile_and_every_fix_tiles():
    for size, taps, stride, padding, dilation in product(range(7, 16), range(1, 5), range(1, 7), range(3), (1, 2)):
        given = {"size": size, "kernel_size": taps, "stride": stride, "padding": padding, "dilation": dilation}
        if (size + 2 * padding - dilation * (taps - 1) - 1) % stride == 0:
            assert output_size(**given, exact=True) == output_size(**given)
            continue
        with pytest.raises(ValueError, match="it would with") as raised:
            output_size(**given, exact=True)
        for fix in str(raised.value).partition("it would with ")[2].split(" or "):
            name, value = fix.split("=")
            assert output_size(**given | {name: literal_eval(value)}, exact=True) > 0
