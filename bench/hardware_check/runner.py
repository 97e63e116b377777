"""Runs stages one after another, and a stage's jobs side by side, each as a process group under a time limit."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Timer
from typing import NamedTuple

from bench import records
from bench.records import Record

ROOT = Path(__file__).parents[2]


class Job(NamedTuple):
    name: str
    command: Sequence[str]  # passes by exiting with 0


@dataclass(frozen=True)
class Check:
    """What the stages of one run share."""

    folder: Path
    workers: int
    families: Sequence[str]
    on_gpu: bool

    @property
    def results(self) -> Path:
        return self.folder / "hardware-check.jsonl"

    @property
    def log(self) -> Path:
        return self.folder / "hardware-check.log"


class Stage(NamedTuple):
    name: str
    seconds: float  # its share of the run; what earlier stages leave over is added
    jobs: Callable[[Check], Sequence[Job]]
    needs_gpu: bool = True
    alone: bool = False  # one job at a time, as timing needs
    job_seconds: float = float("inf")


def _run_job(check: Check, stage: Stage, job: Job, deadline: float, running: set[int]) -> Record:
    start, label = time.monotonic(), f"[{stage.name}/{job.name}] ".encode()
    if start >= deadline:
        return {"outcome": "not started"}
    environment = os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    try:
        process = subprocess.Popen(
            job.command,
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    except OSError as error:
        return {"outcome": "failed", "last_line": str(error)}
    running.add(process.pid)
    expired, last = Event(), b""

    def expire() -> None:
        expired.set()
        _kill(process.pid)

    timer = Timer(min(deadline - start, stage.job_seconds), expire)
    timer.start()
    with process, check.log.open("ab", buffering=0) as log:
        for line in process.stdout or ():
            log.write(label + line.rstrip() + b"\n")
            last = line.strip() or last
    timer.cancel()
    running.discard(process.pid)
    return {
        "outcome": "passed" if process.returncode == 0 else "timed out" if expired.is_set() else "failed",
        "status": process.returncode,
        "seconds": round(time.monotonic() - start, 1),
        "last_line": last.decode(errors="replace")[:300],
    }


def _kill(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def _run_stage(check: Check, stage: Stage, deadline: float) -> list[Record]:
    running: set[int] = set()

    def run(job: Job) -> Record:
        record = {"stage": stage.name, "job": job.name} | _run_job(check, stage, job, deadline, running)
        records.append(check.results, record)
        return record

    with ThreadPoolExecutor(1 if stage.alone else check.workers) as pool:
        try:
            return list(pool.map(run, stage.jobs(check)))
        finally:  # Ctrl-C does not reach other process groups
            for group in list(running):
                _kill(group)


def run_stages(check: Check, stages: Sequence[Stage], seconds: float) -> bool:
    """Shares `seconds` among the stages, and says whether every job passed."""
    check.folder.mkdir(parents=True, exist_ok=True)
    scale, deadline, passed = seconds / sum(stage.seconds for stage in stages), time.monotonic(), True
    for stage in stages:
        start, deadline = time.monotonic(), deadline + scale * stage.seconds
        if stage.needs_gpu and not check.on_gpu:
            records.append(check.results, {"stage": stage.name, "outcome": "skipped"})
            print(f"{stage.name}: skipped, as it needs a GPU", flush=True)
            continue
        done = _run_stage(check, stage, deadline)
        faults = [record for record in done if record["outcome"] != "passed"]
        print(f"{stage.name}: {len(done) - len(faults)} of {len(done)} passed in {time.monotonic() - start:.0f} s")
        for record in faults:
            print(f"  {record['job']} {record['outcome']}: {record.get('last_line', '')}")
        print(end="", flush=True)
        passed &= not faults
    return passed
