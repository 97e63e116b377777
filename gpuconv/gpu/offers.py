"""Ranks plans without making most of them, since each new shape waits for its planning.

A schedule may offer, in place of plans, the least that they could cost. They are made only if nothing is cheaper.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import inf, nextafter

from gpuconv.gpu.cost import price
from gpuconv.gpu.plan import Plan


@dataclass
class Deferred:
    price: float  # that none of its plans is below
    make: Callable[[], Iterable["Offer"]]
    sketch: Plan | None = None  # cannot run, but has about the time and the scratch of the one plan that is deferred

    @staticmethod
    def after(start: Plan, seconds: float, launches: int, make: Callable[[], Iterable["Offer"]]) -> "Deferred":
        """Plans that add at least so much to `start`, and are spare if it is."""
        return Deferred(price(start.seconds + seconds, len(start.launches) + launches, start.spare), make)

    @cached_property
    def offers(self) -> list["Offer"]:
        return list(self.make())

    @property
    def is_made(self) -> bool:
        return "offers" in vars(self)


Offer = Plan | Deferred


def revised(offers: Iterable[Offer], revise: Callable[[Plan], Plan | None]) -> Iterator[Offer]:
    """`revise` may drop a plan, or make it dearer."""
    for offer in offers:
        if isinstance(offer, Plan):
            if plan := revise(offer):
                yield plan
            continue
        sketch = offer.sketch and revise(offer.sketch)
        if sketch or not offer.sketch:
            yield Deferred((sketch or offer).price, lambda offer=offer: revised(offer.offers, revise), sketch)  # type: ignore[misc]


def completed(offers: Sequence[Offer], complete: Callable[[Plan], Plan]) -> Iterator[Offer]:
    """For plans that are parts of longer ones, whose own prices say little of those. The cheapest stays so."""
    best = next(cheapest_first(offers))
    whole = complete(best)

    def inside(found: Iterable[Offer]) -> Iterator[Offer]:
        for offer in found:
            if offer is best:
                yield whole
            elif isinstance(offer, Deferred) and offer.is_made:
                yield from inside(offer.offers)
            else:
                yield Deferred(later, partial(revised, [offer], complete))

    later = nextafter(whole.price, inf)
    return inside(offers)


def as_offered(offers: Iterable[Offer]) -> Iterator[Plan]:
    for offer in offers:
        if isinstance(offer, Deferred):
            yield from as_offered(offer.offers)
        else:
            yield offer


def _ranked(offers: Iterable[Offer]) -> Iterator[Offer]:
    """A deferred offer is made once the next is asked for. Offers of one price come as they were offered."""
    waiting: list[tuple[float, tuple[int, ...], Offer]] = []

    def add(found: Iterable[Offer], path: tuple[int, ...]) -> None:
        for index, offer in enumerate(found):
            heapq.heappush(waiting, (offer.price, (*path, index), offer))

    add(offers, ())
    while waiting:
        _, path, offer = heapq.heappop(waiting)
        yield offer
        if isinstance(offer, Deferred):
            add(offer.offers, path)


def cheapest_first(offers: Iterable[Offer]) -> Iterator[Plan]:
    return (offer for offer in _ranked(offers) if isinstance(offer, Plan))


def best_seconds(offers: Iterable[Offer]) -> float:
    """Of the cheapest plan or sketch. Infinity if there is none."""
    found = (offer if isinstance(offer, Plan) else offer.sketch for offer in _ranked(offers))
    return next((plan.seconds for plan in found if plan), inf)
