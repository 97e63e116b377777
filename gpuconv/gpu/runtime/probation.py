"""Hopper's kernels must pass a small check in each process before a call relies on them.

They depend on many details of the hardware and the driver, and none has been confirmed on a real GPU. The first failure
drops the whole schedule, and calls take their next plan.
"""

import threading
import warnings
from collections.abc import Callable, Hashable

from gpuconv.gpu import planner
from gpuconv.gpu.hopper.miniature import miniature
from gpuconv.gpu.plan import Kernel, Plan
from gpuconv.gpu.runtime.protocol import Runtime
from gpuconv.gpu.runtime.trial import Trial


def _fault(runtime: Runtime, kernel: Kernel) -> str | None:
    problem, tensors, plan = miniature(kernel, runtime.device())
    trial = Trial(runtime, tensors, [problem.result], planner.reference(problem, tensors, runtime.device()))
    run = trial.runner(plan)
    try:
        return None if trial.is_right(run) else "a kernel gave a wrong result on a small problem"
    except RuntimeError as error:  # the driver's, in refusing a tensor map or in running the kernel
        return str(error)


class Probation:
    def __init__(self, on_drop: Callable[[], None]) -> None:
        """`on_drop` forgets the plans that have been chosen so far."""
        self._on_drop = on_drop
        self._lock = threading.RLock()
        self._dropped = False
        self._passed: set[Kernel] = set()
        self._first_met_in_capture: set[Hashable] = set()

    def drop(self, reason: str) -> None:
        with self._lock:
            is_first, self._dropped = not self._dropped, True
            self._on_drop()
        message = f"gpuconv is using its other GPU kernels instead of Hopper's, because {reason}; please report this"
        if is_first:
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def admits(self, runtime: Runtime, call: Hashable, plan: Plan, *, checking: bool) -> bool:
        """Whether `call` may run this plan. Without `checking`, an unchecked kernel is presumed right."""
        kernels = dict.fromkeys(launch.kernel for launch in plan.launches if launch.kernel.options)
        if not kernels:
            return True
        with self._lock:
            for kernel in kernels:
                if self._dropped or call in self._first_met_in_capture or kernel in self._passed or not checking:
                    continue
                if runtime.capturing():
                    # A check waits for the GPU, which a capture forbids. So this call takes its next plan, and keeps
                    # it afterwards: a call must give the same bits every time.
                    self._first_met_in_capture.add(call)
                elif fault := _fault(runtime, kernel):
                    self.drop(fault)
                else:
                    self._passed.add(kernel)
            return not self._dropped and call not in self._first_met_in_capture
