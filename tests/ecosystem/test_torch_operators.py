"""gpuconv.torch: values, gradients, registration, autocast and compilation."""

import inspect
import pickle

import numpy as np
import pytest

import gpuconv

torch = pytest.importorskip("torch")
ours = pytest.importorskip("gpuconv.torch")
F = torch.nn.functional

# A function, the shapes of its tensors, and its other arguments.
CASES = [
    ("conv1d", {"x": (2, 4, 7), "weight": (2, 2, 3), "bias": (2,)}, {"stride": 2, "padding": (2, 1), "groups": 2}),
    ("conv2d", {"x": (4, 3), "weight": (2, 2), "bias": (1,)}, {"padding": "same", "padding_mode": "symmetric"}),
    ("conv2d", {"x": (2, 3, 2), "weight": (1, 2, 2, 2)}, {"padding": 3, "padding_mode": ["reflect", "circular"]}),
    (
        "conv2d",
        {"x": (3, 4, 2), "weight": (3, 2, 2, 2), "residual": (2, 2, 3)},
        {"dilation": (1, 2), "channels_last": 1},
    ),
    ("conv3d", {"x": (1, 1, 2, 3, 2), "weight": (2, 1, 2, 2, 2)}, {"padding": "full", "padding_mode": "replicate"}),
    ("conv_transpose1d", {"x": (2, 2, 3), "weight": (2, 2, 3), "bias": (4,)}, {"stride": 2, "padding": 1, "groups": 2}),
    ("conv_transpose1d", {"x": (3,), "weight": (2,)}, {"dilation": 3, "output_padding": 2, "padding": 1}),
    ("conv_transpose1d", {"x": (1, 1, 1), "weight": (1, 1, 1)}, {"stride": 2, "output_padding": 1, "padding": (1, 0)}),
    (
        "conv_transpose2d",
        {"x": (2, 2, 2), "weight": (2, 1, 1, 3)},
        {"stride": 2, "padding": "same", "channels_last": 1},
    ),
    ("conv_transpose3d", {"x": (1, 2, 1, 2, 2), "weight": (2, 1, 2, 1, 2), "residual": (1, 1, 2, 2, 3)}, {}),
    ("max_pool1d", {"x": (8,)}, {"kernel_size": 3, "stride": 2, "ceil_mode": True}),
    ("max_pool2d", {"x": (1, 2, 4, 5)}, {"kernel_size": 2, "stride": 1, "dilation": (1, 2), "return_indices": True}),
    ("max_pool3d", {"x": (3, 2, 3, 2)}, {"kernel_size": 2, "padding": "same", "channels_last": True}),
    ("avg_pool1d", {"x": (2, 2, 6)}, {"kernel_size": 3, "padding": 1, "ceil_mode": True, "count_include_pad": False}),
    ("avg_pool2d", {"x": (2, 4, 3, 2)}, {"kernel_size": 2, "divisor_override": 3, "channels_last": True}),
    ("adaptive_max_pool1d", {"x": (2, 7)}, {"output_size": 3, "return_indices": True}),
    ("adaptive_max_pool2d", {"x": (1, 2, 4, 3)}, {"output_size": (2, None)}),
    ("adaptive_avg_pool2d", {"x": (2, 2, 5, 3)}, {"output_size": 2}),
    ("adaptive_avg_pool3d", {"x": (2, 3, 2)}, {"output_size": 1}),
]
every_case = pytest.mark.parametrize(("name", "shapes", "options"), CASES)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu("torch.cuda"))])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def leaves(shapes, device="cpu", dtype=torch.float64):
    return {name: torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for name, shape in shapes.items()}


def check_gradients(name, tensors, options):
    def function(*values):
        return getattr(ours, name)(**dict(zip(tensors, values)), **options)

    assert torch.autograd.gradcheck(function, tuple(tensors.values()), fast_mode=True)
    assert torch.autograd.gradgradcheck(function, tuple(tensors.values()), fast_mode=True)


def first(result):
    return result[0] if isinstance(result, tuple) else result


def with_gradients(function, *tensors):
    y = first(function(*tensors))
    return y, torch.autograd.grad(y.sin().sum(), tensors)


@pytest.mark.parametrize("name", [name for name in gpuconv.__all__ if name[-2:] in ("1d", "2d", "3d")])
def test_signatures_are_the_plain_ones_without_out(name):
    def parameters(module):
        return [(p.name, p.kind, p.default) for p in inspect.signature(getattr(module, name)).parameters.values()]

    assert parameters(ours) == [parameter for parameter in parameters(gpuconv) if parameter[0] != "out"]


@every_case
def test_values_are_the_plain_ones(device, name, shapes, options):
    tensors = leaves(shapes, device)
    expected = getattr(gpuconv, name)(**{key: tensor.detach() for key, tensor in tensors.items()}, **options)
    torch.testing.assert_close(getattr(ours, name)(**tensors, **options), expected, rtol=0, atol=0)


