"""Sliding-window pooling, and global pooling."""

from dataclasses import replace

import numpy as np
import pytest

import gpuconv
from gpuconv.gpu.pool import sliding
from tests.gpu.pool_oracle import BFLOAT16, Adaptive, assert_same_bits, channels_last, check, fixed, small_integers
from tests.support.cards import A100, T4
from tests.support.nvrtc import compile_kernel
from tests.support.planning import meta_array, plans
from tests.support.reduced import count, in_files, moved_bytes
from workloads.cases import GPU_CASES
from workloads.planning import plan_case

BENCHMARKS = [case for case in GPU_CASES if case.layer.is_pool]
OVERLAPPING = fixed(2, 3, 2, 1)


def is_tuned(plan):
    return not plan.label.startswith(("pool gather", "pool scan"))


def labelled(text):
    return lambda plan: text in plan.label


def with_gaps(array):
    return np.repeat(array[..., ::-1], 2, -1)[..., ::-2]


def awkward(shape, dtype, layout):
    """Mostly minus infinity and zeros of both signs, with NaNs of many payloads and subnormals among them."""
    rng, bits = np.random.default_rng(0), f"u{np.dtype(dtype).itemsize}"
    x = rng.choice([-np.inf, 0.0, -0.0, np.nan, np.inf], shape, p=[0.7, 0.12, 0.12, 0.05, 0.01]).astype(dtype)
    x.view(bits)[...] += (rng.integers(0, 4, shape) * (np.isnan(x) | (x == 0) & (rng.random(shape) < 0.2))).astype(bits)
    return layout(x)


@pytest.mark.parametrize(
    ("schedule", "dtype", "shape", "layout"),
    [
        ("along rows", np.float16, (2, 3, 13, 16), np.asarray),
        ("along rows", np.float32, (2, 3, 13, 12), np.asarray),
        ("staged", np.float16, (2, 3, 13, 11), np.asarray),
        ("staged", np.float32, (1, 3, 9, 15), np.asarray),
        ("channels", np.float16, (2, 24, 9, 5), channels_last),
        ("channels", BFLOAT16, (1, 2, 9, 5), channels_last),
        ("1 channels", np.float64, (2, 3, 9, 5), with_gaps),
    ],
)
def test_maxima_are_the_first_of_a_tie_or_the_first_nan(gpu, schedule, dtype, shape, layout):
    check(
        gpu,
        "max",
        OVERLAPPING,
        awkward(shape, dtype, layout),
        passes="fib",
        where=labelled(schedule),
        layout=layout,
    )


@pytest.mark.parametrize(
    ("reduction", "pool", "dtype", "shape", "layout"),
    [
        ("avg", fixed(2, 3, 1, 1), np.float16, (2, 3, 11, 35), np.asarray),
        ("avg", fixed(2, 3, 1, 1, count_include_pad=False), np.float32, (1, 12, 7, 6), channels_last),
        ("avg", fixed(2, 3, 2, [(0, 1), (2, 0)], ceil_mode=True), BFLOAT16, (1, 2, 9, 10), np.asarray),
        ("avg", fixed(2, 2, 2, divisor_override=-3), np.float32, (1, 2, 7, 8), np.asarray),
        ("avg", fixed(1, 4, 3, 2, count_include_pad=False), np.float64, (2, 5, 31), np.asarray),
        ("avg", fixed(3, 5, 1, 2), np.float32, (1, 1, 4, 6, 16), np.asarray),
        ("avg", fixed(2, [13, 11], 1, [6, 5]), np.float32, (1, 1, 20, 16), np.asarray),
        ("max", fixed(2, [12, 3], 1, [(6, 5), 1]), np.float32, (1, 1, 20, 16), np.asarray),
        ("max", fixed(2, [2, 6], 1, [0, (2, 3)]), np.float32, (1, 2, 5, 24), np.asarray),
        ("max", fixed(2, 3, 2), np.float16, (1, 13, 23, 27), np.asarray),
        ("max", fixed(2, 2, [3, 4]), np.float32, (1, 2, 10, 11), with_gaps),
        ("max", fixed(2, 5, 1, [(4, 0), 2]), np.float16, (1, 2, 6, 7), channels_last),
        ("max", fixed(3, 2, 2), np.float16, (1, 2, 5, 6, 8), np.asarray),
        ("max", fixed(3, [3, 3, 1], [2, 2, 1], [2, 1, 0]), np.float32, (1, 3, 5, 6, 3), channels_last),
    ],
)
def test_other_windows(gpu, reduction, pool, dtype, shape, layout):
    check(gpu, reduction, pool, small_integers(shape, dtype, layout=layout), where=is_tuned, layout=layout)


