"""Single layers against PyTorch's."""

import ml_dtypes
import numpy as np
import pytest
import torch

import gpuconv
from gpuconv import nn
from tests.nn.twins import assert_close, assert_same_passes, random, twins
from tests.support.targets import Host

LAYERS = [
    ("Conv1d", (4, 6, 3, 2, 2, 2, 2), (2, 4, 11)),
    ("Conv1d", (2, 3, 3, 1, 2, 1, 1, False, "circular"), (2, 9)),
    ("Conv2d", (3, 4, (3, 2), (2, 1), (1, 0)), (2, 3, 7, 6)),
    ("Conv2d", (3, 4, 3, 1, "same", 1, 1, True, "reflect"), (3, 7, 6)),
    ("Conv2d", (3, 4, 3), (0, 3, 5, 5)),
    ("Conv3d", (2, 3, 2), (2, 2, 3, 4, 5)),
    ("MaxPool1d", (3, 2, 1), (2, 3, 9)),
    ("MaxPool2d", (2, 1, 0, 2), (3, 7, 6)),
    ("MaxPool3d", (2,), (1, 2, 4, 5, 6)),
    ("AvgPool1d", (3, 2, 1, True, False), (2, 3, 8)),
    ("AvgPool2d", (2, None, 1, False, True, 3), (2, 3, 7, 6)),
    ("AvgPool3d", (2,), (2, 4, 5, 6)),
    ("AdaptiveAvgPool1d", (3,), (2, 3, 8)),
    ("AdaptiveAvgPool2d", ((None, 4),), (3, 7, 6)),
    ("AdaptiveAvgPool3d", (1,), (2, 2, 3, 4, 5)),
    *[("Linear", (5, 3), shape) for shape in [(5,), (4, 5), (2, 3, 4, 5), (0, 5)]],
    ("Linear", (1, 1, False), (1, 1)),
    ("ReLU", (), (2, 3, 4)),
    ("Flatten", (), (2, 3, 4, 5)),
    ("Flatten", (0, -2), (2, 3, 4)),
    ("Flatten", (), (0, 3, 4)),
]


@pytest.mark.parametrize(("name", "arguments", "shape"), LAYERS, ids=str)
def test_both_passes_equal_pytorch(name, arguments, shape):
    ours, theirs = twins(lambda m: getattr(m, name)(*arguments))
    assert_same_passes(Host(), ours, theirs, random(shape))
    assert ours.num_parameters == sum(parameter.numel() for parameter in theirs.parameters())
    assert repr(eval(repr(ours), vars(nn))) == repr(ours)


@pytest.mark.parametrize(("name", "arguments"), [("Linear", (5, 3)), ("ReLU", ()), ("Flatten", ())])
@pytest.mark.parametrize("view", ["transposed", "reversed", "unaligned", "broadcast"])
def test_any_view_works(target, name, arguments, view):
    x = random((2, 4, 5))
    x = {
        "transposed": x.T.copy().T,
        "reversed": x[::-1, :, ::-1],
        "unaligned": np.frombuffer(b"\0" + x.tobytes(), offset=1).reshape(x.shape),
        "broadcast": np.broadcast_to(x[:1], x.shape),
    }[view]
    assert_same_passes(target, *twins(lambda m: getattr(m, name)(*arguments)), x)


def test_a_bare_image_keeps_its_axes():
    layer, x = nn.Sequential(nn.Conv2d(1, 1, 3), nn.MaxPool2d(2)), random((8, 6), "float32")
    grad_x, gradients = layer.backward(x, layer(x))
    full_grad_x, full_gradients = layer.backward(x[None, None], layer(x[None, None]))
    assert_close(grad_x, full_grad_x[0, 0], 1e-6)
    assert_close(gradients["0.weight"], full_gradients["0.weight"], 1e-6)


@pytest.mark.filterwarnings("ignore:Complex modules")
def test_complex_gradients_conjugate():
    ours, theirs = twins(lambda m: m.Linear(4, 3, dtype=np.complex128 if m is nn else torch.complex128), "complex128")
    assert_same_passes(Host(), ours, theirs, random((5, 4)) + 1j * random((5, 4), seed=2))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "float16", ml_dtypes.bfloat16, ">f4"])
def test_relu_keeps_the_dtype(target, dtype):
    x = np.array([-2, 0, 3]).astype(dtype)
    y = target.get(nn.ReLU()(target.put(x)))
    assert y.dtype == x.dtype.newbyteorder("=")
    assert y.tolist() == [max(value, 0) for value in x.tolist()]


def test_relu_keeps_nan_and_blocks_an_infinite_gradient(target):
    x, grad = np.array([np.nan, -np.inf, 0, np.inf]), np.array([1, np.inf, np.nan, 2])
    np.testing.assert_array_equal(target.get(nn.ReLU()(target.put(x))), [np.nan, 0, 0, np.inf])
    np.testing.assert_array_equal(target.get(nn.ReLU().backward(target.put(x), target.put(grad))[0]), [1, 0, 0, 2])


