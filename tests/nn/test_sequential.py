"""Whole networks: both passes, fusion, the summary and AlexNet."""

import pickle
import re
import tracemalloc

import numpy as np
import pytest
import torch

from gpuconv import nn
from tests.nn.twins import SMALL_INPUT, assert_close, assert_same_passes, random, small_network, twins
from tests.support.targets import Host


def test_a_network_equals_pytorch(target):
    assert_same_passes(target, *twins(small_network), random(SMALL_INPUT))


def test_channels_last_strides_are_kept_and_flatten_in_c_order():
    x = random((3, 8, 8, 2)).transpose(0, 3, 1, 2)
    ours, theirs = twins(small_network)
    assert_same_passes(Host(), ours, theirs, x)
    assert ours[:5](x).transpose(0, 2, 3, 1).flags.c_contiguous


@pytest.mark.parametrize(
    "build",
    [
        lambda m: m.Sequential(),
        lambda m: m.Sequential(m.Flatten(), m.Sequential()),
        lambda m: m.Sequential(m.ReLU(), m.Sequential(m.Linear(4, 3)), m.Sequential(m.ReLU(), m.ReLU())),
    ],
)
def test_odd_stacks_equal_pytorch_and_return_new_arrays(build):
    (ours, theirs), x = twins(build), random((2, 3, 4))
    assert_same_passes(Host(), ours, theirs, x)
    assert not np.shares_memory(ours(x), x)


@pytest.mark.parametrize(
    ("layer", "shape"), [(nn.Conv2d(2, 4, 3, padding=1), SMALL_INPUT), (nn.Linear(12, 5), (3, 12))]
)
def test_a_relu_after_a_weighted_layer_costs_no_kernel_or_array(gpu, layer, shape):
    layer = pickle.loads(pickle.dumps(layer)).to("gpu", float)
    x = gpu.put(random(shape))
    with gpu.allocations() as allocations:
        plain = gpu.get(layer(x))
    launches = len(gpu.launched)
    with gpu.allocations(len(allocations)):
        assert_close(gpu.get(nn.Sequential(layer, nn.ReLU())(x)), np.maximum(plain, 0))
    assert len(gpu.launched) == 2 * launches > 0


def test_only_the_callers_input_can_be_taken_for_a_photograph():
    assert nn.Sequential(nn.Conv2d(1, 20, 1), nn.MaxPool2d(2))(np.ones((1, 20, 4))).shape == (20, 10, 2)


def test_a_stack_that_shrinks_to_nothing_says_where():
    net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(2, 2, 5)))
    message = re.escape("layer 1.1, Conv2d(2, 2, 5), cannot take an input of shape (1, 2, 3, 3)")
    for ask in (net.output_shape, net.summary, lambda shape: net(np.ones(shape))):
        ask((1, 1, 12, 12))
        with pytest.raises(ValueError, match=message):
            ask((1, 1, 8, 8))


def _rows(summary):
    return [re.split(r"\s{2,}", line) for line in summary.splitlines()]


def test_summary_counts():
    assert _rows(small_network(nn).summary(SMALL_INPUT))[2:] == [
        ["0 Conv2d(2, 4, 3, padding=1)", "(3, 4, 8, 8)", "76", "13,824", "3x3"],
        ["1 ReLU()", "(3, 4, 8, 8)", "0", "0", "3x3"],
        ["2.0 MaxPool2d(2)", "(3, 4, 4, 4)", "0", "0", "4x4"],
        ["2.1 Conv2d(4, 3, 2, bias=False)", "(3, 3, 3, 3)", "48", "1,296", "6x6"],
        ["3 AvgPool2d(2, stride=1)", "(3, 3, 2, 2)", "0", "0", "8x8"],
        ["4 ReLU()", "(3, 3, 2, 2)", "0", "0", "8x8"],
        ["5 Flatten()", "(3, 12)", "0", "0", "-"],
        ["6 Linear(12, 5)", "(3, 5)", "65", "180", "all"],
        ["7 ReLU()", "(3, 5)", "0", "0", "all"],
        ["total", "189", "15,300"],
    ]


@pytest.mark.parametrize("last", [nn.AvgPool1d(3), nn.AdaptiveAvgPool1d(1), nn.AdaptiveAvgPool1d(5)], ids=repr)
def test_the_receptive_field_is_the_widest_span_that_a_gradient_reaches(last):
    net, x = nn.Sequential(nn.Conv1d(1, 1, 3, 2, dilation=3, rng=0), nn.AvgPool1d(2), last), np.ones((1, 75))
    reached = [np.flatnonzero(net.backward(x, grad[None])[0]) for grad in np.eye(net(x).size)]
    assert _rows(net.summary(x.shape))[-2][-1] == str(max(np.ptp(cells) + 1 for cells in reached))


def test_a_layer_used_twice_counts_once_and_has_a_gradient_for_each_use():
    def build(m):
        return m.Sequential(shared := m.Linear(3, 3), shared)

    (ours, theirs), x = twins(build), random((2, 3))
    theirs(torch.tensor(x)).sum().backward()
    gradients = ours.backward(x, np.ones((2, 3)))[1]
    assert ours.num_parameters == 12
    assert_close(gradients["0.weight"] + gradients["1.weight"], theirs[0].weight.grad)


def test_alexnet_equals_pytorch_and_is_built_and_loaded_without_spare_copies():
    m = torch.nn
    theirs = m.Sequential(
        *(m.Conv2d(3, 96, 11, 4), m.ReLU(), m.MaxPool2d(3, 2), m.Conv2d(96, 256, 5, 1, 2), m.ReLU(), m.MaxPool2d(3, 2)),
        *(m.Conv2d(256, 384, 3, 1, 1), m.ReLU(), m.Conv2d(384, 384, 3, 1, 1), m.ReLU(), m.Conv2d(384, 256, 3, 1, 1)),
        *(m.ReLU(), m.MaxPool2d(3, 2), m.Flatten(), m.Linear(9216, 4096), m.ReLU(), m.Linear(4096, 4096), m.ReLU()),
        m.Linear(4096, 1000),
    )
    tracemalloc.start()
    ours = nn.alexnet(rng=0)
    ours.load_state_dict(theirs.state_dict())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ours.num_parameters == 62_378_344
    assert peak < 1.02 * 4 * ours.num_parameters
    x = 100 * random((2, 3, 227, 227), "float32")
    assert_close(ours(x), theirs(torch.tensor(x)), 1e-5)
