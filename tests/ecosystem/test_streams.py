"""Stream order between libraries: what is asked of the device, and on a GPU what comes of it."""

from contextlib import contextmanager, nullcontext

import numpy as np
import pytest

import gpuconv
from gpuconv.dispatch import gpu_status
from gpuconv.dispatch.foreign.streams import in_order
from tests.ecosystem.test_dlpack import Elsewhere

torch = pytest.importorskip("torch")


class Native:
    """Stands for a CuPy array."""


class OnGpu(torch.Tensor):
    is_cpu, is_cuda = False, True

    def get_device(self):
        return 1


class Recorder:
    array_type = Native

    def __init__(self):
        self.log = []

    def using(self, index):
        self.log.append(f"gpu {index}")
        return nullcontext()

    @contextmanager
    def on_stream(self, stream):
        self.log.append(f"on {stream}")
        yield "cupy"
        self.log.append("back")

    @contextmanager
    def joined(self, stream):
        self.log.append(f"after {stream}")
        yield
        self.log.append(f"before {stream}")

    def synchronize(self):
        self.log.append("wait")


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        ("host host", "call"),
        ("torch torch", "gpu 1, on torch1, call, back"),
        ("torch host", "gpu 1, on torch1, call, back"),
        ("torch cupy", "gpu 1, on torch1, after cupy, call, before cupy, back"),
        ("cupy torch", "gpu 1, after torch1, call, before torch1"),
        ("host torch", "gpu 1, after torch1, call, before torch1"),
        ("torch other", "gpu 1, on torch1, call, wait, back"),
        ("other cupy", "gpu 1, call, wait"),
    ],
)
def test_each_owner_is_ordered_on_both_sides(monkeypatch, kinds, expected):
    device = Recorder()
    monkeypatch.setattr(gpu_status, "found", gpu_status.Status(device, None))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda gpu: f"torch{gpu}")
    arrays = {"host": torch.ones(1), "torch": OnGpu(1), "cupy": Native(), "other": Elsewhere((2, 1))}
    with in_order(("x", "weight"), [arrays[kind] for kind in kinds.split()]):
        device.log.append("call")
    assert ", ".join(device.log) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("first", ["torch", "cupy"])
@pytest.mark.parametrize("delayed", ["torch", "cupy"])
def test_a_call_waits_for_both_libraries_and_they_for_it(first, delayed):
    import cupy

    tensor, array = torch.zeros(1, 1, 64, device="cuda"), cupy.zeros((1, 1, 64), np.float32)
    operands = (tensor, array) if first == "torch" else (array, tensor)
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True) as stream:
        for cycles in (1, 10**8):  # the first round compiles and allocates, either of which may wait for the GPU
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)) if delayed == "cupy" else nullcontext():
                torch.cuda._sleep(cycles)
            tensor.fill_(2)
            array.fill(3)
            y = gpuconv.conv1d(*operands)
            tensor.fill_(0)
            array.fill(0)
            assert y.item() == 64 * 6
            assert cupy.cuda.get_current_stream() is stream


@pytest.mark.gpu
def test_a_cuda_graph_owns_results_and_indices():
    import cupy

    def step():
        return gpuconv.max_pool2d(gpuconv.conv2d(x, weight, algorithm="im2col"), 2, return_indices=True)

    x, weight = torch.zeros(2, 4, 10, 10, device="cuda"), torch.randn(8, 4, 3, 3, device="cuda")
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = step()
    cupy.get_default_memory_pool().free_all_blocks()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(replayed, step(), rtol=0, atol=0)
