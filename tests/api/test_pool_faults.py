"""Faults that pools are prone to: an example with a known answer, then the rest of its kind."""

from itertools import product

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo
from numpy import inf, nan

import gpuconv
from gpuconv import adaptive_avg_pool, avg_pool1d, max_pool1d, max_unpool1d
from tests.api.common import REAL_TYPES, a, assert_values
from tests.gpu.pool_oracle import assert_same_bits, small_integers
from tests.support.convolutions import channels_last


@pytest.mark.parametrize(
    ("function", "args", "options", "expected"),
    [
        pytest.param(max_pool1d, (a(nan, 1, 2, nan, 3, 4), 2), {}, [nan, nan, 4], id="NaN"),
        pytest.param(max_pool1d, (a(-7, -3, -9, -128, dtype="int8"), 2), {"padding": 1}, [-7, -3, -128], id="int8"),
        pytest.param(max_pool1d, (a(1, 2, 3, 4, 5, 6), 2, 3), {"ceil_mode": True}, [2, 5], id="ceil_mode"),
        pytest.param(avg_pool1d, (a(6, 12, 18, 24), 3, 2, 1), {"ceil_mode": True}, [6, 18, 12], id="overhang"),
        pytest.param(max_pool1d, (a(3, 1, 4, 1, 5), 3, 1, 2, 2), {}, [4, 1, 5, 1, 5], id="dilated padding"),
        pytest.param(adaptive_avg_pool, (np.full((1, 1, 96, 96), 8, "float16"), 1), {}, [8], id="float16 sum"),
        pytest.param(avg_pool1d, (a(3, 6), 3, 1, 3), {}, [0, 1, 3, 3, 2, 0], id="wide padding"),
        pytest.param(avg_pool1d, (a(255, 254, dtype="uint8"), 2), {}, [254.5], id="integer mean"),
        pytest.param(
            avg_pool1d, (a(1, inf, 1, 1, nan, 1, 1), 2, 1), {}, [inf, inf, 1, nan, nan, 1], id="no running sum"
        ),
        pytest.param(max_pool1d, (a(1, 2, 3, 4, 5), 2, 2, "valid"), {"ceil_mode": True}, [2, 4], id="named padding"),
    ],
)
def test_known_answers(target, function, args, options, expected):
    assert_values(target.call(function, *args, **options), expected)


def test_a_window_of_minus_infinity_points_at_its_first_cell(target):
    assert_values(target.call(max_pool1d, a(5, 6, -inf, -inf), 2, return_indices=True)[1], [1, 2])


@pytest.mark.parametrize("dtype", REAL_TYPES, ids=str)
def test_every_order_of_special_values_gives_the_first_maximum_bit_for_bit(target, dtype):
    least = float(finfo(dtype).smallest_subnormal)
    windows = np.array(list(product([nan, -nan, inf, -inf, 0.0, -0.0, least, -least], repeat=4)))
    first = windows.argmax(1)
    x = windows.astype(dtype).reshape(1, -1, 2, 2)
    expected = np.take_along_axis(x.reshape(-1, 4), first[:, None], 1).reshape(1, -1, 1, 1)
    for pool, window in (gpuconv.max_pool, {"kernel_size": 2}), (gpuconv.adaptive_max_pool, {"output_size": 1}):
        assert_same_bits(target.call(pool, x, **window), expected, pool.__name__)
        values, indices = target.call(pool, x, return_indices=True, **window)
        assert_same_bits(values, expected, pool.__name__)
        assert_values(indices, first)
    assert_values(target.call(gpuconv.max_pool_backward, np.ones_like(expected), x, 2), np.eye(4)[first])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint32", "int64", "uint64", "float32"])
def test_padding_never_wins_and_large_integers_stay_exact(target, dtype):
    if np.dtype(dtype).kind in "iu":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        nearly = most - 1
    else:
        least, nearly, most = (False, False, True) if dtype == "bool" else (-inf, -2, -1)
    x = a(least, nearly, most, least, dtype=dtype)
    values, indices = target.call(max_pool1d, x, 2, padding=1, return_indices=True)
    np.testing.assert_array_equal(values, a(least, most, least, dtype=dtype), strict=True)
    np.testing.assert_array_equal(indices, a(0, 2, 3, dtype=np.int64), strict=True)