@pytest.mark.parametrize(
    ("pool", "dtype", "shape", "layout"),
    [
        (fixed(1, 8, 1, 4, 3), np.float32, (2, 3, 90), np.asarray),
        (fixed(2, 3, 1, 2, 2), np.float32, (1, 2, 9, 40), np.asarray),
        (fixed(2, [3, 2], 2, [(3, 1), (2, 0)], [2, 3], ceil_mode=True), np.float16, (1, 3, 10, 13), np.asarray),
        (fixed(2, 3, [1, 2], 1, [1, 2]), np.float16, (1, 2, 6, 9), channels_last),
        (fixed(3, 2, [2, 1, 1], 1, [3, 2, 2]), np.float64, (1, 2, 7, 5, 6), with_gaps),
    ],
)
def test_dilated_windows(gpu, pool, dtype, shape, layout):
    """The cell nearest to a tap in the padding may not be in the window."""
    check(gpu, "max", pool, awkward(shape, dtype, layout), passes="i", where=is_tuned, layout=layout)
    x, average = small_integers(shape, dtype, layout=layout), replace(pool, averaging={"count_include_pad": False})
    check(gpu, "avg", average, x, passes="f", where=is_tuned, layout=layout)


def test_bytes_at_a_stride_that_no_vector_fits(gpu):
    check(gpu, "max", fixed(2, [1, 3], [1, 3]), small_integers((1, 2, 5, 48), np.uint8), passes="f", where=is_tuned)


def test_a_dilated_signal_is_staged_by_rows_of_channels(gpu):
    x = awkward((2, 11, 301), np.float32, np.asarray)
    check(gpu, "max", fixed(1, 8, 1, 4, 3), x, passes="f", where=labelled("staged"))


@pytest.mark.parametrize(
    ("pool", "shape"),
    [
        (OVERLAPPING, (1, 137, 5, 3)),
        (OVERLAPPING, (1, 2, 75, 13)),
        (OVERLAPPING, (1, 1, 21, 301)),
        (fixed(3, 2, 2), (1, 1, 3, 21, 301)),
        (fixed(3, 2, 2), (1, 2, 41, 3, 7)),
        (fixed(3, 2, 2), (1, 2, 5, 45, 13)),
    ],
)
def test_tiles_that_cut_each_axis(gpu, monkeypatch, pool, shape):
    monkeypatch.setattr(sliding, "_TILE_BYTES", (2000, 4500))
    ran = check(gpu, "max", pool, small_integers(shape, np.float16), where=labelled("staged"))
    assert max(plan.launches[0].blocks for plan in ran) > shape[0]


@pytest.mark.parametrize("schedule", ["along rows", "staged"])
def test_wide_indices(gpu, monkeypatch, schedule):
    monkeypatch.setattr(sliding, "index_type", lambda *magnitudes: np.dtype(np.int64))
    check(gpu, "max", OVERLAPPING, small_integers((1, 3, 9, 8), np.float16), where=labelled(schedule))


