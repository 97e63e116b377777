"""SciPy's own tests of `scipy.signal`, on ours."""

import pytest

from gpuconv import signal
from tests.scipy_names.substitution import Suite
from tests.support.targets import Host
from tests.support.transforms import transforms  # noqa: F401

TOOLS = Suite("scipy.signal.tests.test_signaltools", signal)
UPFIRDN = Suite("scipy.signal.tests.test_upfirdn", signal)
_OF_OURS = (
    r"Test(Convolve|FFTConvolve|OAConvolve|AllFreqConvolves|Correlate)|test_convolve_|test_correlation_lags$"
    r"|TestResample\.test_(basic|mutable|output|resample_methods|poly|correlate1d|gh_15620)"
)
EXCUSED = {
    "TestFFTConvolve.test_fft_nan": "expects a warning that a NaN has spread everywhere; ours stays in its windows",
    "test_convolve_longdtype_input": "long doubles are refused",
    "TestConvolve2d.test_large_array": "takes 4 GB",
}
TESTS = {
    name: suite
    for suite, pattern in ((TOOLS, _OF_OURS), (UPFIRDN, "TestUpfirdn"))
    for name in suite.names(pattern)
    if name not in EXCUSED and not name.endswith("test_extensions")  # which calls only SciPy's internals
}
ON_THE_GPU = [
    "TestConvolve.test_input_swapping",
    "TestConvolve2d.test_fillvalue",
    "TestConvolve2d.test_sym_boundary",
    "TestCorrelateReal.test_rank3_same",
    "TestFFTConvolve.test_real_axes",
    "TestResample.test_gh_15620",
    "TestUpfirdn.test_length_factors",
]


def test_the_excused_tests_exist():
    assert set(EXCUSED) <= set(TOOLS.names())


@pytest.mark.parametrize("name", TESTS)
def test_a_few_cases(name):
    TESTS[name].run(name, Host().call, most=4)


@pytest.mark.sweep
@pytest.mark.parametrize("name", TESTS)
def test_many_cases(name):
    TESTS[name].run(name, Host().call, most=60)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ON_THE_GPU)
def test_on_the_gpu(gpu, name):
    TESTS[name].run(name, gpu.call, most=1)
