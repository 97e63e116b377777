"""Runs one layer through gpuconv and PyTorch."""

from collections.abc import Iterator
from functools import partial
from math import prod

import torch
from torch import Tensor

from bench import peers
from bench.machines import Calls, Gpu, Machine
from bench.race import Contender
from bench.textbook import four_loops
from gpuconv.geometry.dtypes import Array
from workloads.cases import TEXTBOOK, Case


class LayerSetup:
    """Sets of random inputs for a case, and the calls on them. Both libraries read the same memory."""

    def __init__(self, case: Case, machine: Machine) -> None:
        self._case, self._machine = case, machine
        self._sets = [{role: self._draw(role) for role in case.inputs} for _ in range(machine.input_sets(case.bytes))]
        self.arrays: list[dict[str, Array]] = [
            {role: machine.share(tensor) for role, tensor in inputs.items()} for inputs in self._sets
        ]

    def _draw(self, role: str) -> Tensor:
        case, shape = self._case, self._case.shapes[role]
        tensor = torch.randn(shape, dtype=getattr(torch, case.dtype), device=self._machine.name)
        return peers.laid_out(tensor / prod(shape[1:]) ** 0.5 if role == "w" else tensor, case.layout)

    def reference(self) -> Tensor:
        return peers.reference(self._case, self._sets[0])

    def ours(self) -> Calls:
        return [self._case.call(arrays) for arrays in self.arrays]

    def peers(self, compiling: bool) -> Iterator[Contender]:
        if self._case != TEXTBOOK:
            yield from peers.peers(self._case, self._sets, isinstance(self._machine, Gpu), compiling)
            return
        loops = partial(four_loops, *(self._sets[0][role].cpu().numpy() for role in "xw"))
        yield Contender("four loops", lambda: [lambda: torch.from_numpy(loops()).to(self._machine.name)])
