"""Streams, and the graphs that they are captured into."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from tests.virtual_gpu.cuda.abi import Refusal, destroy, find, put_handle, put_int, require
from tests.virtual_gpu.cuda.devices import runtime_gpu
from tests.virtual_gpu.cuda.work import Action, Work, poll, run, wait_for

_GLOBAL, _RELAXED = 0, 2  # capture modes
_NON_BLOCKING = 1
_PER_THREAD = 2  # the handle of a thread's default stream; lower ones are the legacy stream


@dataclass(eq=False)
class Graph:
    origin: "Stream"
    mode: int
    thread: int = field(default_factory=threading.get_ident)
    nodes: list[Work] = field(default_factory=list)
    broken: bool = False
    unfreed: set[int] = field(default_factory=set)  # what it allocates and does not free
    launched: bool = False

    def refuse(self, name: str, reason: str) -> None:
        self.broken = True
        raise Refusal(f"StreamCapture{name}", reason)


@dataclass(eq=False)
class Stream:
    gpu: int
    blocking: bool = True
    legacy: bool = False
    tail: list[Work] = field(default_factory=list)
    graph: Graph | None = None  # being captured
    leaves: list[Work] = field(default_factory=list)  # its tail within that graph

    def implied(self) -> list[Work]:
        """The legacy stream and the blocking streams wait for each other."""
        peers = [
            s for s in all_streams if s.gpu == self.gpu and s.blocking and self.blocking and s.legacy != self.legacy
        ]
        for peer in peers:
            if peer.graph:
                peer.graph.refuse("Implicit", "the legacy stream was used while a blocking stream is capturing")
        return [work for stream in (self, *peers) for work in stream.tail if work.ended is None]

    def add(self, action: Action, after: Iterable[Work] = ()) -> Work:
        if self.graph:
            require(not self.graph.broken, "StreamCaptureInvalidated", "an earlier error broke the capture")
            self.leaves = [Work(action, [*self.leaves, *after])]
            self.graph.nodes += self.leaves
            return self.leaves[0]
        self.tail = [Work(action, [*self.implied(), *after])]
        return self.tail[0]

    def pending(self) -> list[Work]:
        if self.graph:
            self.graph.refuse("Unsupported", "the host cannot wait for a capturing stream")
        return self.implied()


all_streams: list[Stream] = []
_defaults: dict[tuple[int, int], Stream] = {}


def stream_of(handle: int) -> Stream:
    gpu = runtime_gpu()
    if handle > _PER_THREAD:
        return find(handle, Stream)
    key = (gpu, threading.get_ident() if handle == _PER_THREAD else 0)
    if key not in _defaults:
        all_streams.append(_defaults.setdefault(key, Stream(gpu, legacy=not key[1])))
    return _defaults[key]


def unsafe_in_capture(call: str) -> None:
    for graph in (stream.graph for stream in all_streams):
        if graph and (graph.mode == _GLOBAL or (graph.mode != _RELAXED and graph.thread == threading.get_ident())):
            graph.refuse("Unsupported", f"{call} needs the relaxed capture mode")


def drain(gpu: int) -> None:
    """Leaves a fault for the next wait, since the finalisers that free memory would swallow it."""
    run(work for stream in all_streams if stream.gpu == gpu for work in stream.tail)


def cudaDeviceSynchronize() -> None:
    wait_for([work for stream in all_streams if stream.gpu == runtime_gpu() for work in stream.pending()])


def cudaStreamCreateWithFlags(out: int, flags: int, priority: int = 0) -> None:
    all_streams.append(Stream(runtime_gpu(), blocking=not flags & _NON_BLOCKING))
    put_handle(out, all_streams[-1])


cudaStreamCreateWithPriority = cudaStreamCreateWithFlags
cudaStreamDestroy = destroy


def cudaStreamGetFlags(handle: int, out: int) -> None:
    put_int(out, 0 if stream_of(handle).blocking else _NON_BLOCKING)


def cudaStreamSynchronize(handle: int) -> None:
    wait_for(stream_of(handle).pending())


def cudaStreamQuery(handle: int) -> None:
    poll(stream_of(handle).pending())
