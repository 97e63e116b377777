"""Pools of any window, one axis at a time."""

import numpy as np
import pytest

import gpuconv
from gpuconv.api.extended import extended_pool
from gpuconv.gpu.plan import SCRATCH_BYTES
from gpuconv.gpu.pool import general, lines, scan, scan_backward, separable, slabs
from tests.gpu.pool_oracle import assert_same_bits, channels_last, check, fixed, small_integers
from tests.gpu.test_pool_general import random_pools, reversed_view
from tests.gpu.test_pool_tuned import awkward
from tests.support.cards import T4
from tests.support.planning import meta_array, plans
from workloads.planning import plan_call


def is_scan(plan):
    return plan.label == "pool scan"


def check_all(gpu, pool, shape, layout=np.asarray, dtype=np.float32):
    options = {"where": is_scan, "layout": layout}
    ran = check(gpu, "avg", pool, small_integers(shape, dtype, layout=layout), **options)
    if all(cells for axis, size in enumerate(shape[2:]) for cells, _ in pool.along(axis, size)):
        ran += check(gpu, "max", pool, awkward(shape, dtype, layout), passes="i", **options)
        x = np.random.default_rng(0).integers(0, 900, shape).astype(dtype)
        ran += check(gpu, "max", pool, layout(x), passes="ib", **options)
    return ran


@pytest.mark.parametrize(
    ("pool", "shape", "layout"),
    [
        (fixed(2, [18, 35], 1, [(3, 17), 20]), (1, 2, 21, 45), np.asarray),
        (fixed(2, [19, 40], 1, [9, (0, 39)]), (1, 3, 12, 30), channels_last),
        pytest.param(
            fixed(2, [20, 18], 1, [(20, 2), 30], [2, 3]), (1, 2, 41, 25), reversed_view, marks=pytest.mark.sweep
        ),
        (fixed(1, 250, 1, 125), (1, 2, 700), np.asarray),
    ],
)
def test_long_windows(gpu, pool, shape, layout):
    check_all(gpu, pool, shape, layout)


@pytest.mark.sweep
def test_random_windows(gpu):
    for pool, shape, layout in random_pools(3):
        check_all(gpu, pool, shape, layout)


@pytest.mark.sweep
@pytest.mark.parametrize("pool", [fixed(2, [1, 3], [1, 7], [0, 1], count_include_pad=False), fixed(2, [9, 1], 1)])
def test_short_windows_strides_and_axes_that_need_no_pass(gpu, pool):
    check_all(gpu, pool, (1, 2, 20, 40))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("sizes", "window", "narrowest"),
    [
        ((2, 1 << 16), (2, 18), 2),
        ((2, 65_537), (2, 18), 4),
        ((2, 257, 256), (2, 2, 18), 2),
        ((2, 130, 256), (1, 2, 18), 4),
    ],
)
def test_indices_pass_between_axes_in_16_bits_only_where_they_fit(gpu, sizes, window, narrowest):
    x, options = np.arange(np.prod(sizes), dtype=np.float32).reshape(1, 1, *sizes), {"return_indices": True}
    ((plan, (y, indices)),) = gpu.each_plan(gpuconv.max_pool, x, window, 1, where=is_scan, **options)
    assert min(launch.kernel["Index"].itemsize for launch in plan.launches) == narrowest
    assert indices.max() == x.size - 1
    np.testing.assert_array_equal(indices, y)


@pytest.fixture
def small_tiles(monkeypatch):
    for module in scan, scan_backward:
        monkeypatch.setattr(module, "SHORTEST_PIECE", 18)
    monkeypatch.setattr(lines, "block_shapes", lambda _: [(2, 7)])


def test_windows_longer_than_a_tile(gpu, small_tiles):
    ran = check_all(gpu, fixed(1, 700, 1, 400, 2), (1, 3, 900))
    assert {"gaps", "gaps totals", "edges 0"} <= {name for plan in ran for name in plan.scratch}


@pytest.mark.sweep
def test_gaps_and_edges_that_are_longer_than_a_tile_too(gpu, small_tiles):
    x = np.random.default_rng(0).integers(0, 5000, (1, 1, 9000)).astype(np.float32)
    dy, options = small_integers(x.shape, np.float32), {"kernel_size": 7000, "stride": 1, "padding": "same"}
    ((plan, dx),) = gpu.each_plan(gpuconv.max_pool_backward, dy, x, where=is_scan, **options)
    assert {"gaps of gaps totals", "edges 1"} <= plan.scratch.keys()
    np.testing.assert_array_equal(dx, gpuconv.max_pool_backward(dy, x, **options))


