"""Random calls of every filter, beside SciPy's."""

from dataclasses import replace
from unittest.mock import patch

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage

from gpuconv import ndimage
from gpuconv.ndimage import remembering
from gpuconv.ndimage.merging import merged
from gpuconv.ndimage.plan import Plan
from tests.scipy_names.filter_draws import assert_agrees, draw

every_filter = pytest.mark.parametrize("name", ndimage.__all__)
QUICK_ON_THE_GPU = ("convolve", "gaussian_filter", "minimum_filter", "laplace")


def check(name, seed, call=lambda function, x, **options: function(x, **options)):
    x, options, slack = draw(name, seed)
    try:
        assert_agrees(call(getattr(ndimage, name), x, **options), getattr(scipy.ndimage, name)(x, **options), x, slack)
    except Exception as error:
        error.add_note(f"seed {seed}: {x.dtype} {x.shape}, {options}")
        raise


@pytest.fixture
def fresh_plans():
    remembering._remembered_plan.cache_clear()
    yield
    remembering._remembered_plan.cache_clear()


@every_filter
def test_on_numpy(name):
    for seed in range(40):
        check(name, seed)


@every_filter
def test_in_many_blocks(name, fresh_plans):
    with (
        patch("gpuconv.cpu.blocks.CACHE_BYTES", 512),
        patch.multiple("gpuconv.cpu.separable.blocking", _MIN_RUN=4, _SHORT_AXIS=0),
    ):
        for seed in range(40, 60):
            check(name, seed)


@pytest.mark.sweep
@every_filter
def test_stage_by_stage(name, fresh_plans):
    with patch("gpuconv.ndimage.plan.choose_blocking", return_value=None):
        for seed in range(60, 70):
            check(name, seed)


@pytest.mark.parametrize("name", ["gaussian_filter", "gaussian_laplace", "minimum_filter", "sobel"])
def test_later_stages_in_place(name, fresh_plans):
    with patch("gpuconv.cpu.blocks.MAX_BYTES", 2048):
        for seed in range(10):
            check(name, seed)


@every_filter
def test_in_the_stages_that_a_gpu_takes(name, fresh_plans):
    def merging(image_filter, shape, dtype):
        return Plan(replace(image_filter, chains=tuple(merged(image_filter, dtype))), shape, dtype)

    with patch.object(remembering, "Plan", merging), patch("gpuconv.ndimage.plan.choose_blocking", return_value=None):
        for seed in range(80, 88):
            check(name, seed)


@every_filter
def test_dask_equals_numpy(name):
    for seed in range(70, 74):
        x, options, slack = draw(name, seed)
        chunks = [np.random.default_rng(seed).integers(size // 4, size) + 1 for size in x.shape]
        lazy = getattr(ndimage, name)(da.from_array(x, chunks), **options)
        expected = getattr(ndimage, name)(x, **options)
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        assert_agrees(lazy.compute(scheduler="sync"), expected, x, min(slack, 1))


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.sweep] * (name not in QUICK_ON_THE_GPU)) for name in ndimage.__all__],
)
def test_on_the_gpu(name, gpu):
    check(name, 0, gpu.call)
