"""What users get by default, on a card of each generation at its real size."""

import numpy as np
import pytest
import torch

import gpuconv
from tests.support.convolutions import PASSES, Layer, channels_last, widened

LAYERS = {
    "dense": (Layer((2, 64, 14, 14), (64, 64, 3, 3), padding=1), "float16", "xy"),
    "strided": (Layer((2, 64, 15, 15), (48, 64, 3, 3), 2, 1), "float32", ""),
    "depthwise": (Layer((2, 24, 28, 28), (24, 1, 7, 7), padding=3, groups=24), "bfloat16", ""),
    "grouped": (Layer((2, 64, 14, 14), (64, 4, 3, 3), padding=1, groups=16), "float16", "xy"),
    "image": (Layer((1, 1, 150, 200), (1, 1, 9, 9), padding=4, padding_mode="reflect"), "float64", ""),
}


@pytest.mark.parametrize(
    "direction", [pytest.param(name, marks=[pytest.mark.sweep] * (name != "forward")) for name in PASSES]
)
@pytest.mark.parametrize("name", LAYERS)
def test_a_convolution_is_exact(each_card, name, direction):
    layer, dtype, last = LAYERS[name]
    case = layer.case(direction, dtype, last=last)
    result = case.run(each_card)
    np.testing.assert_array_equal(widened(result), widened(case.expected().astype(result.dtype)))


@pytest.mark.parametrize(("name", "layout"), [("max_pool", channels_last), ("avg_pool", np.asarray)])
def test_a_pool_and_its_gradient_match_pytorch(each_card, name, layout):
    rng = np.random.default_rng(0)
    x, grad = (layout(rng.standard_normal(shape, np.float32)) for shape in ((4, 32, 32, 32), (4, 32, 15, 15)))
    tensor = torch.tensor(x, requires_grad=True)
    expected = getattr(torch.nn.functional, f"{name}2d")(tensor, 3, 2)
    expected.backward(torch.tensor(grad))
    y = each_card.call(getattr(gpuconv, name), x, 3, 2)
    dx = each_card.call(getattr(gpuconv, f"{name}_backward"), grad, x if name == "max_pool" else x.shape, 3, 2)
    np.testing.assert_allclose(y, expected.detach(), atol=1e-6)
    np.testing.assert_allclose(dx, tensor.grad, atol=1e-6)
