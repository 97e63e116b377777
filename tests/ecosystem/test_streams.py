"""Calls on CUDA tensors: their order among PyTorch's and CuPy's streams, and whose memory they take.

The virtual GPU runs only the work that something waits for, so a missing wait gives a wrong value every time.
"""

from contextlib import nullcontext

import numpy as np
import pytest

import gpuconv
from gpuconv import nn
from tests.ecosystem.test_dlpack import Bare
from tests.nn.twins import SMALL_INPUT, assert_close, random, small_network, twins

torch = pytest.importorskip("torch")
needs_torch_cuda = pytest.mark.real_gpu("torch.cuda")
ONES = np.ones((1, 1, 64), np.float32)
GLOBAL_CAPTURE = 0  # torch.cuda.graph's mode, in which no thread may allocate with cudaMalloc


@pytest.fixture
def pretend(cupy, monkeypatch):
    from tests.support.pretend_tensors import PretendTorch

    with cupy.cuda.Stream(non_blocking=True):
        yield PretendTorch(monkeypatch)


@pytest.fixture
def no_cupy_memory(cupy):
    def refuse(size):
        raise AssertionError(f"{size} bytes were asked of CuPy")

    return lambda: cupy.cuda.using_allocator(refuse)


def both_passes(net, x):
    y = net(x)
    grad_x, gradients = net.backward(x, y)
    return [y, grad_x, *gradients.values()]


def pooled(x, weight):
    return gpuconv.max_pool2d(gpuconv.conv2d(x, weight, algorithm="im2col"), 2, return_indices=True)


@pytest.mark.parametrize(
    "kinds", ["torch torch", "torch host", "torch cupy", "cupy torch", "host torch", "torch other", "other torch"]
)
def test_a_call_follows_each_owners_work_and_precedes_its_next(cupy, pretend, kinds):
    def fill(value):
        for kind, operand in zip(kinds.split(), operands):
            if kind == "torch":
                with pretend.working():
                    pretend.view(operand).fill(value)
            else:
                getattr(operand, "array", operand).fill(value)

    makers = {"torch": pretend.tensor, "cupy": cupy.array, "host": np.array, "other": lambda x: Bare(cupy.array(x))}
    operands, ours = [makers[kind](ONES) for kind in kinds.split()], cupy.cuda.get_current_stream()
    fill(3)
    y = gpuconv.conv1d(*operands, backend="gpu")
    fill(0)
    for stream in (ours, pretend.stream) if torch.is_tensor(y) else (pretend.stream, ours):
        stream.synchronize()
    assert (pretend.values(y) if torch.is_tensor(y) else y).item() == 64 * 9
    assert cupy.cuda.get_current_stream() is ours


def test_a_conjugated_tensor_is_resolved_before_cupys_stream_reads_it(cupy, pretend):
    weight = pretend.tensor(1j * ONES).conj()
    assert gpuconv.conv1d(cupy.asarray(ONES), weight).item() == -64j


def test_a_tensor_written_as_out_is_ready_on_its_own_stream(cupy, pretend):
    out = pretend.tensor(ONES[..., :32])
    assert gpuconv.avg_pool1d(cupy.full(ONES.shape, 5, np.float32), 2, out=out) is out
    assert (pretend.values(out) == 5).all()


def test_a_strided_tensor_goes_to_numpy_and_back_on_its_own_stream(cupy, pretend):
    x, out = pretend.tensor(np.arange(16.0))[::2], pretend.tensor(np.zeros(8))[::2]
    gpuconv.avg_pool1d(x, 2, out=out, backend="cpu")
    assert pretend.values(out).tolist() == [1, 5, 9, 13]


@pytest.mark.parametrize("changed", ["weight", "bias"])
def test_a_layer_sees_what_cupy_has_done_to_its_parameters_and_no_later_change(cupy, pretend, changed):
    layer, x = nn.Linear(3, 2, dtype=float, rng=0), random((4, 3))
    getattr(layer, changed).fill(3)
    expected, tensor = both_passes(layer, x), pretend.tensor(x)
    setattr(layer, changed, parameter := cupy.zeros(getattr(layer, changed).shape))
    cupy.cuda.get_current_stream().synchronize()
    parameter.fill(3)
    y = layer(tensor)
    parameter.fill(0)
    parameter.fill(3)
    grad_x, _ = layer.backward(tensor, y)
    parameter.fill(0)
    cupy.cuda.get_current_stream().synchronize()
    assert_close(pretend.values(y), expected[0])
    assert_close(pretend.values(grad_x), expected[1])


def test_scratch_uploads_and_indices_come_from_pytorch(pretend, no_cupy_memory):
    x, weight = random((2, 4, 10, 10)), random((8, 4, 3, 3))
    with no_cupy_memory():
        results = pooled(pretend.tensor(x), weight)
    for found, expected in zip(results, pooled(x, weight)):
        assert_close(pretend.values(found), expected)