def test_older_cards(gpu):
    check(gpu.on(T4), "max", OVERLAPPING, awkward((1, 3, 9, 7), np.float16, np.asarray), where=labelled("staged"))
    x = awkward((1, 2, 5, 5), BFLOAT16, channels_last)
    check(gpu.on(A100), "max", OVERLAPPING, x, where=labelled("2 channels"), layout=channels_last)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("layout", [np.asarray, channels_last])
def test_global_averages(gpu, dtype, layout):
    for shape in (3, 24, 7, 7), (1, 8, 3, 3), (2, 8, 16), (1, 8, 9, 11, 13):
        x = small_integers(shape, dtype, layout=layout)
        x[0, 1, -1], x[0, 4, 0] = np.nan, np.inf  # in chunks that their neighbours read
        where = labelled("pool global")
        check(gpu, "avg", Adaptive((1,) * (x.ndim - 2)), x, passes="f", where=where)
        dy = small_integers((*shape[:2], *[1] * (x.ndim - 2)), dtype)
        wanted = np.broadcast_to(dy.astype(np.float64) / x[0, 0].size, shape).astype(dtype)
        options = {"out": np.empty_like(x), "where": labelled("backward")}
        ((plan, dx),) = gpu.each_plan(gpuconv.adaptive_avg_pool_backward, dy, shape, **options)
        np.testing.assert_array_equal(dx, wanted, plan.label)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("layout", [np.asarray, channels_last])
def test_global_maxima(gpu, dtype, layout):
    for shape in (3, 24, 7, 7), (1, 8, 3, 3), (2, 8, 16), (1, 8, 9, 11, 13):
        x = awkward(shape, dtype, layout)
        x[0, 0], x[0, 2] = -np.inf, small_integers(shape[2:], dtype)
        x[0, 5][np.isnan(x[0, 5]) | (x[0, 5] > 0)] = -0.0
        pool = Adaptive((1,) * (x.ndim - 2))
        check(gpu, "max", pool, x, passes="fib", where=labelled("pool global"), layout=layout)


@pytest.mark.parametrize("layout", [np.asarray, channels_last])
@pytest.mark.parametrize("size", [(61, 67), (64, 65)])
def test_a_large_plane_is_cut_into_parts(gpu, layout, size):
    x = small_integers((2, 8, *size), np.float16, layout=layout)
    x[0, 0], x[0, 1, [40, 60], [3, 1]], x[0, 2, -1, -1] = -np.inf, np.nan, 5
    for reduction, passes in ("max", "ib"), ("avg", "f"):
        ran = check(gpu, reduction, Adaptive((1, 1)), x, passes=passes, where=labelled("pool global"))
        assert any(plan.scratch.keys() & {"maxima", "sums"} for plan in ran)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("shape", [(256, 2048, 7, 7), (32, 96, 112, 112), (1, 64, 1024, 1024)])
def test_global_pools_run_on_their_tuned_schedule(shape, last):
    x, dy = meta_array(shape, np.float16, last), meta_array((*shape[:2], 1, 1), np.float16)
    calls = (gpuconv.adaptive_avg_pool, x, 1), (gpuconv.adaptive_max_pool, x, 1)
    for call in (*calls, (gpuconv.adaptive_max_pool_backward, dy, x)):
        best = plans(*call)[0]
        assert is_tuned(best)
        for launch in best.launches:
            compiled = compile_kernel(launch.kernel, 90)
            assert (compiled.spill_bytes, compiled.stack_bytes, ".ftz" in compiled.ptx) == (0, 0, False)


@pytest.mark.parametrize("value", [8, 2411 * 2.0**-149, np.inf])
@pytest.mark.parametrize("window", [(3, 1, 1), (7,)])
def test_the_mean_of_a_constant_is_that_constant(gpu, value, window):
    x = np.full((1, 4, 7, 7), value, np.float32)
    results = list(gpu.each_plan(gpuconv.avg_pool, x, *window, count_include_pad=False))
    assert len(results) > 1
    for plan, y in results:
        assert_same_bits(y, np.full_like(y, value), plan.label)