@pytest.mark.parametrize("pool", [max_pool1d, avg_pool1d, gpuconv.im2col])
@pytest.mark.parametrize("options", [{"kernel_size": 3, "stride": 2}, {"kernel_size": 2, "dilation": 2}])
def test_a_window_larger_than_the_input_is_refused(target, pool, options):
    with pytest.raises(ValueError, match=r"kernel_size .* spans 3 cells.* has 2"):
        target.call(pool, a(1, 2), **options)


def test_max_pooling_is_refused_exactly_when_a_window_is_empty():
    for size, taps, stride, padding, dilation in product((1, 2, 3), (1, 2, 3), (1, 2, 3), range(7), (1, 2, 4, 5)):
        starts = range(-padding, size + padding - dilation * (taps - 1), stride)
        windows = [[i for i in range(at, at + taps * dilation, dilation) if 0 <= i < size] for at in starts]
        args = (a(*range(size)), taps, stride, padding, dilation)
        if windows and all(windows):
            assert_values(max_pool1d(*args), list(map(max, windows)))
        else:
            with pytest.raises(ValueError, match="padding"):
                max_pool1d(*args)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_16_bit_sums_are_float32(target, dtype):
    x = np.full((1, 2, 70, 70), 2**15, dtype)
    assert_values(target.call(gpuconv.avg_pool, x, 64, 3), np.full(18, 2**15))
    assert_values(target.call(adaptive_avg_pool, x, 3), np.full(18, 2**15))
    ones, peak = np.ones((1, 1, 4096), dtype), a(1, dtype=dtype)
    assert_values(target.call(gpuconv.adaptive_avg_pool_backward, ones, peak.shape), [4096])
    assert_values(target.call(gpuconv.adaptive_max_pool_backward, ones, peak), [4096])
    assert_values(target.call(gpuconv.max_pool_backward, ones, peak, 4096, 1, 4095), [4096])


@pytest.mark.parametrize("dtype", REAL_TYPES, ids=str)
def test_subnormals_are_averaged(target, dtype):
    least = float(finfo(dtype).smallest_subnormal)
    assert_values(target.call(avg_pool1d, a(least, 3 * least, dtype=dtype), 2), [2 * least])


def test_an_infinite_gradient_reaches_only_its_own_cells(target):
    grad, x = a(inf, 1, nan), a(2, 1, 1, 3, 4, 0, 0)
    assert_values(target.call(gpuconv.max_pool_backward, grad, x, 2), [inf, 0, 0, 1, nan, 0, 0])
    assert_values(target.call(gpuconv.avg_pool_backward, grad, x.shape, 2), [inf, inf, 0.5, 0.5, nan, nan, 0])


@pytest.mark.parametrize("step", [2**31 - 1, 2**32, 2**40])
def test_huge_windows_strides_and_dilations_cost_only_their_real_cells(target, step):
    x = a(1, 5, 3)
    assert_values(target.call(max_pool1d, x, 2, step), [5])
    assert_values(target.call(max_pool1d, x, 2, 1, [(step, 0)], step), [1, 5, 3])
    assert_values(target.call(max_pool1d, x, step, 1, [(step - 1, 0)]), [1, 5, 5])
    assert_values(target.call(avg_pool1d, x, step, 1, [(step - 1, 0)], count_include_pad=False), [1, 3, 3])
    np.testing.assert_allclose(target.call(avg_pool1d, x, step, 1, [(step - 1, 0)]), a(1, 6, 9) / step, 1e-15)
    assert_values(target.call(gpuconv.max_pool_backward, x, x, step, 1, [(step - 1, 0)]), [1, 8, 0])
    assert_values(target.call(gpuconv.avg_pool_backward, a(2, 4, 6), x.shape, 2, step, step), [2, 2, 0])
    assert_values(target.call(gpuconv.im2col, x, 2, step, step), [0, 1, 0, 0, 5, 0])
    assert_values(target.call(gpuconv.col2im, np.ones((1, 2, 3)), x.shape, 2, step, step), [1, 1, 0])


