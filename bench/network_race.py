"""Runs the networks through gpuconv and PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod

import torch
from torch import Tensor
from torch.nn import functional

import gpuconv.nn
from bench.machines import Calls, Gpu, Machine
from bench.networks import Convolution, Library, NetworkCase, alexnet
from bench.peers import compiled, cudnn, for_reference, laid_out, reference_settings
from bench.race import Contender
from bench.records import EAGER
from gpuconv.geometry.dtypes import Array
from workloads.cases import NCHW, NHWC

Parameters = list[tuple[Tensor, Tensor]]


class _Gpuconv(Library):
    def conv(self, x: Array, layer: Convolution, residual: Array | None = None) -> Array:
        weight, bias = next(self.parameters)
        _, _, stride, padding, groups, activation = layer
        return gpuconv.conv(x, weight, bias, stride, padding, 1, groups, activation=activation, residual=residual)

    def max_pool(self, x: Array, padding: int) -> Array:
        return gpuconv.max_pool(x, 3, 2, padding)

    def global_average(self, x: Array) -> Array:
        return gpuconv.adaptive_avg_pool(x, 1)

    def linear(self, x: Array, features: int, activation: str | None = None) -> Array:
        weight, bias = next(self.parameters)
        return gpuconv.conv(x.reshape(len(x), -1, 1), weight[..., None], bias, activation=activation)[..., 0]


def activated(x: Tensor, activation: str | None) -> Tensor:
    return getattr(functional, activation)(x, inplace=True) if activation else x


class TorchLibrary(Library):
    def conv(self, x: Tensor, layer: Convolution, residual: Tensor | None = None) -> Tensor:
        weight, bias = next(self.parameters)
        y = torch.conv2d(x, weight, bias, layer.stride, layer.padding, 1, layer.groups)
        return activated(y if residual is None else y.add_(residual), layer.activation)

    def max_pool(self, x: Tensor, padding: int) -> Tensor:
        return torch.max_pool2d(x, 3, 2, padding)

    def global_average(self, x: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(x, 1)

    def linear(self, x: Tensor, features: int, activation: str | None = None) -> Tensor:
        return activated(functional.linear(x.flatten(1), *next(self.parameters)), activation)


class _CudnnFused(TorchLibrary):
    def conv(self, x: Tensor, layer: Convolution, residual: Tensor | None = None) -> Tensor:
        if layer.activation != "relu":
            return super().conv(x, layer, residual)
        weight, bias = next(self.parameters)
        window = [layer.stride] * 2, [layer.padding] * 2, [1, 1], layer.groups
        if residual is None:
            return torch.cudnn_convolution_relu(x, weight, bias, *window)
        return torch.cudnn_convolution_add_relu(x, weight, residual, 1, bias, *window)


class _Initialiser(TorchLibrary):
    """Draws each layer's parameters when it is reached, at a scale that keeps float16 activations in range."""

    def __init__(self) -> None:
        self.drawn: Parameters = []

    def _draw(self, x: Tensor, shape: tuple[int, ...], activation: str | None) -> None:
        scale = ((2 if activation else 1) / prod(shape[1:])) ** 0.5
        self.drawn.append((x.new_empty(shape).normal_(0, scale), x.new_empty(shape[0]).normal_(0, 0.1)))
        self.parameters = iter(self.drawn[-1:])

    def conv(self, x: Tensor, layer: Convolution, residual: Tensor | None = None) -> Tensor:
        shape = (layer.filters, x.shape[1] // layer.groups, layer.taps, layer.taps)
        self._draw(x, shape, layer.activation if residual is None else None)
        return super().conv(x, layer, residual)

    def linear(self, x: Tensor, features: int, activation: str | None = None) -> Tensor:
        self._draw(x, (features, x[0].numel()), activation)
        return super().linear(x, features, activation)


class NetworkSetup:
    """Random inputs and weights for a network, and the calls on them."""

    def __init__(self, case: NetworkCase, machine: Machine) -> None:
        self._case, self._machine = case, machine
        dtype = getattr(torch, case.variant)
        self._x = laid_out(torch.randn(case.x, dtype=dtype, device=machine.name), case.layout)
        initialiser = _Initialiser()
        with reference_settings():
            case.network(initialiser, self._x[:1].float())
        self.parameters = [(weight.to(dtype), bias.to(dtype)) for weight, bias in initialiser.drawn]

    def _laid_out(self, layout: str) -> Parameters:
        return [(laid_out(weight, layout), bias) for weight, bias in self.parameters]

    def reference(self) -> Tensor:
        wide = [(for_reference(weight), for_reference(bias)) for weight, bias in self.parameters]
        with reference_settings():
            return self._case.network(TorchLibrary(wide), for_reference(self._x))

    def ours(self) -> Calls:
        share, case = self._machine.share, self._case
        x, parameters = share(self._x), [(share(weight), share(bias)) for weight, bias in self._laid_out(case.layout)]
        if case.network is not alexnet:
            return [lambda: case.network(_Gpuconv(parameters), x)]
        model = gpuconv.nn.alexnet().to("gpu" if isinstance(self._machine, Gpu) else "cpu", x.dtype)
        model.load_state_dict(dict(zip(model.state_dict(), (a for pair in parameters for a in pair), strict=True)))
        return [partial(model, x)]

    def peers(self, compiling: bool) -> Iterator[Contender]:
        case, on_gpu = self._case, isinstance(self._machine, Gpu)

        def peer(name: str, library: type[Library], layout: str, wrap: Callable[..., Array] = partial) -> Contender:
            parameters = self._laid_out(layout)
            forward = wrap(lambda x: case.network(library(parameters), laid_out(x, layout)))
            return Contender(name, lambda: [partial(forward, self._x)], cudnn)

        other = NHWC if case.layout == NCHW else NCHW
        yield peer(EAGER, TorchLibrary, case.layout)
        yield peer(f"to {other}", TorchLibrary, other)
        if on_gpu:
            yield peer("cudnn fused", _CudnnFused, NHWC)
        if compiling:
            yield peer("compiled", TorchLibrary, NHWC, compiled)
