"""gpuconv.torch under torch.func, forward mode and PyTorch's tracers."""

import io
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.export import Dim, export
from torch.func import functionalize, grad, hessian, jacfwd, jacrev, jvp, vmap
from torch.nn import functional as F
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import gpuconv
import gpuconv.torch as G
from tests.ecosystem.test_torch_operators import CASES, Calls, every_case, first

X, WEIGHT, ONE = torch.tensor([1.0, 2, 3]), torch.tensor([1.0, 10]), torch.tensor(1.0)
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning")


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def random(*shape):
    return torch.randn(shape, dtype=torch.float64)


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, other):
        return self.function(x, other)


def _conv(x):
    return G.conv1d(x, WEIGHT)


def _compiled(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, **options)


def _exported(x):
    module = export(Module(G.conv1d), (x, WEIGHT)).module()
    return jvp(lambda x: module(x, WEIGHT), (x,), (x,))[1]


def _dual(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(_conv(forward_ad.make_dual(x, x))).tangent


@pytest.mark.parametrize(
    "route",
    [
        _dual,
        _exported,
        lambda x: torch.func.linearize(_conv, x)[1](x),
        lambda x: _compiled(_dual)(x),
        lambda x: _compiled(_dual, "eager")(x),
        lambda x: _compiled(lambda x: jvp(_conv, (x,), (x,))[1])(x),
        lambda x: _compiled(lambda x: jvp(_conv, (x,), (x,))[1], "eager")(x),
        lambda x: _compiled(jacfwd(_conv))(x) @ x,
        lambda x: _compiled(jacrev(_conv))(x) @ x,
        lambda x: jvp(vmap(_conv), (x[None],), (x[None],))[1][0],
        lambda x: jvp(functionalize(_conv), (x,), (x,))[1],
        lambda x: jvp(lambda x: jvp(lambda scale: scale * _conv(x), (ONE,), (ONE,))[1], (x,), (x,))[1],
        lambda x: jvp(lambda w: jvp(lambda t: G.conv1d(t, w), (0 * x,), (x,))[1], (0 * WEIGHT,), (WEIGHT,))[1],
        lambda x: _compiled(lambda x: jvp(lambda scale: scale * _conv(x), (ONE,), (ONE,)))(x)[1],
        lambda x: torch.autograd.functional.jacobian(_conv, x, vectorize=True) @ x,
        lambda x: torch.autograd.functional.jacobian(_conv, x, vectorize=True, strategy="forward-mode") @ x,
    ],
)
def test_no_route_loses_a_tangent(route):
    assert route(X).tolist() == [21, 32]


def test_a_tangent_passes_through_a_backward_pass():
    x = X.clone().requires_grad_()
    y = _conv(x)
    with forward_ad.dual_level():
        (found,) = torch.autograd.grad(y, x, forward_ad.make_dual(WEIGHT, WEIGHT))
        assert forward_ad.unpack_dual(found).tangent.tolist() == [1, 20, 100]


@pytest.mark.parametrize("transform", [functionalize, vmap, jacfwd])
def test_plain_functions_refuse_transforms(transform):
    with pytest.raises(TypeError, match=r"x is inside a torch\.func transform"):
        transform(lambda x: gpuconv.conv1d(x, WEIGHT))(X[None])


def _function(name, shapes, options):
    return lambda *values: first(getattr(G, name)(**dict(zip(shapes, values)), **options))


@every_case
def test_forward_mode_and_batched_gradients(name, shapes, options):
    tensors = [random(*shape).requires_grad_() for shape in shapes.values()]
    check = partial(torch.autograd.gradcheck, fast_mode=True, check_batched_grad=True)
    assert check(_function(name, shapes, options), tensors, check_forward_ad=True, check_batched_forward_grad=True)


def _network(functions, activation, x, weight, bias):
    if functions is G:
        y = G.conv1d(x, weight, bias, padding=1, activation=activation, residual=x)
    else:
        y = getattr(F, activation)(F.conv1d(x, weight, bias, padding=1) + x)
    y = functions.conv_transpose1d(y, weight, bias, stride=2)
    y = functions.max_unpool1d(*functions.max_pool1d(y.sin(), 2, return_indices=True), 2)
    return (functions.adaptive_max_pool1d(y, 3) * functions.adaptive_avg_pool1d(functions.avg_pool1d(y, 2), 3)).sum()


@pytest.mark.parametrize(
    ("transform", "activation"),
    [
        (grad, "relu"),
        (jacfwd, "relu6"),
        (hessian, "gelu"),
        (hessian, "silu"),
        (lambda f, which: jacfwd(jacfwd(f, which), which), "silu"),
        (lambda f, which: jacrev(jacfwd(f, which), which), "gelu"),
        (lambda f, which: jacrev(jacrev(f, which), which), "silu"),
    ],
)
def test_nested_transforms_equal_pytorchs(transform, activation):
    tensors = random(1, 2, 4), random(2, 2, 3), random(2)
    assert_close(*(transform(partial(_network, m, activation), (0, 1, 2))(*tensors) for m in (G, F)))


@every_case
def test_vmap_is_one_call_whichever_tensors_it_maps(name, shapes, options):
    function = _function(name, shapes, options)

    def with_gradients(*values):
        y, backward = torch.func.vjp(function, *values)
        return y, backward(y.sin())

    for mapped in dict.fromkeys([tuple(shapes), *zip(shapes)]):
        axes = tuple(-1 if key in mapped else None for key in shapes)
        tensors = [random(*shape, *[3] * (key in mapped)) for key, shape in shapes.items()]
        with Calls() as calls:
            vmap(function, axes)(*tensors)
        assert calls.count == 1
        samples = [with_gradients(*(t[..., i] if axis else t for t, axis in zip(tensors, axes))) for i in range(3)]
        expected = torch.utils._pytree.tree_map(lambda *parts: torch.stack(parts), *samples)
        assert_close(vmap(with_gradients, axes)(*tensors), expected)


def test_vmap_checks_each_sample_and_takes_an_empty_batch():
    with pytest.raises(ValueError, match="bare kernel"):
        vmap(G.conv1d, (0, None))(random(2, 1, 5), WEIGHT)
    assert vmap(G.conv1d)(random(3, 0, 2, 5), random(3, 4, 2, 2)).shape == (3, 0, 4, 4)
    assert vmap(G.avg_pool1d, (0, None))(random(0, 2, 6), 2).shape == (0, 2, 3)


def test_the_second_derivative_of_a_max_pool_is_zero():
    for pool in G.max_pool1d, G.adaptive_max_pool1d:
        x = X.clone().requires_grad_()
        (once,) = torch.autograd.grad(pool(x, 2).sum(), x, create_graph=True)
        assert torch.autograd.grad(once.sum(), x)[0].tolist() == [0, 0, 0]


def _sized_by_its_tensors(x, weight):
    y = G.conv2d(x, weight, padding=weight.shape[-1] // 2)
    return G.avg_pool2d(y, y.shape[2:]) + G.max_pool2d(y, (x.shape[2], 1), [1, x.shape[3]])


def test_arguments_may_be_symbolic():
    compiled = _compiled(_sized_by_its_tensors, fullgraph=True, dynamic=True)
    for stance, side, taps in ("default", 9, 5), ("fail_on_recompile", 12, 7):
        x, weight = random(2, 3, side, side + 1).requires_grad_(), random(4, 3, taps, taps)
        with torch.compiler.set_stance(stance):
            found = compiled(x, weight)
        expected = _sized_by_its_tensors(x, weight)
        assert_close((found, torch.autograd.grad(found.sum(), x)), (expected, torch.autograd.grad(expected.sum(), x)))


@pytest.mark.parametrize("strict", [False, True])
def test_export_takes_a_dynamic_length(strict):
    def layers(x, weight):
        y = G.conv1d(x, weight, stride=2, padding="same")
        return y, G.max_pool1d(x, 3, 2, ceil_mode=True), G.conv_transpose1d(x, weight, stride=2, padding="same")

    weight, shapes = random(2, 2, 3), ({2: Dim("length", min=8, max=4096)}, None)
    module = export(Module(layers), (random(1, 2, 20), weight), dynamic_shapes=shapes, strict=strict).module()
    for x in random(1, 2, 9), random(1, 2, 30):
        assert_close(module(x, weight), layers(x, weight))


@pytest.mark.parametrize("axis", [0, 2])
def test_a_size_may_depend_on_data(axis):
    weight = random(3, 2, 2, 2)

    def layers(x, mask):
        return G.max_pool2d(G.conv2d(x[(slice(None),) * axis + (mask,)], weight, padding=2), 2)

    x, mask = random(6, 2, 6, 5), torch.arange(6) > 1
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        for traced in export(Module(layers), (x, mask)).module(), _compiled(layers, fullgraph=True):
            for other in mask, ~mask, torch.arange(6) == 3:
                assert_close(traced(x, other), layers(x, other))


def test_flops_are_counted_as_pytorch_counts_its_own():
    def flops(functions):
        x, weight = random(2, 3, 8, 7).requires_grad_(), random(4, 3, 3, 2).requires_grad_()
        with FlopCounterMode(display=False) as counter:
            y = functions.conv_transpose2d(functions.conv2d(x, weight, stride=2), weight, stride=3)
            forward = counter.get_total_flops()
            y.sum().backward()
        return forward, counter.get_total_flops()

    assert flops(G) == flops(F) > (0, 0)


def test_symbolic_tracing_records_the_functions():
    traced = torch.fx.symbolic_trace(_sized_by_its_tensors)
    assert {G.conv2d, G.avg_pool2d} <= {node.target for node in traced.graph.nodes}
    x, weight = random(2, 3, 6, 5), random(4, 3, 3, 3)
    assert_close(traced(x, weight), _sized_by_its_tensors(x, weight))


UNUSUAL = [
    ("conv1d", {"x": (1, 2, 5), "weight": (2, 2, 3)}, {"padding": 1, "activation": "gelu"}),
    ("conv_transpose1d", {"x": (1, 2, 4), "weight": (2, 1, 2), "bias": (1,)}, {"stride": 3, "padding": "same"}),
    ("max_pool2d", {"x": (1, 2, 5, 4)}, {"kernel_size": 3, "padding": [(2, 0), 1], "ceil_mode": True}),
    ("avg_pool1d", {"x": (1, 2, 8)}, {"kernel_size": 2, "padding": 1}),
    ("avg_pool1d", {"x": (1, 2, 8)}, {"kernel_size": 2, "stride": 3, "dilation": 2, "padding": 3, "ceil_mode": True}),
]


@pytest.mark.parametrize(("name", "shapes", "options"), CASES + UNUSUAL)
def test_what_onnx_export_sees_has_the_same_values(monkeypatch, name, shapes, options):
    tensors = {key: random(*shape) for key, shape in shapes.items()}
    expected = getattr(G, name)(**tensors, **options)
    monkeypatch.setattr(torch.onnx, "is_in_onnx_export", lambda: True)
    with Calls() as calls:
        assert_close(getattr(G, name)(**tensors, **options), expected)
    assert not calls.count


@pytest.mark.parametrize("dynamo", [pytest.param(True, marks=pytest.mark.sweep), False])
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::UserWarning")
def test_onnx_export(dynamo):
    from onnx import load_from_string
    from onnx.reference import ReferenceEvaluator

    pool = G.convert(torch.nn.AvgPool2d(2))

    def layers(x, weight):
        y = G.conv2d(x, weight, padding="same", padding_mode="symmetric", activation="relu", residual=x)
        y = G.conv_transpose2d(G.max_pool2d(y, 2, padding="same"), weight, stride=2, padding=1)
        return G.adaptive_avg_pool2d(pool(y), 1)

    tensors, module = (torch.randn(2, 3, 7, 6), torch.randn(3, 3, 2, 2)), Module(layers).eval()
    if dynamo:
        model = torch.onnx.export(module, tensors, verbose=False).model_proto
    else:
        torch.onnx.export(module, tensors, file := io.BytesIO(), dynamo=False)
        model = load_from_string(file.getvalue())
    assert {node.domain for node in model.graph.node} == {""}
    tensors = [torch.randn_like(tensor) for tensor in tensors]
    (found,) = ReferenceEvaluator(model).run(None, {i.name: t.numpy() for i, t in zip(model.graph.input, tensors)})
    np.testing.assert_allclose(found, layers(*tensors), rtol=1e-5, atol=1e-5)


@pytest.mark.sweep
def test_onnx_export_keeps_a_length_dynamic():
    """The exporter drops a condition on a size, so a branch on one would give wrong values at other sizes."""
    from onnx.reference import ReferenceEvaluator

    def layers(x, weight):
        return (
            G.conv1d(x, weight, stride=2, padding="same"),
            G.conv1d(x, weight, stride=4, padding="same", padding_mode="reflect"),
            G.conv_transpose1d(x, weight, stride=2, padding="same"),
            G.max_pool1d(x, 3, 2, (2, 0), ceil_mode=True),
            G.avg_pool1d(x, 3, 2, 1, ceil_mode=True),
        )

    module, weight, shapes = Module(layers).eval(), torch.randn(2, 2, 3), ({2: Dim.DYNAMIC}, None)
    model = torch.onnx.export(module, (torch.randn(1, 2, 20), weight), dynamic_shapes=shapes, verbose=False).model_proto
    for x in (torch.randn(1, 2, length) for length in range(8, 13)):
        found = ReferenceEvaluator(model).run(None, {"x": x.numpy(), "other": weight.numpy()})
        assert_close(tuple(map(torch.tensor, found)), layers(x, weight))
    with pytest.raises(Exception, match="export the model itself"):
        torch.onnx.export(export(module, (x, weight)), verbose=False)