def test_relu_keeps_float32_subnormals(target):
    x = np.array([1e-42, -1e-42, 0, -np.nan, 2], np.float32)
    np.testing.assert_array_equal(target.get(nn.ReLU()(target.put(x))), np.maximum(x, 0))
    passed = target.get(nn.ReLU().backward(target.put(x), target.put(np.full_like(x, 3e-42)))[0])
    np.testing.assert_array_equal(passed, np.float32([3e-42, 0, 0, 3e-42, 3e-42]))


def test_linear_is_a_convolution_whose_filter_covers_its_input():
    x, linear = random((2, 3, 4, 5)), nn.Linear(60, 7, dtype=float, rng=0)
    covering = gpuconv.conv2d(x, linear.weight.reshape(7, 3, 4, 5), linear.bias)
    assert_close(covering, nn.Sequential(nn.Flatten(), linear)(x)[..., None, None])


def test_a_convolution_is_a_linear_layer_on_each_window():
    x, conv, linear = random((2, 3, 6, 5)), nn.Conv2d(3, 7, 3, dtype=float, rng=0), nn.Linear(27, 7, dtype=float)
    linear.load_state_dict({"weight": conv.weight.reshape(7, 27), "bias": conv.bias})
    assert_close(linear(gpuconv.im2col(x, 3).mT).mT.reshape(2, 7, 4, 3), conv(x))


def test_first_weights_are_seeded_and_spread_as_in_pytorch():
    ours, theirs = nn.Conv2d(40, 600, 3, groups=2, rng=0), twins(lambda m: m.Conv2d(40, 600, 3, groups=2))[1]
    for name, values in ours.state_dict().items():
        assert values.dtype == np.float32
        quantiles = [np.quantile(array, [0, 0.25, 0.5, 0.75, 1]) for array in (values, theirs.state_dict()[name])]
        np.testing.assert_allclose(*quantiles, atol=0.15 / np.sqrt(180))
    assert np.array_equal(ours.weight, nn.Conv2d(40, 600, 3, groups=2, rng=np.random.default_rng(0)).weight)
    assert not np.array_equal(nn.Linear(4, 4).weight, nn.Linear(4, 4).weight)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 3, groups=2), ValueError, "groups=2 must divide in_channels=3"),
        (lambda: nn.Conv2d(3, 4, (3, 3, 3)), ValueError, "kernel_size"),
        (lambda: nn.Conv2d(3, 4, 3, padding_mode="mirror"), ValueError, "padding_mode"),
        (lambda: nn.Conv2d(3, 4, 3, dtype=int), TypeError, "dtype must be a floating"),
        (lambda: nn.Linear(0, 4), ValueError, "in_features"),
        (lambda: nn.MaxPool3d(2, stride=0), ValueError, "stride"),
        (lambda: nn.AdaptiveAvgPool2d(1.5), TypeError, "output_size"),
        (lambda: nn.Conv2d(3, 4, 3)(np.ones((1, 2, 5, 5))), ValueError, "has 2 channels"),
        (lambda: nn.Linear(6, 4)(np.ones((1, 2, 3))), ValueError, "put Flatten"),
        (lambda: nn.Flatten()(np.ones(3)), ValueError, "start_dim=1"),
        (lambda: nn.MaxPool2d(2)(np.ones((48, 64, 3))), ValueError, "looks like a photograph"),
        (lambda: nn.ReLU()([1j]), TypeError, "real"),
        (lambda: nn.ReLU()(np.ma.ones(3)), TypeError, "masked"),
        (lambda: nn.ReLU().backward(np.ones((2, 3)), np.ones(3)), ValueError, r"grad has shape \(3,\)"),
        (lambda: nn.Linear(2, 2).to("cuda"), ValueError, "backend must be one of"),
        (lambda: nn.Linear(2, 2, dtype=complex).to(dtype=float), TypeError, "imaginary"),
        (lambda: nn.Sequential([nn.ReLU()]), TypeError, "unpack"),
        (lambda: nn.Sequential(nn.ReLU), TypeError, "layer 0 must be"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.parametrize("layer", [nn.Conv2d(3, 4, 3), nn.MaxPool2d(2)])
def test_a_photograph_gets_advice_that_a_layer_can_follow(layer):
    photograph = np.ones((20, 24, 3))
    with pytest.raises(ValueError, match=r"np.moveaxis\(x, -1, 1\)") as raised:
        layer(photograph)
    assert "channels_last" not in str(raised.value)
    assert layer(np.moveaxis(photograph[None], -1, 1)).ndim == 4


def test_dtype_none_is_the_default_as_in_pytorch():
    assert nn.Conv2d(1, 1, 1, dtype=None).weight.dtype == nn.Linear(1, 1, dtype=None).weight.dtype == np.float32


def test_a_pytorch_layer_is_told_from_one_of_the_same_name():
    with pytest.raises(TypeError, match=r"not an instance of <class 'torch\.nn"):
        nn.Sequential(torch.nn.ReLU())
