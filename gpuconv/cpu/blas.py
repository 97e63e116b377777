"""The thread count of NumPy's BLAS: reading it, and holding it at 1 while our own threads do the multiplying.

It is set through the library itself. threadpoolctl ignores a thread's request if another thread has set a limit.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from threading import RLock
from typing import NamedTuple

import numpy as np

_OPENBLAS = ("scipy_openblas_{}64_", "scipy_openblas_{}", "openblas_{}64_", "openblas_{}")
_ON_OPENMP = 2  # from `openblas_get_parallel`


class Control(NamedTuple):
    read: Callable[[], int]
    write: Callable[[int], object]
    per_thread: bool = False  # or else one count serves the whole process


def _libraries() -> Iterator[ctypes.CDLL]:
    """Symbols are found through the extension that links BLAS, except on Windows. The calls keep the GIL."""
    bundled = (Path(np.__file__).parents[1] / "numpy.libs").glob("*openblas*.dll")
    for path in (import_module("numpy._core._multiarray_umath").__file__, *bundled):
        try:
            yield ctypes.PyDLL(str(path))
        except OSError:
            continue


def _write_to_mkl(library: ctypes.CDLL, count: int) -> None:
    """A thread that has a count of its own no longer follows the process's, so it gets one only if they differ."""
    library.MKL_Set_Num_Threads_Local(0)
    if library.MKL_Get_Max_Threads() != count:
        library.MKL_Set_Num_Threads_Local(count)


@cache
def control() -> Control:
    """A BLAS that cannot be told what to do counts as having one thread, and keeps its own."""
    for library in _libraries():
        if hasattr(library, "MKL_Set_Num_Threads_Local"):
            return Control(library.MKL_Get_Max_Threads, partial(_write_to_mkl, library), per_thread=True)
        for name in _OPENBLAS:
            if not hasattr(library, name.format("get_parallel")):
                continue
            if library[name.format("get_parallel")]() == _ON_OPENMP and hasattr(library, "omp_set_num_threads"):
                return Control(library.omp_get_max_threads, library.omp_set_num_threads, per_thread=True)
            return Control(library[name.format("get_num_threads")], library[name.format("set_num_threads")])
    return Control(lambda: 1, lambda _: None)


@cache
def has_small_kernels() -> bool:
    """Whether it is an OpenBLAS that runs on AVX-512, where it multiplies small matrices without packing them."""
    for library in _libraries():
        for name in _OPENBLAS:
            if core := getattr(library, name.format("get_corename"), None):
                core.restype = ctypes.c_char_p
                return core().lower() in (b"skylakex", b"cooperlake", b"sapphirerapids")
    return False


class _Holds:
    def __init__(self) -> None:
        self.lock = RLock()  # a signal handler may make a call of its own
        self.counts: dict[object, int] = {}  # for each holder, the count that it found allowed


_holds = _Holds()


def holders() -> int:
    """The calls that are running now, in all threads."""
    return len(_holds.counts)


def hold(holder: object) -> int:
    """Sets BLAS to one thread until `release`, and returns how many it was allowed."""
    read, write, per_thread = control()
    with _holds.lock:
        counts, found = _holds.counts, read()
        shared = found == 1 and not per_thread and counts
        allowed = counts[holder] = next(reversed(counts.values())) if shared else found
        if found > 1:
            if len(counts) > 1 and not per_thread:  # the user has set it since the others began
                counts.update(dict.fromkeys(counts, found))
            write(1)
        return allowed


def release(holder: object) -> None:
    """It can be repeated, and so completes whatever an interrupt left of `hold` or of itself."""
    with _holds.lock:
        counts = _holds.counts
        if holder in counts:
            read, write, per_thread = control()
            # A count above 1 was set by the user in the meantime, and stays.
            if counts[holder] > 1 and (per_thread or len(counts) == 1) and read() == 1:
                write(counts[holder])
            counts.pop(holder, None)


def _after_fork() -> None:
    """The threads that held BLAS are not in the child."""
    _holds.lock = RLock()
    for holder in list(_holds.counts):
        release(holder)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
