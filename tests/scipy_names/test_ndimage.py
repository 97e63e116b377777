"""What `gpuconv.ndimage` promises beyond agreeing with SciPy on ordinary data."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from inspect import signature

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from gpuconv import ndimage
from gpuconv.ndimage import plan
from tests.scipy_names.filter_draws import MODES, assert_agrees, image

RNG = np.random.default_rng
BYTES = image(RNG(0), (9, 11), "u1")


def both(name, *args, **kwargs):
    return [getattr(module, name)(*args, **kwargs) for module in (ndimage, scipy.ndimage)]


@pytest.mark.parametrize("name", ndimage.__all__)
def test_signatures_are_scipys(name):
    def listed(module):
        parameters = signature(getattr(module, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters if each.kind is not each.VAR_KEYWORD]

    ours, theirs = listed(ndimage), listed(scipy.ndimage)
    assert ours[: len(theirs)] == theirs
    assert [each[0] for each in ours[len(theirs) :]] in (["backend"], ["truncate", "radius", "backend"])
    assert getattr(ndimage, name).__doc__


@pytest.mark.parametrize(
    "call",
    [
        "correlate(x, [1, 2])",
        "correlate(x, [[]])",
        "correlate(x, [[1]], mode='edge')",
        "correlate(x, [[1]], mode=['wrap', 'wrap'])",
        "correlate(x, [[1, 1]], origin=(0, 1))",
        "correlate(x, [[1j]], output=np.zeros(x.shape))",
        "correlate(x, [[1]], output=np.complex64)",
        "correlate(x, [[1]], output=np.zeros(3))",
        "correlate(x, [[1]], output=np.broadcast_to(0.0, x.shape))",
        "correlate1d(x, [1], axis=2)",
        "correlate1d(x, [[1]])",
        "correlate1d(x, [1], cval=1j)",
        "correlate1d(x, [1], cval='1')",
        "correlate1d(x, [1, 1, 1], origin=0.5)",
        "gaussian_filter(x, [1, 2, 3])",
        "gaussian_filter(x, 1, axes=(0, 0))",
        "gaussian_filter(x, 1, axes=2)",
        "gaussian_filter(x, 1, order=-1)",
        "gaussian_filter(x, 1, order=0.5)",
        "gaussian_filter(x, 1, radius=1.5)",
        "gaussian_filter(x, None)",
        "gaussian_filter(x.astype('f2'), 1)",
        "gaussian_filter(x.astype(object), 1)",
        "gaussian_filter1d(x, 0)",
        "gaussian_filter1d(x, -1)",
        "uniform_filter1d(x, 0)",
        "uniform_filter1d(x, 2.5)",
        "maximum_filter(x)",
        "maximum_filter(x * 1j, 3)",
        "maximum_filter(x, footprint=np.zeros((2, 2)))",
        "maximum_filter(x, footprint=np.ones(2))",
        "sobel(x, 2)",
    ],
)
def test_bad_input_gets_scipys_type_of_error(call):
    with pytest.raises(Exception) as theirs:
        eval(call, vars(scipy.ndimage) | {"np": np, "x": BYTES})
    with pytest.raises(theirs.type):
        eval(call, vars(ndimage) | {"np": np, "x": BYTES})


def test_a_mask_is_refused():
    masked = np.ma.masked_less(BYTES, 9)
    with pytest.raises(TypeError, match="input is masked"):
        ndimage.sobel(masked)
    with pytest.raises(TypeError, match="input is masked"):
        ndimage.sobel(da.from_array(masked, 4, asarray=False, meta=BYTES[:0])).compute()


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("shape", [(12, 20), (90, 70), (700, 300)])
@pytest.mark.parametrize(
    ("name", "argument", "window"),
    [("gaussian_filter", 1, 9), ("uniform_filter", 7, 7), ("maximum_filter", 3, 3), ("correlate", np.ones((3, 3)), 3)],
)
def test_a_nan_or_infinity_stays_in_its_windows(name, argument, window, shape, value):
    x = image(RNG(0), shape, "f4")
    clean, holes = getattr(ndimage, name)(x, argument, mode="wrap"), np.zeros(shape, bool)
    holes[0, 1] = holes[-5, 7] = True
    found = getattr(ndimage, name)(np.where(holes, np.float32(value), x), argument, mode="wrap")
    assert_allclose(found, np.where(scipy.ndimage.maximum_filter(holes, window, mode="wrap"), value, clean), atol=1e-3)
    assert_array_equal(getattr(ndimage, name)(x, argument, mode="wrap"), clean)  # none is left in the scratch


@pytest.mark.parametrize("order", [0, 1, 2])
def test_infinities_of_both_signs_meet_as_in_plain_arithmetic(order):
    x = image(RNG(0), (50, 90), "f4")
    x[10, 10], x[12, 15], x[40, 80], x[30, 3] = np.inf, -np.inf, -np.inf, np.nan
    assert_allclose(*both("gaussian_filter", x, 1, order), atol=1e-3)


@pytest.mark.parametrize("name", ["laplace", "sobel"])
def test_differences_spread_a_nan_as_scipys_do(name, target):
    x = image(RNG(0), (40, 9), "f4")
    x[20, 4] = np.nan
    assert_allclose(target.call(getattr(ndimage, name), x), getattr(scipy.ndimage, name)(x), atol=1e-3)


@pytest.mark.parametrize("cval", [np.nan, -np.inf, 1e30])
def test_any_fill(cval):
    x = image(RNG(0), (40, 50), "f4")
    assert_allclose(*both("gaussian_filter", x, 1, mode="constant", cval=cval), rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("cval", [-1, 2.5, 300])
@pytest.mark.parametrize("name", ["minimum_filter", "maximum_filter"])
def test_a_fill_that_the_image_cannot_hold(name, cval):
    assert_array_equal(*both(name, BYTES, 3, mode="constant", cval=cval), strict=True)


@pytest.mark.parametrize("output", ["u1", "i1", "u2", "i2", "u4", "i8"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4"])
def test_integer_weights_wrap_around_as_in_scipy(dtype, output):
    x = image(RNG(0), (5, 40, 6), dtype)
    assert_array_equal(*both("sobel", x, 1, output), strict=True)
    assert_array_equal(*both("correlate1d", x, [300, -299, 7], 1, output), strict=True)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_blur_leaves_a_flat_image_as_it_is(dtype):
    x = np.broadcast_to(np.linspace(0, np.iinfo(dtype).max, 64).astype(dtype)[:, None, None], (64, 8, 70))
    for sigma in (0.7, 1, 2.5, 6):
        assert_array_equal(ndimage.gaussian_filter(x, sigma, axes=(1, 2)), x)


def test_booleans():
    x = BYTES > 200
    assert_array_equal(*both("maximum_filter", x, 3), strict=True)
    assert_array_equal(*both("correlate", x, np.ones((3, 3)), output=int), strict=True)
    assert_array_equal(*both("uniform_filter", ~x, 2), strict=True)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1, 1), (2,) * 9])
def test_odd_shapes(shape):
    x = image(RNG(0), shape, "f8")
    for name, *arguments in [("gaussian_filter", 1), ("minimum_filter", 2), ("laplace",), ("uniform_filter", 3)]:
        assert_allclose(*both(name, x, *arguments, mode="constant", cval=1), strict=True)
    assert_allclose(*both("correlate", x, np.full((1,) * len(shape), 2)), strict=True)


@pytest.mark.parametrize("mode", MODES)
def test_long_windows_and_large_kernels(mode):
    x = image(RNG(0), (150, 400), "f4")
    for name, argument in [("gaussian_filter", 40), ("uniform_filter", 301), ("minimum_filter", (500, 77))]:
        assert_agrees(*both(name, x, argument, mode=mode), x, 0)
    assert_agrees(*both("convolve", x[:30, :40], RNG(0).random((12, 13)) / 99, mode=mode, cval=3), x, 0)
    assert_agrees(*both("gaussian_filter1d", x[0], 200, mode=mode), x, 0)


@pytest.mark.parametrize("size", [65, 72, 139])
@pytest.mark.parametrize("value", [np.nan, 1e15])
def test_a_long_mean_keeps_no_trace_of_a_cell_outside_its_window(size, value):
    x, holes = image(RNG(0), (900, 300), "f4"), np.zeros((900, 300), bool)
    holes[3, 5] = holes[450, 200] = True
    found = ndimage.uniform_filter1d(np.where(holes, np.float32(value), x), size, 0, origin=9)
    reached = scipy.ndimage.maximum_filter1d(holes, size, 0, origin=9)
    assert not (found[reached] < 1e12).any()
    assert_agrees(found[~reached], scipy.ndimage.uniform_filter1d(x, size, 0, origin=9)[~reached], x, 0)


@pytest.mark.parametrize("name", ["sobel", "laplace"])
def test_the_output_may_overlap_the_input(name, target):
    memory = image(RNG(0), (41, 9), "f4")
    expected = getattr(ndimage, name)(memory[1:])
    target.call(lambda x, out, backend: getattr(ndimage, name)(x, output=out), memory[1:], out=memory[:-1])
    assert_allclose(memory[:-1], expected, atol=1e-3)


@pytest.mark.parametrize("dtype", ["f8", "u8", "i2"])
@pytest.mark.parametrize(("name", "argument"), [("gaussian_filter", 1), ("maximum_filter", 3), ("uniform_filter", 1)])
def test_the_output_may_be_any_view(name, argument, dtype):
    output = np.zeros((11, 18), np.dtype(dtype).newbyteorder())[:, ::2].T
    assert getattr(ndimage, name)(BYTES, argument, output=output, mode="constant", cval=2.5) is output
    expected = getattr(scipy.ndimage, name)(BYTES, argument, output=dtype, mode="constant", cval=2.5)
    assert_agrees(output.astype(dtype), expected, BYTES, 2 * (name == "gaussian_filter"))


@pytest.mark.parametrize("order", "CF")
def test_changed_weights_are_noticed(order, target):
    x, weights = target.put(BYTES), target.put(np.zeros((2, 3), order=order))
    assert not target.get(ndimage.convolve(x, weights)).any()
    weights[1, 1] = 1
    assert_array_equal(target.get(ndimage.convolve(x, weights)), BYTES)


def test_callers_threads_share_nothing():
    images = [image(RNG(seed), (150, 150), "f4") for seed in range(4)] * 25
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(ndimage.sobel, images))
    assert all(np.array_equal(y, ndimage.sobel(x)) for x, y in zip(images, found))


def test_a_large_image_has_the_same_bits_on_two_threads_and_needs_no_second_array():
    x = RNG(0).random((2000, 1500), np.float32)
    expected = ndimage.gaussian_gradient_magnitude(x, 1)
    tracemalloc.start()
    with threadpool_limits(2):
        ndimage.gaussian_gradient_magnitude(x, 1, found := np.empty_like(x))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(found, expected)
    assert peak < 1.5 * x.nbytes
    assert_agrees(found[:40], scipy.ndimage.gaussian_gradient_magnitude(x[:50], 1)[:40], x, 0)


@pytest.mark.sweep
def test_long_windows_need_no_second_array():
    x, y = np.ones((2, 200, 300, 300), np.float32)
    tracemalloc.start()
    ndimage.uniform_filter(x, 71, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (y == 1).all()
    assert peak < x.nbytes * 3 / 4  # the arena alone is nearly half


@pytest.fixture
def little_room(monkeypatch):
    monkeypatch.setattr(plan, "_HOST_ROOM", 5000)
    monkeypatch.setattr(plan, "_GPU_ROOM", 2000)
    monkeypatch.setattr(plan.Plan, "_fused", None)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(60, 17), (3, 450), (10, 19, 12)])
def test_slabs_give_the_whole_result(shape, mode, little_room):
    x, options = image(RNG(0), shape, "f4"), {"mode": [mode, "wrap", "mirror"][: len(shape)], "cval": 2.5}
    for name, *arguments in [("laplace",), ("gaussian_laplace", 0.5), ("gaussian_gradient_magnitude", 0.5)]:
        assert_agrees(*both(name, x, *arguments, **options), x, 0)
    assert_array_equal(*both("minimum_filter", x, 4, output="i2", origin=-2, **options), strict=True)


@pytest.mark.sweep
@pytest.mark.parametrize("mode", ["wrap", "nearest", "constant"])
def test_slabs_on_the_gpu(mode, gpu, little_room):
    x = image(RNG(0), (30, 20), "f4")
    for name, *arguments in [("laplace",), ("gaussian_gradient_magnitude", 1)]:
        found = gpu.call(getattr(ndimage, name), x, *arguments, mode=mode)
        assert_agrees(found, getattr(scipy.ndimage, name)(x, *arguments, mode=mode), x, 0)


@pytest.mark.sweep
@pytest.mark.parametrize(("name", "argument"), [("gaussian_laplace", 0.3), ("maximum_filter", 2)])
def test_a_fill_needs_no_second_array(name, argument):
    x, y = np.zeros((2, 8000, 9000), np.int16)
    tracemalloc.start()
    getattr(ndimage, name)(x, argument, output=y, mode="constant", cval=0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not y[2:-2, 2:-2].any()
    assert peak < 128 << 20 < y.nbytes


def test_dask_stays_lazy_and_keeps_its_chunks():
    def never(block):
        raise AssertionError

    x = da.zeros((40, 60), chunks=20, dtype="u1")
    lazy = ndimage.gaussian_filter(x.map_blocks(never, meta=x._meta), 1, output="f4", mode=["wrap", "mirror"])
    assert (lazy.chunks, lazy.dtype) == (x.chunks, "f4")
    assert not pickle.loads(pickle.dumps(ndimage.sobel(x))).compute().any()
    with pytest.raises(NotImplementedError, match="output"):
        ndimage.sobel(x, output=np.empty(x.shape))


def test_the_result_is_on_the_inputs_side(gpu):
    x, weights = image(RNG(0), (6, 20), "f4"), np.array([1.0, 2, 3])
    expected = scipy.ndimage.correlate1d(x, weights)
    for moves_x, moves_weights, backend in [(0, 0, "gpu"), (1, 0, "auto"), (1, 1, "cpu"), (0, 1, "auto")]:
        gpu.launched.clear()
        arrays = [gpu.put(array) if moves else array for array, moves in ((x, moves_x), (weights, moves_weights))]
        found = ndimage.correlate1d(*arrays, backend=backend)
        assert type(found) is type(arrays[0])
        assert bool(gpu.launched) == (backend == "gpu" or (backend == "auto" and moves_x))
        assert_allclose(gpu.get(found), expected, atol=1e-3)
    with pytest.raises(TypeError, match="output must be where"):
        ndimage.sobel(x, output=gpu.put(x))


@pytest.mark.sweep
def test_a_colour_photograph_on_the_gpu(gpu):
    x, weights = image(RNG(0), (9, 20, 3), "u1"), RNG(0).random((3, 2), np.float32) / 6
    options = {"mode": ["wrap", "constant"], "cval": 9, "axes": (0, 1)}
    assert_array_equal(gpu.call(ndimage.laplace, x, **options), scipy.ndimage.laplace(x, **options), strict=True)
    expected = scipy.ndimage.convolve(x, weights, axes=(0, 1))
    assert_agrees(gpu.call(ndimage.convolve, x, weights, axes=(0, 1)), expected, x, 1)


def test_a_graph_captures_a_filter(gpu):
    x = image(RNG(0), (6, 20), "f4")
    on_gpu = gpu.put(x)
    ndimage.gaussian_filter(on_gpu, 1)
    found = gpu.captured(lambda: ndimage.gaussian_filter(on_gpu, 1))
    assert_allclose(gpu.get(found), scipy.ndimage.gaussian_filter(x, 1), atol=1e-3)


@pytest.mark.sweep
def test_dask_blocks_on_the_gpu(gpu):
    x = image(RNG(0), (12, 20), "f4")
    lazy = ndimage.maximum_filter(da.from_array(gpu.put(x), (6, 20), asarray=False), 3, mode="wrap")
    assert_array_equal(gpu.get(lazy.compute(scheduler="sync")), scipy.ndimage.maximum_filter(x, 3, mode="wrap"))


@pytest.mark.parametrize(("name", "size"), [("gaussian_filter", 0), ("uniform_filter", 1), ("maximum_filter", 1)])
def test_a_filter_with_no_pass_converts_to_bool_as_numpy_does(name, size):
    assert_array_equal(*both(name, np.array([[0.5, 0, 256], [-1, 0.25, 3]]), size, output=bool), strict=True)
