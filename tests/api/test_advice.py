"""Spellings that PyTorch takes, and messages whose advice can be followed."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import gpuconv
import gpuconv.torch
from gpuconv import nn

X = torch.arange(50.0).reshape(1, 2, 5, 5)
IMAGE, KERNEL = np.ones((8, 8)), np.ones((3, 3))


@pytest.mark.parametrize("stride", [[], ()])
@pytest.mark.parametrize("library", [gpuconv, gpuconv.torch])
def test_an_empty_stride_is_the_window(library, stride):
    values, indices = functional.max_pool2d(X, 2, stride, return_indices=True)
    assert torch.equal(library.max_pool2d(X, 2, stride), values)
    assert torch.equal(library.avg_pool2d(X, 2, stride), functional.avg_pool2d(X, 2, stride))
    assert torch.equal(nn.MaxPool2d(2, stride)(X), values)
    found = library.max_unpool2d(values, indices, 2, stride, output_size=(5, 5))
    assert torch.equal(found, functional.max_unpool2d(values, indices, 2, output_size=(5, 5)))


@pytest.mark.parametrize("batch", [slice(None), 0])
@pytest.mark.parametrize(
    "unpool",
    [gpuconv.max_unpool2d, gpuconv.torch.max_unpool2d, torch.compile(gpuconv.torch.max_unpool2d, backend="aot_eager")],
)
def test_unpooling_ignores_the_batch_and_channels_of_output_size(unpool, batch):
    values, indices = functional.max_pool2d(X[batch], 2, return_indices=True)
    expected = functional.max_unpool2d(values, indices, 2, output_size=(7, 9, 5, 5))
    assert torch.equal(unpool(values, indices, 2, output_size=(7, 9, 5, 5)), expected)
    last = unpool(values.movedim(-3, -1), indices.movedim(-3, -1), 2, output_size=(7, 5, 5, 9), channels_last=True)
    assert torch.equal(last.movedim(-1, -3), expected)


def test_a_missing_batch_axis_is_not_blamed_on_a_late_layer():
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(16, 2))
    for call in network.summary, network.output_shape, lambda shape: network(np.ones(shape)):
        with pytest.raises(ValueError, match=r"^an input of shape \(3, 4, 4\) lacks the batch.*\(1, 3, 4, 4\)"):
            call((3, 4, 4))
    with pytest.raises(ValueError, match=r"^layer 2"):
        network.summary((1, 3, 5, 5))


def test_advice_for_a_stereo_signal_speaks_of_signals():
    with pytest.raises(ValueError, match=r"bare signal.*groups=C.*channels_last=True.*stereo") as caught:
        gpuconv.conv1d(np.ones((100, 2)), np.ones(3))
    assert "photograph" not in str(caught.value)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: gpuconv.conv_backward_input(IMAGE, KERNEL, (10, 10)), r"as in \(1, 1, 10, 10\)$"),
        (lambda: gpuconv.conv_backward_weight(IMAGE, IMAGE, (1, 1)), r"as in \(1, 1, 8, 8\)$"),
        (lambda: gpuconv.max_pool_backward(IMAGE, IMAGE, 1, channels_last=True), r"as in \(1, 8, 8, 1\)$"),
        (lambda: gpuconv.im2col(IMAGE, 3), r"as in \(1, 1, 8, 8\)$"),
        (lambda: gpuconv.conv(IMAGE, KERNEL), "or call conv2d$"),
        (lambda: gpuconv.conv(IMAGE[None], KERNEL[None, None]), "ends in 2d$"),
        (lambda: gpuconv.conv_backward_input(IMAGE[None], KERNEL[None, None], (1, 10, 10)), r"as x\[None\] does$"),
        (lambda: gpuconv.conv_backward_input(IMAGE[None, None], KERNEL, (1, 1, 10, 10)), r"shape \(C, 1, 3, 3\)"),
    ],
)
def test_advice_names_only_functions_that_exist(call, advice):
    with pytest.raises(ValueError, match=advice):
        call()
