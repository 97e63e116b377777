"""`gpuconv.signal` beside SciPy on seeded random calls, and what it promises beyond SciPy."""

import inspect

import numpy as np
import pytest

import gpuconv
from gpuconv import signal
from gpuconv.cpu import blocks
from gpuconv.cpu.conv import polyphase
from gpuconv.gpu.runtime import gpu_status
from gpuconv.signal import lowpass, resampling
from gpuconv.signal.extension import MODES
from tests.cpu.conftest import eager_threads, patch  # noqa: F401
from tests.cpu.problems import pick
from tests.cpu.test_replay import replays  # noqa: F401
from tests.support.targets import Host
from tests.support.transforms import transforms  # noqa: F401

theirs = pytest.importorskip("scipy.signal")

INTEGERS = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]
DTYPES = ["u1", "i2", "i4", "i8", "f4", "f4", "f8", "f8", "c8", "c16"]


def draw(rng, shape, dtype, most=9):
    """Small integers, in one of several kinds of view."""
    values = rng.integers(0 if np.dtype(dtype).kind == "u" else -most, most, (2, *shape), endpoint=True)
    array = (values[0] + 1j * values[1] if np.dtype(dtype).kind == "c" else values[0]).astype(dtype)
    views = [
        lambda: array,
        lambda: array.copy("F"),
        lambda: np.flip(np.flip(array).copy()),
        lambda: np.repeat(array, 2, -1)[..., ::2],
        lambda: np.frombuffer(b"\0" + array.tobytes(), dtype, offset=1).reshape(shape),
    ]
    return views[rng.integers(len(views))]()


def compare(target, name, *args, **kwargs):
    try:
        expected = getattr(theirs, name)(*args, **kwargs)
    except ValueError:
        with pytest.raises(ValueError):
            target.call(getattr(signal, name), *args, **kwargs)
        return
    found = target.call(getattr(signal, name), *args, **kwargs)
    note = f"{name} {[(arg.shape, arg.dtype) if hasattr(arg, 'shape') else arg for arg in args]} {kwargs}"
    assert (found.shape, found.dtype, found.flags.c_contiguous) == (expected.shape, expected.dtype, True), note
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected, note)
        return
    # SciPy transforms a single-precision operand in single precision, whatever the result's type.
    single = any(getattr(arg, "dtype", None) in ("f4", "c8") for arg in (*args, expected))
    tolerance = (1e-5 if single else 1e-13) * max(abs(expected).max(initial=0), 100)
    np.testing.assert_allclose(found, expected, 0, tolerance, err_msg=note)


def random_convolution(target, rng):
    name = pick(rng, ["convolve", "correlate", "convolve2d", "correlate2d", "fftconvolve", "oaconvolve"])
    rank, options = 2 if "2d" in name else rng.integers(1, 5), {"mode": pick(rng, ["full", "same", "valid"])}
    first, second = (rng.choice([1, 1, 2, 3, 4, 5, 8, 11], rank) for _ in range(2))
    if "2d" in name:
        options |= {"boundary": pick(rng, ["fill", "wrap", "symm"]), "fillvalue": pick(rng, [0, 3])}
    elif name in ("convolve", "correlate"):
        options["method"] = pick(rng, ["auto", "direct", "fft"])
    elif rng.random() < 0.7:
        options["axes"] = axes = rng.permutation(rank)[: rng.integers(rank) + 1].tolist()
        second = [k if i in axes or 1 in (n, k) else n for i, (n, k) in enumerate(zip(first, second))]
    dtype = pick(rng, DTYPES)
    # SciPy's direct sums in N-D take the type of in1, or else fail.
    other = dtype if name in ("convolve", "correlate") and rank > 1 else pick(rng, DTYPES)
    compare(target, name, draw(rng, first, dtype), draw(rng, second, other), **options)


def random_resampling(target, rng):
    shape = rng.choice([1, 2, 3, 9, 17], rng.integers(1, 4))
    axis, (up, down) = rng.integers(-len(shape), len(shape)), rng.choice([1, 1, 2, 3, 4, 6, 7, 33, 50], 2)
    shape[axis] = pick(rng, [2, 3, 10, 70, 400])
    x, h = draw(rng, shape, pick(rng, DTYPES[1:])), draw(rng, [pick(rng, [1, 2, 5, 24, 151])], pick(rng, DTYPES[3:]))
    mode = pick(rng, ["constant"] * 4 + list(MODES))
    cval = {"cval": pick(rng, [0, 2.5])} if mode == "constant" else {}
    if rng.random() < 0.5:
        compare(target, "upfirdn", h, x, up, down, axis, mode, **cval)
    else:
        padtype = mode if cval else pick(rng, [mode, mode, "mean", "median", "minimum", "maximum"])
        compare(target, "resample_poly", x, up, down, axis, pick(rng, [h, ("kaiser", 5.0)]), padtype, **cval)


