"""Calls on small integers, whose results are exact on every backend, that between them reach each kind of schedule."""

from dataclasses import replace

import numpy as np

from gpuconv.geometry.problems import Pass
from gpuconv.gpu.runtime import gpu_status
from workloads.cases import NCHW, NHWC, Case
from workloads.layers import Layer

DENSE = Layer("dense", "dense", "conv", 2, 1, 16, 16, (10, 8), (3, 3), 1, 1, 1)
DEPTHWISE = replace(DENSE, name="depthwise", groups=16, channels=1, filters=1)
MAX_POOL = replace(DEPTHWISE, name="max_pool", op="max_pool", stride=2)
AVG_POOL = replace(MAX_POOL, name="avg_pool", op="avg_pool", taps=(2, 2), padding=0)


def cases_of(*layers, dtype="float32"):
    return [
        Case("hardware", layer, dtype, layout, direction)
        for layer in layers
        for layout in (NCHW, NHWC)
        for direction in Pass
        if not (layer.is_pool and direction is Pass.backward_weight)
    ]


CASES = cases_of(DENSE, DEPTHWISE, MAX_POOL, AVG_POOL)


def key(case):
    return case.key


def inputs(case, seed=0):
    rng = np.random.default_rng(seed)
    return case.arrays(lambda shape, dtype: rng.integers(-2, 3, shape).astype(dtype))


def expected(case, arrays):
    return case.call(arrays)(backend="cpu")


def uploaded(arrays):
    """With their strides."""
    return {role: gpu_status.find().runtime.upload(array) for role, array in arrays.items()}


def assert_equal(found, wanted, what=""):
    assert found.dtype == wanted.dtype, what
    values = gpu_status.find().runtime.download(found).astype(np.float64)
    np.testing.assert_array_equal(values, wanted.astype(np.float64), err_msg=what, strict=True)
