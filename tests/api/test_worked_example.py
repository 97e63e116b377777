"""Two integer images, three filters, stride 2."""

import numpy as np
import pytest

import gpuconv
from tests.api.common import ALGORITHMS


def digits(text, shape):
    return np.array([int(digit) for digit in text if digit.isdigit()]).reshape(shape)


X = digits(
    """
    12927 50318 41306 25295 65132   45708 58535 42165 73210 61226   37450 54689 61916 93024 12552
    72142 54650 12428 59051 76246   54257 61405 89476 45567 12741   74897 55814 32252 10376 45455
    """,
    (2, 3, 5, 5),
)
FILTERS = digits("101 010 101  313 131 313  121 222 121" + "515 212 515  111 111 111  202 020 202" * 2, (3, 3, 3, 3))
EXPECTED = np.array(
    [
        [[[174, 191], [130, 122]], [[197, 244], [165, 159]], [[197, 244], [165, 159]]],
        [[[168, 171], [153, 185]], [[188, 178], [168, 200]], [[188, 178], [168, 200]]],
    ],
    np.float64,
)


@pytest.mark.parametrize("algorithm", ["auto", *ALGORITHMS])
def test_on_numpy_from_lists(algorithm):
    result = gpuconv.conv2d(X.tolist(), FILTERS.tolist(), stride=2, algorithm=algorithm)
    np.testing.assert_array_equal(result, EXPECTED, strict=True)


@pytest.mark.parametrize(
    ("algorithm", "kernels"),
    [("direct", [["direct"], ["stencil"]]), ("im2col", [["copy", "gemm"]]), ("implicit_gemm", [["gemm"]])],
)
def test_each_algorithm_runs_its_own_kernels(gpu, algorithm, kernels):
    result = gpu.call(gpuconv.conv2d, X, FILTERS, stride=2, algorithm=algorithm)
    np.testing.assert_array_equal(result, EXPECTED, strict=True)
    assert [kernel.name for kernel in gpu.launched] in kernels


def test_every_candidate_plan(gpu):
    results = [result for _, result in gpu.each_plan(gpuconv.conv2d, X, FILTERS, stride=2)]
    assert len(results) > 1
    for result in results:
        np.testing.assert_array_equal(result, EXPECTED, strict=True)
