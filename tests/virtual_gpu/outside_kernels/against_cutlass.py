"""CUTLASS's Hopper convolutions (im2col copies, wgmma, mbarriers) and CuTe's m16n8k8 mma, against PyTorch and NumPy."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_int, c_uint64, c_void_p
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.virtual_gpu.executor import encode_im2col, encode_tiled
from tests.virtual_gpu.executor.arrays import aligned, launch
from tests.virtual_gpu.outside_kernels.nvcc import module_of, nvcc

TEXT = Path(__file__).with_name("cutlass_kernels.cu").read_text()
CUTLASS = distribution("nvidia-cutlass").locate_file("cutlass_library/source")
OPTIONS = f"-I{CUTLASS}/include", f"-I{CUTLASS}/tools/util/include", "-DNDEBUG", "--expt-relaxed-constexpr"
INTS, LONGS = POINTER(c_int), POINTER(c_uint64)


@pytest.fixture(scope="module")
def module():
    return module_of(TEXT, "-arch=sm_90a", *OPTIONS)


def as_driver_function(encode, *box_types):
    @CFUNCTYPE(c_int, c_void_p, c_int, c_int, c_void_p, LONGS, LONGS, *box_types, INTS, *[c_int] * 4)
    def call(record, *arguments):
        ctypes.memmove(record, encode(*arguments), 128)
        return 0

    return call


ENCODERS = {
    "tiled": as_driver_function(encode_tiled, INTS),
    "im2col": as_driver_function(encode_im2col, INTS, INTS, c_int, c_int),
}


@pytest.fixture(scope="module")
def host():
    """CUTLASS's host code, which makes its tensor maps with the executor's encoders."""
    path = nvcc(TEXT, ".so", "-arch=sm_90a", "-shared", "-Xcompiler=-fPIC", "-DHOST_SIDE", *OPTIONS)
    library = ctypes.CDLL(str(path))
    for name, function in ENCODERS.items():
        c_void_p.in_dll(library, name).value = ctypes.cast(function, c_void_p).value
    return library


def random_layer(rng, role, rank):
    """Its numbers for `Conv::fill`, the role's two factors, and its result. All are channels-last."""
    taps, dilation, lower, upper = (rng.integers(low, high, rank) for low, high in ((1, 4), (1, 3), (0, 3), (0, 3)))
    stride = np.ones(rank, int) if role == "input" else rng.integers(1, 4, rank)
    size = rng.integers(5, (60, 13, 8)[rank - 1], rank)
    batch, channels, filters = rng.integers(1, 4), 8 * rng.integers(1, 11), 8 * rng.integers(1, 11)

    def draw(*shape):
        return torch.tensor(rng.integers(-3, 4, shape), dtype=torch.float64, requires_grad=True)

    x, w = draw(batch, *size, channels), draw(filters, *taps, channels)
    padded = torch.nn.functional.pad(x.movedim(-1, 1), np.stack([lower, upper], 1)[::-1].ravel().tolist())
    convolve = getattr(torch, f"conv{rank}d")
    y = convolve(padded, w.movedim(-1, 1), stride=stride.tolist(), dilation=dilation.tolist()).movedim(1, -1)
    dy = draw(*y.shape)
    dx, dw = torch.autograd.grad(y, (x, w), dy)
    tensors = {"forward": (x, w, y), "input": (dy, w, dx), "weight": (dy, x, dw)}[role]
    numbers = np.concatenate([x.shape, w.shape, lower, upper, stride, dilation]).astype(np.int32)
    return numbers, *(tensor.detach().numpy() for tensor in tensors)


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize(
    ("name", "role", "rank", "dtype"),
    [
        ("forward1", "forward", 1, np.float32),
        ("forward2", "forward", 2, np.float16),
        ("forward3", "forward", 3, np.float16),
        ("input2", "input", 2, np.float16),
        ("weight2", "weight", 2, np.float16),
        ("narrow_weight2", "weight", 2, np.float16),
    ],
)
def test_a_convolution_is_right(module, host, name, role, rank, dtype, seed):
    numbers, a, b, wanted = random_layer(np.random.default_rng(seed), role, rank)
    arrays = aligned(a.astype(dtype)), aligned(b.astype(dtype)), aligned(np.full(wanted.shape, np.nan, np.float32))
    params, shape = np.zeros(4096, np.uint8), np.zeros(5, np.uint32)
    fill = CFUNCTYPE(c_int, *[c_void_p] * 6)(c_void_p.in_dll(host, name).value)
    length = fill(*(array.ctypes.data for array in (numbers, *arrays, params, shape)))
    assert length, "CUTLASS cannot run this layer"
    *grid, threads, shared_bytes = shape.tolist()
    launch(module, name, (grid, threads, shared_bytes), [params[:length].tobytes()], also=arrays, reverse=seed % 2)
    np.testing.assert_array_equal(arrays[2], wanted)


@pytest.mark.parametrize(("dtype", "sum_dtype"), [("float64", "float64"), ("float16", "float32")])
def test_a_product_is_right(module, dtype, sum_dtype):
    rng = np.random.default_rng(0)
    a, b = (aligned(rng.integers(-9, 9, shape).astype(dtype)) for shape in ((32, 16), (16, 16)))
    c = aligned(np.full((32, 16), np.nan, sum_dtype))
    launch(module, dtype, ([1], 32, 0), (a, b, c))
    np.testing.assert_array_equal(c, a.astype(float) @ b.T)
