"""`algorithm="fft"` through the public functions, on both backends, against the default algorithm on NumPy."""

from functools import partial

import dask.array as da
import ml_dtypes
import numpy as np
import pytest
import scipy.signal
import torch

import gpuconv as g
import gpuconv.torch
from gpuconv.cpu import arena
from tests.cpu.test_limits import ones, scratch_of
from tests.support.targets import Host

SWEEP = pytest.mark.sweep


def normal(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    parts = [rng.standard_normal((2, *shape)) for shape in shapes]
    return [(re + 1j * im if np.dtype(dtype).kind == "c" else re).astype(dtype) for re, im in parts]


def check(target, function, *args, tolerance=2e-6, **options):
    expected = function(*args, backend="cpu", **options)
    found = target.call(function, *args, algorithm="fft", **options)
    assert found.dtype == expected.dtype
    found, expected = (array.astype(complex if array.dtype.kind == "c" else float) for array in (found, expected))
    np.testing.assert_allclose(found, expected, 0, tolerance * abs(expected[np.isfinite(expected)]).max(initial=0))


def check_every_pass(target, x, w, **options):
    (y,) = normal(g.conv(x, w, **options).shape, dtype=x.dtype)
    options["tolerance"] = {2: 2**-7, 4: 2e-6, 8: 4e-15}[x.real.itemsize]
    check(target, g.conv, x, w, **options)
    check(target, g.conv_backward_input, y, w, x.shape, **options)
    check(target, g.conv_backward_weight, y, x, w.shape, **options)


@pytest.mark.parametrize(
    "dtype", [np.float32, *[pytest.param(t, marks=SWEEP) for t in ("f2", ml_dtypes.bfloat16, "f8", "c8", "c16")]]
)
def test_every_pass(target, dtype):
    x, w = normal((2, 4, 9, 11), (6, 2, 3, 4), dtype=dtype)
    check_every_pass(target, x, w, stride=(1, 2), padding=3, dilation=(2, 1), groups=2, padding_mode="reflect")


@SWEEP
@pytest.mark.parametrize("mode", ["zeros", "symmetric", "replicate", "circular"])
def test_padding_wider_than_the_input(target, mode):
    check_every_pass(target, *normal((1, 2, 3, 4), (2, 2, 5, 6)), padding=9, padding_mode=mode)


@SWEEP
def test_a_signal_in_a_run_of_tiles(target, monkeypatch):
    monkeypatch.setattr(g.fft.tiling, "TILE_BYTES", 1 << 12)
    check_every_pass(target, *normal((1, 1, 1777), (1, 1, 33)), padding="same")


@pytest.mark.parametrize("activation", ["relu", *[pytest.param(a, marks=SWEEP) for a in ("relu6", "gelu", "silu")]])
def test_a_fused_transposed_convolution(target, activation):
    x, w, bias, residual = normal((2, 2, 5, 4), (2, 3, 2, 4), (3,), (2, 3, 15, 13))
    residual[0, 0, 0, :3] = np.nan, np.inf, -np.inf
    check(target, g.conv_transpose, x, w, bias, 3, 0, (1, 0), activation=activation, residual=residual)


@pytest.mark.parametrize("padding", ["valid", pytest.param("full", marks=SWEEP)])
def test_non_finite_values_in_either_operand(target, padding):
    x, w = normal((2, 1, 12, 13), (3, 1, 3, 4))
    x[0, 0, 2, 2], x[0, 0, 8, 3], x[0, 0, 9, 5], w[0, 0, 1, 1] = np.nan, np.inf, -np.inf, 0
    w[2, 0, 0, 0] = np.inf if padding == "valid" else 1
    check(target, g.conv, x, w, padding=padding)
    check(target, g.conv_backward_weight, x[..., 3:, :4], np.tile(x, 2), (1, 1, 4, 23))


@pytest.mark.parametrize("share", [0.002, 0.03, 0.6])
@pytest.mark.parametrize("least", [-3, 0, 1])
def test_many_infinities_keep_their_signs(share, least):
    """From those that reach few results to those that reach all, by kernels with both signs, zeros, or neither."""
    rng = np.random.default_rng(0)
    x, w = rng.integers(-3, 4, (1, 2, 90, 80)).astype("f4"), rng.integers(least, 60, (2, 2, 5, 4)).astype("f4")
    x[rng.random(x.shape) < share] = np.inf
    x[:, :, 45:] *= -1
    check(Host(), g.conv, x, w, padding=2)


@pytest.mark.parametrize("count", [3000, pytest.param(1 << 17, marks=SWEEP), pytest.param(500_000, marks=SWEEP)])
def test_one_term_of_the_other_sign_is_found_among_very_many(count):
    x, w = np.ones((1, 1, 600_020), "f4"), -np.ones((1, 1, 600_000), "f4")
    x[0, 0, 100 : 100 + count], w[0, 0, 90] = np.inf, 1
    found = g.conv(x, w, algorithm="fft")[0, 0]
    np.testing.assert_array_equal(found, [-np.inf] * 10 + [np.nan] * 11)


def test_the_peak_of_a_long_line_is_found_wherever_it_is(target):
    x = np.ones((3, 1, 2500), np.float32)
    x[0, 0, 0] = x[1, 0, 1300] = x[2, 0, -1] = 3e38
    check(target, g.conv, x, np.float32([[[0.25, -0.25, 0.5]]]))


def test_a_small_input_keeps_its_nan_out_of_a_large_kernels_padding():
    x, w = normal((2, 1, 4, 5), (3, 1, 200, 150))
    x[1, 0, 1, 2], x[0, 0, 0, 0] = np.nan, np.inf
    found = g.conv(x, w, np.ones(3), padding="full", algorithm="fft")
    expected = g.conv(np.nan_to_num(x, posinf=0), w, np.ones(3), padding="full")
    finite = np.ones(found.shape, bool)
    finite[1, :, 1:201, 2:152] = finite[0, :, :200, :150] = False
    np.testing.assert_array_equal(np.isfinite(found), finite)
    np.testing.assert_allclose(found[finite], expected[finite], atol=2e-5)


def test_extreme_values_neither_overflow_nor_reach_other_images(target):
    x, w = normal((3, 1, 12, 13), (1, 1, 3, 4))
    scales = np.array([2.0**125, 1, 2.0**-100], np.float32).reshape(3, 1, 1, 1)
    found = target.call(g.conv, x * scales, w / 64, algorithm="fft")
    np.testing.assert_allclose(found / scales, g.conv(x, w / 64), atol=2e-7)


@pytest.mark.parametrize(("of_x", "of_w"), [((5, 6), (3, 4)), ((2, 3), (40, 50))])
def test_each_image_group_and_filter_has_its_own_scale(target, of_x, of_w):
    x, w = normal((3, 2, *of_x), (4, 1, *of_w))
    for_x = np.float32(2.0 ** np.array([[60, 0], [-50, 40], [0, -45]]))[..., None, None]
    for_w = np.float32(2.0 ** np.array([50, -40, 0, -55]))[:, None, None]
    found = target.call(g.conv, x * for_x, w * for_w[:, None], padding="full", groups=2, algorithm="fft")
    np.testing.assert_allclose(found / for_x.repeat(2, 1) / for_w, g.conv(x, w, padding="full", groups=2), atol=1e-5)


@pytest.mark.parametrize(("dtype", "bound"), [("f4", 5e-7), ("c8", 5e-7), ("f8", 2e-15)])
@pytest.mark.parametrize(
    ("x_shape", "w_shape"),
    [((1, 1, 150, 160), (1, 1, 63, 63)), ((1, 300, 1, 90), (2, 300, 1, 31)), ((1, 1, 60, 60, 44), (1, 1, 5, 5, 5))],
)
def test_the_documented_error(dtype, bound, x_shape, w_shape):
    """Integers, whose sums the default algorithm gets exactly in double precision."""
    x, w = (np.round(100 * array) for array in normal(x_shape, w_shape, dtype=dtype))
    exact = g.conv(x.astype(np.result_type(x, "f8")), w)
    assert np.linalg.norm(g.conv(x, w, algorithm="fft") - exact) < bound * np.linalg.norm(exact)


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_numpys_public_transforms_serve_if_its_ufuncs_are_gone(monkeypatch, dtype):
    x, w = normal((1, 1, 21, 23), (1, 1, 5, 4), dtype=dtype)
    expected = g.conv(x, w, algorithm="fft")
    monkeypatch.setattr(g.fft.lines, "_UFUNCS", None)
    monkeypatch.setattr(g.fft.lines, "_transform", g.fft.lines._transform.__wrapped__)
    arena.current.arena.recordings.clear()
    np.testing.assert_array_equal(g.conv(x, w, algorithm="fft"), expected)


def test_integers_lists_out_and_an_empty_batch():
    out = np.empty((2, 4))[:, ::2][0]
    assert g.conv1d([1, 2, 4], [1, 10], algorithm="fft", out=out) is out
    np.testing.assert_allclose(out, [21, 42])
    assert g.conv(np.ones((0, 1, 5)), np.ones((1, 1, 2)), algorithm="fft").shape == (0, 1, 4)
    assert not g.conv_backward_weight(np.ones((0, 1, 4)), np.ones((0, 1, 5)), (1, 1, 2), algorithm="fft").any()


@pytest.mark.parametrize("mode", ["zeros", "replicate", "circular"])
def test_padding_that_is_never_read(mode):
    far = 10**11
    check_every_pass(Host(), *normal((1, 1, 4), (1, 1, 3)), padding=far, dilation=far, padding_mode=mode)


def test_explain_names_it_and_auto_never_picks_it(target):
    explain = partial(target.call, partial(g.explain, g.conv), *normal((1, 1, 300, 300), (1, 1, 127, 127)))
    library = "cupy" if target.name == "gpu" else "numpy"
    assert explain(algorithm="fft").endswith(f"algorithm fft, in tiles on {library}.fft")
    assert "fft" not in explain()


def test_the_gpu_uses_cupys_transforms_and_refuses_capture(gpu, transforms):
    x, w = map(gpu.put, normal((2, 1, 12, 13), (3, 1, 3, 4)))
    g.conv(x, w, algorithm="fft")
    assert set(transforms) == {"rfftn", "irfftn"}
    with pytest.raises(ValueError, match="CUDA graph cannot capture"):
        gpu.captured(lambda: g.conv(x, w, algorithm="fft"))


@pytest.mark.real_gpu("cuFFT")
@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
def test_large_kernels_on_cufft(gpu, dtype):
    x, w = normal((1, 1, 2500, 2100), (1, 1, 127, 127), dtype=dtype)
    found = gpu.call(g.conv, x, np.flip(w), padding="same", algorithm="fft")[0, 0]
    exact = scipy.signal.fftconvolve(*[a[0, 0].astype(np.result_type(a, "f8")) for a in (x, w)], "same")
    assert np.linalg.norm(found - exact) < (4e-15 if dtype == "f8" else 2e-6) * np.linalg.norm(exact)


def test_dask_and_torch_pass_it_on(monkeypatch):
    passes, convolve = [], g.fft.convolve
    g.fft.on_host.cache_clear()
    monkeypatch.setattr(g.fft.passes, "convolve", lambda *args: (passes.append(args[1].direction), convolve(*args)))
    x, w = normal((1, 1, 41, 43), (2, 1, 7, 7))
    lazy = g.conv(da.from_array(x, (1, 1, 20, 43)), w, padding=3, algorithm="fft")
    np.testing.assert_allclose(lazy.compute(scheduler="sync"), g.conv(x, w, padding=3), atol=2e-5)
    assert set(passes) == {"forward"}

    def gradients(conv2d):
        tensors = [torch.tensor(array, requires_grad=True) for array in (x, w)]
        return torch.autograd.grad(conv2d(*tensors).sin().sum(), tensors)

    found = gradients(partial(gpuconv.torch.conv2d, algorithm="fft"))
    torch.testing.assert_close(found, gradients(torch.nn.functional.conv2d), atol=1e-3, rtol=0)
    assert set(passes) == {"forward", "backward_input", "backward_weight"}


def holed(*shape, dtype, values=(np.nan, np.inf)):
    array = np.ones(shape, dtype)
    array.flat[[0, 5]] = values
    return array


LARGE = {
    "image": lambda: partial(g.conv, ones(1, 1, 3000, 3000), ones(1, 1, 31, 31)),
    "kernel": lambda: partial(g.conv, ones(1, 1, 2600, 2600, dtype=float), ones(1, 1, 1500, 1500, dtype=float)),
    "non-finite": lambda: partial(g.conv, holed(1, 1, 2300, 2300, dtype="f2"), holed(1, 1, 1000, 1000, dtype="f2")),
    "whole tile": lambda: partial(
        g.conv, holed(1, 1, 1350, 1350, dtype="f4"), holed(1, 1, 700, 700, dtype="f8"), padding=9
    ),
    "largest tile": lambda: partial(g.conv, *[ones(1, 1, 1024, 1024, dtype=float)] * 2, padding="full"),
    "largest tiles, summed": lambda: partial(g.conv, *[ones(1, 2, 1_600_000, dtype=float)] * 2, padding="full"),
    "infinities": lambda: partial(
        g.conv, np.full((1, 1, 700, 700), np.inf, "f4"), -ones(1, 1, 1250, 100), padding="full", dilation=(1, 12)
    ),
    "NaNs": lambda: partial(g.conv, *[holed(1, 1, 960, 960, dtype="f4", values=np.nan)] * 2, padding="full"),
    "channels": lambda: partial(g.conv, ones(4, 300, 100, 100), ones(8, 300, 9, 9)),
    "folded": lambda: partial(
        g.conv_backward_input,
        ones(1, 1, 2000, 2000),
        ones(1, 1, 901, 901),
        (1, 1, 2000, 2000),
        1,
        450,
        padding_mode="reflect",
    ),
    "weight gradient": lambda: partial(g.conv_backward_weight, *[ones(1, 1, 3000, 3000)] * 2, (1, 1, 99, 99), 1, 49),
}


@pytest.mark.parametrize("name", ["image", *[pytest.param(name, marks=SWEEP) for name in list(LARGE)[1:]]])
def test_scratch_is_within_what_is_promised(name):
    assert scratch_of(partial(LARGE[name](), algorithm="fft"))[1] < 128
