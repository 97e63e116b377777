"""Times every plan of a case, so that the cost model can be fitted away from the GPU."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial

from bench.race import Contender
from bench.records import Record
from gpuconv.geometry.dtypes import Array
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.runtime.program import Program
from gpuconv.gpu.runtime.protocol import Runtime
from workloads.cases import Case
from workloads.planning import plan_case, precompile


class Candidates:
    def __init__(self, case: Case, device: Runtime, sets: Sequence[Mapping[str, Array]]) -> None:
        self._device, self._sets, self._roles = device, sets, [*case.inputs, case.result]
        _, tensors, self.plans = plan_case(case, device.device())
        self._result = tensors[case.result]
        precompile(device, self.plans)

    def _run(self, program: Program, inputs: Mapping[str, Array]) -> Array:
        shape, strides = self._result.shape, self._result.strides
        order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
        memory = self._device.empty(tuple(shape[axis] for axis in order), self._result.dtype)
        program(*(inputs[role] for role in self._roles[:-1]), memory)
        return memory.transpose(*map(order.index, range(len(shape))))

    def contender(self, plan: Plan) -> Contender:
        def prepare() -> list[partial[Array]]:
            program = Program(self._device, plan, self._roles)
            return [partial(self._run, program, inputs) for inputs in self._sets]

        return Contender(plan.label, prepare)

    def describe(self, plan: Plan) -> Record:
        launches = [
            {"kernel": x.kernel.name, "blocks": x.blocks, "threads": x.threads, "shared_bytes": x.shared_bytes}
            | {"estimate": x.seconds}
            for x in plan.launches
        ]
        return {"label": plan.label, "estimate": plan.seconds, "launches": launches}

    @property
    def device(self) -> Record:
        return asdict(self._device.device())
