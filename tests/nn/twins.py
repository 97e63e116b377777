"""Builds the same network in gpuconv.nn and torch.nn, and compares the two."""

import numpy as np
import torch

from gpuconv import nn


def twins(build, dtype="float64"):
    """`build` takes the module to make layers from. Both networks get PyTorch's seeded weights."""
    torch.manual_seed(0)
    ours, theirs = build(nn).to(dtype=dtype), build(torch.nn).to(getattr(torch, dtype))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def random(shape, dtype="float64", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def small_network(m):
    """Has a fused and a lone ReLU, a nested Sequential, and a Flatten in the middle."""
    return m.Sequential(
        m.Conv2d(2, 4, 3, padding=1),
        m.ReLU(),
        m.Sequential(m.MaxPool2d(2), m.Conv2d(4, 3, 2, bias=False)),
        m.AvgPool2d(2, 1),
        m.ReLU(),
        m.Flatten(),
        m.Linear(12, 5),
        m.ReLU(),
    )


SMALL_INPUT = (3, 2, 8, 8)


def assert_close(found, expected, tolerance=1e-12):
    expected = expected.detach().numpy() if isinstance(expected, torch.Tensor) else expected
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))


def assert_same_passes(target, ours, theirs, x, tolerance=1e-12):
    leaf = torch.tensor(np.ascontiguousarray(x), requires_grad=True)
    y = theirs(leaf)
    grad = random(y.shape, x.dtype, seed=1)
    y.backward(torch.tensor(grad))
    ours.to("gpu" if target.runtime else "cpu")
    assert ours.output_shape(x.shape) == y.shape
    assert_close(target.get(ours(target.put(x))), y, tolerance)
    grad_x, gradients = ours.backward(target.put(x), target.put(grad))
    assert_close(target.get(grad_x), leaf.grad, tolerance)
    assert list(gradients) == list(theirs.state_dict())
    for name, parameter in theirs.named_parameters():
        assert_close(target.get(gradients[name]), parameter.grad, tolerance)
