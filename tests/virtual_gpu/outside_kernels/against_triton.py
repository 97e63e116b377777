"""Triton's matrix products, compiled without a GPU, against NumPy."""

import re
from typing import Any, NamedTuple

import numpy as np
import pytest
import triton
import triton.language as tl
from ml_dtypes import bfloat16
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST
from triton.compiler import ASTSource

from tests.support.disk_cache import ROOT
from tests.virtual_gpu.executor import Module, PtxError, encode_tiled
from tests.virtual_gpu.executor.arrays import aligned, launch

DTYPES = {"fp16": np.float16, "bf16": bfloat16, "fp32": np.float32, "fp64": np.float64}
SIZES = 144, 272, 336


@triton.jit
def by_pointers(a, b, c, M, N, K, TILE: tl.constexpr, ALONG_K: tl.constexpr, DOUBLED: tl.constexpr):
    m = tl.program_id(0) * TILE[0] + tl.arange(0, TILE[0])[:, None]
    n = tl.program_id(1) * TILE[1] + tl.arange(0, TILE[1])[None, :]
    sums = tl.zeros((TILE[0], TILE[1]), c.dtype.element_ty)
    for k in range(0, K, TILE[2]):
        i, j = k + tl.arange(0, TILE[2])[None, :], k + tl.arange(0, TILE[2])[:, None]
        x = tl.load(a + (m * K + i if ALONG_K[0] else i * M + m), (m < M) & (i < K), 0.0)
        y = tl.load(b + (n * K + j if ALONG_K[1] else j * N + n), (n < N) & (j < K), 0.0)
        sums = tl.dot(x + x if DOUBLED else x, y, sums, out_dtype=c.dtype.element_ty)
    tl.store(c + m * N + n, sums, (m < M) & (n < N))


@triton.jit
def by_maps(a, b, c, M, N, K, TILE: tl.constexpr, ALONG_K: tl.constexpr, DOUBLED: tl.constexpr):
    m0, n0 = tl.program_id(0) * TILE[0], tl.program_id(1) * TILE[1]
    sums = tl.zeros((TILE[0], TILE[1]), tl.float32)
    for k in range(0, K, TILE[2]):
        x = a.load([m0, k]) if ALONG_K[0] else a.load([k, m0]).T
        y = b.load([n0, k]).T if ALONG_K[1] else b.load([k, n0])
        sums = tl.dot(x + x if DOUBLED else x, y, sums)
    m, n = m0 + tl.arange(0, TILE[0])[:, None], n0 + tl.arange(0, TILE[1])[None, :]
    tl.store(c + m * N + n, sums, (m < M) & (n < N))


class Case(NamedTuple):
    function: Any
    arch: int
    kind: str
    tile: tuple[int, int, int]
    along_k: tuple[bool, bool] = (True, True)
    doubled: bool = False  # which takes a through registers

    def __str__(self):
        return f"{self.function.__name__} {self[1:]}"


AMPERE = Case(by_pointers, 80, "fp16", (64, 64, 32))
HOPPER = Case(by_maps, 90, "fp16", (64, 256, 64))
COPYING_HOPPER = Case(by_pointers, 90, "fp16", (64, 64, 64), (True, False))
CASES = [
    AMPERE,
    Case(by_pointers, 80, "bf16", (64, 64, 32), (False, False)),
    Case(by_pointers, 80, "fp16", (32, 16, 16), (True, False)),
    Case(by_pointers, 80, "fp16", (32, 16, 16)),
    Case(by_pointers, 80, "fp32", (64, 64, 32)),
    Case(by_pointers, 80, "fp32", (32, 32, 16), (False, False)),
    Case(by_pointers, 80, "fp64", (32, 32, 16)),
    Case(by_pointers, 90, "fp64", (32, 32, 16)),
    COPYING_HOPPER,
    HOPPER,
    Case(by_maps, 90, "bf16", (128, 32, 32)),
    Case(by_maps, 90, "fp16", (128, 128, 64), (False, False)),
    Case(by_maps, 90, "bf16", (64, 256, 32), (False, False)),
    Case(by_maps, 90, "fp16", (64, 32, 64), (True, False)),
    Case(by_maps, 90, "bf16", (64, 64, 16), (False, True)),
    Case(by_maps, 90, "fp32", (64, 128, 32)),
    Case(by_maps, 90, "fp32", (64, 32, 16)),
    Case(by_maps, 90, "fp32", (64, 64, 32), doubled=True),
]


