"""Convolutions in which each filter sees one channel, or very few."""

from collections.abc import Iterable

from gpuconv.geometry.problems import Conv
from gpuconv.gpu.card import Card
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.tensor import Tensors


def plans(problem: Conv, tensors: Tensors, card: Card) -> Iterable[Plan]:
    return ()