@every_case
def test_first_and_second_gradients(device, name, shapes, options):
    check_gradients(name, leaves(shapes, device), options)
    if "max" not in name:
        check_gradients(name, leaves(shapes, device, torch.complex128), options)


@pytest.mark.parametrize("name", ["conv1d", "conv_transpose1d"])
@pytest.mark.parametrize("activation", ["relu", "relu6", "gelu", "silu"])
def test_gradients_through_activations(device, name, activation):
    tensors = leaves({"x": (2, 2, 5), "weight": (2, 2, 3), "bias": (2,), "residual": (2, 2, 5)}, device)
    tensors["residual"].data *= 6  # so that relu6 saturates

    def fused(x, weight, bias, residual):
        return getattr(ours, name)(x, weight, bias, padding=1, residual=residual, activation=activation)

    def plain(x, weight, bias, residual):
        return getattr(F, activation)(getattr(F, name)(x, weight, bias, padding=1) + residual)

    torch.testing.assert_close(with_gradients(fused, *tensors.values()), with_gradients(plain, *tensors.values()))
    check_gradients(name, tensors, {"padding": 1, "activation": activation})


@pytest.mark.parametrize("name", ["conv1d", "conv_transpose1d"])
@pytest.mark.parametrize("alone", ["x", "weight", "bias", "residual"])
def test_one_real_leaf_among_complex_constants(name, alone):
    shapes = {"x": (1, 2, 3), "weight": (2, 2, 1), "bias": (2,), "residual": (1, 2, 3)}
    constants = {key: torch.randn(shape, dtype=torch.complex128) for key, shape in shapes.items() if key != alone}
    check_gradients(name, leaves({alone: shapes[alone]}), constants)


@pytest.mark.parametrize("output_size", [None, 7, (1, 2, 7)])
def test_only_the_last_duplicate_in_unpooling_has_a_gradient(device, output_size):
    indices = torch.tensor([[[1, 1, 5], [0, 3, 0]]], device=device)
    options = {"indices": indices, "kernel_size": 2, "output_size": output_size}
    check_gradients("max_unpool1d", leaves({"x": (1, 2, 3)}, device), options)