@pytest.mark.parametrize("layout", [np.asarray, channels_last])
def test_slabs(gpu, monkeypatch, layout):
    monkeypatch.setattr(slabs, "MOST_BYTES", 20_000)
    for plan in check_all(gpu, fixed(2, 18, 1, 9), (1, 2, 50, 70), layout):
        assert plan.launch_count > 2
        assert sum(plan.scratch.values()) <= 20_000


@pytest.mark.parametrize(("layout", "most_bytes"), [(np.asarray, 7000), (channels_last, 20_000)])
def test_equal_planes_take_turns_with_the_same_launches(gpu, monkeypatch, layout, most_bytes):
    monkeypatch.setattr(slabs, "MOST_BYTES", most_bytes)
    for plan in check_all(gpu, fixed(2, 18, 1, 9), (3, 7, 19, 21), layout):
        assert plan.launch_count > len(plan.launches)


def test_a_stride_over_one_cell_needs_no_pass(gpu):
    average, *_ = check_all(gpu, fixed(2, [18, 1], 2), (1, 2, 40, 1))
    assert len(average.launches) == 1


@pytest.mark.parametrize("tiles", ["whole lines", "small"])
def test_slabs_of_windows_carry_their_runs(gpu, monkeypatch, request, tiles):
    if tiles == "small":
        request.getfixturevalue("small_tiles")
    monkeypatch.setattr(slabs, "MOST_BYTES", 900)
    x = np.random.default_rng(0).integers(0, 900, (1, 1, 1400)).astype(np.float32)
    (plan,) = check(gpu, "max", fixed(1, 700, 1, 600, 2), x, passes="b", where=is_scan)
    assert "carry" in plan.scratch


@pytest.mark.parametrize(("sizes", "window"), [((600,) * 3, 101), ((300,) * 3, 151), ((20_000,) * 2, 5001)])
def test_a_gradient_reads_about_as_much_under_a_large_window(sizes, window):
    def elements(window):
        x = meta_array((1, 1, *sizes), np.float32)
        best = next(iter(plan_call(gpuconv.max_pool_backward, x, x, window, 1, "same").candidates()))
        assert is_scan(best)
        return sum(launch.blocks * launch.threads * launch.kernel["CHUNK"] for launch in best.launches)

    assert elements(window) < 3 * elements(31)


@pytest.mark.sweep
def test_small_windows_of_a_volume_slide_over_its_planes(gpu, monkeypatch):
    monkeypatch.setattr(slabs, "MOST_BYTES", 6000)
    x, pool = small_integers((1, 1, 40, 7, 8), np.float32), fixed(3, [5, 3, 3], 1, 1, count_include_pad=False)
    for reduction, passes in ("max", "ib"), ("avg", "fb"):
        for plan in check(gpu, reduction, pool, x, passes=passes, where=lambda plan: "by planes" in plan.label):
            assert [launch.kernel.name for launch in plan.launches].count("pool_scan") > 1


@pytest.mark.parametrize(
    "mode", ["reflect", *(pytest.param(mode, marks=pytest.mark.sweep) for mode in ("circular", "zeros"))]
)
def test_slabs_read_their_padding(gpu, monkeypatch, mode):
    monkeypatch.setattr(slabs, "MOST_BYTES", 1000)
    x = np.random.default_rng(0).integers(0, 255, (1, 1, 90, 8)).astype(np.uint8)
    options = {"padding_mode": mode, "fill": 7, "dtype": "f4", "result_dtype": "u1"}
    call = extended_pool, x, "avg", (18, 25), 1, [(17, 3), 12]
    ((plan, y),) = gpu.each_plan(*call, where=is_scan, **options)
    assert len(plan.launches) > 2
    assert_same_bits(y, call[0](*call[1:], **options), mode)


@pytest.mark.parametrize("dtype", [np.float16, np.complex128])
@pytest.mark.sweep
def test_other_dtypes(gpu, dtype):
    x, pool = small_integers((1, 2, 20, 30), dtype), fixed(2, 18, 1, 9)
    check(gpu, "avg", pool, x, where=is_scan)
    for image in awkward(x.shape, np.float16, np.asarray), small_integers(x.shape, np.uint64):
        check(gpu, "max", pool, image, passes="ib", where=is_scan, grad_dtype=dtype)


def test_a_huge_value_or_a_nan_leaves_no_trace_outside_its_windows(gpu):
    x = small_integers((1, 1, 900), np.float32)
    x[0, 0, [100, 400, 700]] = 1e30, np.nan, np.inf
    ((_, y),) = gpu.each_plan(gpuconv.avg_pool1d, x, 64, 1, where=is_scan)
    wanted = np.lib.stride_tricks.sliding_window_view(x.astype(float), 64, -1).mean(-1)
    np.testing.assert_array_equal(y, wanted.astype(np.float32))


