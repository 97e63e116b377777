"""CUDA graphs. A replay writes to the addresses that were captured, so someone must own each of them."""

import numpy as np
import pytest

from gpuconv import nn
from tests.nn.twins import SMALL_INPUT, assert_close, random, small_network, twins

NETWORKS = {
    "whole": (small_network, SMALL_INPUT),
    "ends in a view": (lambda m: m.Sequential(m.Conv2d(2, 4, 3, padding=1), m.ReLU(), m.Flatten()), SMALL_INPUT),
    "starts with a view": (lambda m: m.Sequential(m.Flatten(), m.ReLU(), m.Linear(12, 5)), (3, 2, 2, 3)),
    "copies its rows": (lambda m: m.Linear(12, 5), (3, 2, 2, 12)),
    "lone ReLU": (lambda m: m.ReLU(), SMALL_INPUT),
}


def _both_passes(net, x):
    y = net(x)
    grad_x, gradients = net.backward(x, y)
    return [y, grad_x, *gradients.values()]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", NETWORKS)
def test_results_hold_all_the_pool_memory_that_a_capture_takes(cupy, name, channels_last):
    def allocate(size):
        taken.append(pool.malloc(size))
        return taken[-1]

    build, shape = NETWORKS[name]
    pool, taken = cupy.cuda.MemoryPool(), []
    with cupy.cuda.Stream(non_blocking=True) as stream:
        net, x = twins(build)[0].to("gpu"), cupy.asarray(random(shape))
        x = cupy.moveaxis(cupy.moveaxis(x, 1, -1).copy(), -1, 1) if channels_last else x
        expected = _both_passes(net, x)
        with cupy.cuda.using_allocator(allocate):
            stream.begin_capture()
            try:
                results = _both_passes(net, x)
            finally:
                graph = stream.end_capture()
        assert {memory.ptr for memory in taken} == {result.data.ptr for result in results}
        graph.launch()
        assert [result.tolist() for result in results] == [result.tolist() for result in expected]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_replay_sees_new_input_and_weights_and_spares_other_memory(cupy, name):
    build, shape = NETWORKS[name]
    net, other = twins(build)[0], build(nn).to(dtype=float)
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        x = cupy.asarray(random(shape))
        _both_passes(net.to("gpu"), x)
        stream.begin_capture()
        results = _both_passes(net, x)
        graph = stream.end_capture()

        # These take whatever the pool believes to be free.
        bystanders = [cupy.full(size, 7, np.uint8) for size in (1 << 14, 1 << 12, 1 << 9) for _ in range(256)]
        net.load_state_dict(other.state_dict())
        for seed in (1, 2):
            x.set(random(shape, seed=seed))
            graph.launch()
            for found, expected in zip(results, _both_passes(other, random(shape, seed=seed))):
                assert_close(found.get(), expected)
        assert (cupy.concatenate(bystanders) == 7).all()
