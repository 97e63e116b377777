"""Ranks plans without making most of them, since each new shape waits for its planning.

A schedule may offer, in place of plans, the least that they could cost. They are made only if nothing is cheaper.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from gpuconv.gpu.cost import price
from gpuconv.gpu.plan import Plan


@dataclass
class Deferred:
    price: float  # that none of its plans is below
    make: Callable[[], Iterable["Offer"]]

    @staticmethod
    def after(start: Plan, seconds: float, launches: int, make: Callable[[], Iterable["Offer"]]) -> "Deferred":
        """Plans that add at least so much to `start`, and are spare if it is."""
        return Deferred(price(start.seconds + seconds, len(start.launches) + launches, start.spare), make)

    @cached_property
    def offers(self) -> list["Offer"]:
        return list(self.make())


Offer = Plan | Deferred


def revised(offers: Iterable[Offer], revise: Callable[[Plan], Plan | None]) -> Iterator[Offer]:
    """`revise` may drop a plan, or make it dearer."""
    for offer in offers:
        if isinstance(offer, Deferred):
            yield Deferred(offer.price, lambda offer=offer: revised(offer.offers, revise))  # type: ignore[misc]
        elif plan := revise(offer):
            yield plan


def as_offered(offers: Iterable[Offer]) -> Iterator[Plan]:
    for offer in offers:
        if isinstance(offer, Deferred):
            yield from as_offered(offer.offers)
        else:
            yield offer


def cheapest_first(offers: Iterable[Offer]) -> Iterator[Plan]:
    """Plans of one price come as they were offered."""
    waiting: list[tuple[float, tuple[int, ...], Offer]] = []

    def add(found: Iterable[Offer], path: tuple[int, ...]) -> None:
        for index, offer in enumerate(found):
            heapq.heappush(waiting, (offer.price, (*path, index), offer))

    add(offers, ())
    while waiting:
        _, path, offer = heapq.heappop(waiting)
        if isinstance(offer, Deferred):
            add(offer.offers, path)
        else:
            yield offer
