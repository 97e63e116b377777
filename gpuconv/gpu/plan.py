"""Plans: plain data that says which kernels to launch, and how."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from itertools import groupby
from math import prod
from typing import Any

from gpuconv.geometry.dtypes import DType
from gpuconv.geometry.problems import Algorithm
from gpuconv.gpu import cost
from gpuconv.gpu.tensor_map import TensorMap

SCRATCH_BYTES = 256 << 20  # for one call, apart from one repacked copy of an operand


@dataclass(frozen=True, slots=True)
class Template:
    """An instance of a C++ template from the kernels' prelude."""

    name: str
    arguments: tuple["Constant", ...]


Constant = bool | int | Enum | DType | Template | tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Kernel:
    """`kernels/<family>/<name>.cu`, whose entry point is `name`, with what is fixed when it compiles.

    A dtype or `Template` becomes a type alias, and anything else a constexpr. `index_t` is always among them.
    """

    name: str
    constants: tuple[tuple[str, Constant], ...]
    options: tuple[str, ...] = ()  # for NVRTC

    @staticmethod
    def of(name: str, **constants: Constant) -> "Kernel":
        return Kernel(name, tuple(constants.items()))

    def __getitem__(self, name: str) -> Any:
        return dict(self.constants)[name]


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    """Runs the consecutive launches that have it once for each turn, so that many equal pieces are planned as one."""

    turns: range
    shifts: Mapping[str, int]  # bytes by which each turn moves a buffer's pointer
    slides: bool = False  # whether `Stepped` parameters depend on it


Turns = Mapping[Loop, int]


@dataclass(frozen=True, slots=True)
class Stepped:
    """An integer parameter that each turn of some loops changes by a step."""

    first: int
    steps: Mapping[Loop, int]

    def at(self, turns: Turns) -> int:
        return self.first + sum(turn * self.steps.get(loop, 0) for loop, turn in turns.items())


@dataclass(frozen=True)
class Launch:
    """The kernel gets its `maps`, a pointer for each buffer (None is null), then its `Params`, filled by field name."""

    kernel: Kernel
    blocks: int
    threads: int
    buffers: tuple[str | None, ...]
    params: Mapping[str, Any]
    work: cost.Work | None = None  # None only outside planning, where nothing asks for the time
    shared_bytes: int = 0
    maps: tuple[TensorMap, ...] = ()  # TMA descriptors; each describes one of the `buffers`
    loops: tuple[Loop, ...] = ()  # outermost first

    @property
    def times(self) -> int:
        return prod(len(loop.turns) for loop in self.loops) if self.loops else 1

    @cached_property
    def seconds(self) -> float:
        """For one of its `times`."""
        assert self.work
        return cost.seconds(self.work)


@dataclass(frozen=True, slots=True)
class Plan:
    label: str  # names the schedule and its choices; unique among one problem's candidates
    launches: tuple[Launch, ...]
    scratch: Mapping[str, int] = field(default_factory=dict)  # bytes, by buffer name
    algorithm: Algorithm = Algorithm.direct  # the `algorithm=` that may choose this plan, besides "auto"
    spare: bool = False  # a variant that is worth a compile of its own only where it clearly wins

    @property
    def seconds(self) -> float:
        return sum(launch.seconds * launch.times for launch in self.launches)

    @property
    def launch_count(self) -> int:
        return sum(launch.times for launch in self.launches)

    @property
    def price(self) -> float:
        return cost.price(self.seconds, self.launch_count, self.spare)

    def then(self, *others: "Plan") -> "Plan":
        """This plan followed by others. Scratch buffers of one name are shared."""
        scratch = dict(self.scratch)
        for other in others:
            scratch |= {name: max(size, scratch.get(name, 0)) for name, size in other.scratch.items()}
        launches = tuple(launch for plan in (self, *others) for launch in plan.launches)
        return replace(self, launches=launches, scratch=scratch)

    def repeated(self, *loops: Loop) -> "Plan":
        """Its kernels must have been planned for the alignment that the loops leave (`Tensor.moving`)."""
        loops = tuple(loop for loop in loops if len(loop.turns) > 1 or any(loop.shifts.values()))
        if not loops:
            return self
        return replace(self, launches=tuple(replace(x, loops=loops + x.loops) for x in self.launches))

    def unrolled(self) -> Iterator[tuple[int, Turns]]:
        """Each launch as it runs: its place in `launches`, and the turn of each of its loops."""

        def inside(numbers: Sequence[int], depth: int, turns: Turns) -> Iterator[tuple[int, Turns]]:
            for loops, group in groupby(numbers, lambda number: self.launches[number].loops[depth : depth + 1]):
                body = list(group)
                if not loops:
                    yield from ((number, turns) for number in body)
                    continue
                for turn in loops[0].turns:
                    yield from inside(body, depth + 1, {**turns, loops[0]: turn})

        return inside(range(len(self.launches)), 0, {})