class Calls(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.first, self.count = {}, 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "gpuconv":
            self.first.setdefault(operator, args)
            self.count += 1
        return operator(*args, **(kwargs or {}))


def test_every_operator_passes_opcheck(device):
    """On the arguments that the functions and their backward passes really give it."""
    x = torch.randn(2, 3, 5, 4, device=device).contiguous(memory_format=torch.channels_last).requires_grad_()
    weight, bias = leaves({"weight": (3, 3, 2, 2), "bias": (3,)}, device, torch.float32).values()
    with Calls() as calls:
        results = [
            ours.conv2d(x, weight, bias, padding=1, padding_mode="reflect", activation="relu"),
            ours.conv_transpose2d(x, weight, bias, stride=2),
            ours.max_pool2d(x, 2, ceil_mode=True),
            ours.max_unpool2d(*ours.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape),
            ours.avg_pool2d(x, 2, padding="same"),
            ours.adaptive_max_pool2d(x, 3),
            ours.adaptive_max_pool2d(x, 1, return_indices=True)[0],
            ours.adaptive_avg_pool2d(x, 3),
        ]
        sum(result.square().sum() for result in results).backward()
    assert len(calls.first) == 15
    for operator, values in calls.first.items():
        fresh = [v.detach().requires_grad_(v.is_floating_point()) if torch.is_tensor(v) else v for v in values]
        torch.library.opcheck(operator, fresh)


@every_case
@pytest.mark.parametrize("channels_innermost", [False, True])
def test_fake_results_have_the_real_shapes_and_strides(name, shapes, options, channels_innermost):
    def layouts(device):
        tensors = leaves(shapes, device)
        if channels_innermost and tensors["x"].ndim > 2:
            tensors["x"] = tensors["x"].movedim(1, -1).contiguous().movedim(-1, 1)
        y, gradients = with_gradients(
            lambda *values: getattr(ours, name)(**dict(zip(tensors, values)), **options), *tensors.values()
        )
        return [(t.shape, t.dtype, [s for s, n in zip(t.stride(), t.shape) if n > 1]) for t in (y, *gradients)]

    assert layouts("meta") == layouts("cpu")


def network(x, weight, bias):
    y = ours.conv2d(x, weight, bias, padding="same", padding_mode="circular", activation="silu", residual=x)
    y = ours.max_unpool2d(*ours.max_pool2d(y, 2, return_indices=True), 2, output_size=y.shape)
    y = ours.conv_transpose2d(ours.avg_pool2d(y, 3, 2, 1), weight, stride=2, padding=1, activation="relu")
    return ours.adaptive_avg_pool2d(y, 1) + ours.adaptive_max_pool2d(y, (2, None))


def test_one_graph_serves_every_batch_and_image_size(device):
    compiled = torch.compile(network, backend="aot_eager", fullgraph=True, dynamic=True)
    weight, bias = leaves({"weight": (3, 3, 3, 3), "bias": (3,)}, device).values()
    for stance, shape in (("default", (2, 3, 8, 10)), ("fail_on_recompile", (5, 3, 13, 12))):
        (x,) = leaves({"x": shape}, device).values()
        with torch.compiler.set_stance(stance):
            found = with_gradients(compiled, x, weight, bias)
        torch.testing.assert_close(found, with_gradients(network, x, weight, bias))


def test_inductor_accepts_the_strides(device):
    """It checks each operator's result against the fake one. A graph of operators alone needs no C++ compiler."""

    def layers(x, weight):
        return ours.max_pool2d(ours.conv2d(x, weight, activation="relu"), 2, return_indices=True)

    x = torch.randn(2, 4, 8, 8, device=device).contiguous(memory_format=torch.channels_last)
    weight = torch.randn(6, 4, 3, 3, device=device)
    torch.testing.assert_close(torch.compile(layers, fullgraph=True)(x, weight), layers(x, weight))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("compiled", [False, True])
def test_autocast_follows_the_blocks_dtype(device, dtype, compiled):
    tensors = leaves({"x": (2, 3, 6, 6), "weight": (4, 3, 3, 3), "bias": (4,)}, device, torch.float32)
    function = torch.compile(ours.conv2d, backend="aot_eager", fullgraph=True) if compiled else ours.conv2d
    with torch.autocast(device, getattr(torch, dtype)):
        y = function(**tensors)
        assert ours.conv2d(tensors["x"].double(), tensors["weight"].double()).dtype == torch.float64
        assert ours.avg_pool2d(tensors["x"], 2).dtype == torch.float32
    x, weight, bias = tensors.values()
    expected = F.conv2d(x.to(y.dtype).double(), weight.to(y.dtype).double(), bias.double()).to(getattr(torch, dtype))
    torch.testing.assert_close(y, expected)
    gradients = [torch.autograd.grad(result.sum(), (x, weight, bias)) for result in (y, expected)]
    torch.testing.assert_close(*gradients, rtol=torch.finfo(y.dtype).eps, atol=1e-5)


def test_the_backward_pass_keeps_the_backend(gpu):
    (x,) = leaves({"x": (1, 2, 6)}).values()
    with gpuconv.use_backend("gpu"):
        y = ours.avg_pool1d(x, 2)
    forward = len(gpu.launched)
    y.sum().backward()
    assert 0 < forward < len(gpu.launched)
    assert (x.grad == 0.5).all()


def test_numpy_spellings_and_explain():
    x = torch.ones(1, 1, 4, 4)
    assert ours.max_pool2d(x, np.int64(2), np.array([2, 1]), [(0, 1)]).shape == (1, 1, 2, 4)
    assert gpuconv.explain(ours.conv2d, x, x) == gpuconv.explain(gpuconv.conv2d, x, x)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ours.conv2d(x, x, 2, 1), TypeError, "bias must be a torch.Tensor.*by name"),
        (lambda x: ours.conv2d(x.numpy(), x), TypeError, "x must be a torch.Tensor"),
        (lambda x: ours.conv2d(x, x.to("meta")), ValueError, "on 'meta'"),
        (lambda x: ours.conv2d(x, x, stride=2**70), ValueError, "stride must be at most"),
        (lambda x: ours.conv2d(x, x[0, 0]), ValueError, "bare kernel"),
        (lambda x: ours.conv2d(x, x, stride=1.5), TypeError, "stride must be an integer"),
        (lambda x: ours.conv2d(x, x, stride=0), ValueError, "stride must be at least 1"),
        (lambda x: ours.conv2d(x, x, activation=F.relu), TypeError, "activation must be a string"),
        (lambda x: ours.conv2d(x, x, padding="most"), ValueError, "padding must be one of"),
        (lambda x: ours.max_pool2d(x.new_ones(20, 20, 3), 2), ValueError, "photograph"),
        (lambda x: ours.max_unpool2d(x, x.long(), 2, padding="same"), ValueError, "padding"),
        (lambda x: ours.max_pool2d(x.to_sparse(), 2), TypeError, "to_dense"),
        (lambda x: torch.jit.trace(lambda t: ours.conv2d(t, t), x), NotImplementedError, "use torch.export"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(1, 1, 4, 4))


def test_functions_pickle_by_name():
    for function in ours.conv2d, ours.max_pool1d, gpuconv.conv2d, gpuconv.im2col:
        assert pickle.loads(pickle.dumps(function)) is function
