"""A fixture for tests that reach `cupy.fft`. Importing it into a module or a conftest turns it on."""

import numpy as np
import pytest

from tests import virtual_gpu


@pytest.fixture(autouse=True)
def transforms(request, monkeypatch):
    """The virtual GPU has no cuFFT, so there CuPy's transforms go by way of NumPy's. Lists those that are called."""
    called = []
    if not request.node.get_closest_marker("gpu"):
        return called
    import cupy

    def stand_in(name, real):
        def transform(a, s=None, axes=None, norm=None):
            assert isinstance(a, cupy.ndarray)
            called.append(name)
            if not virtual_gpu.is_on():
                return real(a, s, axes, norm)
            return cupy.array(getattr(np.fft, name)(a.get(), s, axes, norm), order="C")

        return transform

    for name in ("fftn", "ifftn", "rfftn", "irfftn"):
        monkeypatch.setattr(cupy.fft, name, stand_in(name, getattr(cupy.fft, name)))
    return called
