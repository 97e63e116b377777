"""Runs stages one after another, and a stage's jobs side by side, each as a process group under a time limit."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Timer
from typing import NamedTuple

from bench import records
from bench.records import Record

ROOT = Path(__file__).parents[2]


def module(name: str, *arguments: object) -> list[str]:
    """The command that runs a module of this package."""
    return [sys.executable, "-m", f"bench.hardware_check.{name}", *map(str, arguments)]


def this_run(results: Path) -> list[Record]:
    """The records since the check last began anew."""
    found = records.read(results)
    return found[max((at for at, record in enumerate(found) if "began" in record), default=0) :]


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
    rehearsing: bool = False  # a sample of each stage, at small sizes and untimed

    @property
    def flags(self) -> list[str]:
        return ["--rehearse"] * self.rehearsing

    def bench(self, *arguments: str) -> list[str]:
        """There is no time for torch.compile, so a pool's peer is weaker here than in the full table."""
        options = ["--device", "gpu" if self.on_gpu else "cpu", "--json", str(self.results), "--no-compile"]
        return [sys.executable, "-m", "bench", *options, *self.flags, *arguments]

    def pytest(self, *arguments: str, seconds: float = 90) -> list[str]:
        """Runs GPU tests. A signal could not end one that waits inside CUDA, so the time limit is a thread's."""
        plugins = f"-p no:cacheprovider -p bench.hardware_check.recorder --timeout {seconds} --timeout-method thread"
        options = f"-m gpu -q --tb=short --no-summary -n {self.workers} --max-worker-restart 1000"
        command = [sys.executable, "-m", "pytest", *plugins.split(), *options.split()]
        return [*command, f"--results={self.results}", *arguments]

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
    settings = ("PYTHONUNBUFFERED", "PYTHONFAULTHANDLER", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    environment = os.environ | dict.fromkeys(settings, "1")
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


def _run_stage(check: Check, stage: Stage, jobs: Sequence[Job], deadline: float) -> list[Record]:
    running: set[int] = set()

    def run(job: Job) -> Record:
        record: Record = {"stage": stage.name, "job": job.name, "command": job.command}
        record |= _run_job(check, stage, job, deadline, running)
        records.append(check.results, record)
        return record

    with ThreadPoolExecutor(1 if stage.alone else check.workers) as pool:
        try:
            return list(pool.map(run, jobs))
        finally:  # Ctrl-C does not reach other process groups
            for group in list(running):
                _kill(group)


def _waiting(check: Check, stages: Sequence[Stage]) -> Iterator[tuple[Stage, list[Job]]]:
    """The stages that have jobs left."""
    passed = [record["command"] for record in this_run(check.results) if record.get("status") == 0]
    for stage in stages:
        if stage.needs_gpu and not check.on_gpu:
            records.append(check.results, {"stage": stage.name, "outcome": "skipped"})
            print(f"{stage.name}: skipped, as it needs a GPU", flush=True)
        elif jobs := [job for job in stage.jobs(check) if list(job.command) not in passed]:
            yield stage, jobs


def run_stages(check: Check, stages: Sequence[Stage], seconds: float, *, resume: bool = False) -> bool:
    """Shares `seconds` among the stages, and says whether every job passed."""
    check.folder.mkdir(parents=True, exist_ok=True)
    if not resume:
        records.append(check.results, {"began": time.strftime("%Y-%m-%d %H:%M:%S"), "rehearsal": check.rehearsing})
    end, passed = time.monotonic() + seconds, True
    waiting = list(_waiting(check, stages))
    deadline = time.monotonic()
    allowed, shares = end - deadline, sum(stage.seconds for stage, _ in waiting)
    for stage, jobs in waiting:
        start, deadline = time.monotonic(), deadline + allowed * stage.seconds / shares
        done = _run_stage(check, stage, jobs, deadline)
        faults = [record for record in done if record["outcome"] != "passed"]
        print(f"{stage.name}: {len(done) - len(faults)} of {len(done)} passed in {time.monotonic() - start:.0f} s")
        for record in faults:
            print(f"  {record['job']} {record['outcome']}: {record.get('last_line', '')}")
        print(end="", flush=True)
        passed &= not faults
    return passed
