"""Tensors passed to the plain functions."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import gpuconv
from gpuconv import nn

torch = pytest.importorskip("torch")
F = torch.nn.functional
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.real_gpu("torch.cuda"))])
def make(request):
    """Small integers, so that every dtype gives exact sums."""
    generator = torch.Generator().manual_seed(0)

    def make(*shape, dtype=torch.float32):
        real, imaginary = torch.randint(-3, 4, (2, *shape), generator=generator)
        return (real + 1j * imaginary if dtype.is_complex else real).to(request.param, dtype)

    return make


def assert_convolved(y, x, weight):
    wide = torch.complex128 if x.is_complex() else torch.float64
    assert (type(y), y.dtype, y.device) == (torch.Tensor, x.dtype, x.device)
    assert torch.equal(y.to("cpu", wide), F.conv2d(x.to("cpu", wide), weight.to("cpu", wide)))


def test_importing_gpuconv_imports_no_array_library():
    check = "import sys, gpuconv; gpuconv.conv1d([1.0, 2], [1]); print({'torch', 'cupy', 'dask'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "set()"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"])
def test_kind_device_and_dtype_come_back(make, dtype):
    x, weight = make(2, 2, 5, 6, dtype=getattr(torch, dtype)), make(3, 2, 2, 2, dtype=getattr(torch, dtype))
    assert_convolved(gpuconv.conv2d(x, weight), x, weight)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "bfloat16"])
def test_indices_come_back_as_tensors(make, dtype):
    x = make(2, 3, 4, 6, dtype=getattr(torch, dtype))
    values, indices = gpuconv.max_pool2d(x, 2, return_indices=True)
    expected = F.max_pool2d(x.double().cpu(), 2, return_indices=True)
    assert (values.dtype, values.device, indices.device) == (x.dtype, x.device, x.device)
    assert torch.equal(values.double().cpu(), expected[0])
    assert torch.equal(indices.cpu(), expected[1])


VIEWS = {
    "sliced": lambda t: t[:, :, 1::2, 1:],
    "transposed": lambda t: t.transpose(2, 3),
    "expanded": lambda t: t[:, :1].expand(t.shape),
    "conjugated": lambda t: t.conj(),
    "negated": lambda t: t.conj().imag,
    "empty": lambda t: t[:0],
}


@pytest.mark.parametrize("view", VIEWS)
def test_views_give_their_values(make, view):
    x = VIEWS[view](make(2, 2, 7, 6, dtype=torch.complex64))
    weight = make(3, 2, 2, 2, dtype=x.dtype).conj()
    assert_convolved(gpuconv.conv2d(x, weight), x, weight)


def test_channels_last_strides_are_kept(make):
    x, weight = make(2, 4, 5, 6).contiguous(memory_format=torch.channels_last), make(3, 4, 2, 2)
    y = gpuconv.conv2d(x, weight)
    assert_convolved(y, x, weight)
    assert y.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_tensor_is_not_copied(dtype):
    """NumPy's allocations are traced, and torch could not allocate this view."""
    x = torch.ones(1, dtype=getattr(torch, dtype)).expand(1, 1, 2**39)
    tracemalloc.start()
    y = gpuconv.max_pool1d(x, 1, 2**38)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert y.tolist() == [[[1, 1]]]
    assert peak < 2**22


def test_a_result_is_an_ordinary_tensor_and_inputs_stay_so(make):
    x = make(1, 1, 4)
    for tensor in (gpuconv.max_pool1d(x, 2), x):
        assert tensor.resize_(100).shape == (100,)


def test_out_is_written_and_returned(make):
    x, weight, whole = make(1, 2, 4, 4), make(2, 2, 1, 1), make(1, 2, 4, 8)
    out, original = whole[..., ::2], x.clone()
    assert gpuconv.conv2d(x, weight, out=out) is out
    assert_convolved(whole[..., ::2], x, weight)
    assert gpuconv.conv2d(x, weight, out=x) is x
    assert_convolved(x, original, weight)


