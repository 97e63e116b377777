"""Planning lazily picks what planning everything would."""

import pytest

from gpuconv.gpu.offers import Deferred, cheapest_first
from gpuconv.gpu.plan import Plan
from tests.support.cards import A100, H100, T4
from workloads.cases import GPU_CASES
from workloads.planning import plan_case


def test_nothing_is_made_before_it_could_be_the_cheapest():
    made, free = [], Plan("free", ())
    ranked = cheapest_first([Deferred(1, lambda: made.append(1) or []), Deferred(0, lambda: [free])])
    assert next(ranked) is free
    assert not made
    assert not list(ranked)
    assert made


@pytest.mark.parametrize("card", [H100, A100, T4], ids=lambda card: card.name)
def test_no_deferred_plan_is_cheaper_than_it_promised(card):
    for case in [case for case in GPU_CASES if case.dtype != "bfloat16"][card.arch % 11 :: 11]:
        prices = [plan.price for plan in plan_case(case, card).plans]
        assert prices == sorted(prices), case.key
