"""Plans for the pools, their gradients, unpooling and col2im."""

from collections.abc import Iterator

from gpuconv.geometry.problems import AdaptivePool, Columns, Pool, Unpool
from gpuconv.gpu.card import Card
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.schedules.pooling import general, unpool
from gpuconv.gpu.tensor import Tensors


def plans(problem: Pool | AdaptivePool | Unpool, tensors: Tensors, card: Card) -> Iterator[Plan]:
    if isinstance(problem, Unpool):
        yield unpool.plan(problem, tensors, card)
        return
    yield general.pool(problem, tensors, card)


def col2im_plans(problem: Columns, tensors: Tensors, card: Card) -> Iterator[Plan]:
    yield general.col2im(problem, tensors, card)
