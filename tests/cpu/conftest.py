import pytest

from gpuconv import cpu
from gpuconv.cpu import blocks
from gpuconv.cpu.conv import im2col
from gpuconv.cpu.conv.bands import blocking
from gpuconv.cpu.pooling import tiling


def _forget_choices():
    for cached in (cpu._choose, im2col.blocking, blocking.blocking, tiling._tiling):
        cached.cache_clear()


@pytest.fixture
def patch(monkeypatch):
    """`monkeypatch.setattr` for anything that the backend's remembered choices depend on."""
    _forget_choices()
    yield monkeypatch.setattr
    _forget_choices()


@pytest.fixture(params=[None, 4096, 256], ids=["whole", "blocks", "crumbs"])
def block_size(request, patch):
    """Shrinks the blocks, so that small problems cross every kind of boundary."""
    if request.param:
        patch(blocks, "CACHE_BYTES", request.param)
        patch(blocks, "PRODUCT_BYTES", 2 * request.param)
        patch(blocks, "MOST_BYTES", 2 * request.param)