@pytest.mark.parametrize("case", BENCHMARKS, ids=lambda case: case.key)
def test_a_benchmark_runs_on_its_tuned_schedule(case):
    (launch,) = plan_case(case).plans[0].launches
    kernel = launch.kernel
    if case.layer.name == "global_avg":
        assert kernel.name in ("pool_global", "pool_global_backward")
    elif case.layout == "nhwc":
        assert kernel["CHANNELS"] * kernel["T"].itemsize >= 8
    else:
        assert kernel["STAGED" if case.layer.x[-1] % 2 else "ROW_VECTORS"]


@pytest.mark.parametrize("arch", [75, 80, 90])
def test_the_benchmarks_kernels_stay_in_registers_and_keep_subnormals(arch):
    cases = [case for case in BENCHMARKS if arch == 90 or (case.dtype == "float16" and case.layer.taps[0] > 2)]
    for kernel in {plan_case(case).plans[0].launches[0].kernel for case in cases}:
        compiled = compile_kernel(kernel, arch)
        assert (compiled.spill_bytes, compiled.stack_bytes, ".ftz" in compiled.ptx) == (0, 0, False), kernel


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("name", ["max_pool", "max_pool_backward", "adaptive_avg_pool", "adaptive_max_pool"])
def test_many_sizes_share_few_kernels(name, last):
    rng, kernels = np.random.default_rng(0), set()
    for batch, height, width in zip(*rng.integers(4, 260, (3, 100)).tolist()):
        x = meta_array((batch, 64, height, width), np.float16, last)
        dy = meta_array((batch, 64, *gpuconv.output_size((height, width), 3, 2, 1)), np.float16, last)
        arguments = {"max_pool": (x, 3, 2, 1), "max_pool_backward": (dy, x, 3, 2, 1)}.get(name, (x, 1))
        kernels |= {launch.kernel for launch in plans(getattr(gpuconv, name), *arguments)[0].launches}
    assert len(kernels) <= 8


def test_windows_that_overhang_only_some_sizes_share_few_kernels():
    shapes = np.random.default_rng(0).integers(4, 260, (100, 3)).tolist()
    images = [meta_array((batch, 64, *sizes), np.float32) for batch, *sizes in shapes]
    assert len({plans(gpuconv.avg_pool, x, 2, ceil_mode=True)[0].launches[0].kernel for x in images}) <= 8


def test_a_tiny_pool_needs_no_kernel_of_its_own():
    assert not is_tuned(plans(gpuconv.max_pool, meta_array((2, 8, 16, 16), np.float32), 3, 2, 1)[0])


@pytest.mark.parametrize("case", BENCHMARKS, ids=lambda case: case.key)
def test_a_benchmark_moves_little_more_than_its_arrays_and_has_no_bank_conflicts(case):
    counts, share = count(case)
    assert 0.95 <= moved_bytes(counts) / (share * case.bytes) <= 1.3
    assert counts.wavefronts <= 1.02 * counts.ideal_wavefronts
    if counts.wavefronts:
        in_walk = in_files(counts, "plane_view.cuh")
        assert 0 < in_walk.wavefronts == in_walk.ideal_wavefronts


@pytest.mark.parametrize("dtype", [np.float16, pytest.param(np.float32, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("shape", [(3, 5, 7, 7), pytest.param((1, 3, 61, 67), marks=pytest.mark.sweep)])
def test_global_pools_of_an_array_that_ends_inside_a_vector(gpu, shape, dtype):
    x, pool = small_integers(shape, dtype), Adaptive((1, 1))
    x[-1, -1, -1, -2:] = 9
    check(gpu, "max", pool, x, passes="ib", where=labelled("pool global"))
    check(gpu, "avg", pool, x, passes="f", where=labelled("pool global"))
