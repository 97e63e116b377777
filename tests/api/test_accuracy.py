"""Relative L2 error of sums of up to a million terms: within a bound for each dtype, and within twice PyTorch's."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16
from torch.nn import functional

import gpuconv
from tests import virtual_gpu
from tests.api.common import ALGORITHMS
from tests.support.cards import H100

# docs/operations.md states these.
BOUNDS = {"float16": 5e-4, "bfloat16": 4e-3, "float32": 2e-6, "complex64": 2e-6, "float64": 4e-15, "complex128": 4e-15}
OPERATIONS = ("forward", "weight gradient", "average")
MILLION = 2**20


@dataclass(frozen=True)
class Sums:
    """The dot product of every row of `left` with every row of `right`, or the mean of each row of `left`."""

    operation: str
    left: np.ndarray
    right: np.ndarray

    def _arrays(self):
        if self.operation == "average":
            return [self.left.reshape(1, len(self.left), -1, 64)]
        arrays = [array.reshape(len(array), -1, 4) for array in (self.left, self.right)]
        if self.operation == "forward":
            return arrays
        return [np.ascontiguousarray(array.transpose(2, 0, 1)) for array in (arrays[0], arrays[1].conj())]

    def ours(self, target, **options):
        x, *other = self._arrays()
        if self.operation == "average":
            return target.call(gpuconv.avg_pool, x, x.shape[2:])
        if self.operation == "forward":
            return target.call(gpuconv.conv, x, *other, **options)
        return target.call(gpuconv.conv_backward_weight, x, *other, (len(self.left), len(self.right), 1), **options)

    def pytorchs(self, device):
        dtype = getattr(torch, self.left.dtype.name)
        plain = (array.astype(np.float32) if array.dtype == bfloat16 else array for array in self._arrays())
        x, *other = (torch.from_numpy(array).to(device, dtype) for array in plain)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            if self.operation == "average":
                result = functional.avg_pool2d(x, x.shape[2:])
            elif self.operation == "forward":
                result = functional.conv1d(x, *other)
            else:
                w = x.new_zeros(len(self.left), len(self.right), 1, requires_grad=True)
                (result,) = torch.autograd.grad(functional.conv1d(*other, w), w, x)
        return result.to("cpu", torch.complex128).resolve_conj().numpy()

    def errors(self, *results):
        """Against float64, or long double where the data have float64's precision."""
        wide = {"d": np.longdouble, "D": np.clongdouble, "F": np.complex128}.get(self.left.dtype.char, np.float64)
        left, right = self.left.astype(wide), self.right.astype(wide)
        exact = left.mean(1) if self.operation == "average" else np.ravel([(row * right).sum(1) for row in left])
        return [float(np.linalg.norm(result.ravel() - exact) / np.linalg.norm(exact)) for result in results]


@lru_cache(maxsize=1)
def uniform(rows, terms):
    return np.random.default_rng(terms).random((2, 2, rows, terms))


def sums(operation, dtype, terms, rows, signed):
    """Positive terms show a sum that stalls as it grows, and signed ones show cancellation."""
    real, imaginary = uniform(rows, terms)
    shift, dtype = 0.5 * signed, np.dtype(bfloat16 if dtype == "bfloat16" else dtype)
    values = real - shift + 1j * (imaginary - shift) if dtype.kind == "c" else real - shift
    return Sums(operation, *(values / 4).astype(dtype))


def assert_within_bound(target, operation, dtype, terms, rows, **options):
    for signed in False, True:
        problem = sums(operation, dtype, terms, rows, signed)
        (error,) = problem.errors(problem.ours(target, **options))
        assert error < BOUNDS[dtype], f"{terms} terms, {signed=}"


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_million_terms_stay_within_the_bound(target, operation, dtype):
    options = {"algorithm": "direct"} if target.runtime and virtual_gpu.is_on() else {}
    assert_within_bound(target, operation, dtype, MILLION, 2, **options)


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("operation", OPERATIONS[:2])
@pytest.mark.parametrize("algorithm", ["auto", *ALGORITHMS])
def test_every_algorithm_stays_within_the_bound(gpu, algorithm, operation, dtype):
    # Whole tiles are computed, however few rows there are, which takes a virtual GPU long.
    terms = 2**14 if virtual_gpu.is_on() else MILLION
    assert_within_bound(gpu, operation, dtype, terms, 4, algorithm=algorithm)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.sweep
