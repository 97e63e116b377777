"""Results on disk: one JSON object a line, only ever appended, so that a run that is cut short loses nothing."""

import json
from pathlib import Path
from typing import Any

Record = dict[str, Any]
OURS, TUNED, EAGER = "gpuconv", "tuned", "eager"  # contenders that the report knows by name


def append(path: Path, record: Record) -> None:
    """In one write, so that several processes can share the file."""
    with path.open("ab", buffering=0) as file:
        file.write(json.dumps(record).encode() + b"\n")


def read(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def latest_cases(path: Path, skipped: int = 0, threads: int = 1) -> dict[str, Record]:
    """Of the runs on so many CPU threads. A GPU's count as on one."""
    return {each["key"]: each for each in read(path)[skipped:] if "key" in each and each.get("threads", 1) == threads}
