"""Events, through which one stream waits for another."""

from ctypes import c_float
from dataclasses import dataclass

from tests.virtual_gpu.cuda.abi import destroy, find, put_handle, require
from tests.virtual_gpu.cuda.devices import runtime_gpu
from tests.virtual_gpu.cuda.streams import Graph, stream_of
from tests.virtual_gpu.cuda.work import Work, nothing, poll, wait_for

_DISABLE_TIMING = 2


@dataclass
class Event:
    gpu: int
    timed: bool
    work: Work | None = None
    graph: Graph | None = None

    def pending(self) -> list[Work]:
        require(not self.graph, "CapturedEvent", "the event was last recorded in a capture")
        return [self.work] if self.work and self.work.ended is None else []


def cudaStreamWaitEvent(handle: int, event_handle: int, flags: int) -> None:
    stream, event = stream_of(handle), find(event_handle, Event)
    if not event.work:
        return
    if event.graph and not stream.graph:
        require(event.graph.origin.graph is event.graph, "InvalidValue", "the event's capture has ended")
        if stream.legacy:
            event.graph.refuse("Implicit", "the legacy stream cannot join a capture")
        stream.graph, stream.leaves = event.graph, []
    if stream.graph and stream.graph is not event.graph:
        stream.graph.refuse("Isolation", "a capturing stream waited for work outside its graph")
    stream.add(nothing, [event.work])


def cudaEventCreateWithFlags(out: int, flags: int) -> None:
    put_handle(out, Event(runtime_gpu(), timed=not flags & _DISABLE_TIMING))


def cudaEventRecord(handle: int, stream_handle: int) -> None:
    event, stream = find(handle, Event), stream_of(stream_handle)
    require(event.gpu == stream.gpu, "InvalidResourceHandle", "the event and the stream are on different GPUs")
    event.work, event.graph = stream.add(nothing), stream.graph


def cudaEventSynchronize(handle: int) -> None:
    wait_for(find(handle, Event).pending())


def cudaEventQuery(handle: int) -> None:
    poll(find(handle, Event).pending())


def cudaEventElapsedTime(out: int, *handles: int) -> None:
    times = []
    for event in (find(handle, Event) for handle in handles):
        require(event.timed and event.work, "InvalidResourceHandle", "the event has no time")
        require(not event.pending(), "NotReady", "the event has not been waited for")
        times.append((event.work and event.work.ended) or 0.0)
    c_float.from_address(out).value = 1e3 * (times[1] - times[0])


cudaEventDestroy = destroy
