"""Past 2**31: plans pick wide indices and bounded scratch, and the values are right."""

import tracemalloc

import numpy as np
import pytest

import gpuconv
from tests.api.common import ALGORITHMS, OPERATIONS, as_tuple, example_calls, with_arrays
from tests.support.planning import meta_array, plans

MIB = 1 << 20
LARGE_INPUT = (11, 64, 1792, 1792)  # 1.05 * 2**31 elements


def half(*shape):
    return meta_array(shape, np.float16, channels_last=True)


def assert_launchable(plan, relaid_bytes):
    assert all(0 < launch.blocks < 2**31 for launch in plan.launches), plan.label
    *others, largest = sorted([0, *plan.scratch.values()])
    assert sum(others) + largest * (largest > relaid_bytes) <= 256 * MIB, plan.label


def assert_wide(found, role):
    """A plan may take the start of an array with narrow indices, but not its end."""
    assert found
    for plan in found:
        assert_launchable(plan, 2 * np.prod(LARGE_INPUT))
        widths = [launch.kernel["index_t"] for launch in plan.launches if role in launch.buffers]
        assert np.int64 in widths, plan.label


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_convolutions_past_2_31_elements_use_wide_indices(algorithm):
    big, small, w = half(*LARGE_INPUT), half(11, 8, 224, 224), half(8, 64, 3, 3)
    options = {"stride": 8, "algorithm": algorithm}
    assert_wide(plans(gpuconv.conv, big, w, **options), "x")
    assert_wide(plans(gpuconv.conv_backward_input, small, w, big.shape, **options), "x")
    assert_wide(plans(gpuconv.conv_backward_weight, small, big, w.shape, **options), "x")
    assert_wide(plans(gpuconv.conv, half(11, 1, 1792, 1792), half(64, 1, 1, 1), algorithm=algorithm), "y")


def test_pools_past_2_31_elements_use_wide_indices():
    big, small = half(*LARGE_INPUT), half(11, 64, 896, 896)
    assert_wide(plans(gpuconv.max_pool, big, 2), "x")
    assert_wide(plans(gpuconv.avg_pool, big, 2), "x")
    assert_wide(plans(gpuconv.adaptive_avg_pool, big, 1), "x")
    assert_wide(plans(gpuconv.max_pool_backward, small, big, 2), "dx")
    assert_wide(plans(gpuconv.avg_pool_backward, small, big.shape, 2), "dx")
    assert_wide(plans(gpuconv.max_unpool, small, meta_array(small.shape, np.int64), 2), "x")
    assert_wide(plans(gpuconv.im2col, small, 3), "columns")


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_indices_count_elements_so_5_gib_of_float64_keeps_them_narrow(algorithm):
    x, w = meta_array((40, 64, 512, 512), np.float64), meta_array((8, 64, 1, 1), np.float64)
    found = plans(gpuconv.conv, x, w, algorithm=algorithm)
    assert {launch.kernel["index_t"] for plan in found for launch in plan.launches} == {np.dtype(np.int32)}


@pytest.mark.parametrize("algorithm", ["auto", *ALGORITHMS])
@pytest.mark.sweep
def test_an_im2col_matrix_past_2_32_is_never_whole(algorithm):
    x, w = meta_array((1, 64, 138, 138, 138), np.float32), meta_array((1, 64, 3, 3, 3), np.float32)
    found = plans(gpuconv.conv, x, w, algorithm=algorithm)
    assert found
    for plan in found:
        assert_launchable(plan, 4 * 64 * 138**3)


def far_apart(array, gap):
    """The same values with `gap` bytes between two batch entries. The gap is never touched, so it costs nothing."""
    memory = np.empty(gap + array.nbytes, np.uint8)
    view = np.ndarray(array.shape, array.dtype, memory, 0, (gap, *array.strides[1:]))
    view[...] = array
    return view


@pytest.mark.parametrize(
    ("dtype", "gap"),
    [pytest.param(np.float64, 2**31 + 4096, id="bytes"), pytest.param(np.float16, 2**32 + 4096, id="elements")],
)
@pytest.mark.parametrize("function", OPERATIONS)
def test_offsets_past_2_31(gpu, function, dtype, gap):
    given = with_arrays(np.round, example_calls(dtype)[function])
    expected, first = function(**given), next(iter(given))
    algorithms = [{"algorithm": name} for name in ALGORITHMS] if "conv" in function.__name__ else [{}]
    for options in algorithms:
        results = [gpu.call(function, **given | {first: far_apart(given[first], gap)}, **options)]
        if len(expected) == 2:
            results.append(gpu.call(function, **given, out=far_apart(np.zeros_like(expected), gap), **options))
        for result in results:
            np.testing.assert_allclose(result, expected, rtol=0, atol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("function", "shapes", "options"),
    [
        (gpuconv.conv, [(1, 1, 6000, 6000), (1, 1, 3, 3)], {"stride": 2, "padding": 1, "padding_mode": "reflect"}),
        (gpuconv.conv, [(1, 64, 34, 34, 34), (2, 64, 3, 3, 3)], {}),
        (
            gpuconv.conv_backward_weight,
            [(1, 1, 3000, 3000), (1, 1, 6000, 6000)],
            {"weight_shape": (1, 1, 2, 2), "stride": 2},
        ),
        (gpuconv.max_pool, [(1, 1, 6000, 6000)], {"kernel_size": 4, "padding": 1, "return_indices": True}),
        (gpuconv.avg_pool, [(1, 1, 36_000_000)], {"kernel_size": [4], "padding": 1}),
        (gpuconv.adaptive_avg_pool, [(1, 1, 6000, 6000)], {"output_size": 7}),
    ],
)
def test_host_scratch_is_bounded(function, shapes, options):
    """A float64 copy of any of these inputs, or of its windows, would take over 256 MiB."""
    arrays = [np.broadcast_to(np.uint8(1), shape) for shape in shapes]
    tracemalloc.start()
    try:
        results = as_tuple(function(*arrays, **options))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak - sum(result.nbytes for result in results) < 128 * MIB


@pytest.fixture
def cupy(cupy):
    if cupy.cuda.runtime.memGetInfo()[1] < 15 << 30:
        pytest.skip("needs 15 GiB of GPU memory")
    return cupy


@pytest.mark.real_gpu("billions of elements")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(("dtype", "batch"), [(np.float16, 2**15 + 1), (np.float64, 2**12 + 1)])
def test_values_past_2_31_elements_or_bytes(cupy, dtype, batch, algorithm):
    x = cupy.ones((batch, 16, 64, 64), dtype)
    x[-1] = 2
    y = gpuconv.conv(x, cupy.ones((16, 16, 1, 1), dtype), algorithm=algorithm)
    for pooled in gpuconv.adaptive_avg_pool(y, 1), gpuconv.adaptive_max_pool(y, 1):
        assert pooled.get().reshape(batch, 16).tolist() == [[16] * 16] * (batch - 1) + [[32] * 16]


@pytest.mark.real_gpu("billions of elements")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_values_of_an_im2col_matrix_past_2_32(cupy, algorithm):
    x, w = cupy.ones((1, 64, 138, 138, 138), np.float32), cupy.ones((1, 64, 3, 3, 3), np.float32)
    assert (gpuconv.conv(x, w, algorithm=algorithm).get() == 1728).all()
