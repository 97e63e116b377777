"""Runs one group of facts: `facts RESULTS GROUP [--rehearse]`."""

import inspect
import sys
from importlib import import_module
from pathlib import Path

from bench.hardware_check.facts.support import NOT_REHEARSED
from bench.outcomes import record_all

if __name__ == "__main__":
    module = import_module(f"bench.hardware_check.facts.{sys.argv[2]}")
    facts = {
        name: value
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and not name.startswith("_")
        if not ("--rehearse" in sys.argv and value in NOT_REHEARSED)
    }
    raise SystemExit(record_all(Path(sys.argv[1]), "fact", facts))
