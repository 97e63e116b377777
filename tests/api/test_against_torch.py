"""The same arguments give the same results and gradients as `torch.nn.functional` in float64."""

from itertools import product

import numpy as np
import pytest
import torch
from torch.nn import functional

import gpuconv
from tests.api.common import as_tuple
from tests.cpu.problems import pick

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected.detach().numpy(), rtol=1e-12, atol=1e-12, strict=True)


def tracked(*arrays):
    return [torch.tensor(array, requires_grad=True) for array in arrays]


def drawn(seed):
    """A generator, an input, and a function that draws one integer for each of its spatial axes."""
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    x = rng.standard_normal((2, 4, *rng.integers(7, 10, rank)))
    return rng, x, lambda least, most: tuple(rng.integers(least, np.add(most, 1), rank).tolist())


def named(name, x):
    """Ours and PyTorch's."""
    return (getattr(module, f"{name}{x.ndim - 2}d") for module in (gpuconv, functional))


def convolution(call, seed):
    rng, x, per_axis = drawn(seed)
    groups, stride, dilation = pick(rng, [1, 2, 4]), per_axis(1, 3), per_axis(1, 2)
    padding = pick(rng, [per_axis(0, 4), per_axis(0, 1), "same" if max(stride) == 1 else "valid"])
    w, bias = rng.standard_normal((8, 4 // groups, *per_axis(1, 4))), rng.standard_normal(8)
    (ours, theirs), (tx, tw, tbias) = named("conv", x), tracked(x, w, bias)
    expected = theirs(tx, tw, tbias, stride, padding, dilation, groups)
    grad = rng.standard_normal(expected.shape)
    expected.backward(torch.from_numpy(grad))
    assert_close(call(ours, x, w, bias, stride, padding, dilation, groups), expected)
    assert_close(call(gpuconv.conv_backward_input, grad, w, x.shape, stride, padding, dilation, groups), tx.grad)
    assert_close(call(gpuconv.conv_backward_weight, grad, x, w.shape, stride, padding, dilation, groups), tw.grad)


def transposed_convolution(call, seed):
    rng, x, per_axis = drawn(seed)
    groups, stride, dilation = pick(rng, [1, 2, 4]), per_axis(1, 3), per_axis(1, 3)
    options = stride, per_axis(0, 3), per_axis(0, np.maximum(stride, dilation) - 1), groups, dilation
    w, bias = rng.standard_normal((4, 2, *per_axis(1, 3))), rng.standard_normal(2 * groups)
    ours, theirs = named("conv_transpose", x)
    assert_close(call(ours, x, w, bias, *options), theirs(*tracked(x, w, bias), *options))


def padding_mode(call, seed):
    rng, x, per_axis = drawn(seed)
    mode, padding = pick(rng, ["reflect", "replicate", "circular"]), list(zip(per_axis(0, 6), per_axis(0, 6)))
    w = rng.standard_normal((2, 4, *per_axis(1, 3)))
    (ours, theirs), (tx, tw) = named("conv", x), tracked(x, w)
    expected = theirs(functional.pad(tx, sum(reversed(padding), ()), mode), tw, stride=2)
    assert_close(call(ours, x, w, stride=2, padding=padding, padding_mode=mode), expected)


def check_pool(call, rng, name, x, options, backward_options):
    (ours, theirs), (tx,) = named(name, x), tracked(x)
    indices = {"return_indices": True} if "max" in name else {}
    expected = as_tuple(theirs(tx, *options, **indices))
    for result, wanted in zip(as_tuple(call(ours, x, *options, **indices)), expected, strict=True):
        assert_close(result, wanted)
    grad = rng.standard_normal(expected[0].shape)
    expected[0].backward(torch.from_numpy(grad))
    source = x if indices else x.shape
    assert_close(call(getattr(gpuconv, f"{name}_backward"), grad, source, *backward_options), tx.grad)


def fixed_pools(call, seed):
    rng, x, per_axis = drawn(seed)
    taps, ceil_mode = per_axis(1, 4), rng.random() < 0.5
    window = taps, pick(rng, [None, per_axis(1, 4)]), per_axis(0, np.floor_divide(taps, 2))
    maximum = (*window, per_axis(1, 2), ceil_mode)
    average = (*window, ceil_mode, rng.random() < 0.5, *[pick(rng, [None, 5])] * (x.ndim > 3))
    check_pool(call, rng, "max_pool", x.round(), maximum, maximum)
    check_pool(call, rng, "avg_pool", x, average, average)


def adaptive_pools(call, seed):
    rng, x, per_axis = drawn(seed)
    size = per_axis(1, 11)
    size = (None, *size[1:]) if x.ndim > 3 and rng.random() < 0.3 else size
    check_pool(call, rng, "adaptive_max_pool", x.round(), [size], [])
    check_pool(call, rng, "adaptive_avg_pool", x, [size], [])


def unpooling(call, seed):
    _, x, per_axis = drawn(seed)
    taps = per_axis(2, 4)
    window = taps, per_axis(2, 3), per_axis(0, 1)
    values, indices = getattr(functional, f"max_pool{x.ndim - 2}d")(torch.from_numpy(x), *window, return_indices=True)
    (ours, theirs), size = named("max_unpool", x), x.shape[2 * (seed % 2) :]
    assert_close(call(ours, values.numpy(), indices.numpy(), *window, size), theirs(values, indices, *window, size))


def columns(call, seed):
    _, x, per_axis = drawn(3 * seed + 1)
    options = {"kernel_size": per_axis(1, 4), "stride": per_axis(1, 3), "padding": per_axis(0, 3)}
    options["dilation"] = per_axis(1, 2)
    matrix = functional.unfold(torch.from_numpy(x), **options)
    assert_close(call(gpuconv.im2col, x, **options), matrix)
    assert_close(
        call(gpuconv.col2im, matrix.numpy(), x.shape, **options), functional.fold(matrix, x.shape[2:], **options)
    )


@pytest.mark.parametrize(
    "check", [convolution, transposed_convolution, padding_mode, fixed_pools, adaptive_pools, unpooling, columns]
)
def test_random_calls(target, check):
    for seed in range(6 if target.runtime else 150):
        check(target.call, seed)


def test_output_size_counts_as_pytorch_does():
    for size, taps, stride, dilation, ceil_mode in product(
        range(1, 9), range(1, 5), range(1, 5), (1, 2), (False, True)
    ):
        for padding in range(taps // 2 + 1):
            try:
                count = functional.max_pool2d(
                    torch.ones(1, 1, size), (1, taps), (1, stride), (0, padding), (1, dilation), ceil_mode
                ).shape[2]
            except RuntimeError:
                with pytest.raises(ValueError, match="kernel_size"):
                    gpuconv.output_size(size, taps, stride, padding, dilation, ceil_mode=ceil_mode)
            else:
                assert gpuconv.output_size(size, taps, stride, padding, dilation, ceil_mode=ceil_mode) == count
