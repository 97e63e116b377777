"""A lazy result equals the in-memory one, however the input is chunked."""

import pickle

import numpy as np
import pytest

import gpuconv

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

MODES = ["zeros", "reflect", "symmetric", "replicate", "circular"]


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def ragged(rng, array, most=4):
    """Cut anywhere, even twice in one place."""
    edges = [np.sort([0, *rng.integers(n + 1, size=rng.integers(most)), n]) for n in array.shape]
    return da.from_array(array, tuple(tuple(np.diff(cuts).tolist()) for cuts in edges))


def draw(rng):
    """A function, an input, and the other arguments, which may not be valid."""
    name, rank = rng.choice(["conv", "conv", "max_pool", "avg_pool"]), rng.choice([1, 1, 1, 2, 2, 3])
    omitted, last = rng.choice([0, 0, 1, 2]), bool(rng.integers(2))
    groups, channels, filters = (1, 1, 1) if omitted == 2 else rng.integers(1, 4, 3)
    sizes, taps = rng.integers(1, (40, 24, 12)[rank - 1], rank), rng.integers(1, 5, rank)
    shape = [2, *sizes, groups * channels] if last else [2, groups * channels, *sizes]
    x = rng.integers(-9, 4, sizes if omitted == 2 else shape[omitted:]).astype(rng.choice(["int8", "float32"]))
    options = {"stride": rng.integers(1, 5, rank), "dilation": rng.integers(1, 4, rank), "channels_last": last}
    pairs = rng.integers(rng.choice([1, 3, 3, 12]), size=(rank, 2))
    options["padding"] = pairs if rng.integers(4) else str(rng.choice(["same", "full", "valid"]))
    if name == "conv":
        weight = rng.integers(-3, 4, taps if omitted == 2 else (groups * filters, channels, *taps))
        options |= {"weight": weight, "groups": groups, "padding_mode": rng.choice(MODES, rank).tolist()}
        if rng.integers(2):
            options |= {"bias": rng.integers(9, size=groups * filters), "activation": "relu"}
    else:
        options |= {"kernel_size": taps, "ceil_mode": bool(rng.integers(2))}
    if name == "avg_pool":
        options |= {"count_include_pad": bool(rng.integers(2)), "divisor_override": rng.choice([None, None, 4])}
    return getattr(gpuconv, f"{name}{rank}d" if omitted or rng.integers(2) else name), x, options


def assert_equal(lazy, expected):
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    found = lazy.compute()
    # An average may multiply by a reciprocal in one block and divide in another.
    np.testing.assert_allclose(found, expected, rtol=2 * np.finfo("float32").eps, strict=True)


@pytest.mark.parametrize("seed", range(8))
def test_random_problems(seed):
    rng, cut = np.random.default_rng(seed), 0
    for _ in range(40):
        function, x, options = draw(rng)
        try:
            expected = function(x, **options)
        except ValueError:
            with pytest.raises(ValueError):
                function(ragged(rng, x), **options)
            continue
        if "bias" in options:
            options["residual"] = rng.integers(9, size=expected.shape)
            expected = function(x, **options)
        for name in ("weight", "bias", "residual"):
            if name in options and rng.integers(2):
                options[name] = ragged(rng, options[name], 2)
        lazy = function(ragged(rng, x, 8 if x.ndim < 3 else 4), **options)
        assert_equal(lazy, expected)
        cut += lazy.npartitions > 1
    assert cut > 10


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding", [(2, 1), (0, 7), (9, 0), (30, 41)])
@pytest.mark.parametrize("stride", [1, 3])
def test_padding_modes_on_chunks_of_one_cell(mode, padding, stride):
    x, options = np.arange(24.0) ** 2, {"stride": stride, "padding": padding, "padding_mode": mode}
    weight = [1, 10, 100, 1000]
    assert_equal(gpuconv.conv1d(da.from_array(x, 1), weight, **options), gpuconv.conv1d(x, weight, **options))


@pytest.mark.parametrize("mode", MODES)
def test_same_padding_keeps_the_chunks(mode):
    x = da.ones((4, 6, 30, 25), chunks=(1, 2, 8, 10))
    assert gpuconv.conv2d(x, np.ones((6, 1, 3, 5)), padding="same", padding_mode=mode, groups=6).chunks == x.chunks


def test_windows_that_tile_the_chunks_need_one_task_each():
    x = da.ones((32, 32), chunks=8)
    y = gpuconv.max_pool2d(x, 8)
    assert y.chunks == ((1,) * 4,) * 2
    assert len(dask.optimize(y)[0].dask) <= 2 * x.npartitions


def test_joining_channels_keeps_blocks_within_dasks_limit():
    x = da.ones((1, 16, 64, 64), chunks=(1, 1, 64, 64))
    with dask.config.set({"array.chunk-size": "64KiB"}):
        y = gpuconv.conv2d(x, np.ones((16, 16, 1, 1)))
    assert np.prod(y.chunksize) * 8 <= 64 << 10
    assert (y == 16).all().compute()


