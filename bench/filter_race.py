"""Races SciPy's names: against SciPy and OpenCV on one CPU thread, and against `cupyx.scipy` on the GPU."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from statistics import geometric_mean
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bench import sweep
from bench.filter_cases import FilterCase
from gpuconv.gpu.runtime.gpu_status import runtime

Seconds = dict[str, float]  # by contender

OURS, OPENCV = "gpuconv", "OpenCV"
PEERS = {"cpu": "scipy", "gpu": "cupyx.scipy"}
_ROUNDS = 3
_TOLERANCE = 1e-4  # of the largest value; it tells a wrong filter, and the tests see to accuracy


def contenders(case: FilterCase, device: str) -> dict[str, Callable[[], Any]]:
    arrays = [runtime().upload(array) if device == "gpu" else array for array in case.arrays()]
    calls: dict[str, Callable[[], Any]] = {
        name: partial(case.call, import_module(f"{name}.{case.module}"), *arrays) for name in (OURS, PEERS[device])
    }
    if case.opencv and device == "cpu" and find_spec("cv2"):
        (cv2 := import_module("cv2")).setNumThreads(1)
        calls[OPENCV] = partial(case.opencv, cv2, *arrays)
    return calls


def _agrees(found: Any, expected: np.ndarray, slack: int) -> bool:
    found = found if isinstance(found, np.ndarray) else runtime().download(found)
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    error = np.abs(found - expected.astype(np.promote_types(expected.dtype, np.float32))).max()
    return bool(error <= (slack if expected.dtype.kind in "iu" else _TOLERANCE * np.abs(expected).max()))


def measure(case: FilterCase, device: str) -> Seconds | None:
    """None if gpuconv's result is not SciPy's. The contenders take turns, and each one's best round counts."""
    calls, expected = contenders(case, device), case.call(import_module(f"scipy.{case.module}"), *case.arrays())
    if not _agrees(calls[OURS](), expected, case.slack):
        return None
    if OPENCV in calls and not _agrees(calls[OPENCV](), expected, case.slack + 1):
        del calls[OPENCV]
    clock = sweep.gpu_seconds if device == "gpu" else sweep.cpu_seconds
    rounds = [[clock(call) for call in calls.values()] for _ in range(_ROUNDS)]
    return dict(zip(calls, map(min, zip(*rounds))))


def _summary(label: str, results: Sequence[tuple[FilterCase, Seconds]], peer: str) -> str:
    ratios = {case.name if case.row in label else case.key: times[peer] / times[OURS] for case, times in results}
    opencv = [times[OPENCV] / times[OURS] for _, times in results if OPENCV in times]
    worst = min(ratios, key=ratios.__getitem__)
    cells = [label, len(ratios), f"{geometric_mean(ratios.values()):.1f}x", f"{ratios[worst]:.2f}x, {worst}"]
    return "| " + " | ".join(map(str, [*cells, f"{geometric_mean(opencv):.2f}x" if opencv else ""])) + " |"


def table(results: Sequence[tuple[FilterCase, Seconds]], peer: str) -> str:
    """Geometric means by row and by module. Above 1x, gpuconv is ahead."""
    rows, modules = defaultdict(list), defaultdict(list)
    for case, times in results:
        rows[f"{case.module}: {case.row}"].append((case, times))
        modules[f"all of {case.module}"].append((case, times))
    lines = [f"| data | cases | to {peer} | worst | to OpenCV |", "| --- " * 5 + "|"]
    return "\n".join(lines + [_summary(*each, peer) for each in (rows | modules).items()]) + "\n"


@cache
def _can_import(module: str) -> bool:
    try:
        import_module(module)
    except ImportError as error:
        print(f"skipping the cases of {module}: {error}")
        return False
    return True


def run(cases: Sequence[FilterCase], device: str) -> tuple[str, int]:
    """Prints each case as it ends. Gives the table, and the exit status: 1 if any result was wrong."""
    results, peer = [], PEERS[device]
    cases = [case for case in cases if _can_import(f"{peer}.{case.module}")]
    with threadpool_limits(1):
        for case in cases:
            if (times := measure(case, device)) is None:
                print(f"  WRONG {case.key}", flush=True)
                continue
            results.append((case, times))
            spent = ", ".join(f"{name} {1e3 * seconds:.3g}" for name, seconds in times.items())
            print(f"{times[peer] / times[OURS]:6.2f}x {case.key}: {spent} ms", flush=True)
    return table(results, peer), int(len(results) < len(cases))
