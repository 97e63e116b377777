"""A converted model behaves as the original does, and its layers run on gpuconv."""

import io
from copy import deepcopy
from functools import wraps
from itertools import product

import pytest
import torch
from torch import nn
from torch.func import functional_call, grad, vmap
from torch.nn import functional as F
from torch.nn.utils import parametrizations, parametrize
from torch.testing import assert_close

import gpuconv
from gpuconv.torch import convert
from tests.ecosystem.models import MODELS

pytestmark = pytest.mark.filterwarnings("error:gpuconv leaves", "ignore::DeprecationWarning", "ignore::FutureWarning")
every_model = pytest.mark.parametrize("name", MODELS)
KINDS = ("Conv", "ConvTranspose", "MaxPool", "AvgPool", "AdaptiveMaxPool", "AdaptiveAvgPool")


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


class Operators(torch.utils._python_dispatch.TorchDispatchMode):
    """Lists the library of each convolution and pool that runs."""

    def __init__(self):
        super().__init__()
        self.libraries = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if any(word in operator._opname for word in ("conv", "pool")):
            self.libraries.append(operator.namespace)
        return operator(*args, **(kwargs or {}))


def libraries(model, x):
    with Operators() as seen:
        model(x)
    return seen.libraries


def pair(model):
    return model, convert(deepcopy(model))


def images(*shape):
    return torch.randn(shape or (3, 3, 16, 14), dtype=torch.float64)


def trained(model, x, steps=1):
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(steps):
        optimiser.zero_grad()
        y = model(x)
        y.sin().mean().backward()
        optimiser.step()
    return y, [parameter.grad for parameter in model.parameters()], list(model.state_dict().values())


@every_model
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=["nchw", "nhwc"])
def test_training_and_inference(name, memory_format):
    (theirs, ours), x = pair(MODELS[name]().double().to(memory_format=memory_format)), images()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert_close(trained(ours, x, 2), trained(theirs, x, 2))
    with torch.inference_mode():
        assert_close(ours.eval()(x), theirs.eval()(x), check_stride=True)
    assert libraries(ours, x) == ["gpuconv"] * sum(type(m).__name__[:-2] in KINDS for m in ours.modules())
    assert set(libraries(theirs, x)) == {"aten"}


@every_model
def test_autocast(name):
    """bfloat16 rounds differently in each library, so each is measured against float32."""
    (theirs, ours), x = pair(MODELS[name]().eval()), images().float()

    def passes(model, enabled):
        with torch.autocast("cpu", enabled=enabled):
            y = model(x)
        gradients = torch.autograd.grad(y.float().sin().sum(), list(model.parameters()))
        return y, torch.cat([gradient.flatten() for gradient in gradients])

    for found, peer, exact in zip(passes(ours, True), passes(theirs, True), passes(theirs, False)):
        assert found.dtype == peer.dtype
        assert 0 < (found - exact).norm() < 2 * (peer - exact).norm()


@pytest.mark.parametrize(
    ("name", "dynamic"),
    [("unet", False), *(pytest.param(name, True, marks=pytest.mark.sweep) for name in MODELS)],
)
def test_compiling_gives_one_graph_of_gpuconvs_operators(name, dynamic):
    from functorch.compile import make_boxed_func
    from torch._dynamo.backends.common import aot_autograd

    (theirs, ours), x, graphs = pair(MODELS[name]().double()), images(), []
    backend = aot_autograd(fw_compiler=lambda graph, _: graphs.append(graph.code) or make_boxed_func(graph))
    expected = trained(torch.compile(theirs, backend="eager"), x)  # its graph must not serve the converted model
    assert_close(trained(torch.compile(ours, backend=backend, fullgraph=True, dynamic=dynamic), x), expected)
    assert [("gpuconv.conv" in code, "aten.convolution" in code) for code in graphs] == [(True, False)] * 2


@pytest.mark.sweep
def test_inductor():
    (theirs, ours), x = pair(MODELS["convnext"]().double().to(memory_format=torch.channels_last)), images()
    assert_close(trained(torch.compile(ours, fullgraph=True), x), trained(theirs, x))


