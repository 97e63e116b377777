"""The benchmark's own tests. Where there is no GPU, pytest's configuration gives them a virtual one."""

import pytest

from gpuconv.gpu.runtime import gpu_status


@pytest.fixture(params=[pytest.param("gpu", marks=pytest.mark.gpu)])
def runtime():
    found = gpu_status.runtime()
    yield found
    found.synchronize()
