"""CUDA's contexts, which belong to threads and take memory on their GPU."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpuconv
from tests.support.planning import plans

START = """
import copy, ctypes, pickle, threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
import cupy, gpuconv, numpy as np
from gpuconv import nn

two_kernels = partial(gpuconv.conv, weight=np.ones((8, 8, 3), np.float32), algorithm="im2col", backend="gpu")
"""
AFTER_THE_MAIN_THREAD = """
def call():
    threading.main_thread().join()
    print(two_kernels(np.ones((2, 8, 9), np.float32)).mean())

assert gpuconv.gpu_available()
threading.Thread(target=call).start()
"""
ONLY_GPU_1 = """
def print_contexts():
    flags, active = ctypes.c_uint(), (ctypes.c_int(), ctypes.c_int())
    for gpu in (0, 1):
        ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState(gpu, ctypes.byref(flags), ctypes.byref(active[gpu]))
    print([gpu for gpu in (0, 1) if active[gpu].value])

class Described:
    def __init__(self, array):
        self.__cuda_array_interface__ = array.__cuda_array_interface__

assert gpuconv.gpu_available()
print_contexts()
cupy.cuda.Device(1).use()
x, net = cupy.ones((2, 8, 9), np.float32), nn.Linear(9, 2).to("gpu")
two_kernels(x.get())
pickle.loads(pickle.dumps(copy.deepcopy(net)))
for call in (
    lambda: two_kernels(x[:1]),
    lambda: two_kernels(Described(x)),
    lambda: gpuconv.avg_pool1d(x[..., ::2], 2, backend="cpu"),
    lambda: gpuconv.explain(two_kernels, x),
    lambda: net(x),
    lambda: net.backward(np.ones((3, 9), np.float32), np.ones((3, 2), np.float32)),
    lambda: net.load_state_dict(net.state_dict()),
    lambda: net.to(dtype=float),
):
    with ThreadPoolExecutor(1) as new_thread:
        new_thread.submit(call).result()
print_contexts()
"""


def printed(script, folder):
    done = subprocess.run([sys.executable, "-c", START + script], cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stdout


def in_new_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.mark.gpu
def test_a_thread_that_outlives_the_main_one_can_load_several_kernels(pytestconfig):
    assert printed(AFTER_THE_MAIN_THREAD, pytestconfig.rootpath) == "24.0\n"


def test_a_process_that_uses_only_gpu_1_makes_no_context_on_gpu_0(two_gpus, pytestconfig):
    assert printed(ONLY_GPU_1, pytestconfig.rootpath) == "[]\n[1]\n"


def test_a_new_thread_can_load_a_compiled_kernel_that_needs_much_shared_memory(gpu):
    x, weight = np.ones((64, 256, 28, 28), np.float16), np.ones((256, 256, 3, 3), np.float16)
    launches = (step for plan in plans(gpuconv.conv2d, x, weight, card=gpu.runtime.device()) for step in plan.launches)
    if not (launch := next((launch for launch in launches if launch.shared_bytes > 48 << 10), None)):
        pytest.skip("this card has only 48 KiB")
    device = type(gpu.runtime)()
    device.load(launch.kernel, 0)
    loaded = in_new_thread(lambda: device.load(launch.kernel, launch.shared_bytes))
    assert loaded.max_dynamic_shared_size_bytes >= launch.shared_bytes


def test_a_new_thread_stays_on_gpu_0_if_the_process_uses_it(cupy, two_gpus):
    arrays = []
    for device in two_gpus:
        with device:
            arrays.append(cupy.arange(4.0))
    y, current = in_new_thread(lambda: (gpuconv.avg_pool1d(arrays[1], 2), cupy.cuda.Device().id))
    assert (y.device.id, current, y.tolist()) == (1, 0, [0.5, 2.5])