def test_nothing_is_computed_early_and_a_corner_reads_only_its_neighbours():
    read = []

    def load(block, block_id):
        read.append(block_id)
        return block

    x = da.ones((80, 80), chunks=8).map_blocks(load, meta=np.ones((0, 0)))
    y = gpuconv.conv2d(x, np.ones((3, 3)), padding=1)
    assert not read
    assert y[0, :2].compute().tolist() == [4, 6]
    assert sorted(read) == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_the_graph_is_linear_in_the_chunks_and_holds_the_weight_once():
    def graph_bytes(blocks, taps):
        y = gpuconv.conv1d(da.ones(blocks * 4096, chunks=4096), np.ones(taps), padding="same")
        tasks = dict(y.dask).values()
        return sum(len(pickle.dumps(task)) for task in tasks)

    assert graph_bytes(400, 3) < 4.4 * graph_bytes(100, 3)
    assert graph_bytes(100, 4001) - graph_bytes(100, 3) < 2 * 4001 * 8


def test_a_weight_changed_later_does_not_change_the_result():
    weight = np.ones(2)
    y = gpuconv.conv1d(da.arange(4, chunks=2), weight)
    weight[:] = 0
    assert y.compute().tolist() == [1, 3, 5]


def test_different_calls_on_one_array_keep_their_own_results():
    x = da.arange(6, chunks=3)
    found = dask.compute(gpuconv.conv1d(x, [1]), gpuconv.conv1d(x, [2]), gpuconv.avg_pool1d(x, 1, divisor_override=2))
    assert [y[-1] for y in found] == [5, 10, 2.5]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "complex64", ">f4", "bool"])
def test_dtypes(dtype):
    dtype = pytest.importorskip("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype
    x = np.arange(12).astype(dtype)
    found, expected = gpuconv.conv1d(da.from_array(x, 4), [1.0, 2]), gpuconv.conv1d(x, [1.0, 2])
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(found.compute(), expected, strict=True)


def test_an_empty_batch_and_a_lazy_weight():
    weight = np.arange(12.0).reshape(3, 2, 2)
    assert_equal(gpuconv.conv(da.ones((0, 2, 8), chunks=4), weight), np.ones((0, 3, 7)))
    assert_equal(gpuconv.conv(np.ones((1, 2, 8)), da.from_array(weight, 1)), gpuconv.conv(np.ones((1, 2, 8)), weight))


def test_the_backend_is_the_one_chosen_when_the_graph_was_built(gpu):
    x = da.arange(12.0, chunks=4)
    with gpuconv.use_backend("gpu"):
        on_gpu, on_cpu = gpuconv.max_pool1d(x, 3, 1), gpuconv.max_pool1d(x, 3, 1, backend="cpu")
        assert_equal(on_cpu, np.arange(2.0, 12))
    assert not gpu.launched
    assert_equal(on_gpu, np.arange(2.0, 12))
    assert len(gpu.launched) == 3


@pytest.mark.gpu
def test_cupy_chunks_stay_on_the_gpu():
    import cupy

    x, weight = np.arange(144.0).reshape(12, 12), np.arange(9.0).reshape(3, 3)
    options = {"padding": 1, "padding_mode": ["circular", "reflect"]}
    y = gpuconv.conv2d(da.from_array(cupy.asarray(x), 5, asarray=False), weight, **options).compute()
    np.testing.assert_array_equal(y.get(), gpuconv.conv2d(x, weight, **options))


def test_explain_names_the_blocks_and_what_runs_on_one():
    text = gpuconv.explain(gpuconv.conv2d, da.ones((64, 64), chunks=16), np.ones((3, 5)), padding="same")
    assert "16 Dask blocks of at most (18, 20) cells" in text
    assert "[(1, 1), (2, 2)]" in text
    assert "backend cpu" in text


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: gpuconv.max_pool1d(x, 2, out=np.ones(4)), TypeError, "out cannot be used with Dask"),
        (lambda x: gpuconv.max_pool1d(x, 2, return_indices=True), ValueError, "return_indices"),
        (lambda x: gpuconv.max_pool1d(x[x > 0], 2), ValueError, r"x\.compute_chunk_sizes\(\)"),
        (lambda x: gpuconv.adaptive_avg_pool1d(x, 2), TypeError, "adaptive_avg_pool1d does not take Dask"),
        (lambda x: gpuconv.conv_transpose1d(x, [1]), TypeError, "conv_transpose1d does not take Dask"),
        (lambda x: gpuconv.max_pool1d(da.ma.masked_less(x, 0), 2), TypeError, "masked"),
        (lambda x: gpuconv.max_pool1d(x.astype(object), 2), TypeError, "x has dtype object"),
        (lambda x: gpuconv.max_pool1d(x, 9), ValueError, "smaller kernel"),
    ],
)
def test_refusals_come_before_any_work(call, error, message):
    with pytest.raises(error, match=message):
        call(da.ones(8, chunks=4))


@pytest.mark.parametrize(
    ("shape", "weight", "options"),
    [
        ((2_000_000, 1, 16), (1, 1, 1001), {"padding": "full"}),
        ((100_000, 1, 4, 4), (4, 1, 31, 31), {"padding": "full"}),
        ((500_000, 1, 4, 4), (512, 1, 1, 1), {"stride": 64}),
    ],
)
def test_padding_and_long_strides_count_toward_a_results_chunks(shape, weight, options):
    y = gpuconv.conv(da.zeros(shape, dtype="f4"), np.ones(weight, "f4"), **options)
    assert np.prod(y.chunksize) * y.itemsize <= 128 << 20