@pytest.mark.parametrize("check", [random_convolution, random_resampling])
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(1, 4))])
def test_random_calls(check, seed):
    rng = np.random.default_rng(seed)
    for _ in range(150):
        check(Host(), rng)


@pytest.mark.sweep
@pytest.mark.parametrize("check", [random_convolution, random_resampling])
def test_random_calls_on_the_gpu(gpu, check):
    rng = np.random.default_rng(4)
    for _ in range(4):
        check(gpu, rng)


def test_resampling_in_small_blocks(patch):  # noqa: F811
    patch(blocks, "CACHE_BYTES", 1 << 11)
    patch(blocks, "MAX_BYTES", 1 << 12)
    patch(polyphase, "_MOST_WEIGHTS", 200)
    patch(polyphase, "_LONG_LINE", 1)
    patch(resampling, "_PIECE", 300)
    rng = np.random.default_rng(5)
    for _ in range(60):
        random_resampling(Host(), rng)


@pytest.mark.usefixtures("eager_threads")
def test_on_several_threads():
    rng = np.random.default_rng(6)
    for check in [random_convolution, random_resampling] * 40:
        check(Host(), rng)


def test_repeated_calls_are_replayed_rightly(replays):  # noqa: F811
    rng = np.random.default_rng(7)
    for check in [random_convolution, random_resampling] * 60:
        check(Host(), rng)
    assert len(replays) > 40


