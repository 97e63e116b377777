import pytest

from gpuconv.cpu import blocks
from gpuconv.cpu.conv import im2col
from gpuconv.cpu.pooling import tiling


def _forget_blockings():
    for cached in (im2col.blocking, tiling._tiling):
        cached.cache_clear()


@pytest.fixture(params=[None, (4096, 16384), (256, 512)], ids=["whole", "blocks", "crumbs"])
def block_size(request, monkeypatch):
    """Shrinks the blocks, so that small problems cross every kind of boundary."""
    if request.param:
        monkeypatch.setattr(blocks, "CACHE_BYTES", request.param[0])
        monkeypatch.setattr(blocks, "MOST_BYTES", request.param[1])
    _forget_blockings()
    yield
    _forget_blockings()
