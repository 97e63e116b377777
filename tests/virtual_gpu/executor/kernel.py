"""One kernel, decoded by the native library, and its launches."""

import re
import threading
import weakref
from array import array
from collections.abc import Iterable, Sequence
from ctypes import create_string_buffer
from dataclasses import fields
from itertools import chain
from math import prod

from tests.virtual_gpu.executor.counters import Counters, Counts
from tests.virtual_gpu.executor.errors import PtxError
from tests.virtual_gpu.executor.native import MESSAGE_BYTES, Launch, library
from tests.virtual_gpu.executor.program import Program
from tests.virtual_gpu.executor.source import Source
from tests.virtual_gpu.executor.syntax import round_up

_ONE_AT_A_TIME = threading.Lock()
_MOST_SHARED_BYTES = 227 << 10
_FIELDS = len(fields(Counts))


def _address(values: "array[int]") -> int:
    return values.buffer_info()[0]


def _three(sizes: Sequence[int]) -> tuple[int, ...]:
    return (*sizes, 1, 1)[:3]


class Kernel:
    def __init__(self, source: Source, name: str) -> None:
        self._source, self._name = source, name
        function = source.functions[name]
        self._param_sizes = [param.size for param in function.params]
        self._required_block = function.directive("reqntid")
        bounds = function.directive("maxntid") or self._required_block
        self._most_threads = prod(bounds or [1024])
        # For setmaxnreg. ptxas gives such a kernel all the registers that its launch bounds allow.
        resident = self._most_threads * prod(function.directive("minnctapersm"))
        self._registers = min(65536 // resident // 8 * 8, 248) if bounds else 0

        program = Program(source, function)
        self._storage, self._origins = program.storage, program.origins
        self._param_offsets, self._param_bytes = program.param_offsets, program.param_bytes
        code, constants = array("i", program.code), array("Q", program.storage.constants)
        message = create_string_buffer(MESSAGE_BYTES)
        self._handle = library().decode_kernel(
            "\n".join(program.opcodes).encode(),
            _address(code),
            len(program.origins),
            _address(constants),
            len(constants),
            program.storage.registers,
            message,
        )
        self._raise_if_any(message.value)
        weakref.finalize(self, library().free_kernel, self._handle).atexit = False

    def _raise_if_any(self, message: bytes) -> None:
        if message:
            text = re.sub(r"@(\d+)", lambda pc: self._source.describe(self._origins[int(pc[1])]), message.decode())
            raise PtxError(f"{self._name}: {text}")

    def _check(self, grid: Sequence[int], block: Sequence[int], shared_bytes: int, params: Sequence[bytes]) -> None:
        sizes = [len(param) for param in params]
        if sizes != self._param_sizes:
            raise PtxError(f"{self._name} takes parameters of {self._param_sizes} bytes, not {sizes}")
        if min(*grid, *block) < 1 or grid[0] >= 2**31 or max(grid[1:]) > 65535 or block[2] > 64:
            raise PtxError(f"{self._name}: no GPU allows a grid of {grid} with blocks of {block}")
        if prod(block) > self._most_threads or _three(self._required_block or block) != block:
            raise PtxError(f"{self._name} does not allow a block of {block}")
        if not 0 <= shared_bytes <= _MOST_SHARED_BYTES - (self._storage.shared_end - self._storage.shared_start):
            raise PtxError(f"{self._name}: {shared_bytes} bytes of shared memory fit no GPU")

    def launch(
        self,
        grid: Sequence[int],
        block: Sequence[int],
        shared_bytes: int,
        params: Sequence[bytes],
        *,
        regions: Iterable[tuple[int, int]] = (),
        races: bool = False,
        exact: bool = False,
        count: bool = False,
        reverse: bool = False,
        init_fence: bool = True,
        step_limit: int = 2_000_000_000,
    ) -> Counters | None:
        grid, block = _three(grid), _three(block)
        self._check(grid, block, shared_bytes, params)
        packed = bytearray(self._param_bytes)
        for offset, param in zip(self._param_offsets, params):
            packed[offset : offset + len(param)] = param
        variables = ((variable.address, variable.size) for variable in self._source.globals.values())
        buffers = array("Q", chain.from_iterable(sorted([(0, 0), *regions, *variables])))
        counts = array("Q", [0]) * (_FIELDS * len(self._origins) if count else 0)
        launch = Launch(
            grid=grid,
            block=block,
            shared_start=self._storage.shared_start,
            shared_end=self._storage.shared_end + shared_bytes,
            dynamic_shared_bytes=shared_bytes,
            local_bytes=round_up(self._storage.local_bytes, 16),
            registers=self._registers,
            arch=self._source.arch,
            races=races,
            exact=exact,
            reverse=reverse,
            init_fence=init_fence,
            step_limit=step_limit,
            params=bytes(packed),
            param_bytes=len(packed),
            buffers=_address(buffers),
            buffer_count=len(buffers) // 2,
            counts=_address(counts) if count else None,
        )
        message = create_string_buffer(MESSAGE_BYTES)
        with _ONE_AT_A_TIME:
            library().run_kernel(self._handle, launch, message)
        self._raise_if_any(message.value)
        return self._counters(counts) if count else None

    def _counters(self, counts: Sequence[int]) -> Counters:
        rows = (counts[at : at + _FIELDS] for at in range(0, len(counts), _FIELDS))
        sites = {pc: Counts(*row) for pc, row in enumerate(rows) if any(row)}
        return Counters(sites, lambda pc: self._source.lines.chain(self._origins[pc]))
