"""Settings that hold for a `with` block, per thread and task."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from enum import StrEnum
from typing import Any, NamedTuple

from gpuconv.arguments.normalisation import choice
from gpuconv.gpu.runtime import gpu_status


class Backend(StrEnum):
    auto = "auto"
    gpu = "gpu"
    cpu = "cpu"


class Settings(NamedTuple):
    backend: Backend | None = None
    tuning: bool = False
    transient: bool = False  # results are dropped as soon as the next call has been launched


settings: ContextVar[Settings] = ContextVar("gpuconv", default=Settings())  # noqa: B039  (immutable)
_BACKENDS = {str(backend): backend for backend in Backend}


@contextmanager
def changed(**changes: Any) -> Iterator[None]:
    token = settings.set(settings.get()._replace(**changes))
    try:
        yield
    finally:
        settings.reset(token)


def choose_backend(given: str | None, current: Settings) -> Backend:
    if given is not None:
        return (isinstance(given, str) and _BACKENDS.get(given)) or choice("backend", given, Backend)
    if current.backend:
        return current.backend
    try:
        named = os.environ["GPUCONV_BACKEND"]
    except KeyError:  # quicker than `get`, and every call comes here
        named = ""
    return choice("GPUCONV_BACKEND", named, Backend) if named else _BACKENDS["auto"]


def runs_on_gpu(chosen: Backend, is_there: bool) -> bool:
    """For a call whose first array `is_there` already, or not. It warns if it must fall back."""
    if chosen is Backend.cpu or (chosen is Backend.auto and not is_there):
        return False
    if unavailable := gpu_status.find().unavailable:
        gpu_status.warn_of_fallback(unavailable)
    return not unavailable


def use_backend(backend: str | None) -> AbstractContextManager[None]:
    """Within the block, calls that name no backend use this one. None restores the default."""
    return changed(backend=None if backend is None else choice("backend", backend, Backend))


def autotune() -> AbstractContextManager[None]:
    """Within the block, each new GPU problem runs the fastest of its best few plans, remembered on disk."""
    return changed(tuning=True)
