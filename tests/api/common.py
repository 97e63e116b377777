"""Small things that many of these tests use."""

from inspect import Signature, signature

import numpy as np
from ml_dtypes import bfloat16

import gpuconv
from tests.support.convolutions import widened

ALGORITHMS = ("direct", "im2col", "implicit_gemm")
MODES = ("zeros", "reflect", "symmetric", "replicate", "circular")
REAL_TYPES = tuple(map(np.dtype, (np.float16, bfloat16, np.float32, np.float64)))
TYPES = (*REAL_TYPES, np.dtype(np.complex64), np.dtype(np.complex128))
EXACT_TYPES = tuple(map(np.dtype, "?bBhHiIqQ"))


def a(*values, dtype=np.float64):
    """One signal with one channel."""
    return np.array(values, dtype).reshape(1, 1, -1)


def assert_values(actual, expected):
    """Exactly these values in C order, NaN included."""
    np.testing.assert_array_equal(widened(actual).ravel(), np.ravel(expected))


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def by_name(function, *args, **kwargs):
    return dict(signature(function).bind(*args, **kwargs).arguments)


def with_arrays(change, given):
    return {name: change(value) if isinstance(value, np.ndarray) else value for name, value in given.items()}


def bare_signature(function):
    """The parameters as written, without annotations or parentheses."""
    return str(Signature([item.replace(annotation=item.empty) for item in signature(function).parameters.values()]))[
        1:-1
    ]


def example_calls(dtype=np.float32, batch=2, seed=0):
    """A valid call to each operation: {function: arguments by name}, the first array first."""
    rng = np.random.default_rng(seed)
    x, w, y, pooled = (
        rng.standard_normal(shape).astype(dtype)
        for shape in ((batch, 3, 6, 8), (4, 3, 3, 3), (batch, 4, 4, 6), (batch, 3, 3, 4))
    )
    columns = rng.standard_normal((batch, 27, 24)).astype(dtype)
    calls = {
        gpuconv.conv: (x, w),
        gpuconv.conv_transpose: (y, w),
        gpuconv.conv_backward_input: (y, w, x.shape),
        gpuconv.conv_backward_weight: (y, x, w.shape),
        gpuconv.max_pool: (x, 2),
        gpuconv.avg_pool: (x, 2),
        gpuconv.adaptive_max_pool: (x, 5),
        gpuconv.adaptive_avg_pool: (x, 5),
        gpuconv.max_unpool: (pooled, rng.integers(48, size=pooled.shape), 2),
        gpuconv.max_pool_backward: (pooled, x, 2),
        gpuconv.avg_pool_backward: (pooled, x.shape, 2),
        gpuconv.adaptive_max_pool_backward: (pooled, x),
        gpuconv.adaptive_avg_pool_backward: (pooled, x.shape),
        gpuconv.im2col: (x, 3),
        gpuconv.col2im: (columns, x.shape, 3),
    }
    return {function: by_name(function, *args) for function, args in calls.items()}


OPERATIONS = tuple(example_calls())
