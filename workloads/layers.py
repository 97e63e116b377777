"""The layers of shapes.csv."""

import csv
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

from gpuconv.geometry.window import Shape, ceil_div, count_positions, span


@dataclass(frozen=True)
class Layer:
    """Maps x to y. A transposed convolution is stored as its adjoint, so its input is y."""

    family: str
    name: str
    op: str  # conv, conv_transpose, max_pool or avg_pool
    batch: int
    groups: int  # a pool has one for each channel
    channels: int  # per group
    filters: int  # per group
    sizes: Shape
    taps: Shape
    stride: int
    padding: int
    dilation: int

    @property
    def is_pool(self) -> bool:
        return self.op.endswith("pool")

    @property
    def x(self) -> Shape:
        return (self.batch, self.groups * self.channels, *self.sizes)

    @property
    def w(self) -> Shape:
        return (self.groups * self.filters, self.channels, *self.taps)

    @property
    def y(self) -> Shape:
        positions = [
            count_positions(size, span(taps, self.dilation), self.stride, self.padding, self.padding, False)
            for size, taps in zip(self.sizes, self.taps)
        ]
        return (self.batch, self.groups * self.filters, *positions)

    @property
    def multiply_adds(self) -> int:
        return prod(self.y) * prod(self.w[1:])

    def shrunk(self, cells: int) -> "Layer":
        """A like layer whose im2col matrix and result have about `cells` cells between them, where that can be.

        The batch goes first, then the number of groups, then the image. Taps and channels per group stay.
        """
        if prod(self.y) + self.multiply_adds // self.filters <= cells:
            return self
        longest = max(self.sizes)
        if self.batch > 1:
            smaller = replace(self, batch=self.batch // 2)
        elif self.groups % 16 == 0:
            smaller = replace(self, groups=self.groups // 2)
        elif longest >= 2 * max(8, span(max(self.taps), self.dilation)):
            axis, half = self.sizes.index(longest), ceil_div(longest, 4) * 2
            smaller = replace(self, sizes=(*self.sizes[:axis], half, *self.sizes[axis + 1 :]))
        else:
            return self
        return smaller.shrunk(cells)


def _parse(line: dict[str, str]) -> Layer:
    (batch, channels, *sizes), weight = (list(map(int, line[key].split("x"))) for key in ("input", "weight_or_kernel"))
    stride, padding, dilation, groups = (int(line[key]) for key in ("stride", "padding", "dilation", "groups"))
    if line["op"].endswith("pool"):
        groups, weight = channels, [channels, 1, *weight]
    taps = tuple(weight[2:])
    if line["op"] == "conv_transpose":
        sizes = [(size - 1) * stride + span(count, dilation) - 2 * padding for size, count in zip(sizes, taps)]
    names = line["family"], line["name"], line["op"]
    return Layer(*names, batch, groups, weight[1], weight[0] // groups, tuple(sizes), taps, stride, padding, dilation)


LAYERS = tuple(map(_parse, csv.DictReader(Path(__file__).with_name("shapes.csv").read_text().splitlines())))