def test_a_lack_of_scratch_is_pytorchs_error_and_leaves_cupy_as_it_was(cupy, pretend):
    x, weight, out = map(pretend.tensor, (random((2, 4, 10, 10)), random((8, 4, 3, 3)), random((2, 8, 8, 8))))
    before = cupy.cuda.get_current_stream(), cupy.cuda.get_allocator()
    pretend.pool.set_limit(size=pretend.pool.total_bytes())
    with pytest.raises(torch.OutOfMemoryError):
        gpuconv.conv2d(x, weight, algorithm="im2col", out=out)
    assert (cupy.cuda.get_current_stream(), cupy.cuda.get_allocator()) == before


def test_a_network_is_captured_on_pytorchs_stream_and_in_its_memory(cupy, pretend, no_cupy_memory, monkeypatch):
    net, x = twins(small_network)[0].to("gpu"), pretend.tensor(random(SMALL_INPUT))
    both_passes(net, x)
    with pretend.working():
        cupy.empty(1 << 22, np.uint8)  # room for the capture
    cupy.cuda.runtime.deviceSynchronize()
    monkeypatch.delattr(cupy.cuda, "malloc_async")
    pretend.stream.begin_capture(GLOBAL_CAPTURE)
    try:
        with no_cupy_memory():
            results = both_passes(net, x)
    finally:
        graph = pretend.stream.end_capture()
    for seed in (1, 2):
        with pretend.working():
            pretend.view(x).set(random(SMALL_INPUT, seed=seed))
            graph.launch()
        pretend.stream.synchronize()
        for found, expected in zip(results, both_passes(twins(small_network)[0], random(SMALL_INPUT, seed=seed))):
            assert_close(pretend.values(found), expected)


def test_a_tensor_on_another_gpu(cupy, two_gpus, monkeypatch):
    from tests.support.pretend_tensors import PretendTorch

    with two_gpus[1]:
        pretend = PretendTorch(monkeypatch)
    x = pretend.tensor(ONES)
    y = gpuconv.conv1d(x, ONES)
    assert (y.device, cupy.cuda.Device().id, pretend.values(y).item()) == (x.device, 0, 64)
    with pytest.raises(ValueError, match="x is on GPU 1, weight is on GPU 0"):
        gpuconv.conv1d(x, cupy.asarray(ONES))
    with pytest.raises(ValueError, match="x is on GPU 1, the layer is on GPU 0"):
        nn.Linear(64, 1).to("gpu")(x)


def test_ordinary_tensors_need_no_ordering_of_streams(pretend, monkeypatch):
    monkeypatch.setattr("gpuconv.dispatch.foreign_calls.in_order", None)
    x = pretend.tensor(np.arange(8, dtype=np.float32).reshape(1, 2, 4)).mT
    assert pretend.values(gpuconv.max_pool1d(x, 2)).tolist() == [[[4], [5], [6], [7]]]


def test_cupy_13_is_named_as_the_cause(cupy, pretend, monkeypatch):
    x = pretend.tensor(ONES)
    monkeypatch.setattr(cupy, "__version__", "13.6.0")
    monkeypatch.delattr(cupy.cuda.Stream, "from_external")
    for call in (lambda: gpuconv.conv1d(x, x), lambda: nn.ReLU()(x)):
        with pytest.raises(ValueError, match=r"CuPy 13\.6\.0 is too old; upgrade it to 14\.1"):
            call()


@needs_torch_cuda
@pytest.mark.parametrize("first", ["torch", "cupy", "layer"])
@pytest.mark.parametrize("delayed", ["torch", "cupy"])
def test_a_call_waits_for_both_libraries_and_they_for_it(cupy, first, delayed):
    layer = nn.Conv1d(1, 1, 64, bias=False).to("gpu")
    tensor, array = torch.zeros(1, 1, 64, device="cuda"), layer.weight
    call = {
        "torch": lambda: gpuconv.conv1d(tensor, array),
        "cupy": lambda: gpuconv.conv1d(array, tensor),
        "layer": lambda: layer(tensor),
    }[first]
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True) as stream:
        for cycles in (1, 10**8):  # the first round compiles and allocates, either of which may wait for the GPU
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)) if delayed == "cupy" else nullcontext():
                torch.cuda._sleep(cycles)
            tensor.fill_(2)
            array.fill(3)
            y = call()
            tensor.fill_(0)
            array.fill(0)
            assert y.item() == 64 * 6
            assert cupy.cuda.get_current_stream() is stream


@needs_torch_cuda
@pytest.mark.parametrize("work", ["functions", "network"])
def test_a_pytorch_graph_owns_all_that_it_captures(no_cupy_memory, work):
    x, weight = (torch.tensor(random(shape), device="cuda") for shape in (SMALL_INPUT, (8, 2, 3, 3)))
    net, graph = twins(small_network)[0].to("gpu"), torch.cuda.CUDAGraph()

    def step():
        return pooled(x, weight) if work == "functions" else both_passes(net, x)

    with no_cupy_memory():
        step()
        with torch.cuda.graph(graph):
            replayed = step()
    torch.cuda.empty_cache()
    x.copy_(torch.tensor(random(SMALL_INPUT, seed=1)))
    graph.replay()
    torch.testing.assert_close(replayed, step(), rtol=0, atol=0)
