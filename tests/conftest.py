"""The fixtures that say where a test runs; see tests/support/targets.py."""

import pytest
from hypothesis import HealthCheck, settings

from gpuconv.dispatch import gpu_status
from tests.support.targets import Target

# The same examples every time, however long a kernel takes to compile. A target can serve many examples.
settings.register_profile(
    "gpuconv",
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow, HealthCheck.differing_executors],
)
settings.load_profile("gpuconv")

_DEVICES = ["emulator", pytest.param("gpu", marks=pytest.mark.gpu)]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (obstacle := gpu_status.find().obstacle):
        pytest.skip(obstacle)


def _serve(name):
    target = Target(name)
    with target.installed():
        yield target


@pytest.fixture(params=["numpy", *_DEVICES])
def target(request):
    yield from _serve(request.param)


@pytest.fixture(params=_DEVICES)
def device_target(request):
    yield from _serve(request.param)


@pytest.fixture
def emulator():
    yield from _serve("emulator")
