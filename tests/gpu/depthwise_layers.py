"""Layers for the halo-tiled schedules, with PyTorch's answers for all three passes."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

import gpuconv

PASSES = ("forward", "input", "weight")
_NUMPY_MODES = {"reflect": "reflect", "symmetric": "symmetric", "replicate": "edge", "circular": "wrap"}


def is_tuned(plan):
    return plan.launches[0].kernel.name.startswith(("stencil", "toeplitz"))


def small_integers(rng, shape):
    """Their sums are exact in any order."""
    return rng.integers(-2, 3, shape)


def channels_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)


def assert_same(result, expected, message):
    """`expected` is float64, and is rounded once."""
    np.testing.assert_array_equal(result.astype(float), expected.astype(result.dtype).astype(float), str(message))


@dataclass(frozen=True)
class Layer:
    taps: tuple[int, ...]
    padding: int
    dtype: type = np.float16
    groups: int = 3
    last: bool = False  # channels-last
    stride: int = 1
    dilation: int = 1
    channels: int = 1  # per group
    filters: int = 1
    mode: str = "zeros"

    @property
    def options(self):
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation, "groups": self.groups}

    def shapes(self, batch, sizes):
        """Of x, w and y."""
        positions = gpuconv.output_size(sizes, self.taps, self.stride, self.padding, self.dilation)
        filters = self.groups * self.filters
        return (
            (batch, self.groups * self.channels, *sizes),
            (filters, self.channels, *self.taps),
            (batch, filters, *positions),
        )

    def arrays(self, rng, batch, sizes, values=small_integers):
        arrays = [values(rng, shape).astype(self.dtype) for shape in self.shapes(batch, sizes)]
        return list(map(channels_last, arrays)) if self.last else arrays

    def call(self, direction, x, w, y):
        """The function, its arguments and its keywords."""
        options = {**self.options, "padding_mode": self.mode}
        if direction == "forward":
            return gpuconv.conv, (x, w), options
        if direction == "input":
            return gpuconv.conv_backward_input, (y, w, x.shape), options
        return gpuconv.conv_backward_weight, (y, x, w.shape), options

    def results(self, target, direction, x, w, y, where=lambda plan: True, **more):
        """(label, result) for each tuned plan that `where` accepts. There must be one."""
        function, args, options = self.call(direction, x, w, y)
        found = target.each_plan(function, *args, where=lambda plan: is_tuned(plan) and where(plan), **options, **more)
        results = [(plan.label, result) for plan, result in found]
        assert results
        return results

    def expected(self, direction, x, w, y):
        options = self.options
        if self.mode != "zeros":
            assert direction != "input"
            x = np.pad(x, [(0, 0)] * 2 + [(self.padding,) * 2] * len(self.taps), _NUMPY_MODES[self.mode])
            options["padding"] = 0
        x, w, y = (torch.from_numpy(np.ascontiguousarray(array, float)) for array in (x, w, y))
        result = getattr(F, f"conv{len(self.taps)}d")(x.requires_grad_(), w.requires_grad_(), **options)
        if direction == "forward":
            return result.detach().numpy()
        return torch.autograd.grad(result, x if direction == "input" else w, y)[0].numpy()
