"""No route to forward mode may lose a tangent."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import functionalize, jacfwd, jvp, vmap

import gpuconv
import gpuconv.torch as G

X, WEIGHT, ONE = torch.tensor([1.0, 2, 3]), torch.tensor([1.0, 10]), torch.tensor(1.0)
REFUSAL = "has a forward-mode tangent, and gpuconv.torch has only reverse mode"


def _conv(x):
    return G.conv1d(x, WEIGHT)


class Filter(torch.nn.Module):
    def forward(self, x):
        return _conv(x)


def _compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager")


def _through_backward(x):
    x = x.clone().requires_grad_()
    y = _conv(x)
    with forward_ad.dual_level():
        torch.autograd.grad(y, x, forward_ad.make_dual(WEIGHT, WEIGHT))


@pytest.mark.parametrize(
    "operation",
    [
        _conv,
        lambda x: G.conv1d(X, x),
        lambda x: G.conv1d(X, WEIGHT, x[:1]),
        lambda x: G.conv_transpose1d(WEIGHT, WEIGHT, residual=x),
        lambda x: G.max_pool1d(x, 2, return_indices=True)[0],
        lambda x: G.avg_pool1d(x, 2),
        lambda x: G.adaptive_max_pool1d(x, 2),
        lambda x: G.adaptive_avg_pool1d(x, 2),
        lambda x: G.max_unpool1d(x, torch.tensor([0, 2, 4]), 2),
    ],
)
def test_a_compiled_jvp_is_refused(operation):
    with pytest.raises(NotImplementedError, match=REFUSAL):
        _compiled(lambda x: jvp(operation, (x,), (x,)))(X)


@pytest.mark.parametrize(
    "route",
    [
        lambda x: _compiled(jacfwd(_conv))(x),
        lambda x: jvp(vmap(_conv), (x[None],), (x[None],)),
        lambda x: jvp(functionalize(_conv), (x,), (x,)),
        lambda x: jvp(lambda x: jvp(lambda scale: scale * _conv(x), (ONE,), (ONE,))[1], (x,), (x,)),
        lambda x: jvp(torch.export.export(Filter(), (x,)).module(), (x,), (x,)),
        _through_backward,
    ],
)
def test_a_tangent_at_another_level_is_refused(route):
    with pytest.raises(NotImplementedError, match=REFUSAL):
        route(X)


def test_a_call_that_no_tangent_reaches_works():
    assert _compiled(lambda x: jvp(lambda scale: scale * _conv(x), (ONE,), (ONE,)))(X)[1].tolist() == [21, 32]


@pytest.mark.parametrize("transform", [functionalize, vmap, jacfwd])
def test_plain_functions_refuse_transforms(transform):
    with pytest.raises(TypeError, match=r"x is inside a torch\.func transform"):
        transform(lambda x: gpuconv.conv1d(x, WEIGHT))(X[None])
