"""Runs small checks in one process, and records each as it ends."""

import traceback
from collections.abc import Callable, Mapping
from pathlib import Path

from bench import records


def record_all(results: Path, kind: str, checks: Mapping[str, Callable[[], object]]) -> int:
    """A check passes unless it raises, and what it returns is kept. Gives the process's exit status."""
    failed = []
    for name, check in checks.items():
        try:
            record = {"outcome": "passed", "found": check()}
        except Exception as error:
            traceback.print_exc()
            failed.append(name)
            record = {"outcome": "failed", "why": f"{type(error).__name__}: {error}"[:1000]}
        records.append(results, {kind: name} | record)
    print(f"{len(failed)} of {len(checks)} failed", *failed)
    return int(bool(failed))
