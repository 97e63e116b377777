"""A network made of PyTorch's layers, beside the same model after `gpuconv.torch.convert`."""

from collections.abc import Iterator
from functools import partial

from torch import Tensor, nn

import gpuconv.torch
from bench.machines import Calls
from bench.network_race import NetworkSetup, Parameters, TorchLibrary, activated
from bench.networks import Convolution, NetworkCase
from bench.peers import cudnn
from bench.race import Contender
from bench.records import EAGER


class _Layers(TorchLibrary):
    """Calls the model's layers in turn, and makes each one when it is first reached."""

    def __init__(self, parameters: Parameters, layers: nn.ModuleList) -> None:
        super().__init__(parameters)
        self._layers, self._made = layers, iter(list(layers))

    def _add(self, layer: nn.Module) -> nn.Module:
        self._layers.append(layer)
        return layer

    def conv(self, x: Tensor, layer: Convolution, residual: Tensor | None = None) -> Tensor:
        (weight, bias), module = next(self.parameters), next(self._made, None)
        if module is None:
            sizes = x.shape[1], layer.filters, layer.taps, layer.stride, layer.padding
            module = self._add(nn.Conv2d(*sizes, groups=layer.groups, device="meta"))
            module.weight, module.bias = nn.Parameter(weight), nn.Parameter(bias)
        y = module(x)
        return activated(y if residual is None else y.add_(residual), layer.activation)

    def max_pool(self, x: Tensor, padding: int) -> Tensor:
        return (next(self._made, None) or self._add(nn.MaxPool2d(3, 2, padding)))(x)

    def global_average(self, x: Tensor) -> Tensor:
        return (next(self._made, None) or self._add(nn.AdaptiveAvgPool2d(1)))(x)


class _Model(nn.Module):
    def __init__(self, case: NetworkCase, parameters: Parameters) -> None:
        super().__init__()
        self.case, self.weights, self.layers = case, parameters, nn.ModuleList()

    def forward(self, x: Tensor) -> Tensor:
        return self.case.network(_Layers(self.weights, self.layers), x)


class ConvertedSetup(NetworkSetup):
    def _original(self) -> nn.Module:
        model = _Model(self._case, self._laid_out(self._case.layout))
        model(self._x[:1])
        return model

    def ours(self) -> Calls:
        return [partial(gpuconv.torch.convert(self._original()), self._x)]

    def peers(self, compiling: bool) -> Iterator[Contender]:
        yield Contender(EAGER, lambda: [partial(self._original(), self._x)], cudnn)
