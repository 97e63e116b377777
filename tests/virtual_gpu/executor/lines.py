"""Traces a place in PTX text back to the CUDA source, through the `.loc` and `.file` directives of `-lineinfo`."""

import re
from bisect import bisect_right
from pathlib import PurePath

_FILE = re.compile(r'\.file\s+(\d+)\s+"([^"\n]*)"')
_LOCATION = re.compile(r"\.loc\s+(\d+)\s+(\d+)\s+(\d+)(?:[^\n]*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?")


def file_names(ptx: str) -> dict[str, str]:
    return {number: PurePath(path).name for number, path in _FILE.findall(ptx)}


class LineTable:
    def __init__(self, ptx: str, files: dict[str, str]) -> None:
        self._offsets, self._chains = [0], [""]
        latest: dict[tuple[str, ...], str] = {}  # `inlined_at` means the last directive for that file, line and column
        for found in _LOCATION.finditer(ptx):
            place, caller = found.group(1, 2, 3), found.group(4, 5, 6)
            chain = f"{files[place[0]]}:{place[1]}"
            if caller[0]:
                chain += " < " + latest.get(caller, f"{files[caller[0]]}:{caller[1]}")
            latest[place] = chain
            self._offsets.append(found.start())
            self._chains.append(chain)

    def chain(self, offset: int) -> str:
        """The line and those that it was inlined into, as in "vector.cuh:18 < direct.cu:40". Empty if unknown."""
        return self._chains[bisect_right(self._offsets, offset) - 1]
