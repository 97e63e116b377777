"""Result dtypes and layouts, unusual arrays, and repeatable bits."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from ml_dtypes import bfloat16

import gpuconv
from tests.api.common import EXACT_TYPES, OPERATIONS, TYPES, a, assert_values, example_calls, with_arrays
from tests.support.convolutions import PASSES, Layer, channels_last


def test_convolutions_promote_as_numpy_does():
    numpys = [dtype for dtype in (*TYPES, *EXACT_TYPES) if dtype != bfloat16]
    for first, second in product(numpys, numpys):
        x, w = a(1, 1, dtype=first), a(1, 1, dtype=second)
        promoted = np.result_type(first, second)
        promoted = promoted if promoted.kind in "fc" else np.float64
        weighted = first if first in TYPES and second in EXACT_TYPES else promoted
        np.testing.assert_array_equal(gpuconv.conv(x, w), a(2, dtype=weighted), strict=True)
        np.testing.assert_array_equal(gpuconv.conv_transpose(x, w), a(1, 2, 1, dtype=weighted), strict=True)
        assert gpuconv.conv_backward_input(x, w, (1, 1, 3)).dtype == weighted
        np.testing.assert_array_equal(gpuconv.conv_backward_weight(x, w, (1, 1, 1)), a(2, dtype=promoted), strict=True)


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        (bfloat16, np.float16, np.float32),
        (np.float16, np.float64, np.float64),
        (np.float32, bfloat16, np.float32),
        (bfloat16, np.int64, bfloat16),
        (np.uint8, np.float16, np.float16),
        (np.int32, bfloat16, np.float64),
        (bfloat16, np.complex64, np.complex64),
        (np.complex64, np.float64, np.complex128),
    ],
)
def test_mixed_dtypes(each_algorithm, first, second, result):
    y = each_algorithm.call(gpuconv.conv, a(1, 2, 3, dtype=first), a(1, 10, dtype=second), np.array([True]))
    np.testing.assert_array_equal(y, a(22, 33, dtype=result), strict=True)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_real_lists_bias_and_residual_do_not_widen_the_result(target, dtype):
    y = target.call(gpuconv.conv1d, np.array([2, 4], dtype), [0.5, 0.25], np.ones(1), residual=np.ones(1))
    np.testing.assert_array_equal(y, np.array([4], dtype), strict=True)


def test_a_complex_list_makes_the_result_complex(target):
    assert_values(target.call(gpuconv.conv1d, np.ones(1, np.float32), [2j]), [2j])


@pytest.mark.parametrize("dtype", [*TYPES, *EXACT_TYPES], ids=str)
def test_selecting_keeps_the_dtype_and_summing_makes_it_inexact(dtype):
    selecting = gpuconv.max_pool, gpuconv.adaptive_max_pool, gpuconv.max_unpool, gpuconv.im2col
    for function, given in example_calls().items():
        if "conv" not in function.__name__ and not (dtype.kind == "c" and function in selecting[:2]):
            first = next(iter(given))
            result = function(**given | {first: (given[first] > 0).astype(dtype)})
            assert result.dtype == (dtype if function in selecting or dtype in TYPES else np.float64)


def test_a_max_gradient_compares_x_in_its_own_dtype(target):
    grad, x = a(3, dtype=np.float16), a(2**60, 2**60 + 1, dtype=np.int64)
    result = target.call(gpuconv.max_pool_backward, grad, x, 2)
    np.testing.assert_array_equal(result, a(0, 3, dtype=np.float16), strict=True)


@pytest.mark.parametrize("function", OPERATIONS)
def test_channels_last_strides_are_kept(target, function):
    given = example_calls()[function]
    assert target.call(function, **given).flags.c_contiguous
    result = target.call(function, **with_arrays(channels_last, given))
    kept = function not in (gpuconv.conv_backward_weight, gpuconv.im2col, gpuconv.col2im)
    assert (np.moveaxis(result, 1, -1) if kept else result).flags.c_contiguous


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("function", OPERATIONS)
def test_read_only_byte_swapped_memory_maps(gpu, tmp_path, function, backend):
    def mapped(array):
        path = tmp_path / f"{id(array)}.npy"
        np.save(path, np.asfortranarray(array, array.dtype.newbyteorder()))
        return np.load(path, mmap_mode="r")

    given = example_calls()[function]
    expected, result = function(**given), function(**with_arrays(mapped, given), backend=backend)
    assert type(result) is np.ndarray
    np.testing.assert_allclose(result, expected, atol=1e-5, strict=True)
    out = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", expected.dtype, expected.shape)
    assert function(**given, out=out, backend=backend) is out
    np.testing.assert_allclose(out, expected, atol=1e-5)


@pytest.mark.parametrize("function", OPERATIONS)
def test_an_empty_batch(target, function):
    full = function(**example_calls()[function])
    expected = np.zeros_like(full) if function is gpuconv.conv_backward_weight else full[:0]
    np.testing.assert_array_equal(target.call(function, **example_calls(batch=0)[function]), expected, strict=True)


def test_out_leaves_the_gaps_in_a_view_alone(target):
    for function, given in example_calls().items():
        expected = function(**given)
        whole = target.put(np.full((*expected.shape, 2), 7, expected.dtype))
        with target.installed():
            function(**with_arrays(target.put, given), out=whole[..., 1])
        np.testing.assert_allclose(target.get(whole), np.stack([np.full_like(expected, 7), expected], -1), atol=1e-5)


@pytest.mark.parametrize("direction", PASSES)
def test_convolutions_give_the_same_bits_twice(each_algorithm, direction):
    case = Layer((4, 24, 14, 14), (24, 24, 3, 3), 2, 1).case(direction, values="normal")
    assert case.run(each_algorithm).tobytes() == case.run(each_algorithm).tobytes()


def test_threads_give_the_same_bits_as_one_caller(target):
    jobs = [
        (function, with_arrays(target.put, given))
        for seed, batch in product(range(3), (2, 3))
        for function, given in example_calls(batch=batch, seed=seed).items()
    ]

    def bits(job):
        return target.get(job[0](**job[1])).tobytes()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(bits, jobs))
    assert together == list(map(bits, jobs))


def test_numpy_error_settings_neither_matter_nor_change():
    x = a(np.inf, -np.inf, 6e4, 6e4, 1e-7, dtype=np.float16)
    with np.errstate(all="raise"):
        assert_values(gpuconv.conv(x, a(1, 1, dtype=np.float16)), [np.nan, -np.inf, np.inf, 6e4])
        assert set(np.geterr().values()) == {"raise"}
