"""Times every plan of a case, so that the cost model can be fitted away from the GPU."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from os import cpu_count

from bench.fit import work_record
from bench.race import Contender
from bench.records import Record
from gpuconv.geometry.boxes import slowest_first
from gpuconv.geometry.dtypes import Array
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.runtime.program import Program
from gpuconv.gpu.runtime.protocol import Runtime
from workloads.cases import Case
from workloads.planning import plan_case


def precompile(runtime: Runtime, plans: Iterable[Plan]) -> None:
    """Fills CuPy's cache on every core."""
    kernels = {launch.kernel for plan in plans for launch in plan.launches}
    with ThreadPoolExecutor(cpu_count()) as pool:
        list(pool.map(lambda kernel: runtime.load(kernel, 0), kernels))


class Candidates:
    def __init__(self, case: Case, runtime: Runtime, sets: Sequence[Mapping[str, Array]]) -> None:
        self._runtime, self._sets, self._roles = runtime, sets, [*case.inputs, case.result]
        prepared = plan_case(case, runtime.device())
        self.plans, self._result = prepared.plans, prepared.tensors[case.result]
        precompile(runtime, self.plans)

    def _run(self, program: Program, inputs: Mapping[str, Array]) -> Array:
        order, undo = slowest_first(self._result.strides)
        memory = self._runtime.empty(tuple(self._result.shape[axis] for axis in order), self._result.dtype)
        program(*(inputs[role] for role in self._roles[:-1]), memory)
        return memory.transpose(*undo)

    def contender(self, plan: Plan) -> Contender:
        def prepare() -> list[partial[Array]]:
            program = Program(self._runtime, plan, self._roles)
            return [partial(self._run, program, inputs) for inputs in self._sets]

        return Contender(plan.label, prepare)

    def describe(self, plan: Plan) -> Record:
        launches = [
            {"kernel": x.kernel.name, "blocks": x.blocks, "threads": x.threads, "shared_bytes": x.shared_bytes}
            | {"estimate": x.seconds, "work": x.work and work_record(x.work)}
            for x in (plan.launches[number] for number, _ in plan.unrolled())
        ]
        return {"label": plan.label, "estimate": plan.seconds, "spare": plan.spare, "launches": launches}

    @property
    def device(self) -> Record:
        return asdict(self._runtime.device())