def test_the_signatures_are_scipys():
    for name in signal.__all__:
        ours, scipys = (inspect.signature(getattr(module, name)).parameters.values() for module in (signal, theirs))
        assert [(p.name, p.default) for p in ours] == [(p.name, p.default) for p in scipys] + [("backend", None)]


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("method", ["direct", "fft"])
def test_integers_are_exact_over_their_whole_range(dtype, method):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    for shift in (0, limits.bits // 2, limits.bits - 2):
        x, h = (rng.integers(limits.min, limits.max, n, dtype, endpoint=True) for n in (500, 70))
        x[:80], h[:2] = limits.min or limits.max, (limits.min, limits.max)
        np.testing.assert_array_equal(
            signal.convolve(x, h >> shift, method=method), np.convolve(x, h >> shift), strict=True
        )
    compare(Host(), "convolve2d", x.reshape(20, 25), h.reshape(7, 10), "full", "fill", limits.max)


@pytest.mark.sweep
def test_wide_integers_are_exact_on_the_gpu(gpu):
    x, h = (np.random.default_rng(n).integers(-(2**63), 2**63, n) for n in (50, 7))
    np.testing.assert_array_equal(gpu.call(signal.convolve, x, h), np.convolve(x, h), strict=True)


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_bools_give_bools(method):
    x, h = np.random.default_rng(0).random((2, 300)) < 0.03
    np.testing.assert_array_equal(signal.convolve(x, h, method=method), np.convolve(x, h), strict=True)


@pytest.mark.parametrize("holes", [[np.nan], [np.nan, np.inf, -np.inf]])
@pytest.mark.parametrize(
    ("up", "down", "channels"), [(3, 2, 1), (37, 40, 1), pytest.param(2, 7, 9, marks=pytest.mark.sweep)]
)
def test_a_nan_reaches_only_its_windows(target, up, down, channels, holes):
    rng = np.random.default_rng(0)
    x, h = rng.integers(-9, 9, (300, channels)).astype("f4"), rng.integers(1, 9, 5 * up + 1).astype("f4")
    x.flat[rng.integers(x.size, size=3 * len(holes))] = holes * 3
    full = np.zeros(((len(x) - 1) * up + len(h), channels), "f4")
    with np.errstate(invalid="ignore"):
        for cell, row in enumerate(x):
            full[cell * up : cell * up + len(h)] += h[:, None] * row
    np.testing.assert_array_equal(target.call(signal.upfirdn, h, x, up, down, 0), full[::down], strict=True)


@pytest.mark.sweep
@pytest.mark.parametrize(("up", "down"), [(1, 3), (2, 1), (5, 3)])
def test_every_resampling_plan(gpu, up, down):
    rng = np.random.default_rng(0)
    x, h = (rng.integers(-9, 9, shape).astype("f4") for shape in ((2, 1, 900), 70 * up))
    expected = theirs.upfirdn(h, x, up, down)[..., 4:-3]
    call = (resampling.resample, x, h, up, down, 4 * down, expected.shape[2])
    best = gpu.candidates(*call)[0].label
    for plan, y in gpu.each_plan(*call, where=lambda plan: plan.label == best or "polyphase" in plan.label):
        np.testing.assert_array_equal(y, expected, plan.label)


@pytest.mark.parametrize("dtype", ["f2", "f4", "c8"])
def test_the_fft_takes_an_integer_operand_in_double_precision(dtype):
    mask, kernel = np.repeat(np.uint8([1, 0]), 100), np.random.default_rng(0).random(30).astype(dtype)
    for found in (signal.convolve(mask, kernel, method="fft"), signal.convolve(kernel, mask, method="fft")):
        assert found.dtype == dtype
        assert float(abs(found[129:]).max()) < 1e-13


def test_vast_rates_take_no_vast_memory():
    x, up = np.arange(1.0, 6), 10**11
    np.testing.assert_array_equal(signal.upfirdn([1, 10, 100], x, up, up + 1), [1, 20, 300, 0])
    np.testing.assert_array_equal(signal.upfirdn([1, 10, 100], x, 1, up), [1])


def test_the_windows_are_scipys():
    x, parameters = np.random.default_rng(0).standard_normal(40), {"kaiser": (8,), "gaussian": (9,), "tukey": (0.3,)}
    parameters |= {"general_gaussian": (1.5, 9), "general_hamming": (0.7,)}
    for names, function in lowpass._NAMED.items():
        for name in names.split("|") if function else ():
            compare(Host(), "resample_poly", x, 3, 2, 0, (name, *parameters.get(names.split("|")[0], ())))
    for window in (3, "tukey", ("tukey", 0), ("tukey", 2), "hann_symmetric", "kaiser", ("hann", 1), "nothing", None):
        compare(Host(), "resample_poly", x, 2, 3, 0, window)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: signal.resample_poly(x, 2, 3, window=("chebwin", 80)), NotImplementedError, "window=.*chebwin"),
        (lambda x: signal.convolve(x, x.astype(np.longdouble)), NotImplementedError, "in2 has dtype"),
        (lambda x: signal.convolve(*[np.ones((2,) * 7)] * 2), NotImplementedError, "7 axes"),
        (lambda x: signal.convolve(np.ma.masked_less(x, 1), x), TypeError, "in1 is masked"),
        (lambda x: signal.convolve(x, []), ValueError, "empty"),
        (lambda x: signal.convolve(x, x, backend="tpu"), ValueError, "backend"),
        (lambda x: signal.convolve2d([[1]], [[1, 2]], fillvalue=np.nan), ValueError, "fillvalue"),
        (lambda x: signal.convolve2d([x], [x], boundary="reflect"), ValueError, "boundary"),
        (lambda x: signal.upfirdn(x, x, axis=1), IndexError, "axis 1"),
        (lambda x: signal.upfirdn(x, x, mode="mean"), ValueError, "mode"),
        (lambda x: signal.upfirdn(x, x, cval=1j), TypeError, "cval"),
    ],
)
def test_errors_name_the_argument(call, error, words):
    with pytest.raises(error, match=words):
        call(np.arange(4.0))


def test_empty_arrays():
    compare(Host(), "upfirdn", np.ones(3), np.ones((0, 4)))
    compare(Host(), "upfirdn", np.ones(3), np.ones(0))
    compare(Host(), "resample_poly", np.ones((0, 2)), 2, 3)
    compare(Host(), "convolve2d", np.ones((0, 3)), np.ones((2, 2)))


def test_the_data_decides_where_the_result_is(gpu, cupy):
    x, h = np.arange(9, dtype="f4"), np.float32([1, 2, 3])
    on_gpu = {"backend": "gpu"}
    for found, kind in [
        (signal.convolve(cupy.array(x), h), cupy.ndarray),
        (signal.convolve(cupy.array(h), x), cupy.ndarray),
        (signal.convolve(cupy.array(x), cupy.array(h), backend="cpu"), cupy.ndarray),
        (signal.convolve(x, cupy.array(h)), np.ndarray),
        (signal.convolve(x.astype(">f4"), h, **on_gpu), np.ndarray),
        (signal.upfirdn(h, cupy.array(x)), cupy.ndarray),
    ]:
        assert type(found) is kind
        np.testing.assert_array_equal(gpu.get(found), np.convolve(x, h), strict=True)


def test_without_a_gpu_the_call_falls_back(monkeypatch):
    monkeypatch.setattr(gpu_status, "found", gpu_status.Status(None, "there is none"))
    with pytest.warns(gpuconv.FallbackWarning, match="there is none"):
        assert signal.convolve([1, 2], [1, 1], backend="gpu").tolist() == [1, 3, 2]
