"""Whole networks, each described once in terms of four operations that either library can supply."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from gpuconv.geometry.dtypes import Array


class Convolution(NamedTuple):
    """With a bias, which stands for a folded batch norm."""

    filters: int
    taps: int
    stride: int = 1
    padding: int = 0
    groups: int = 1
    activation: str | None = "relu"


class Library:
    """One pass through a network. Layers take their (weight, bias) from `parameters` in turn."""

    def __init__(self, parameters: Iterable[tuple[Array, Array]]) -> None:
        self.parameters = iter(parameters)

    def conv(self, x: Array, layer: Convolution, residual: Array | None = None) -> Array:
        raise NotImplementedError

    def max_pool(self, x: Array, padding: int) -> Array:
        """3 by 3, at stride 2."""
        raise NotImplementedError

    def global_average(self, x: Array) -> Array:
        raise NotImplementedError

    def linear(self, x: Array, features: int, activation: str | None = None) -> Array:
        """Flattens x first."""
        raise NotImplementedError


def alexnet(ops: Library, x: Array) -> Array:
    x = ops.max_pool(ops.conv(x, Convolution(96, 11, 4)), 0)
    x = ops.max_pool(ops.conv(x, Convolution(256, 5, 1, 2)), 0)
    for filters in (384, 384, 256):
        x = ops.conv(x, Convolution(filters, 3, 1, 1))
    x = ops.linear(ops.max_pool(x, 0), 4096, "relu")
    return ops.linear(ops.linear(x, 4096, "relu"), 1000)


def resnet50(ops: Library, x: Array) -> Array:
    x = ops.max_pool(ops.conv(x, Convolution(64, 7, 2, 3)), 1)
    for width, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            stride = 1 if block else first_stride
            shortcut = x if block else ops.conv(x, Convolution(4 * width, 1, stride, activation=None))
            x = ops.conv(ops.conv(x, Convolution(width, 1)), Convolution(width, 3, stride, 1))
            x = ops.conv(x, Convolution(4 * width, 1), shortcut)
    return ops.linear(ops.global_average(x), 1000)


def mobilenet_v2(ops: Library, x: Array) -> Array:
    x = ops.conv(x, Convolution(32, 3, 2, 1, activation="relu6"))
    for filters, blocks, first_stride in zip(
        (16, 24, 32, 64, 96, 160, 320), (1, 2, 3, 4, 3, 3, 1), (1, 2, 2, 2, 1, 2, 1)
    ):
        for block in range(blocks):
            wide = x if filters == 16 else ops.conv(x, Convolution(6 * x.shape[1], 1, activation="relu6"))
            channels = wide.shape[1]
            wide = ops.conv(wide, Convolution(channels, 3, 1 if block else first_stride, 1, channels, "relu6"))
            x = ops.conv(wide, Convolution(filters, 1, activation=None), x if block else None)
    return ops.linear(ops.global_average(ops.conv(x, Convolution(1280, 1, activation="relu6"))), 1000)


@dataclass(frozen=True)
class NetworkCase:
    network: Callable[[Library, Array], Array]
    batch: int
    variant: str
    layout: str
    side: int = 224  # of an image, but for AlexNet, which takes only one size
    converted: bool = False  # a PyTorch model after `gpuconv.torch.convert`, beside the original
    family = "network"

    @property
    def row(self) -> str:
        return f"{'converted' if self.converted else 'network'}_batch{self.batch}"

    @property
    def key(self) -> str:
        return "/".join((self.row, self.network.__name__, self.variant, self.layout, "forward"))

    @property
    def x(self) -> tuple[int, ...]:
        side = 227 if self.network is alexnet else self.side
        return (self.batch, 3, side, side)

    def shrunk(self) -> "NetworkCase":
        return replace(self, batch=min(self.batch, 2), side=32)


def _cases(batches: tuple[int, ...], variant: str, layout: str) -> tuple[NetworkCase, ...]:
    return tuple(
        NetworkCase(network, batch, variant, layout, converted=converted)
        for converted in (False, True)
        for batch in batches
        for network in (alexnet, resnet50, mobilenet_v2)
    )


GPU_NETWORKS = _cases((1, 128), "float16", "nhwc")
CPU_NETWORKS = _cases((1, 4), "float32", "nchw")