def test_autograd_notices_that_out_was_overwritten(make):
    saved = make(1, 1, 4)
    loss = (make(1, 1, 4).requires_grad_() * saved).sum()
    gpuconv.max_pool1d(make(1, 1, 8), 2, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_torch_compile_steps_around_a_plain_function(make):
    x, weight = make(1, 2, 4, 4), make(2, 2, 2, 2)
    compiled = torch.compile(lambda x: -gpuconv.conv2d(-x, weight), backend="eager")
    for batch in (x, x + 1):
        assert_convolved(compiled(batch), batch, weight)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_torch_compile_steps_around_a_layer(make):
    layer, x = nn.Conv2d(2, 2, 2, rng=0), make(1, 2, 4, 4)

    def both_passes(x):
        return -layer.backward(x, -layer(-x))[0]

    assert torch.equal(torch.compile(both_passes, backend="eager")(x), both_passes(x))


def test_inference_tensors_work(make):
    with torch.inference_mode():
        x, weight = make(1, 2, 4, 4), make(2, 2, 1, 1)
        assert_convolved(gpuconv.conv2d(x, weight), x, weight)


@pytest.mark.parametrize("name", ["x", "weight", "bias", "residual", "out"])
def test_a_gradient_is_never_dropped(make, name):
    given = {"x": make(1, 2, 3), "weight": make(2, 2, 1), "bias": make(2), "residual": make(1, 2, 3)}
    expected = gpuconv.conv1d(**given)
    given["out"] = make(1, 2, 3)
    given[name] = torch.nn.Parameter(given[name])
    with pytest.raises(ValueError, match=rf"^{name} requires a gradient.*gpuconv\.torch"):
        gpuconv.conv1d(**given)
    with torch.no_grad():
        assert torch.equal(gpuconv.conv1d(**given), expected)


def test_a_tangent_is_never_dropped():
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(ValueError, match="requires a gradient"):
        gpuconv.avg_pool1d(forward_ad.make_dual(torch.ones(4), torch.ones(4)), 2)


def test_the_first_array_decides_the_kind(make):
    x, weight = make(1, 2, 4, 4), make(3, 2, 2, 2)
    for other in (weight.cpu().numpy(), weight.tolist(), weight.cpu()):
        assert_convolved(gpuconv.conv2d(x, other), x, weight)
    y = gpuconv.conv2d(x.cpu().numpy(), weight)
    assert type(y) is np.ndarray
    assert_convolved(torch.from_numpy(y), x.cpu(), weight)


def test_host_tensors_go_to_the_gpu_and_back(gpu):
    x = torch.arange(24.0).view(1, 2, 3, 4)
    values, indices = gpuconv.max_pool2d(x, 2, return_indices=True, backend="gpu")
    assert gpu.launched
    torch.testing.assert_close((values, indices), F.max_pool2d(x, 2, return_indices=True))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (lambda x: x.to("meta"), ValueError, "x is on device 'meta'"),
        (lambda x: x.to_sparse(), TypeError, r"x\.to_dense\(\)"),
        (lambda x: x.to_mkldnn(), TypeError, r"x\.to_dense\(\)"),
        (lambda x: torch.nested.as_nested_tensor(x), TypeError, "nested"),
        (lambda x: torch.masked.masked_tensor(x, x > 0), TypeError, "MaskedTensor"),
        (lambda x: (x.untyped_storage().resize_(0), x)[1], TypeError, "x has no memory"),
        (lambda x: x.to(torch.float8_e5m2), TypeError, "x has dtype torch.float8_e5m2"),
        (lambda x: x.to(torch.complex32), TypeError, "x has dtype torch.complex32"),
    ],
)
def test_tensors_without_plain_values_are_refused(bad, error, message):
    with pytest.raises(error, match=message):
        gpuconv.avg_pool1d(bad(torch.ones(1, 1, 4)), 2)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace.*deprecated", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("trace", [torch.jit.trace, lambda function, x: make_fx(function)(x)])
def test_a_trace_never_replays_empty_memory(trace):
    ours, x = pytest.importorskip("gpuconv.torch"), torch.arange(4.0)
    with pytest.raises(TypeError, match=r"x is being traced.*gpuconv\.torch"):
        trace(lambda x: gpuconv.avg_pool1d(x, 2), x)
    assert trace(lambda x: ours.avg_pool1d(x, 2), x)(x + 1).tolist() == [1.5, 3.5]


def test_a_conjugated_out_is_refused():
    x = torch.ones(4, dtype=torch.complex64)
    with pytest.raises(ValueError, match="out is a lazily conjugated"):
        gpuconv.avg_pool1d(x, 1, out=x.clone().conj())


def test_a_result_too_large_is_a_memory_error():
    with pytest.raises(MemoryError):
        gpuconv.avg_pool1d(torch.ones(1).expand(2**12, 1, 2**38), 1)


def test_explain_allocates_no_result():
    assert "backend cpu" in gpuconv.explain(gpuconv.avg_pool1d, torch.ones(1).expand(2**12, 1, 2**38), 1)
