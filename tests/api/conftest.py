from functools import partial

import pytest

from tests.api.common import ALGORITHMS
from tests.support.targets import Target

_PLACES = [
    pytest.param(("numpy", "auto"), id="numpy"),
    *(
        pytest.param((name, algorithm), id=f"{name}-{algorithm}", marks=[pytest.mark.gpu] * (name == "gpu"))
        for name in ("emulator", "gpu")
        for algorithm in ("auto", *ALGORITHMS)
    ),
]


@pytest.fixture(params=_PLACES)
def each_algorithm(request):
    """A target for convolutions: NumPy, and each algorithm on each device."""
    name, algorithm = request.param
    target = Target(name)
    target.call = partial(target.call, algorithm=algorithm)
    return target


@pytest.fixture(autouse=True)
def _no_default_backend(monkeypatch):
    monkeypatch.delenv("GPUCONV_BACKEND", raising=False)
