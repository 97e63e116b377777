"""Runs PTX on the CPU. Device memory is host memory. See README.md."""

import ctypes as c
import fcntl
import hashlib
import subprocess
import tempfile
import threading
from array import array
from collections.abc import Iterable, Sequence
from functools import cache
from math import prod
from pathlib import Path

from tests.virtual_gpu.executor.counters import Counters, Counts, total
from tests.virtual_gpu.executor.maps import encode_im2col, encode_tiled
from tests.virtual_gpu.executor.parse import Program, PtxError, Source

__all__ = ["Counters", "Counts", "Module", "PtxError", "encode_im2col", "encode_tiled", "total"]

_ONE_AT_A_TIME = threading.Lock()


class _Launch(c.Structure):
    _fields_ = [
        *((name, c.c_uint32 * 3) for name in ("grid", "block")),
        *((name, c.c_uint32) for name in ("shared_start", "shared_end", "dynamic_bytes", "local_bytes", "registers")),
        *((name, c.c_uint64) for name in ("param_start", "param_bytes")),
        *((name, c.c_int32) for name in ("reverse", "races", "exact", "arch")),
        ("step_limit", c.c_uint64),
        ("counts", c.c_void_p),
    ]


class _Report(c.Structure):
    _fields_ = [("instruction", c.c_int32), ("steps", c.c_uint64), ("text", c.c_char * 640)]


@cache
def _library() -> c.CDLL:
    here = Path(__file__).parent
    digest = hashlib.sha1(b"".join(source.read_bytes() for source in sorted(here.glob("src/*")))).hexdigest()
    path = Path(tempfile.gettempdir(), f"ptxrun-{digest[:12]}", "libptxrun.so")
    path.parent.mkdir(exist_ok=True)
    with open(path.with_name("lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            subprocess.run(["make", "-s", "-j2", "-C", here, f"BUILD={path.parent}"], check=True)
    library = c.CDLL(str(path))
    library.ptx_build.restype = library.ptx_reached.restype = c.c_void_p
    return library


def _pointer(values: "array[int]") -> c.c_void_p:
    return c.c_void_p(values.buffer_info()[0])


class _Kernel:
    def __init__(self, source: Source, name: str) -> None:
        self.program = program = Program(source, name)
        code, constants, report = array("i", program.code), array("Q", program.constants), _Report()
        self._free = _library().ptx_free
        self.handle = c.c_void_p(
            _library().ptx_build(
                "\n".join(program.opcodes).encode(), _pointer(code), len(program.origins),
                _pointer(constants), len(constants), program.registers, c.byref(report),
            )
        )  # fmt: skip
        program.code.clear()
        if not self.handle:
            raise self.error(name, report)

    def error(self, name: str, report: _Report) -> PtxError:
        return PtxError(
            f"{name}: {report.text.decode()} at {self.program.source.where(self.program.origins[report.instruction])}"
        )

    def __del__(self) -> None:
        if getattr(self, "handle", None):
            self._free(self.handle)


class Module:
    """A kernel is decoded on its first launch, which fails if it holds any unknown instruction."""

    def __init__(self, ptx_text: str | bytes) -> None:
        self._source = Source(ptx_text if isinstance(ptx_text, str) else ptx_text.decode())
        self._kernels: dict[str, _Kernel] = {}

    def kernels(self) -> list[str]:
        return [name for name, function in self._source.functions.items() if function.is_entry]

    def param_sizes(self, name: str) -> list[int]:
        return [param.size for param in self._source.functions[name].params]

    def max_threads(self, name: str) -> int:
        function = self._source.functions[name]
        return prod(function.directive("maxntid") or function.directive("reqntid") or [1024])

    def variable(self, name: str) -> tuple[int, int]:
        """The address and size of a .global or .const variable."""
        return self._source.globals[name].address, self._source.globals[name].size

    def _kernel(self, name: str) -> _Kernel:
        if name not in self._kernels:
            if name not in self.kernels():
                raise PtxError(f"no kernel {name}")
            self._kernels[name] = _Kernel(self._source, name)
        return self._kernels[name]

    def coverage(self, name: str) -> list[tuple[str, bool]]:
        """Each instruction's text, and whether any launch has run it."""
        kernel, text = self._kernel(name), self._source.text
        reached = c.string_at(_library().ptx_reached(kernel.handle), len(kernel.program.origins))
        return [(text[at : text.index(";", at)], bool(ran)) for at, ran in zip(kernel.program.origins[:-1], reached)]

    def launch(
        self,
        name: str,
        grid: Sequence[int],
        block: Sequence[int],
        shared_bytes: int,
        params: Sequence[bytes],
        *,
        regions: Iterable[tuple[int, int]] | None = None,
        races: bool = False,
        reverse: bool = False,
        exact: bool = False,
        registers: int = 0,
        step_limit: int = 20_000_000_000,
        count: bool = False,
    ) -> Counters | None:
        """Runs to the end, and returns the counters if `count` is set."""
        kernel, report = self._kernel(name), _Report()
        program = kernel.program
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        if [len(param) for param in params] != self.param_sizes(name):
            raise PtxError(f"{name} takes parameters of {self.param_sizes(name)} bytes, not {[len(p) for p in params]}")
        if min(*grid, *block) < 1 or grid[0] >= 1 << 31 or max(grid[1:]) > 65535 or block[2] > 64:
            raise PtxError(f"{name}: invalid grid {grid} or block {block}")
        required = program.function.directive("reqntid")
        if prod(block) > self.max_threads(name) or (required and (*required, 1, 1)[:3] != block):
            raise PtxError(f"{name}: the kernel does not allow a block of {block}")
        if registers * -(-prod(block) // 32) * 32 > 65536:
            raise PtxError(f"{name}: too many registers for a block of {block}")
        if not 0 <= shared_bytes <= (227 << 10) - (program.shared_end - program.shared_start):
            raise PtxError(f"{name}: {shared_bytes} bytes of shared memory fit no GPU")
        spans = array("Q")
        if regions is not None:
            variables = ((memory.address, memory.size) for memory in self._source.globals.values())
            spans.extend(number for span in sorted([(0, 0), *regions, *variables]) for number in span)
        counts = array("Q", bytes(64 * len(program.origins) * count))
        launch = _Launch(
            grid, block, program.shared_start, program.shared_end + shared_bytes, shared_bytes,
            program.local_bytes, registers,
            program.params.address, program.params.size, reverse, races, exact, self._source.arch, step_limit,
            _pointer(counts) if count else None,
        )  # fmt: skip
        with _ONE_AT_A_TIME:
            for offset, param in zip(program.param_offsets, params):
                program.params.write(offset, bytes(param))
            if _library().ptx_launch(kernel.handle, c.byref(launch), _pointer(spans), len(spans) // 2, c.byref(report)):
                raise kernel.error(name, report)
        if not count:
            return None
        rows = (counts[at : at + 8] for at in range(0, len(counts), 8))
        sites = {pc: Counts(*row) for pc, row in enumerate(rows) if any(row)}
        return Counters(sites, lambda pc: self._source.lines.chain(program.origins[pc]))
