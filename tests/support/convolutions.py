"""Convolution problems with data, and what float64 PyTorch makes of them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from ml_dtypes import bfloat16

import gpuconv

PASSES = ("forward", "backward_input", "backward_weight")
_NUMPY_MODES = {"reflect": "reflect", "symmetric": "symmetric", "replicate": "edge", "circular": "wrap"}
_ACTIVATIONS = {name: getattr(torch.nn.functional, name) for name in ("relu", "relu6", "gelu", "silu")}


def widened(array):
    return np.array(array, np.complex128 if array.dtype.kind == "c" else np.float64)


def channels_last(array):
    """The same values, with axis 1 innermost in memory."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


def relative_error(actual, expected):
    return np.linalg.norm(widened(actual) - expected) / np.linalg.norm(expected)


def _alike(*arrays):
    wide = list(map(widened, arrays))
    return [array.astype(np.result_type(*wide)) for array in wide]


def _padded(x, pairs, modes):
    for axis, (pair, mode) in enumerate(zip(pairs, modes), 2):
        if mode == "zeros":
            x = torch.nn.functional.pad(x, (0, 0) * (x.ndim - 1 - axis) + tuple(pair))
        else:
            x = x.index_select(axis, torch.from_numpy(np.pad(np.arange(x.shape[axis]), pair, _NUMPY_MODES[mode])))
    return x


def _correlate(x, w, strides, dilations, groups):
    """As windows times weights, so that a NaN reaches only its own windows, at any rank."""
    for axis, (taps, stride, dilation) in enumerate(zip(w.shape[2:], strides, dilations), 2):
        x = x.unfold(axis, dilation * (taps - 1) + 1, stride)[..., ::dilation]
    cells, taps = "abcdef"[: len(strides)], "uvwxyz"[: len(strides)]
    grouped = x.unflatten(1, (groups, -1)), w.unflatten(0, (groups, -1))
    return torch.einsum(f"ngi{cells}{taps},goi{taps}->ngo{cells}", *grouped).flatten(1, 2)


@dataclass(frozen=True)
class Layer:
    """Per-axis options are one value or a tuple; `padding` is an integer or a tuple of pairs."""

    x: tuple[int, ...]
    w: tuple[int, ...]
    stride: Any = 1
    padding: Any = 0
    dilation: Any = 1
    groups: int = 1
    padding_mode: Any = "zeros"

    def _per_axis(self, value):
        return value if isinstance(value, tuple) else (value,) * (len(self.x) - 2)

    @property
    def _pairs(self):
        return [item if isinstance(item, tuple) else (item, item) for item in self._per_axis(self.padding)]

    def _forward(self, x, w):
        x = _padded(x, self._pairs, self._per_axis(self.padding_mode))
        return _correlate(x, w, self._per_axis(self.stride), self._per_axis(self.dilation), self.groups)

    @property
    def y(self):
        steps = zip(self.x[2:], self.w[2:], self._pairs, self._per_axis(self.stride), self._per_axis(self.dilation))
        return (self.x[0], self.w[0], *((n + sum(pad) - d * (k - 1) - 1) // s + 1 for n, k, pad, s, d in steps))

    def case(self, direction, dtype=np.float32, *, last=(), values="integers", fused=None, seed=0, **options):
        """`last` names the arrays, of "x", "w" and "y", that are channels-last. `fused` is an activation or "none",
        and adds a bias and a residual; in the input gradient's direction that makes it a transposed convolution.
        """
        rng, dtype = np.random.default_rng(seed), np.dtype(bfloat16 if dtype == "bfloat16" else dtype)

        def draw(shape, is_last=False):
            parts = rng.integers(-3, 4, (2, *shape)) if values == "integers" else rng.standard_normal((2, *shape))
            array = (parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)
            return channels_last(array) if is_last else array

        arrays = {name: draw(getattr(self, name), name in last) for name in "xwy"}
        if fused:
            result = "y" if direction == "forward" else "x"
            shape = getattr(self, result)
            arrays |= {"bias": draw(shape[1:2]), "residual": draw(shape, ("x" if result == "y" else "y") in last)}
            options["activation"] = None if fused == "none" else fused
        return Case(self, direction, arrays, options)


@dataclass(frozen=True)
class Case:
    """One call. `arrays` may be changed in place before it runs."""

    layer: Layer
    direction: str
    arrays: dict = field(repr=False)
    options: dict

    def _call(self):
        layer, (x, w, y) = self.layer, (self.arrays[name] for name in "xwy")
        options = {name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups", "padding_mode")}
        options |= self.options | {name: self.arrays[name] for name in ("bias", "residual") if name in self.arrays}
        if self.direction == "forward":
            return (gpuconv.conv, x, w), options
        if self.direction == "backward_weight":
            return (gpuconv.conv_backward_weight, y, x, layer.w), options
        if "bias" not in options:
            return (gpuconv.conv_backward_input, y, w, layer.x), options
        del options["padding_mode"]
        steps = zip(x.shape[2:], w.shape[2:], layer._pairs, *map(layer._per_axis, (layer.stride, layer.dilation)))
        options["output_padding"] = [(n + sum(pad) - d * (k - 1) - 1) % s for n, k, pad, s, d in steps]
        return (gpuconv.conv_transpose, y, w), options

    def run(self, target):
        args, options = self._call()
        return target.call(*args, **options)

    def each_plan(self, target, where=lambda plan: True):
        args, options = self._call()
        return target.each_plan(*args, where=where, **options)

    def expected(self):
        """In float64 or complex128."""
        x, w, y = map(torch.from_numpy, _alike(*(self.arrays[name] for name in "xwy")))
        if self.direction == "forward":
            result = self.layer._forward(x, w)
        else:
            wanted = (w if self.direction == "backward_weight" else x).requires_grad_()
            transposed = "bias" in self.arrays  # which never conjugates
            (result,) = torch.autograd.grad(self.layer._forward(x, w.conj() if transposed else w), wanted, y)
        if "bias" in self.arrays:
            bias, residual = (torch.from_numpy(widened(self.arrays[name])) for name in ("bias", "residual"))
            result = result + bias.reshape(-1, *(1,) * (x.ndim - 2)) + residual
            result = _ACTIVATIONS.get(self.options["activation"], lambda same: same)(result)
        return result.resolve_conj().numpy()

    def check_plans(self, target, where=lambda plan: True):
        """Each plan must give the exact result, rounded once. Returns the plans, of which there must be some."""
        expected, checked = self.expected(), []
        for plan, result in self.each_plan(target, where):
            np.testing.assert_array_equal(widened(result), widened(expected.astype(result.dtype)), err_msg=plan.label)
            checked.append(plan)
        assert checked
        return checked
