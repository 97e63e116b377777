"""What can be checked of the CuPy device without a GPU."""

import subprocess
import sys
from dataclasses import replace

import pytest

from tests.support.cards import H100

cupy = pytest.importorskip("cupy")

AFTER_THE_MAIN_THREAD = """
import threading
import gpuconv
from bench.null_device import null_device
from tests.support.planning import phantom

def call():
    threading.main_thread().join()
    with null_device():
        print(gpuconv.conv(phantom((2, 8, 9), "float32"), phantom((8, 8, 3), "float32"), algorithm="im2col").shape)

threading.Thread(target=call).start()
"""


@pytest.mark.parametrize(("arch", "usable"), [(52, False), (75, True), (90, True), (990, False)])
def test_a_card_that_nvrtc_cannot_serve_is_an_obstacle(monkeypatch, arch, usable):
    from gpuconv.gpu import cupy_device

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 1)
    monkeypatch.setattr(cupy_device, "_card", lambda index: replace(H100, arch=arch))
    obstacle = cupy_device.obstacle()
    assert obstacle is None if usable else f"is sm_{arch}" in obstacle


def test_a_thread_that_outlives_the_main_one_can_load_several_kernels(pytestconfig):
    command = [sys.executable, "-c", AFTER_THE_MAIN_THREAD]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.stdout == "(2, 8, 7)\n", done.stderr
