"""Runs one share of the gpu-marked tests: `shard RESULTS INDEX COUNT [PATH ...]`.

A crash, a hang or a broken CUDA context costs one test: pytest starts again on those that have not had a turn.
"""

import faulthandler
import os
import sys
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pytest

import gpuconv
from bench import records

_TEST_SECONDS = 90
_FINISHED, _NOT_BEGUN = -1, -2


def _context_is_broken() -> bool:
    """After an illegal access, every CUDA call of the process fails."""
    import cupy

    try:
        cupy.cuda.runtime.deviceSynchronize()
    except cupy.cuda.runtime.CUDARuntimeError:
        return True
    return False


class _Shard:
    """A pytest plugin. `turn` is shared with the parent process, and holds the number of the running test."""

    def __init__(self, results: Path, share: slice, first: int, turn: Any, name: Any) -> None:
        self._results, self._share, self._first, self._turn, self._name = results, share, first, turn, name
        self._begun = 0

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = items[self._share][self._first :]

    def pytest_configure(self) -> None:
        self._stderr = os.dup(2)  # before pytest redirects it for each test

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._turn.value, self._name.value = self._first + self._begun, nodeid.encode()[:1000]
        self._begun += 1
        faulthandler.dump_traceback_later(_TEST_SECONDS, exit=True, file=self._stderr)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed and not self._first and not self._share.start:
            self._record(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._record(report)
        if report.failed and gpuconv.gpu_available() and _context_is_broken():
            self._name.value = b""  # already recorded
            os._exit(1)

    def _record(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        record = {"test": report.nodeid, "outcome": report.outcome, "seconds": getattr(report, "duration", 0)}
        if report.failed:
            # Now rather than in pytest's summary, which a time limit would cut off.
            print(f"\n{report.nodeid}\n{report.longreprtext}", flush=True)
            errors = [line for line in report.longreprtext.splitlines() if line.startswith("E ")]
            record["why"] = (errors or [report.longreprtext])[0][:1000]
        records.append(self._results, record)

    def run(self, paths: list[str]) -> None:
        options = ["-m", "gpu", "-q", "--tb=short", "--no-summary", "--continue-on-collection-errors"]
        status = pytest.main([*options, "-p", "no:cacheprovider", *paths], plugins=[self])
        faulthandler.cancel_dump_traceback_later()
        self._turn.value = _FINISHED
        sys.exit(0 if status == pytest.ExitCode.NO_TESTS_COLLECTED and self._share.start else status)


def main(results: str, index: str, count: str, *paths: str) -> int:
    context, first = get_context("spawn"), 0
    while True:
        turn, name = context.RawValue("i", _NOT_BEGUN), context.RawArray("c", 1024)
        shard = _Shard(Path(results), slice(int(index), None, int(count)), first, turn, name)
        process = context.Process(target=shard.run, args=(list(paths),))
        process.start()
        process.join()
        if turn.value < 0:
            return int(bool(process.exitcode or first))
        if name.value:
            why = f"the process hung or crashed, with status {process.exitcode}"
            records.append(Path(results), {"test": name.value.decode(), "outcome": "failed", "why": why})
        first = turn.value + 1


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
