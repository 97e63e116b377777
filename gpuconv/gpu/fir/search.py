"""Finds a good tiling. There are too many to price them all, so a small one grows where that helps most."""

from functools import cache
from itertools import chain
from math import inf

from gpuconv.geometry.boxes import even_length
from gpuconv.geometry.window import Shape, round_up
from gpuconv.gpu.fir.tiling import Sizes, Sliding, Tiling

_MOST_TRADES = 4


def _runs(sliding: Sliding) -> list[int]:
    """Runs of an odd number of vectors start in different banks. A run that covers its line has no neighbour."""
    vector, positions = sliding.vector, sliding.coordinates[0].positions
    if positions <= 5 * vector:
        return [round_up(positions, vector)]
    return [3 * vector, 5 * vector]


def _best_with(sliding: Sliding, run: int) -> Tiling:
    """A choice has a bound for each count of subtiles and of lines."""
    counts, rank = (*sliding.subtiles(run), *sliding.lines), len(sliding.lines)
    free = [i for i, count in enumerate(counts) if count > 1]

    def tiling(bounds: Shape) -> Tiling:
        lengths = tuple(map(even_length, counts, bounds))
        return Tiling(sliding, Sizes(run, lengths[:rank], lengths[rank:]))

    @cache
    def seconds(bounds: Shape) -> float:
        found = tiling(bounds)
        return found.seconds() if found.fits else inf

    def doubled(bounds: Shape) -> list[Shape]:
        return [(*bounds[:i], 2 * bounds[i], *bounds[i + 1 :]) for i in free if bounds[i] < counts[i]]

    def halved(bounds: Shape) -> list[Shape]:
        return [(*bounds[:i], bounds[i] // 2, *bounds[i + 1 :]) for i in free if bounds[i] > 1]

    path = [(1,) * len(counts)]
    while seconds(path[-1]) < inf and doubled(path[-1]):
        path.append(min(doubled(path[-1]), key=seconds))
    best = min(path, key=seconds)
    for _ in range(_MOST_TRADES):
        smaller = [best, *halved(best)]
        best = min(chain(smaller, *map(doubled, smaller)), key=seconds)
    return tiling(best)


def best_tiling(sliding: Sliding) -> Tiling:
    return min((_best_with(sliding, run) for run in _runs(sliding)), key=Tiling.seconds)
