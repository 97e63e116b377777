"""Arrays that gpuconv knows only through DLPack."""

from types import SimpleNamespace

import numpy as np
import pytest

import gpuconv
from gpuconv.gpu.runtime import gpu_status


class Bare:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Standard(Bare):
    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=Standard, asarray=Standard)


class Unshareable(Standard):
    def __dlpack__(self, **options):
        raise BufferError("this dtype is not supported")


class Convertible(Unshareable):
    def __array__(self, dtype=None, copy=None):
        return self.array


class Elsewhere(Bare):
    def __dlpack_device__(self):
        return self.array


def test_the_same_kind_comes_back():
    values, indices = gpuconv.max_pool1d(Standard(np.array([1.0, 3, 4, 2])[::-1]), 2, return_indices=True)
    assert (type(values), type(indices)) == (Standard, Standard)
    assert (values.array.tolist(), indices.array.tolist()) == ([4, 3], [1, 2])


def test_a_kind_without_a_namespace_gives_numpy():
    assert gpuconv.conv1d(Bare(np.array([1.0, 2, 3])), Standard(np.array([1.0, 10]))).tolist() == [21, 32]


@pytest.mark.skipif(not np.from_dlpack(np.ones(1)).flags.writeable, reason="this NumPy only reads through DLPack")
def test_out_is_written_unless_it_is_read_only():
    out = Bare(np.zeros(2))
    assert gpuconv.avg_pool1d([1, 3, 5, 7], 2, out=out) is out
    assert out.array.tolist() == [2, 6]
    out.array.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        gpuconv.avg_pool1d([1, 3, 5, 7], 2, out=out)


def test_bfloat16_takes_the_array_protocol():
    x = np.array([1, 3, 5, 7], pytest.importorskip("ml_dtypes").bfloat16)
    y = gpuconv.avg_pool1d(Convertible(x), 2).array
    assert (y.dtype, y.tolist()) == (x.dtype, [2, 6])
    with pytest.raises(TypeError, match="x cannot be shared through DLPack"):
        gpuconv.avg_pool1d(Unshareable(x), 2)


def test_another_vendors_device_is_refused():
    with pytest.raises(ValueError, match="weight is on a device of DLPack type 8"):
        gpuconv.conv1d([1.0, 2], Elsewhere((8, 0)))


def test_a_gpu_array_without_cupy_names_the_fix(monkeypatch):
    monkeypatch.setattr(gpu_status, "found", gpu_status.Status(None, "CuPy is not installed"))
    with pytest.raises(ValueError, match=r"x is on a GPU.*CuPy is not installed"):
        gpuconv.avg_pool1d(Elsewhere((2, 0)), 2)


@pytest.mark.real_gpu("JAX")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays_stay_on_their_gpu(monkeypatch, dtype):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    x = pytest.importorskip("jax.numpy").arange(8, dtype=dtype)
    y = gpuconv.max_pool1d(x, 2)
    assert (type(y), y.device, y.dtype, y.tolist()) == (type(x), x.device, x.dtype, [1, 3, 5, 7])
