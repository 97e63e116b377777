"""Rounding errors of long sums and of the activations, and calls from several threads."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import gpuconv
from gpuconv.cpu.conv.activations import activate
from gpuconv.geometry.problems import Activation

F = torch.nn.functional
TORCH_2D = {
    "forward": lambda x, w, y, options: F.conv2d(x, w, None, *options),
    "input": lambda x, w, y, options: torch.nn.grad.conv2d_input(x.shape, w, y, *options),
    "weight": lambda x, w, y, options: torch.nn.grad.conv2d_weight(x, w.shape, y, *options),
}
OURS = {
    "forward": lambda x, w, y, options: gpuconv.conv(x, w, None, *options, backend="cpu"),
    "input": lambda x, w, y, options: gpuconv.conv_backward_input(y, w, x.shape, *options, backend="cpu"),
    "weight": lambda x, w, y, options: gpuconv.conv_backward_weight(y, x, w.shape, *options, backend="cpu"),
}
# Of float32, in relative L2. Adding a thousand terms one by one would give 5e-7, and a million 2e-5.
BOUND = 3e-7


def error(found, exact):
    return np.linalg.norm(found - exact.numpy()) / np.linalg.norm(exact.numpy())


@pytest.mark.parametrize(
    ("direction", "x_shape", "w_shape", "groups"),
    [
        ("forward", (1, 2**18, 2, 2), (2, 2**18, 2, 2), 1),
        ("forward", (1, 1, 1001, 1001), (1, 1, 1000, 1000), 1),
        ("forward", (1, 512, 6, 6), (8, 512, 3, 3), 1),
        ("forward", (1, 512, 20, 20), (8, 512, 3, 3), 1),
        ("input", (1, 4, 2, 2), (2**18, 4, 1, 1), 1),
        ("input", (1, 1, 120, 120), (1, 1, 60, 60), 1),
        ("weight", (1, 1, 1000, 1000), (1, 1, 3, 3), 1),
        ("weight", (16, 2, 250, 250), (2, 1, 2, 2), 2),
        ("weight", (4, 4, 500, 500), (4, 4, 1, 1), 1),
    ],
)
def test_long_convolution_sums(direction, x_shape, w_shape, groups):
    rng = np.random.default_rng(0)
    y_shape = (x_shape[0], w_shape[0], *gpuconv.output_size(x_shape[2:], w_shape[2:]))
    arrays, options = [rng.random(shape, np.float32) for shape in (x_shape, w_shape, y_shape)], (1, 0, 1, groups)
    exact = TORCH_2D[direction](*[torch.from_numpy(array).double() for array in arrays], options)
    assert error(OURS[direction](*arrays, options), exact) < BOUND


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("shape", "size"), [((1000, 1000), 1), ((4000, 250), 1), ((16, 16), 1), ((1000, 1000), 3)])
def test_long_averages(shape, size, order):
    x = np.random.default_rng(0).random((1, 3, *shape), np.float32).copy(order)
    exact = F.adaptive_avg_pool2d(torch.from_numpy(x).double(), size)
    assert error(gpuconv.adaptive_avg_pool(x, size, backend="cpu"), exact) < BOUND / 3


def test_many_gradients_for_one_cell():
    x = np.zeros((1, 1, 1), np.float32)
    grad = np.random.default_rng(0).random((1, 1, 200_001), np.float32)
    exact = torch.from_numpy(grad).double().sum()
    taps, w = grad.size, np.ones((1, 1, 1), np.float32)
    for found in (
        gpuconv.max_pool_backward(grad, x, taps, 1, taps - 1, backend="cpu"),
        gpuconv.avg_pool_backward(grad, x.shape, taps, 1, taps - 1, divisor_override=1, backend="cpu"),
        gpuconv.adaptive_avg_pool_backward(grad, x.shape, backend="cpu"),
        gpuconv.conv_backward_input(grad, w, x.shape, padding=taps // 2, padding_mode="replicate", backend="cpu"),
    ):
        assert error(found, exact) < BOUND / 3


@pytest.mark.parametrize(("dtype", "lowest"), [(np.float32, -12), (np.float64, -37)])
def test_gelu_has_full_relative_precision(dtype, lowest):
    x = np.concatenate([np.linspace(lowest, 9, 4001), np.geomspace(1e-30, 1, 100)]).astype(dtype)
    exact = np.array([v * math.erfc(-v / math.sqrt(2)) / 2 for v in x.tolist()])
    found = x.copy()
    activate(Activation.gelu, found)
    # In the tail, one rounding of the argument alone changes the result by x * x roundings.
    assert (abs(found - exact) <= 5 * np.finfo(dtype).eps * (1 + np.minimum(x, 0) ** 2) * abs(exact)).all()


@pytest.mark.parametrize("name", ["relu", "relu6", "gelu", "silu"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_activations_at_the_extremes(name, dtype):
    x = np.array([np.nan, np.inf, -np.inf, 1e38, -1e38, 800, -800, 7, -2, 0], dtype).reshape(1, 1, -1)
    found = gpuconv.conv(x, np.ones((1, 1, 1), dtype), activation=name, backend="cpu")
    exact = [getattr(F, name)(torch.tensor(value, dtype=torch.float64)).item() for value in x.ravel().tolist()]
    np.testing.assert_allclose(found.ravel(), exact, rtol=1e-6)


def test_threads_get_the_same_bits():
    rng = np.random.default_rng(0)
    images, w = rng.standard_normal((8, 2, 16, 60, 60), np.float32), rng.standard_normal((16, 1, 3, 3), np.float32)

    def passes(x):
        return [ours(x, w, x, (1, 1, 1, 16)).tobytes() for ours in OURS.values()]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(passes, images)) == list(map(passes, images))