@pytest.mark.parametrize(("shape", "window"), [((1, 1, 20_000, 20_000), 101), ((2, 3, 600, 600, 600), 15)])
def test_large_arrays_are_scanned_within_the_scratch_bound(shape, window):
    x, options = meta_array(shape, np.float32), {"kernel_size": window, "stride": 1, "padding": "same"}
    for call in (gpuconv.avg_pool, x), (gpuconv.max_pool_backward, x, x):
        best = plans(*call, **options)[0]
        assert is_scan(best)
        assert sum(best.scratch.values()) <= SCRATCH_BYTES


@pytest.mark.parametrize(
    ("shape", "window", "last"),
    [
        ((1, 20, 41_320, 12_992), (4151, 5551), False),
        ((1, 683, 1177, 14_806), (7, 1339), False),
        ((1, 45, 578, 909, 217), (3, 81, 3), True),
        ((1, 11, 994_679_110), (207_707,), True),
    ],
)
def test_many_large_planes_stay_on_scans_and_share_their_plan(shape, window, last):
    x = meta_array(shape, np.float16, last)
    for call in (gpuconv.avg_pool, x), (gpuconv.max_pool_backward, x, x):
        best = next(plan_call(*call, window, 1, "same").candidates())
        assert best.label.startswith("pool scan")
        assert sum(best.scratch.values()) <= SCRATCH_BYTES
        assert len(best.launches) < 4000


def test_a_plane_takes_thousands_of_scans_where_a_search_would_take_days():
    x = meta_array((1, 1, 60_000, 60_000), np.float32)
    assert is_scan(next(plan_call(gpuconv.max_pool_backward, x, x, (5001, 11_001), 1, "same").candidates()))


@pytest.mark.parametrize(
    ("sizes", "window"),
    [((8_200_000_000,), 7_760_000_000), pytest.param((90_000,) * 2, 40_001, marks=pytest.mark.sweep)],
)
def test_tiles_lengthen_where_no_slab_has_room_for_their_totals(sizes, window):
    x = meta_array((1, 1, *sizes), np.float16)
    best = next(plan_call(gpuconv.max_pool_backward, x, x, window, 1, "same").candidates())
    assert is_scan(best)
    assert sum(best.scratch.values()) <= SCRATCH_BYTES


@pytest.mark.sweep
def test_lengthened_tiles_are_right(gpu, monkeypatch):
    x, pool = np.random.default_rng(0).integers(0, 900, (1, 1, 22_000)).astype(np.float32), fixed(1, 21_000, 1, 0)
    monkeypatch.setattr(separable._Passes, "_partial_limit", 0)
    plan, *_ = check(gpu, "max", pool, x, passes="ib", where=is_scan)
    assert 0 < plan.scratch["gaps totals"] < 10 * x.itemsize


def test_planes_that_need_wider_indices_than_the_first_are_tiled_anew():
    x, dy = (meta_array((13, 17, *sizes), np.float16) for sizes in ((56_237, 332), (28_119, 331)))
    best = next(plan_call(gpuconv.max_pool_backward, dy, x, (366, 2), (2, 1), (183, 1), (1, 3)).candidates())
    assert {launch.kernel["index_t"].itemsize for launch in best.launches} == {4, 8}


def test_every_plan_of_a_huge_gradient_has_few_launches():
    x = meta_array((1, 1, 1024, 1024, 1024), np.float32)
    assert all(len(plan.launches) < 3000 for plan in plans(gpuconv.max_pool_backward, x, x, 151, 1, "same"))


def test_a_gather_in_thousands_of_chunks_is_not_planned_where_scans_are_quicker(monkeypatch):
    planned, plan = [], general.as_plan
    monkeypatch.setattr(
        general, "as_plan", lambda launches, **scratch: planned.extend(launches) or plan(launches, **scratch)
    )
    x = meta_array((500_000_000, 3, 1), np.float32).transpose(2, 1, 0)
    options = {"stride": 1, "padding": 200_000, "dilation": 406_168}
    grad = meta_array((*gpuconv.output_size(x.shape[2:], 199, **options), 3, 1), np.float32).transpose(2, 1, 0)
    best = next(plan_call(gpuconv.max_pool_backward, grad, x, 199, device=T4, **options).candidates())
    assert best.label == "pool scan"
    assert len(planned) < 100
