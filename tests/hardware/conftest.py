import gc

import pytest


@pytest.fixture
def cupy():
    """CuPy, with its pool emptied afterwards: several test processes share the card."""
    module = pytest.importorskip("cupy")
    yield module
    gc.collect()
    module.get_default_memory_pool().free_all_blocks()
