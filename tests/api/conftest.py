from functools import partial

import pytest

from tests.api.common import ALGORITHMS
from tests.support.targets import Host

_PLACES = [
    pytest.param(("numpy", "auto"), id="numpy"),
    *(pytest.param(("gpu", name), id=f"gpu-{name}", marks=pytest.mark.gpu) for name in ("auto", *ALGORITHMS)),
]


@pytest.fixture(params=_PLACES)
def each_algorithm(request):
    """A target for convolutions: NumPy, and each algorithm on the GPU."""
    name, algorithm = request.param
    target = request.getfixturevalue("gpu") if name == "gpu" else Host()
    target.call = partial(target.call, algorithm=algorithm)
    return target


@pytest.fixture(autouse=True)
def _no_default_backend(monkeypatch):
    monkeypatch.delenv("GPUCONV_BACKEND", raising=False)
