"""SciPy's own tests of its filters, run on ours."""

import re
from inspect import signature
from unittest.mock import patch

import pytest

from gpuconv import ndimage
from tests.scipy_names.substitution import Suite
from tests.support.targets import Host

SUITE = Suite("scipy.ndimage.tests.test_filters", ndimage)
OTHER_FUNCTIONS = "rank|median|Vectorized|generic_filter(1d)?01|gh_2[23]|ticket_701|origins1|kernel1d|both_set"
NOT_A_BOX = "(minimum|maximum)_filter0[789]|minmax_nonseparable_axes"  # excused: they raise NotImplementedError
NAMES = [name for name in SUITE.names() if not re.search(f"{OTHER_FUNCTIONS}|{NOT_A_BOX}", name)]
ON_THE_GPU = "correlate(03|22)|extend04|gauss04|uniform06$|minimum_filter05$|sobel02|multiple_modes_laplace"


def _runs(name):
    """One test gives the same footprint, which is not a box, to several functions."""
    excused = ["minimum_filter", "maximum_filter"] if name.endswith("weights_subset_axes_origins") else []
    return lambda arguments: getattr(arguments.get("filter_func"), "__name__", None) not in excused


@pytest.fixture(autouse=True)
def _any_wording():
    """Our errors and warnings have SciPy's types, but their own words."""
    raises, warns = pytest.raises, pytest.warns
    with (
        patch("pytest.raises", lambda *args, match=None: raises(*args)),
        patch("pytest.warns", lambda *args, match=None: warns(*args)),
    ):
        yield


@pytest.mark.parametrize("name", NAMES)
def test_on_numpy(name):
    SUITE.run(name, Host().call, where=_runs(name))


@pytest.mark.parametrize("name", [name for name in SUITE.names() if re.search(NOT_A_BOX, name)])
def test_the_excused_are_refused_by_name(name):
    with pytest.raises(NotImplementedError) as refusal:
        SUITE.run(name, Host().call)
    assert "footprint" in str(refusal.value)


@pytest.mark.sweep
@pytest.mark.parametrize("name", [name for name in NAMES if re.search(ON_THE_GPU, name)])
def test_on_the_gpu(name, gpu):
    def call(function, *args, **kwargs):
        arguments = signature(function).bind(*args, **kwargs).arguments
        output = arguments.pop("output", None)  # the target knows an array that is written by the name `out`
        return gpu.call(lambda out, **others: function(output=out, **others), out=output, **arguments)

    SUITE.run(name, call, most=1)
