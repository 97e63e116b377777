"""The public names, their signatures, and what a rank suffix allows."""

import pickle
import pydoc
import re
import subprocess
import sys
from inspect import signature
from pathlib import Path

import numpy as np
import pytest

import gpuconv
from tests.api.common import as_tuple, bare_signature

STEPS = "stride=1 padding=0 dilation=1"
GRADIENT = f"{STEPS} groups=1 * padding_mode='zeros' precision='full' algorithm='auto'"
FUSED = "activation=None residual=None precision='full' algorithm='auto'"
MAXIMUM = "kernel_size stride=None padding=0 dilation=1 ceil_mode=False"
AVERAGE = "kernel_size stride=None padding=0 ceil_mode=False count_include_pad=True divisor_override=None * dilation=1"
WITH_SUFFIXES = {
    "conv": f"x weight bias=None {STEPS} groups=1 * padding_mode='zeros' {FUSED}",
    "conv_transpose": f"x weight bias=None stride=1 padding=0 output_padding=0 groups=1 dilation=1 * {FUSED}",
    "max_pool": f"x {MAXIMUM} return_indices=False *",
    "avg_pool": f"x {AVERAGE}",
    "adaptive_max_pool": "x output_size return_indices=False *",
    "adaptive_avg_pool": "x output_size *",
    "max_unpool": "x indices kernel_size stride=None padding=0 output_size=None *",
}
SIGNATURES = {
    **{name + suffix: text for name, text in WITH_SUFFIXES.items() for suffix in ("", "1d", "2d", "3d")},
    "conv_backward_input": f"grad weight input_shape {GRADIENT}",
    "conv_backward_weight": f"grad x weight_shape {GRADIENT}",
    "max_pool_backward": f"grad x {MAXIMUM} *",
    "avg_pool_backward": f"grad input_shape {AVERAGE}",
    "adaptive_max_pool_backward": "grad x *",
    "adaptive_avg_pool_backward": "grad input_shape *",
    "im2col": f"x kernel_size {STEPS} *",
    "col2im": f"columns input_shape kernel_size {STEPS} *",
}


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures_never_change(name):
    function = getattr(gpuconv, name)
    wanted = f"{SIGNATURES[name]} channels_last=None out=None backend=None"
    assert bare_signature(function) == wanted.replace(" ", ", ")
    assert function.__name__ == name in gpuconv.__all__
    assert function.__doc__
    assert pickle.loads(pickle.dumps(function)) is function


def test_mypy_sees_the_full_signature_of_suffixed_names(tmp_path):
    pytest.importorskip("mypy")
    names = [f"{name}{suffix}" for name in WITH_SUFFIXES for suffix in ("", "1d", "2d", "3d")]
    code = "\n".join(["import gpuconv", *(f"reveal_type(gpuconv.{name})" for name in names)])
    # Only the modules that define the names are read, which keeps this quick.
    config = tmp_path / "mypy.ini"
    followed = "gpuconv,gpuconv.api.*,gpuconv.arguments.normalisation"
    config.write_text(f"[mypy]\nfollow_imports = skip\n[mypy-{followed}]\nfollow_imports = silent\n")
    command = [sys.executable, "-m", "mypy", "--config-file", config, "--cache-dir", tmp_path, "-c", code]
    done = subprocess.run(command, cwd=Path(gpuconv.__file__).parents[1], capture_output=True, text=True)
    revealed = re.findall(r'Revealed type is "(.*)"', done.stdout)
    assert len(revealed) == len(names), done.stdout + done.stderr
    for name, text in zip(names, revealed):
        assert re.findall(r"(\w+): ", text) == list(signature(getattr(gpuconv, name)).parameters)


def arguments(name, x, rng):
    """For x of shape (1, 1, *spatial): the activations, the weight if any, and the rest."""
    kernel = (2,) * (x.ndim - 2)
    if name.startswith("conv"):
        return [x], [rng.integers(9, size=(1, 1, *kernel))], [[0.5]]
    if name == "max_unpool":
        return [x, rng.integers(x.size, size=x.shape)], [], [kernel]
    return [x], [], [kernel]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("name", WITH_SUFFIXES)
def test_suffixed_names_take_and_drop_the_same_axes(target, name, rank, channels_last):
    rng = np.random.default_rng(rank)
    activations, weights, rest = arguments(name, rng.integers(9, size=(1, 1, *(5, 4, 6)[:rank])).astype(float), rng)
    options = {"return_indices": True} if name.endswith("max_pool") else {}
    expected = as_tuple(getattr(gpuconv, name)(*activations, *weights, *rest, **options))
    for omitted in range(3):

        def dropped(array, omitted=omitted):
            return (
                array[0, 0] if omitted == 2 else (np.moveaxis(array, 1, -1) if channels_last else array)[(0,) * omitted]
            )

        args = *map(dropped, activations), *(w[0, 0] if omitted == 2 else w for w in weights), *rest
        results = target.call(getattr(gpuconv, f"{name}{rank}d"), *args, channels_last=channels_last, **options)
        for result, wanted in zip(as_tuple(results), expected, strict=True):
            np.testing.assert_allclose(result, dropped(wanted), rtol=1e-14, strict=True)


@pytest.mark.parametrize("channels_last", [False, True])
def test_an_input_without_a_batch_keeps_its_channels(target, channels_last):
    rng = np.random.default_rng(0)
    x, w, residual = (rng.integers(9, size=shape) for shape in ((3, 5, 6), (4, 3, 2, 2), (4, 4, 5)))
    expected = gpuconv.conv(x[None], w)[0] + residual
    x, residual, expected = (np.moveaxis(array, 0, -channels_last) for array in (x, residual, expected))
    result = target.call(gpuconv.conv2d, x=x, weight=w, residual=residual, channels_last=channels_last)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("shape", [(3, 8, 8), (1, 1, 8, 8), (8, 8, 3)])
def test_a_bare_kernel_needs_a_bare_image(shape):
    with pytest.raises(ValueError, match=r"bare kernel.*conv2d\(x, np.broadcast_to.*groups=C"):
        gpuconv.conv2d(np.ones(shape), np.ones((3, 3)))


@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"])
def test_three_axes_and_a_scalar_window_could_mean_three_things(name):
    pool, x = getattr(gpuconv, name), np.ones((4, 4, 4))
    with pytest.raises(ValueError, match=rf"{name}1d\(x, 2\).*{name}2d\(x, 2, .*{name}3d\(x, 2\)"):
        pool(x, 2)
    with pytest.raises(ValueError, match=rf"call {name}3d\(x, \(2, 2, 2\)\)$"):
        pool(x, (2, 2, 2))
    assert pool(x, (2,)).shape == (4, 4, 2)


@pytest.mark.parametrize("shape", [(16, 64, 3), (64, 16, 4), (64, 64, 5), (64, 64, 2), (1, 64, 64, 3)])
def test_what_does_not_look_like_a_photograph_is_pooled(shape):
    assert gpuconv.max_pool2d(np.ones(shape), 2).shape == (*shape[:-2], shape[-2] // 2, shape[-1] // 2)


def test_help_is_readable_and_says_what_a_suffix_allows():
    text = pydoc.render_doc(gpuconv.max_pool2d)
    assert "Ties go to the first" in text
    assert "may lack its batch axis" in text
    assert "collections.abc" not in text
