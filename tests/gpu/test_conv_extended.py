"""Convolutions with a fill value, an integer result or operands of several dtypes, against the NumPy backend."""

from dataclasses import replace

import numpy as np
import pytest

from gpuconv.api.extended import extended_conv
from gpuconv.gpu.depthwise import search
from tests.support.cards import H100


def is_stencil(plan):
    return plan.label.startswith("stencil")


def check_plans(gpu, x, w, where, **options):
    expected, labels = extended_conv(x, w, **options), []
    for plan, found in gpu.each_plan(extended_conv, x, w, where=where, **options):
        np.testing.assert_array_equal(found, expected, err_msg=plan.label, strict=True)
        labels.append(plan.label)
    assert labels


def halves(shape, dtype):
    """Sums of their products are exact."""
    real, imag = np.random.default_rng(0).integers(-6, 7, (2, *shape)) / 2
    return (
        real + 1j * imag if np.dtype(dtype).kind == "c" else real if np.dtype(dtype).kind == "f" else abs(real)
    ).astype(dtype)


@pytest.mark.parametrize(
    ("image", "dtype", "result", "fill"), [("u1", "f4", "u1", -2.5), ("f4", "c8", "c8", 1 - 2j), ("i2", "f8", "i8", 0)]
)
def test_the_direct_kernel(gpu, image, dtype, result, fill):
    x, w = halves((2, 4, 7, 9), image), halves((6, 2, 3, 4), dtype)
    options = {"padding": 3, "groups": 2, "padding_mode": ("reflect", "zeros"), "fill": fill}
    check_plans(gpu, x, w, lambda plan: plan.label == "direct", dtype=dtype, result_dtype=result, **options)


def test_a_long_filter(gpu):
    x, w = halves((1, 1, 3, 3000), "u1"), halves((1, 1, 2, 300), "f2")
    options = {"padding": "same", "padding_mode": ("circular", "zeros"), "fill": 0.5, "result_dtype": "i2"}
    check_plans(gpu, x, w, lambda plan: plan.label.startswith("fir"), dtype="f4", **options)


@pytest.mark.parametrize(
    ("image", "dtype", "result", "modes", "fill"),
    [
        ("u1", "f4", "u1", ("symmetric", "symmetric", "symmetric"), 0),
        ("u2", "f8", "i2", ("zeros", "circular", "zeros"), -2.5),
        ("f2", "f2", "f4", ("reflect", "zeros", "replicate"), 2049),
        ("i8", "c8", "c8", ("zeros", "zeros", "zeros"), 1j),
    ],
)
def test_stencils_convert_as_they_load(gpu, image, dtype, result, modes, fill):
    options = {"padding": ((1, 0), (4, 1), (2, 5)), "padding_mode": modes, "fill": fill, "result_dtype": result}
    for shape in (1, 2, 1), (3, 40, 144), (2, 9, 139):
        x, w = halves((1, 1, *shape), image), halves((1, 1, 2, 3, 4), dtype)
        check_plans(gpu.on(replace(H100, sm_count=1)), x, w, is_stencil, dtype=dtype, **options)


@pytest.mark.parametrize(("image", "dtype", "mode"), [("u1", "f4", "symmetric"), ("u2", "f8", "circular")])
def test_a_photograph_keeps_its_colours_apart(gpu, monkeypatch, image, dtype, mode):
    monkeypatch.setattr(search, "OFFERED", (1,) * 20)
    monkeypatch.setattr(search, "MOST_BEHIND", np.inf)

    def is_wide(plan):
        return plan.label.startswith("stencil 4x8")

    for shape in (2, 1, 3), (21, 96, 3), (5, 99, 3):
        x, w = (
            np.random.default_rng(0).integers(np.iinfo(image).max, size=(1, 1, *shape), dtype=image),
            halves((1, 1, 2, 4, 1), dtype),
        )
        options = {"padding": ((1, 0), (5, 2), (0, 0)), "padding_mode": mode, "dtype": dtype, "result_dtype": "u1"}
        check_plans(gpu, x, w, is_wide, **options)
