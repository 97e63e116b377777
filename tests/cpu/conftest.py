import sys

import pytest
from threadpoolctl import threadpool_limits

from gpuconv.cpu import blocks, methods, splitting
from gpuconv.dispatch import loading


def _forget_choices():
    loading.remembered.cache_clear()
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith("gpuconv.cpu") else ():
            if hasattr(value, "cache_clear"):
                value.cache_clear()


@pytest.fixture
def patch(monkeypatch):
    """`monkeypatch.setattr` for anything that the backend's remembered choices depend on."""
    _forget_choices()
    yield monkeypatch.setattr
    _forget_choices()


@pytest.fixture(params=[None, (4096, 2), (256, 2), (256, 4096)], ids=["whole", "blocks", "crumbs", "planes"])
def block_size(request, patch):
    """Shrinks the blocks, so that small problems cross every kind of boundary. Some methods need room for a plane."""
    if request.param:
        cache, most = request.param
        patch(blocks, "CACHE_BYTES", cache)
        patch(blocks, "PRODUCT_BYTES", 2 * cache)
        patch(blocks, "MAX_BYTES", most * cache)


@pytest.fixture
def steer(patch):
    """Sends convolutions to the methods with these names wherever they can run, and the rest to im2col or col2im."""

    def to(*names):
        chosen = [m for m in methods.CONV_METHODS if m.name in (*names, "im2col", "col2im")]
        assert len(chosen) == len({*names, "im2col", "col2im"})
        patch(methods, "CONV_METHODS", [m._replace(pays=lambda _: True) for m in chosen])

    return to


@pytest.fixture
def eager_threads(patch):
    """Allows six threads, and splits even the smallest problem among them."""
    patch(splitting, "is_tiny", lambda _: False)
    for name in ("_THREAD_NS", "_REPLAYED_THREAD_NS", "_SET_UP_NS"):
        patch(splitting, name, 1e-6)
    with threadpool_limits(6, "blas"):
        yield
