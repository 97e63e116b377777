"""Lists the plans that can run a problem, best estimate first."""

from gpuconv.geometry.problems import Columns, Conv, Problem
from gpuconv.gpu.card import Card
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.schedules import columns, convolution, pooling
from gpuconv.gpu.tensor import Tensors


def candidates(problem: Problem, tensors: Tensors, card: Card) -> list[Plan]:
    match problem:
        case Conv():
            plans = convolution.plans(problem, tensors, card)
        case Columns():
            plans = columns.plans(problem, tensors, card)
        case _:
            plans = pooling.plans(problem, tensors, card)
    return sorted(plans, key=lambda plan: plan.seconds)