def compile_case(case):
    depth, mapped = case.tile[2], case.function is by_maps
    boxes = [[rows, depth] if along else [depth, rows] for rows, along in zip(case.tile, case.along_k)]
    factors = [f"tensordesc<{case.kind}{box}>" if mapped else f"*{case.kind}" for box in boxes]
    constants = {"TILE": case.tile, "ALONG_K": case.along_k, "DOUBLED": case.doubled}
    types = [*factors, "*fp64" if case.kind == "fp64" else "*fp32", *["i32"] * 3, *["constexpr"] * 3]
    attributes = {(index,): [["tt.divisibility", 16]] for index in range(2 if mapped else 0, 6)}
    source = ASTSource(case.function, dict(zip(case.function.arg_names, types)), constants, attributes)
    with triton.knobs.cache.scope():
        triton.knobs.cache.dir = str(ROOT / "outside_kernels" / "triton")
        return triton.compile(source, GPUTarget("cuda", case.arch, 32), {"num_warps": 4, "num_stages": 3})


def descriptor_arguments(array, wanted):
    """As Triton's launcher passes one: the map, the shape and the strides."""
    dtype, box = TMA_DTYPE_DEVICE_TO_HOST[wanted["elem_type"]], wanted["block_size"][::-1]
    layout = array.ctypes.data, array.shape[::-1], array.strides[:1]
    tensor_map = encode_tiled(dtype, 2, *layout, box, (1, 1), 0, wanted["swizzle"], 2, 0)
    return [tensor_map, *map(np.int32, array.shape), np.int64(array.shape[1]), np.int64(1)]


def check(case, spoil=lambda ptx: ptx, reverse=False):
    rng, kernel, (m, n, k) = np.random.default_rng(0), compile_case(case), SIZES
    a, b = (rng.integers(-3, 4, (rows, k)).astype(DTYPES[case.kind]) for rows in (m, n))
    factors = [aligned(factor if along else factor.T) for factor, along in zip((a, b), case.along_k)]
    c = aligned(np.full((m, n), np.nan, np.float64 if case.kind == "fp64" else np.float32))
    arguments = factors
    if case.function is by_maps:
        arguments = [x for pair in zip(factors, kernel.metadata.tensordesc_meta) for x in descriptor_arguments(*pair)]
    arguments = [*arguments, c, *map(np.int32, SIZES)]
    module, name = Module(spoil(kernel.asm["ptx"])), kernel.metadata.name
    arguments += map(bytes, module.param_sizes(name)[len(arguments) :])  # pointers to scratch memory, which is unused
    shape = (-(-m // case.tile[0]), -(-n // case.tile[1])), 128, kernel.metadata.shared
    # Triton has only a block barrier between an mbarrier's init and its first copy. CUTLASS has a fence too.
    launch(module, name, shape, arguments, also=factors, reverse=reverse, init_fence=False)
    np.testing.assert_array_equal(c, a.astype(float) @ b.astype(float).T * (1 + case.doubled))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_product_is_right(case, reverse):
    assert ("wgmma" in compile_case(case).asm["ptx"]) == (case.arch == 90 and case.kind != "fp64")
    check(case, reverse=reverse)


@pytest.mark.parametrize(
    ("case", "right", "wrong", "complaint"),
    [
        (AMPERE, r"cp.async.wait_group\s+\d+", "cp.async.wait_group 9", "in flight"),
        (AMPERE, r"bar.sync\s+0;", "", "race|in flight|uninitialised"),
        (COPYING_HOPPER, r"fence.proxy.async\S*;", "", "no proxy fence"),
        (HOPPER, r"wgmma.fence\S*;", "", "no wgmma.fence"),
        (HOPPER, r"wait_group.sync.aligned\s+1", "wait_group.sync.aligned 3", "may still read"),
        (HOPPER, r"wait_group.sync.aligned\s+0", "wait_group.sync.aligned 1", "may still use"),
        (HOPPER, r"mbarrier.try_wait\S*\s+(\w+),[^;]*;", r"setp.eq.u32 \1, 0, 0;", "before the barrier"),
    ],
)
def test_a_spoiled_product_is_caught(case, right, wrong, complaint):
    with pytest.raises(PtxError, match=complaint):
        check(case, lambda ptx: re.sub(right, wrong, ptx))