@pytest.mark.parametrize("shape", [(70001, 1, 2), (1, 70001, 2)])
def test_batch_and_channels_past_the_grid_limit(target, shape):
    x = np.arange(140002.0).reshape(shape)
    values, indices = target.call(max_pool1d, x, 2, return_indices=True)
    assert_values(values, x[..., 1])
    assert_values(target.call(max_unpool1d, values, indices, 2), x * [0, 1])
    assert_values(target.call(gpuconv.max_pool_backward, values, x, 2), x * [0, 1])
    assert_values(target.call(avg_pool1d, x, 2), x.mean(2))


def test_out_is_the_input(target):
    x = a(*range(5000))
    expected = np.minimum(x[..., ::-1] + 1, 4999)
    assert_values(target.call(max_pool1d, x[..., ::-1], 3, 1, 1, out=x), expected)


def test_the_last_duplicate_index_wins(target):
    x = np.arange(1.0, 3001).reshape(1, 1, -1)
    result = target.call(max_unpool1d, x, np.arange(3000).reshape(x.shape) % 2, 1)
    assert_values(result, [2999, 3000, *[0] * 2998])


@pytest.mark.parametrize("bad", [-1, 4, 2**32])
def test_bad_indices_are_refused_before_any_work(target, bad):
    out = target.put(np.full((1, 1, 4), 7.0))
    with pytest.raises(ValueError, match=f"indices .*{bad}.* 0 to 3"):
        max_unpool1d(target.put(a(1, 2)), target.put(a(0, bad, dtype=np.int64)), 2, out=out)
    assert_values(target.get(out), [7] * 4)


def test_bad_indices_are_skipped_under_graph_capture(gpu):
    x, indices = gpu.put(a(1, 2, 3, 4)), gpu.put(a(-1, 5, 8, 2**32, dtype=np.int64))
    assert_values(gpu.get(gpu.captured(lambda: max_unpool1d(x, indices, 2))), [0, 0, 0, 0, 0, 2, 0, 0])


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d", "adaptive_max_pool2d", "adaptive_avg_pool2d"])
@pytest.mark.parametrize("shape", [(48, 64, 3), (17, 17, 4)])
def test_a_photograph_is_not_pooled_across_its_colours(target, name, shape):
    pool, x = getattr(gpuconv, name), np.ones(shape)
    with pytest.raises(ValueError, match=rf"photograph.*{name}\(x, 2, channels_last=True\)"):
        target.call(pool, x, 2)
    assert target.call(pool, x, 2, channels_last=True).shape[2] == shape[2]
    assert target.call(pool, x, 2, channels_last=False).shape[0] == shape[0]


@pytest.mark.parametrize(("dtype", "window"), [(np.float64, 2), (np.float32, 4), (np.float16, 2)])
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_every_plan_follows_the_strides_of_a_pooled_row(gpu, name, dtype, window):
    """One pooled cell can stand for a whole vector of the input, so it needs no alignment. Its stride still counts."""
    forward, backward = getattr(gpuconv, name), getattr(gpuconv, f"{name}_backward")
    x = small_integers((2, 3, 8, 32), dtype)
    y, source = forward(x, window), x if name == "max_pool" else x.shape
    views = [np.repeat(y, 2, -1)[..., ::2], np.flip(y.copy(), -1), channels_last(y)]
    for grad in *views, np.broadcast_to(y[..., :1], y.shape):
        for plan, dx in gpu.each_plan(backward, grad, source, window):
            np.testing.assert_array_equal(dx, backward(grad, source, window), err_msg=plan.label)
    for out in views:
        out[...] = 0
        for plan, _ in gpu.each_plan(forward, x, window, out=out):
            np.testing.assert_array_equal(out, y, err_msg=plan.label)