def test_a_million_terms_through_the_implicit_gemm(gpu, dtype):
    problem = sums("weight gradient", dtype, MILLION, 2, signed=False)
    (error,) = problem.errors(problem.ours(gpu, algorithm="implicit_gemm"))
    assert error < BOUNDS[dtype]


@pytest.mark.parametrize("target", ["numpy", pytest.param("gpu", marks=pytest.mark.real_gpu("cuDNN"))], indirect=True)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "complex64"])
@pytest.mark.parametrize(("terms", "rows"), [(2**6, 32), (2**12, 16), (MILLION, 4)])
def test_within_twice_pytorchs_error(target, terms, rows, dtype):
    if target.runtime and not torch.cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    for operation in OPERATIONS[: 2 if dtype == "complex64" else 3]:  # PyTorch pools no complex numbers
        for signed in False, True:
            problem = sums(operation, dtype, terms, rows, signed)
            ours, theirs = problem.errors(problem.ours(target), problem.pytorchs("cuda" if target.runtime else "cpu"))
            assert ours <= 2 * theirs, f"{operation}, {signed=}"


@pytest.mark.parametrize(
    ("x_shape", "w_shape"),
    [((2, 16, 16, 16), (16, 4, 3, 3)), ((8, 256, 7, 7), (64, 256, 1, 1)), ((32, 128, 4, 4), (128, 128, 3, 3))],
)
def test_small_layers_are_within_twice_pytorchs_error_on_numpy(x_shape, w_shape):
    rng, groups = np.random.default_rng(0), x_shape[1] // w_shape[1]
    x, w = (rng.standard_normal(shape, np.float32) for shape in (x_shape, w_shape))
    y = gpuconv.conv(x, w, groups=groups)
    grad = rng.standard_normal(y.shape, np.float32)

    def pytorchs(dtype):
        inputs = [torch.tensor(array, dtype=dtype, requires_grad=True) for array in (x, w)]
        result = functional.conv2d(*inputs, groups=groups)
        gradients = torch.autograd.grad(result, inputs, torch.tensor(grad, dtype=dtype))
        return [tensor.detach().numpy() for tensor in (result, *gradients)]

    dx = gpuconv.conv_backward_input(grad, w, x_shape, groups=groups)
    dw = gpuconv.conv_backward_weight(grad, x, w_shape, groups=groups)
    for ours, theirs, exact in zip((y, dx, dw), pytorchs(torch.float32), pytorchs(torch.float64)):
        assert np.linalg.norm(ours - exact) <= 2 * np.linalg.norm(theirs - exact)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(("batch", "channels", "taps"), [(8, 128, 3), (1, 256, 3), (4, 64, 7)])
def test_signals_are_within_twice_pytorchs_error_on_numpy(batch, channels, taps, signed):
    rng, shapes = np.random.default_rng(0), [(batch, channels, 500), (channels, channels, taps)]
    x, w = (rng.random(shape, np.float32) - np.float32(signed / 2) for shape in shapes)
    theirs, exact = (
        functional.conv1d(*(torch.tensor(array, dtype=dtype) for array in (x, w))).numpy()
        for dtype in (torch.float32, torch.float64)
    )
    assert np.linalg.norm(gpuconv.conv(x, w) - exact) <= 2 * np.linalg.norm(theirs - exact)


@pytest.mark.on_card(H100)
def test_tf32_is_used_only_when_permitted(gpu):
    problem = sums("forward", "float32", 2**10, 64, signed=True)
    full, tf32 = problem.errors(
        *(problem.ours(gpu, algorithm="implicit_gemm", precision=name) for name in ("full", "tf32"))
    )
    assert full < BOUNDS["float32"] < tf32 < 1e-3
