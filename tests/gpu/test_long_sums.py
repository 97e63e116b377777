"""Each schedule's longest chain of additions stays within the dtype's bound, under the hardware's rounding."""

from dataclasses import replace

import numpy as np
import pytest

from tests.api.test_accuracy import BOUNDS
from tests.support.cards import A100, H100, T4
from tests.support.convolutions import Layer, relative_error, widened
from tests.support.hopper_checks import few_blocks

TERMS = 2**15
DENSE = Layer((16, TERMS, 1), (16, TERMS, 1))
# By kernel: a card, and a layer whose sums are as long as the kernel will take, or longer.
ON_TENSOR_CORES = {
    "gemm": (A100, DENSE, "forward"),
    "gemm on Turing": (T4, DENSE, "forward"),
    "warpgroup_gemm": (H100, DENSE, "forward"),
    "patch_gemm": (A100, Layer((1, 256, 11, 11), (16, 256, 8, 8)), "forward"),
    "patch_gradient": (A100, Layer((1, 8, 12 * TERMS), (16, 8, 1)), "backward_weight"),
    "toeplitz": (A100, Layer((1, 1, 143, 79), (1, 1, 128, 64)), "forward"),
    "toeplitz_gradient": (A100, Layer((8, 1, 142, 142), (1, 1, 15, 15)), "backward_weight"),
}
TAKE_TF32 = ("gemm", "warpgroup_gemm", "patch_gemm")


def longest_chains(case, gpu, card, name):
    """The result of the best plan in which that kernel's warps do not share out a sum, on a card too small to."""

    def is_wanted(plan):
        kernels = [launch.kernel for launch in plan.launches if launch.kernel.name == name]
        return kernels and dict(kernels[0].constants).get("WARPS_K", 1) == 1 and ", split" not in plan.label

    small = gpu.on(replace(card, sm_count=1))
    with few_blocks(small) if name == "warpgroup_gemm" else small.installed():
        return next(case.each_plan(small, is_wanted))[1]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, "float16") for name in ON_TENSOR_CORES] + [("gemm", "bfloat16")] + [(name, "tf32") for name in TAKE_TF32],
)
def test_positive_terms_on_tensor_cores(gpu, name, dtype):
    """Tensor cores round toward zero, so such a sum comes out too small by a share that grows with its length."""
    card, layer, direction = ON_TENSOR_CORES[name]
    options = {"dtype": "float32", "precision": "tf32"} if dtype == "tf32" else {"dtype": dtype}
    case, rng = layer.case(direction, last="xwy", **options), np.random.default_rng(0)
    for array in case.arrays.values():
        array[...] = rng.random(array.shape) * 0.29  # leaves a chain's sum where truncation costs it most
    found, expected, bound = longest_chains(case, gpu, card, name.split()[0]), case.expected(), BOUNDS.get(dtype, 1e-3)
    assert relative_error(found, expected) < bound
    assert abs(np.mean(widened(found) / expected) - 1) < bound / 2


@pytest.mark.parametrize(
    ("card", "dtype"),
    [(T4, "float32"), (T4, "complex64"), (T4, "float64"), (T4, "complex128"), (A100, "float64")],
    ids=lambda value: getattr(value, "name", value),
)
def test_signed_terms_at_full_precision_leave_room_for_chance(gpu, card, dtype):
    """The error of a few sums scatters by a quarter around that of many."""
    case = Layer((16, 18432, 1), (16, 18432, 1)).case("forward", dtype, last="xwy", values="normal")
    wide = np.clongdouble if "complex" in dtype else np.longdouble
    exact = case.arrays["x"][..., 0].astype(wide) @ case.arrays["w"][..., 0].astype(wide).T
    assert relative_error(longest_chains(case, gpu, card, "gemm")[..., 0], exact) < 0.75 * BOUNDS[dtype]
