"""CUDA's math library, conversions, integer code and CUB, against NumPy."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.virtual_gpu.executor.arrays import aligned, launch
from tests.virtual_gpu.outside_kernels.nvcc import module_of

COUNT, THREADS = 2048, 64
C_TYPES = {
    np.float32: "float",
    np.float64: "double",
    np.float16: "__half",
    bfloat16: "__nv_bfloat16",
    np.int8: "signed char",
    np.uint16: "unsigned short",
    np.int32: "int",
    np.uint32: "unsigned",
    np.int64: "long long",
    np.uint64: "unsigned long long",
}
UNARY = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "atan", "tanh", "exp", "expm1", "log", "log1p")},
    **{name: getattr(np, name) for name in ("sqrt", "cbrt", "floor", "rint")},
    **{name: np.vectorize(getattr(math, name)) for name in ("erf", "erfc")},
}
BINARY = {name: getattr(np, name) for name in ("pow", "fmod", "atan2", "hypot", "fmax", "copysign")}


class Case(NamedTuple):
    given: type
    result: type
    expression: str  # of a and b
    reference: Callable
    ulps: int = 0


def first(a, b):
    return a


def float_cases(t):
    for name, f in UNARY.items():
        yield Case(t, t, f"{name}(a)", lambda a, b, f=f: f(a.astype(float)), ulps=6)
    for name, f in BINARY.items():
        yield Case(t, t, f"{name}(a, b)", lambda a, b, f=f: f(a.astype(float), b.astype(float)), ulps=6)
    yield Case(t, np.float16, "__half(a)", first)
    yield Case(t, np.int64, "fmin(fmax(a * 1., -1e9), 1e9)", lambda a, b: np.clip(a, -1e9, 1e9))


def half_cases(t):
    yield Case(t, t, "a * b", np.multiply)
    yield Case(t, t, "a + b", np.add)
    yield Case(t, np.float32, "a", first)
    yield Case(t, np.int32, "a > b", np.greater)
    yield Case(t, np.uint32, "__hgtu2_mask({a, b}, {b, a})", lambda a, b: ~(a <= b) * 0xFFFF + ~(b <= a) * 0xFFFF0000)


def integer_cases(t):
    def shifts(a, b):
        return (a >> (b & 7)) ^ (b << 3) ^ np.where(a < b, a, ~b)

    def wide_product(a, b):
        return (a >> 2 & 29).astype(np.int64) + a.astype(np.int64) * b.astype(np.int64)

    yield Case(t, t, "a / 7 + a % 13", lambda a, b: (a - np.fmod(a, 7)) // 7 + np.fmod(a, 13))
    yield Case(t, t, "a % (b | 2)", lambda a, b: np.fmod(a, b | 2))
    yield Case(t, t, "(a >> (b & 7)) ^ (b << 3) ^ (a < b ? a : ~b)", shifts)
    yield Case(t, np.int64, "(a >> 2 & 29) + 1LL * a * b", wide_product)
    yield Case(t, np.float32, "a", first)
    yield Case(t, np.float64, "a", first)


def any_in_block(a, b):
    return (a > 2e12).reshape(-1, THREADS).any(1).repeat(THREADS)


CASES = [
    *(case for t in (np.float32, np.float64) for case in float_cases(t)),
    *(case for t in (np.float16, bfloat16) for case in half_cases(t)),
    *(case for t in C_TYPES if np.dtype(t).kind in "iu" for case in integer_cases(t)),
    Case(np.float32, bfloat16, "__nv_bfloat16(a)", first),
    Case(np.float64, np.float32, "a", first),
    Case(np.float32, np.float16, "__high2half(__floats2half2_rn(a, b))", lambda a, b: b),
    Case(np.float32, bfloat16, "__low2bfloat16(__floats2bfloat162_rn(a, b))", first),
    Case(np.float32, np.float32, "__shfl_xor_sync(~0u, a, 5)", lambda a, b: a[np.arange(COUNT) ^ 5]),
    Case(np.float32, np.int32, "__syncthreads_or(a > 2e12f)", any_in_block),
]
KERNEL = """
extern "C" __global__ void case{number}({given}* x, {given}* y, {result}* z) {{
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  const auto a = x[i], b = y[i];
  z[i] = {expression};
}}"""


@pytest.fixture(scope="module")
def module():
    kernels = (
        KERNEL.format(number=number, given=C_TYPES[case.given], result=C_TYPES[case.result], expression=case.expression)
        for number, case in enumerate(CASES)
    )
    return module_of("#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n" + "".join(kernels), "-arch=sm_90")


def draw(rng, t):
    """Values of many magnitudes."""
    if np.dtype(t).kind in "iu":
        bits = rng.integers(0, 256, COUNT * np.dtype(t).itemsize, np.uint8).view(t)
        return aligned(bits >> rng.integers(0, 8, COUNT).astype(t))
    scales = 10.0 ** rng.choice([-42, -7, -5, -1, 0, 0, 0, 1, 1, 4, 12], COUNT)
    return aligned((rng.standard_normal(COUNT) * scales).astype(t))


@pytest.mark.parametrize("number", range(len(CASES)), ids=[f"{C_TYPES[c.given]}: {c.expression}" for c in CASES])
def test_scalar_code(module, number):
    case, rng = CASES[number], np.random.default_rng(number)
    with np.errstate(all="ignore"):
        a, b, got = draw(rng, case.given), draw(rng, case.given), aligned(np.zeros(COUNT, case.result))
        launch(module, f"case{number}", ([COUNT // THREADS], THREADS, 0), (a, b, got))
        wanted = case.reference(a, b).astype(case.result)
        right = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        if case.ulps:
            right |= abs(got - wanted) <= case.ulps * abs(np.spacing(wanted))
    assert right.all(), [values[~right] for values in (a, b, got, wanted)]


CUB = """
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

extern "C" __global__ void blocks(int* keys, int* sums, int* total) {
  using Sort = cub::BlockRadixSort<int, 128, 4>;
  using Scan = cub::BlockScan<int, 128>;
  using Reduce = cub::BlockReduce<int, 128>;
  __shared__ Sort::TempStorage sorting;
  __shared__ Scan::TempStorage scanning;
  __shared__ Reduce::TempStorage reducing;
  int own[4], at = blockIdx.x * 512 + threadIdx.x * 4;
  for (int i = 0; i < 4; i++) own[i] = keys[at + i];
  Sort(sorting).Sort(own);
  for (int i = 0; i < 4; i++) keys[at + i] = own[i];
  const int sum = Reduce(reducing).Sum(own);
  if (threadIdx.x == 0) atomicAdd(total, sum);
  Scan(scanning).InclusiveSum(own, own);
  for (int i = 0; i < 4; i++) sums[at + i] = own[i];
}"""


def test_cub_sorts_scans_and_reduces():
    keys = aligned(np.random.default_rng(0).integers(-9999, 9999, (3, 512), np.int32))
    sums, total, wanted = aligned(np.zeros_like(keys)), aligned(np.zeros(1, np.int32)), np.sort(keys)
    launch(module_of(CUB, "-arch=sm_80"), "blocks", ([3], 128, 0), (keys, sums, total))
    np.testing.assert_array_equal(keys, wanted)
    np.testing.assert_array_equal(sums, wanted.cumsum(1))
    assert total[0] == wanted.sum()
