"""What a launch asked of the memory system and the tensor cores."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import astuple, dataclass, field


@dataclass(frozen=True)
class Counts:
    """A request is one instruction of one warp. Tensor copies and wgmma are not counted."""

    sectors_read: int = 0  # of 32 bytes; the different ones in each request, summed
    sectors_written: int = 0
    block_sectors_read: int = 0  # the different ones in each block, summed: the traffic past a perfect L1
    block_sectors_written: int = 0
    global_requests: int = 0
    wavefronts: int = 0  # passes through the shared-memory banks
    ideal_wavefronts: int = 0  # what they would be without bank conflicts
    mmas: int = 0  # for each warp; a float64 16 x 8 x 8 counts as four 8 x 8 x 4
    instructions: int = 0  # of PTX, once for each path that a warp takes through them


def total(parts: Iterable[Counts]) -> Counts:
    return Counts(*map(sum, zip(*(astuple(part) for part in parts))))


@dataclass(frozen=True)
class Counters:
    """One launch's counts. The fields of `Counts` give the totals, and `by_line()` says where they arose."""

    sites: Mapping[int, Counts] = field(repr=False)  # by instruction
    locate: Callable[[int], str] = field(repr=False)

    def __getattr__(self, name: str) -> int:
        return getattr(total(self.sites.values()), name)

    def __repr__(self) -> str:
        return repr(total(self.sites.values()))

    def by_line(self) -> dict[str, Counts]:
        """The keys are whole inline chains, such as "vector.cuh:18 < direct.cu:40"."""
        lines: dict[str, Counts] = {}
        for site, counts in self.sites.items():
            line = self.locate(site)
            lines[line] = total([lines.get(line, Counts()), counts])
        return lines
