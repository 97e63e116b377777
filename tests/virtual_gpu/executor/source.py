"""The top level of a PTX module: its functions and variables."""

import ctypes
import re
from dataclasses import dataclass
from functools import cached_property

from tests.virtual_gpu.executor.errors import PtxError
from tests.virtual_gpu.executor.lines import LineTable, file_names
from tests.virtual_gpu.executor.syntax import Variable, is_number, number_bits, round_up, variable

_ITEM = re.compile(r"\s*(?:\.(?:version|target|address_size|file)\s[^\n]*|([^;{=]*)([;{=]))")
_HEADER = re.compile(
    r"\.(entry|func)\s*(?:\.attribute\s*\([^)]*\)\s*)?(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?(.*)", re.S
)


class GlobalVariable:
    """Host bytes at a fixed, well-aligned address."""

    def __init__(self, contents: bytes) -> None:
        self._buffer = ctypes.create_string_buffer(len(contents) + 256)
        self.address, self.size = round_up(ctypes.addressof(self._buffer), 256), len(contents)
        ctypes.memmove(self.address, contents, self.size)


@dataclass(frozen=True)
class Function:
    is_kernel: bool
    results: list[Variable]
    params: list[Variable]
    directives: str
    start: int  # just after the body's brace

    def directive(self, name: str) -> list[int]:
        found = re.search(rf"\.{name}\s+([\d,\s]+)", self.directives)
        return [int(number) for number in re.findall(r"\d+", found[1])] if found else []


def _without_comments(text: str) -> str:
    """Every line keeps its number."""
    return re.sub(r"/\*.*?\*/", lambda found: "\n" * found[0].count("\n"), re.sub("//.*", "", text), flags=re.S)


def _variables(declarations: str | None) -> list[Variable]:
    return [variable(text) for text in (declarations or "").split(",") if text.strip()]


class Source:
    def __init__(self, ptx: str) -> None:
        self._files = file_names(ptx)
        self.text = _without_comments(ptx.rstrip("\0"))
        target = re.search(r"\.target\s+sm_(\d+)", self.text)
        self.arch = int(target[1]) if target else 0
        self.functions: dict[str, Function] = {}
        self.shared: dict[str, Variable] = {}
        self.globals: dict[str, GlobalVariable] = {}
        at = 0
        while item := _ITEM.match(self.text, at):
            at = item.end() if item[1] is None else self._read_item(item[1], item[2], item.end())

    def _read_item(self, head: str, punctuation: str, at: int) -> int:
        """Returns where the next one starts."""
        header = _HEADER.search(head)
        if punctuation == "{":
            if header:
                kind, results, name, params, directives = header.groups()
                self.functions[name] = Function(
                    kind == "entry", _variables(results), _variables(params), directives, at
                )
            return self._after_body(at)
        if punctuation == "=":
            end = self.text.index(";", at)
            self._declare(head, self.text[at:end])
            return end + 1
        if not header and head.strip() and ".pragma" not in head:
            self._declare(head, "")
        return at

    def _after_body(self, at: int) -> int:
        depth = 1
        while depth:
            closing = self.text.find("}", at)
            if closing < 0:
                raise PtxError("a body is never closed")
            depth += self.text.count("{", at, closing) - 1
            at = closing + 1
        return at

    def _declare(self, head: str, initialiser: str) -> None:
        declared = variable(head)
        if ".shared" in head:
            self.shared[declared.name] = declared
            return
        kind = "f64" if ".f64" in head else "f32"
        values = (self._initial_value(text, kind) for text in re.findall(r"[^{},\s]+", initialiser))
        contents = b"".join(value.to_bytes(8, "little")[: declared.item_bytes] for value in values)
        self.globals[declared.name] = GlobalVariable(contents.ljust(declared.size, b"\0"))

    def _initial_value(self, text: str, kind: str) -> int:
        if is_number(text):
            return number_bits(text, kind)
        name, _, offset = text.removeprefix("generic(").replace(")", "").partition("+")
        return self.globals[name].address + int(offset or 0) if name in self.globals else 0

    @cached_property
    def lines(self) -> LineTable:
        return LineTable(self.text, self._files)

    def describe(self, at: int) -> str:
        """The source line, the PTX line and the text of the statement that starts at this offset."""
        statement = " ".join(self.text[at : self.text.find(";", at)].split())
        line = self.text.count("\n", 0, at) + 1
        return f"{self.lines.chain(at)} (PTX line {line}: {statement[:100]})".lstrip()
