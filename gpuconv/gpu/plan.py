"""Plans: plain data that says which kernels to launch, and how."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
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

    @cached_property
    def seconds(self) -> float:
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
        return sum(launch.seconds for launch in self.launches)

    @property
    def price(self) -> float:
        return cost.price(self.seconds, len(self.launches), self.spare)

    def then(self, *others: "Plan") -> "Plan":
        """This plan followed by others. Scratch buffers of one name are shared."""
        scratch = dict(self.scratch)
        for other in others:
            scratch |= {name: max(size, scratch.get(name, 0)) for name, size in other.scratch.items()}
        launches = tuple(launch for plan in (self, *others) for launch in plan.launches)
        return replace(self, launches=launches, scratch=scratch)
