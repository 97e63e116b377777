"""A pytest plugin that records each test as it ends, and leaves out those that the run has already passed.

It needs pytest-xdist, which replaces a worker that dies. So a crash, a hang or a broken CUDA context costs one test.
"""

import os
from pathlib import Path
from typing import Any

import pytest

import gpuconv
from bench import records
from bench.hardware_check.runner import this_run


def _context_is_broken() -> bool:
    """After an illegal access, every CUDA call of the process fails."""
    import cupy

    try:
        cupy.cuda.runtime.deviceSynchronize()
    except cupy.cuda.runtime.CUDARuntimeError:
        return True
    return False


class _Worker:
    def __init__(self, passed: list[str]) -> None:
        self._passed = set(passed)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if item.nodeid not in self._passed]

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and gpuconv.gpu_available() and _context_is_broken():
            os._exit(1)


class _Controller:
    def __init__(self, results: Path) -> None:
        self._results, self._failed = results, set[str]()
        latest = {record["test"]: record["outcome"] for record in this_run(results) if "test" in record}
        self._passed = [name for name, outcome in latest.items() if outcome == "passed"]

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["passed"] = self._passed

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._record(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._record(report)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._passed and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK

    def _record(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if report.nodeid in self._failed:  # the first failure is the cause
            return
        record = {"test": report.nodeid, "outcome": report.outcome, "seconds": getattr(report, "duration", 0)}
        record |= getattr(report, "user_properties", ())  # such as a probe's outputs
        if report.failed:
            self._failed.add(report.nodeid)
            # Now rather than in pytest's summary, which a time limit would cut off.
            print(f"\n{report.nodeid}\n{report.longreprtext}", flush=True)
            errors = [line for line in report.longreprtext.splitlines() if line.startswith("E ")]
            record["why"] = (errors or [report.longreprtext])[0][:1000]
        records.append(self._results, record)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--results", type=Path, help="the JSONL file to append each test's outcome to")


def pytest_configure(config: pytest.Config) -> None:
    given = getattr(config, "workerinput", None)
    config.pluginmanager.register(_Worker(given["passed"]) if given else _Controller(Path(config.option.results)))
