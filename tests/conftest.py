"""Where a test runs. GPU tests go through CuPy: to a real GPU if there is one, and otherwise to virtual ones."""

import gc

import pytest
from hypothesis import HealthCheck, settings

from tests import virtual_gpu
from tests.support.cards import CARDS
from tests.support.targets import Gpu, Host

# The same examples every time, however long a kernel takes to compile. A target can serve many examples.
settings.register_profile(
    "gpuconv",
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow, HealthCheck.differing_executors],
)
settings.load_profile("gpuconv")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        needs = item.get_closest_marker("real_gpu")
        if needs or {"gpu", "cupy"} & set(item.fixturenames):
            item.add_marker("gpu")
        if needs and virtual_gpu.is_on():
            item.add_marker(pytest.mark.skip(f"needs a real GPU: {' '.join(needs.args)}"))


@pytest.fixture
def gpu(request):
    """GPU 0, or the card that the test's `on_card` mark names, as a target."""
    mark = request.node.get_closest_marker("on_card")
    target = Gpu().on(*mark.args) if mark else Gpu()
    with target.installed():
        yield target
    target.runtime.synchronize()  # so that a fault in work that nothing waited for fails this test


@pytest.fixture(params=["numpy", pytest.param("gpu", marks=pytest.mark.gpu)])
def target(request):
    return request.getfixturevalue("gpu") if request.param == "gpu" else Host()


@pytest.fixture(params=CARDS, ids=lambda card: card.name)
def each_card(gpu, request):
    return gpu.on(request.param)


@pytest.fixture
def cupy():
    """CuPy, with its pool emptied afterwards: several test processes share a real card."""
    import cupy

    yield cupy
    cupy.cuda.runtime.deviceSynchronize()
    if not virtual_gpu.is_on():
        gc.collect()
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.fixture
def two_gpus(cupy):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two GPUs")
    return cupy.cuda.Device(0), cupy.cuda.Device(1)
