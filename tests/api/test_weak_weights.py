"""List and integer weights neither widen floating data nor are rounded below the accumulator's precision."""

import dask.array as da
import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16

import gpuconv
import gpuconv.torch

HALVES = [np.float16, bfloat16]
# Neither 16-bit type tells these two apart, and float16 overflows. On equal cells they leave 3.
CLOSE = [100003, -100000]


def _assert_is(found, expected, dtype):
    assert found.dtype == dtype
    np.testing.assert_array_equal(found.astype(float), np.asarray(expected).astype(dtype).astype(float))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("weight", [CLOSE, tuple(map(float, CLOSE)), np.array(CLOSE)], ids=["list", "floats", "array"])
def test_each_pass(target, dtype, weight):
    x = np.ones(4, dtype)
    _assert_is(target.call(gpuconv.conv1d, x, weight), [3, 3, 3], dtype)
    _assert_is(target.call(gpuconv.conv_transpose1d, x, weight, padding=1), [3, 3, 3], dtype)
    whole = weight[None, None] if isinstance(weight, np.ndarray) else [[weight]]
    options = {"padding": [(0, 1)], "padding_mode": "circular"}
    _assert_is(target.call(gpuconv.conv_backward_input, x[None, None], whole, (1, 1, 4), **options), [[[3] * 4]], dtype)


def test_weights_outside_the_range_of_float16(target):
    x = np.full(2, 1e-3, np.float16)
    _assert_is(target.call(gpuconv.conv1d, x, [100000, 100000]), [2e5 * float(x[0])], np.float16)
    _assert_is(target.call(gpuconv.conv1d, np.full(2, 2**15, np.float16), [2.0**-30, 2.0**-30]), [2**-14], np.float16)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
def test_wider_data_keeps_its_dtype(target, dtype):
    _assert_is(target.call(gpuconv.conv1d, np.ones(2, dtype), [0.5, 2]).real, [2.5], np.finfo(dtype).dtype)


@pytest.mark.parametrize("algorithm", ["auto", "im2col"])
def test_each_schedule_keeps_the_weight(gpu, algorithm):
    rng = np.random.default_rng(0)
    x = rng.integers(-1, 2, (1, 8, 8, 32)).astype(np.float16)
    weight, bias = rng.integers(2049, 2100, (32, 32, 3, 3)), rng.integers(9, size=32).astype(np.float16)
    options = {"padding": 1, "channels_last": True, "precision": "tf32", "algorithm": algorithm}
    exact = gpuconv.conv2d(x.astype(float), weight, bias, **options).clip(-65504, 65504)
    seen = set()

    def is_new(plan):
        names = tuple(launch.kernel.name for launch in plan.launches if launch.kernel.name != "copy")
        return names not in seen and not seen.add(names)

    for _, y in gpu.each_plan(gpuconv.conv2d, x, weight, bias, where=is_new, **options):
        _assert_is(y.clip(-65504, 65504), exact, np.float16)
    assert seen


@pytest.mark.parametrize("dtype", HALVES)
def test_a_weight_that_the_data_holds_exactly_keeps_its_kernels(gpu, dtype):
    x, sobel = gpu.put(np.ones((512, 512), dtype)), np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]])
    expected = gpuconv.explain(gpuconv.conv2d, x, sobel.astype(dtype))
    assert "stencil" in expected
    for weight in sobel, sobel.tolist(), (sobel / 8).tolist(), gpu.put(sobel.astype(np.int8)):
        assert gpuconv.explain(gpuconv.conv2d, x, weight) == expected


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("weight", [list(map(float, CLOSE)), np.array(CLOSE), da.from_array(np.array(CLOSE), 1)])
def test_dask(dtype, weight):
    y = gpuconv.conv1d(da.ones(8, dtype=dtype, chunks=4), weight)
    assert y.dtype == y.blocks[1].compute().dtype
    _assert_is(y.compute(), [3] * 7, dtype)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_torch_and_its_gradient(dtype):
    x = torch.ones(4, dtype=dtype, requires_grad=True)
    y = gpuconv.torch.conv1d(x, torch.tensor(CLOSE), padding=[(0, 1)], padding_mode="circular")
    y.sum().backward()
    assert (y.dtype, y.tolist(), x.grad.tolist()) == (dtype, [3] * 4, [3] * 4)
    plain = gpuconv.conv1d(x.detach(), list(map(float, CLOSE)))
    assert (plain.dtype, plain.tolist()) == (dtype, [3] * 3)


@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        ((1, 1, 3000), (1, 1, 65), {}),
        ((1, 1, 90, 90), (1, 1, 7, 7), {"padding": 3, "padding_mode": "reflect"}),
        ((2, 8, 20, 20), (8, 1, 3, 3), {"padding": 1, "groups": 8}),
        ((2, 16, 12, 12), (16, 16, 3, 3), {"stride": 2}),
        ((2, 16, 12, 12), (8, 16, 1, 1), {}),
    ],
)
def test_layers_are_rounded_once(target, shape, filters, options):
    rng = np.random.default_rng(0)
    x, weight = rng.integers(-1, 2, shape).astype(bfloat16), rng.integers(-999, 999, filters)
    y = gpuconv.conv(x.astype(float), weight, **options)
    _assert_is(target.call(gpuconv.conv, x, weight, **options), y, bfloat16)
    grad = np.sign(y).astype(bfloat16)
    expected = gpuconv.conv_backward_input(grad.astype(float), weight, shape, **options)
    _assert_is(target.call(gpuconv.conv_backward_input, grad, weight, shape, **options), expected, bfloat16)
