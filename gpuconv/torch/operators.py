"""A gpuconv function as a PyTorch operator: its kernel, its fake kernel, both modes of autograd, and vmap.

PyTorch's dispatcher costs more than many layers take, so a call on ordinary tensors goes round it.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import guard_or_false

import gpuconv
from gpuconv.arguments.call import Request, Result, Spec
from gpuconv.dispatch.explain import request_of
from gpuconv.dispatch.prepare import prepare
from gpuconv.dispatch.run import run
from gpuconv.dispatch.tensor_calls import run_ordinary
from gpuconv.interop.ordinary_tensors import layouts_of
from gpuconv.interop.tensors import needs_gradient, numpy_dtype, torch_dtype
from gpuconv.torch.arguments import Arguments
from gpuconv.torch.batching import batched, stacked
from gpuconv.torch.derivatives import Differentiable, Rules, Tensors, record
from gpuconv.torch.normalisation import Options, keywords

_Items = tuple[tuple[str, Hashable], ...]  # of options

_LIBRARY = torch.library.Library("gpuconv", "DEF")
_UNKNOWN_SIZE = 4096  # stands for a size that depends on data, which the kernel checks once it is known


def _example(value: Any) -> Any:
    """A stand-in with plain integers, which fixes no symbolic size."""
    if isinstance(value, Tensor):
        dtype = numpy_dtype("an argument", value.dtype)
        strides = tuple(step * dtype.itemsize for step in _example(value.stride()))
        # The result's layout depends on which axes have length 1, so compiled code must check that much.
        return Spec(tuple(1 if guard_or_false(n == 1) else _example(n) for n in value.shape), strides, dtype)
    if isinstance(value, list | tuple) and not isinstance(value, Spec):
        return tuple(map(_example, value))
    if not isinstance(value, torch.SymInt):
        return value
    if value.node.hint is not None:
        return value.node.hint
    expression = value.node.expr
    known = value.node.shape_env.backed_var_to_val
    return int(expression.subs({name: known.get(name, _UNKNOWN_SIZE) for name in expression.free_symbols}))


def _is_dense(tensor: Tensor | None) -> bool:
    """The kernel refuses any other tensor."""
    return tensor is not None and tensor.layout is torch.strided and not tensor.is_nested


class Operator:
    """`parameters` is a schema with the function's own argument names, tensors first. `rank` picks its suffix."""

    def __init__(self, function: str, parameters: str, rules: Rules, with_indices: bool = False) -> None:
        self.function, self.rules, self.with_indices = function, rules, with_indices
        declared = [parameter.split() for parameter in f"{parameters}, str? backend".split(",")]
        self.tensors = [name for kind, name in declared if "Tensor" in kind]
        self.options = [name for kind, name in declared if "Tensor" not in kind]
        self._template = lru_cache(maxsize=1024)(self._request)
        self.eager = lru_cache(maxsize=1024)(self._eager)

        name, returns = (f"{function}_with_indices", "(Tensor, Tensor)") if with_indices else (function, "Tensor")
        _LIBRARY.define(f"{name}({parameters}, str? backend) -> {returns}", tags=[torch.Tag.pt2_compliant_tag])
        self.registered = getattr(torch.ops.gpuconv, name).default
        hidden = torch.compiler.disable  # or torch.compile would rewrite the NumPy calls in a kernel
        _LIBRARY.impl(name, hidden(self._kernel), "CompositeExplicitAutograd")
        _LIBRARY.impl(name, hidden(self._autograd), "Autograd", with_keyset=True)
        torch.library.register_fake(self.registered, self._fake, lib=_LIBRARY)
        torch.library.register_vmap(self.registered, self._vmap, lib=_LIBRARY)

    def __call__(self, tensors: Tensors, options: Options) -> Any:
        if (layouts := layouts_of(tensors)) is None:
            return self.registered(*tensors, **options)
        return self.eager(tuple(options.items()), layouts)(tensors)

    def _eager(self, options: _Items, layouts: Hashable) -> Callable[[Tensors], Any]:
        """The call on any ordinary tensors of these layouts."""
        request, identity = self._template(options), object()
        compute = partial(run_ordinary, request, identity)
        call = Differentiable(self.tensors, self.rules, dict(options), compute)
        return lambda tensors: record(call, *tensors) if needs_gradient(tensors) else compute(tensors)

    def again(self, a: Arguments, **changes: Any) -> Any:
        """The call that `a` describes, with some of its arguments replaced."""
        values = vars(a) | changes
        return self([values[name] for name in self.tensors], {name: values[name] for name in self.options})

    def _split(self, values: Sequence[Any]) -> tuple[Tensors, Options]:
        count = len(self.tensors)
        return values[:count], {n: tuple(v) if type(v) is list else v for n, v in zip(self.options, values[count:])}

    def _arguments(self, tensors: Tensors, options: Options, **more: Any) -> Arguments:
        return Arguments(dict(zip(self.tensors, tensors), **options, **more))

    def _request(self, options: _Items) -> Request:
        """Without its arrays."""
        given = dict(options)
        function = getattr(gpuconv, f"{self.function}{given['rank']}d" if "rank" in given else self.function)
        indices = {"return_indices": True} if self.with_indices else {}
        return request_of(function, **dict.fromkeys(self.tensors), **keywords(given), **indices)

    def _kernel(self, *values: Any) -> Any:
        tensors, options = self._split(values)
        with torch.no_grad(), forward_ad._set_fwd_grad_enabled(False):  # autograd has been seen to on the way here
            return run(replace(self._template(tuple(options.items())), arrays=tensors))

    def check(self, tensors: Tensors, options: Options) -> Sequence[Result]:
        """Makes the function's own checks, and describes its results."""
        request = self._template(tuple((name, _example(value)) for name, value in options.items()))
        return prepare(request, _example(tensors)).call.results

    def _fake(self, *values: Any) -> Any:
        tensors, options = self._split(values)
        first = tensors[0]
        if torch.onnx.is_in_onnx_export():
            raise NotImplementedError("ONNX has no gpuconv operators; export the model itself, not a graph of it")
        # One meta tensor sends a call here, where nothing would fill a result on a real device.
        if not first.is_meta and any(tensor is not None and tensor.is_meta for tensor in tensors):
            name = self.tensors[0]
            raise ValueError(f"{name} is on '{first.device}', but another argument is on 'meta'; load it first")
        described, shape = self.check(tensors, options), self.rules.shape(self._arguments(tensors, options))
        results = tuple(
            torch.empty_permuted(shape, result.order, dtype=torch_dtype(result.dtype), device=first.device)
            for result in described
        )
        return results if self.with_indices else results[0]

    def _autograd(self, keys: torch.DispatchKeySet, *values: Any) -> Any:
        """Differentiates at one level of torch.func, as PyTorch's own operators do, and passes the call to the next."""
        tensors, options = self._split(values)
        # A compiled graph opens forward mode's one level without telling `forward_ad`, so the level is named.
        duals = {name: torch._unpack_dual(t, 0) for name, t in zip(self.tensors, tensors) if _is_dense(t)}
        tangents = {name: dual.tangent for name, dual in duals.items() if dual.tangent is not None}
        primals = [duals[name].primal if name in tangents else t for name, t in zip(self.tensors, tensors)]
        reverse, forward = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

        def below(*_: Any) -> Any:
            # Recording switches both modes off, but an outer transform needs them as they were.
            with (
                torch.set_grad_enabled(reverse),
                forward_ad._set_fwd_grad_enabled(forward),
                torch._C._AutoDispatchBelowAutograd(),
            ):
                return self.registered.redispatch(
                    keys & torch._C._after_autograd_keyset, *primals, *values[len(primals) :]
                )

        def tangent(results: Any) -> Any:
            a = self._arguments(primals, options, result=results[0] if self.with_indices else results)
            found = self.rules.tangent(self, a, tangents)
            return (found, None) if self.with_indices else found

        if not (tangents or needs_gradient(tensors)):
            return below()
        call = Differentiable(self.tensors, self.rules, options, below, tangent if tangents else None)
        with enable_single_level_autograd_function():
            return record(call, *tensors)

    def _vmap(self, info: Any, axes: Sequence[Any], *values: Any) -> Any:
        tensors, options = self._split(values)
        stacks = [stacked(tensor, axis, info.batch_size) for tensor, axis in zip(tensors, axes)]
        one = [spec and Spec(spec.shape[1:], spec.strides[1:], spec.dtype) for spec in _example(stacks)]
        self.check(one, options)
        unmapped = {name: tensor for name, tensor, axis in zip(self.tensors, tensors, axes) if axis is None}
        results = batched(self, self._arguments(stacks, options, unmapped=unmapped), info.batch_size)
        return results, (0, 0) if self.with_indices else 0


def multilinear(*names: str) -> Callable[[Operator, Arguments, dict[str, Tensor]], Tensor]:
    """The rule for the tangent of an operator that is linear in each of these tensors, and flat in any other."""

    def tangent(operator: Operator, a: Arguments, tangents: dict[str, Tensor]) -> Tensor:
        terms = [operator.again(a, **{name: tangents[name]}) for name in names if name in tangents]
        return sum(terms[1:], terms[0]) if terms else torch.zeros_like(a.result)

    return tangent