def _saved(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@every_model
@pytest.mark.parametrize("copied", [deepcopy, _saved])
def test_a_copy_is_converted_and_has_its_own_parameters(name, copied):
    (theirs, ours), x = pair(MODELS[name]().double()), images()
    twin = copied(ours)
    for parameter in ours.parameters():
        parameter.data.fill_(torch.nan)
    assert_close(trained(twin, x), trained(theirs, x))
    assert set(libraries(twin, x)) == {"gpuconv"}


def test_a_replica_for_data_parallel_uses_its_own_parameters():
    replica = convert(nn.Conv1d(1, 1, 1))._replicate_for_data_parallel()
    replica.weight, replica.bias = torch.full((1, 1, 1), 2.0), torch.ones(1)
    assert replica(torch.ones(1, 1, 1)).item() == 3
    assert libraries(replica, torch.ones(1, 1, 1)) == ["gpuconv"]


class Standardised(nn.Conv2d):
    def forward(self, x):
        return F.conv2d(F.pad(x, (0, 1, 0, 1)), weight=self.weight / self.weight.std(), bias=self.bias, stride=2)


class Causal(nn.Conv2d):
    def forward(self, x, gain=2):
        return gain * super().forward(x)[..., :-1]


class Blurred(nn.MaxPool2d):
    def forward(self, x):
        return F.avg_pool2d(super().forward(x), 2, stride=1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Standardised(3, 2, 3),
        lambda: Causal(3, 2, 3),
        lambda: nn.Sequential(nn.Conv2d(3, 2, 1), Blurred(2)),
        lambda: parametrizations.weight_norm(nn.Conv2d(3, 2, 3)),
        lambda: parametrizations.spectral_norm(nn.ConvTranspose2d(3, 2, 3)),
        lambda: nn.utils.spectral_norm(Causal(3, 2, 3)),
        lambda: nn.LazyConv2d(2, 3),
    ],
)
def test_subclasses_and_parametrized_layers(make):
    def outcome(change):
        torch.manual_seed(0)
        model = change(make().double())
        model(images())
        return trained(model, images(), 2), type(model).__name__, set(libraries(model, images()))

    theirs, ours = outcome(lambda model: model), outcome(convert)
    assert_close(ours[0], theirs[0])
    assert ours[1:] == (theirs[1], {"gpuconv"})


def test_hooks_parameters_and_types_stay_and_parametrizations_come_and_go():
    layer, seen, x = nn.Conv2d(3, 2, 3).double(), [], images()
    layer.register_forward_pre_hook(lambda _, inputs: -inputs[0])
    layer.register_forward_hook(lambda *_: seen.append("forward"))
    weight, expected = layer.weight, layer(x)
    assert convert(convert(layer)) is layer
    assert (type(layer), layer.weight is weight) == (nn.Conv2d, True)
    assert_close(parametrizations.weight_norm(layer)(x), expected)
    assert_close(parametrize.remove_parametrizations(layer, "weight")(x), expected)
    assert (libraries(layer, x), seen) == (["gpuconv"], ["forward"] * 4)


def _layouts(x):
    yield x
    yield x.movedim(1, -1).contiguous().movedim(-1, 1)
    yield x.movedim(0, -1).contiguous().movedim(-1, 0)
    yield x.mT.contiguous().mT
    yield torch.stack([x, x], -1)[..., 0]


def _strides(result):
    first = result[0] if isinstance(result, tuple) else result
    return [step for step, length in zip(first.stride(), first.shape) if length > 1]


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", KINDS)
def test_results_have_pytorchs_values_and_strides(kind, rank):
    make, sizes = getattr(nn, f"{kind}{rank}d"), (6, 5, 4)[:rank]
    for dtype, leading, taps in product((torch.float32, torch.float64), ((2, 4), (1, 4), (2, 1), (4,)), (1, 2)):
        if "Conv" in kind:
            layers = [make(leading[-1], 3, taps, dtype=dtype) for _ in range(2)]
            layers[1].weight.data = layers[1].weight.data.movedim(1, -1).clone().movedim(-1, 1)
            if rank > 1:
                layers[1].to(memory_format=torch.channels_last if rank == 2 else torch.channels_last_3d)
        else:
            layers = [make(taps), *([make(taps, return_indices=True)] if "Max" in kind else [])]
        for (theirs, ours), x in product(map(pair, layers), _layouts(torch.randn(*leading, *sizes, dtype=dtype))):
            if kind == "MaxPool" and rank == 3 and len(leading) == 1 and not x.is_contiguous():
                continue  # PyTorch refuses some of these
            assert_close(ours(x), theirs(x))
            assert _strides(ours(x)) == _strides(theirs(x)), (theirs, x.shape, x.stride(), dtype)
            with torch.autocast("cpu"):
                low = x.bfloat16() if dtype is torch.float32 else x
                assert torch.utils._pytree.tree_map(lambda y: y.dtype, ours(low)) == torch.utils._pytree.tree_map(
                    lambda y: y.dtype, theirs(low)
                )


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=["nchw", "nhwc"])
def test_per_sample_gradients(memory_format):
    def gradients(model):
        loss = grad(lambda parameters, one: functional_call(model, parameters, one[None]).sin().sum())
        return vmap(loss, (None, 0))(dict(model.named_parameters()), x)

    x = images().contiguous(memory_format=memory_format)
    assert_close(*map(gradients, pair(MODELS["convnext"]().double())))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("taps", [4, 5])
