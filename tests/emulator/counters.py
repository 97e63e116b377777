"""What a launch asked of the memory system and the tensor cores."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field


@dataclass(frozen=True)
class Counts:
    """A request is one instruction of one warp. Lanes are matched by how often they have reached the instruction
    since they last met, so a loop in which only some lanes skip an access counts as worse than it is.
    """

    sectors_read: int = 0  # of 32 bytes; the different ones in each request, summed
    sectors_written: int = 0
    block_sectors_read: int = 0  # the different ones in each block, summed: the traffic past a perfect L1
    block_sectors_written: int = 0
    global_requests: int = 0
    wavefronts: int = 0  # passes through the shared-memory banks
    ideal_wavefronts: int = 0  # what they would be without bank conflicts
    mmas: int = 0  # for each warp; a float64 16 x 8 x 8 counts as four 8 x 8 x 4


def total(parts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*(astuple(part) for part in parts))))


@dataclass(frozen=True)
class Counters:
    """One launch's counts. The fields of `Counts` give the totals, and `by_line()` says where they arose."""

    sites: Mapping[int, Counts] = field(repr=False)
    locate: Callable[[Sequence[int]], list[str]] = field(repr=False)

    def __getattr__(self, name: str) -> int:
        return getattr(total(self.sites.values()), name)

    def __repr__(self) -> str:
        return repr(total(self.sites.values()))

    def by_line(self) -> dict[str, Counts]:
        lines: dict[str, Counts] = {}
        for line, counts in zip(self.locate(list(self.sites)), self.sites.values()):
            lines[line] = total([lines.get(line, Counts()), counts])
        return lines
