"""Times the best few plans for a problem, and remembers the winner on disk."""

import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, product
from pathlib import Path
from statistics import median

from gpuconv.geometry.problems import Problem
from gpuconv.gpu import planner
from gpuconv.gpu.plan import Plan
from gpuconv.gpu.runtime.program import load_kernels
from gpuconv.gpu.runtime.protocol import Runtime
from gpuconv.gpu.runtime.source import source
from gpuconv.gpu.runtime.trial import Trial
from gpuconv.gpu.tensor import Tensors

_CONTENDERS = 6
_ROUNDS, _CALLS = 5, 4


def cache_folder() -> Path:
    base = os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base) / "gpuconv" / "tuning"


def _entry(runtime: Runtime, problem: Problem, tensors: Tensors, contenders: Sequence[Plan]) -> Path:
    """One file for each problem, device and version of the kernels, so that none goes stale and writers never meet."""
    kernels = dict.fromkeys(launch.kernel for plan in contenders for launch in plan.launches)
    facts = (
        runtime.device(),
        problem,
        sorted(tensors.items()),
        [x.label for x in contenders],
        list(map(source, kernels)),
    )
    return cache_folder() / hashlib.sha256(repr(facts).encode()).hexdigest()


def _remember(entry: Path, label: str) -> None:
    with suppress(OSError):  # the cache is disposable
        entry.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=entry.parent, delete=False) as draft:
            draft.write(label)
        os.replace(draft.name, entry)


def _repeat(run: Callable[[], None]) -> None:
    for _ in range(_CALLS):
        run()


def _race(runtime: Runtime, trial: Trial, contenders: Sequence[Plan]) -> Plan | None:
    runs = {}
    for index, plan in enumerate(contenders):
        run = trial.runner(plan)
        if trial.is_right(run):
            runs[index] = run
        else:
            warnings.warn(
                f"gpuconv's plan {plan.label!r} gave a wrong result and is skipped; please report this", stacklevel=1
            )
    times: dict[int, list[float]] = {index: [] for index in runs}
    for _, (index, run) in product(range(_ROUNDS), runs.items()):
        times[index].append(runtime.seconds(partial(_repeat, run)))
    return contenders[min(times, key=lambda index: median(times[index]))] if times else None


def shortlist(plans: Iterable[Plan]) -> list[Plan]:
    """Those worth timing, of plans that are sorted by estimate."""
    best = list(islice(plans, _CONTENDERS))
    return [plan for plan in best if plan.seconds <= 4 * best[0].seconds]


def fastest(
    runtime: Runtime, problem: Problem, tensors: Tensors, written: Sequence[str], plans: Iterable[Plan]
) -> Plan:
    """`plans` are sorted by estimate, and `written` names the results among `tensors`."""
    contenders = shortlist(plans)
    if len(contenders) == 1:
        return contenders[0]
    entry = _entry(runtime, problem, tensors, contenders)
    with suppress(OSError, ValueError, KeyError):
        return {plan.label: plan for plan in contenders}[entry.read_text()]
    if runtime.capturing():
        raise RuntimeError("autotune() cannot time a new problem during graph capture; make the call once before")
    plain = planner.reference(problem, tensors, runtime.device())
    load_kernels(runtime, plain.then(*contenders))
    winner = _race(runtime, Trial(runtime, tensors, written, plain), contenders)
    if winner is None:
        return plain
    _remember(entry, winner.label)
    return winner