def test_same_padding_of_a_channels_last_image_smaller_than_the_kernel(taps):
    theirs, ours = pair(nn.Conv2d(4, 4, taps, padding="same", dilation=(1, 3)))
    x = torch.randn(2, 4, 2, 3).to(memory_format=torch.channels_last)
    assert_close(ours(x), theirs(x), check_stride=True)


def test_a_warm_layer_follows_whatever_changes_between_calls():
    changes = [
        lambda layer: None,
        lambda layer: layer.weight.data.mul_(2),
        lambda layer: setattr(layer.weight, "data", layer.weight.data.flip(0)),
        lambda layer: layer.weight.requires_grad_(False),
        lambda layer: layer.weight.requires_grad_(True),
        lambda layer: setattr(layer, "padding", (2, 0)),
        lambda layer: setattr(layer, "bias", None),
        lambda layer: layer.to(memory_format=torch.channels_last),
    ]
    layers, x = pair(nn.Conv2d(3, 4, 3, dtype=torch.float64)), images().requires_grad_()
    for change in changes:
        found = []
        for layer in layers:
            change(layer)
            y, leaves = layer(x), [x, *(p for p in layer.parameters() if p.requires_grad)]
            found.append((y, y.stride(), torch.autograd.grad(y.square().sum(), leaves)))
        assert_close(*found)


@pytest.mark.parametrize(("on_class", "method"), [(True, "forward"), (True, "_conv_forward"), (False, "_conv_forward")])
def test_a_method_that_is_patched_after_conversion_is_called(monkeypatch, on_class, method):
    layer, x = convert(nn.Conv2d(3, 4, 3, dtype=torch.float64)), images()
    owner, before = nn.Conv2d if on_class else layer, layer(x)
    original = getattr(owner, method)
    monkeypatch.setattr(owner, method, wraps(original)(lambda *args: -original(*args)))
    assert_close(layer(x), -before)
    assert libraries(layer, x) == ["gpuconv"]


def test_tracers():
    (theirs, ours), x = pair(nn.Sequential(Standardised(3, 2, 3), nn.MaxPool2d(2)).double()), images()
    for traced in torch.fx.symbolic_trace(ours), torch.export.export(ours, (x,)).module():
        assert_close(traced(-x), theirs(-x))
        assert libraries(traced, x) == ["gpuconv"] * 2
    assert_close(torch.jit.trace(ours, x)(-x), theirs(-x))
    with pytest.raises(NotImplementedError, match="TorchScript cannot compile a layer that gpuconv"):
        torch.jit.script(ours)


def test_one_warning_names_the_layers_that_are_left_working():
    patched = nn.Conv2d(3, 3, 1)
    patched.forward = lambda x: 2 * x
    layers = nn.Conv2d(3, 3, 1), patched, nn.LPPool2d(2, 2), torch.jit.script(nn.AvgPool2d(2)), nn.ReLU()
    model, x = nn.Sequential(*layers).double(), images()
    expected = model(x)
    with pytest.warns(UserWarning, match=r"PyTorch: 1 \(its forward.*, 2 \(.*LPPool2d\), 3 \([^,]*$") as caught:
        convert(model)
    assert [warning.filename for warning in caught] == [__file__]
    assert_close(model(x), expected)
    assert libraries(model, x) == ["gpuconv", "aten", "aten"]


@pytest.mark.parametrize(
    ("layer", "x", "reason"),
    [
        (nn.AvgPool2d(2), torch.arange(16).view(1, 1, 4, 4), "dtype torch.int64"),
        (nn.AdaptiveAvgPool1d(0), torch.ones(1, 2, 3), "output_size must be at least 1"),
    ],
)
def test_pytorch_runs_a_call_that_gpuconv_does_not_take(layer, x, reason):
    theirs, ours = pair(layer)
    with pytest.warns(UserWarning, match=reason):
        assert_close(ours(x), theirs(x))


def test_a_mistake_gives_pytorchs_error():
    layer = convert(nn.Conv2d(3, 2, 3))
    for x, message in (torch.ones(1, 4, 5, 5), "to have 3 channels"), (images(), "type"), (torch.ones(5, 5), "3D"):
        with pytest.raises(RuntimeError, match=message):
            layer(x)
    with pytest.raises(TypeError, match=r"model must be a torch\.nn\.Module"):
        convert(layer.state_dict())


def test_a_converted_layer_follows_the_backend(gpu):
    (theirs, ours), x = pair(nn.AvgPool1d(2)), torch.arange(12.0).view(1, 2, 6)
    with gpuconv.use_backend("gpu"):
        assert_close(ours(x), theirs(x))
    assert gpu.launched
