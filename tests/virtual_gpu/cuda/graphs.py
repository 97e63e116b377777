"""Graph capture and replay."""

from tests.virtual_gpu.cuda.abi import Refusal, destroy, find, put_handle, put_int, require
from tests.virtual_gpu.cuda.streams import Graph, all_streams, stream_of
from tests.virtual_gpu.cuda.work import nothing

_AUTO_FREE = 1


def cudaStreamIsCapturing(handle: int, out: int) -> None:
    stream = stream_of(handle)
    held = stream.legacy and any(s.graph and s.blocking and s.gpu == stream.gpu for s in all_streams)
    require(not held, "StreamCaptureImplicit", "a blocking stream is capturing")
    put_int(out, 1 + stream.graph.broken if stream.graph else 0)


def cudaStreamBeginCapture(handle: int, mode: int) -> None:
    stream = stream_of(handle)
    require(not stream.legacy, "StreamCaptureUnsupported", "the legacy stream cannot be captured")
    require(not stream.graph, "IllegalState", "the stream is capturing already")
    stream.graph, stream.leaves = Graph(stream, mode), []


def cudaStreamEndCapture(handle: int, out: int) -> None:
    stream = stream_of(handle)
    if not (graph := stream.graph):
        raise Refusal("IllegalState", "the stream is not capturing")
    require(graph.origin is stream, "StreamCaptureUnmatched", "the capture began on another stream")
    for member in all_streams:
        member.graph = None if member.graph is graph else member.graph
    require(not graph.broken, "StreamCaptureInvalidated", "an earlier error broke the capture")
    joined = set(stream.leaves)
    for node in reversed(graph.nodes):
        require(node in joined or node.action is nothing, "StreamCaptureUnjoined", "a forked stream never joined")
        joined.update(node.after if node in joined else ())
    put_handle(out, graph)


def cudaGraphInstantiate(out: int, handle: int, flags: int) -> None:
    graph = find(handle, Graph)
    if flags & _AUTO_FREE:
        graph.unfreed.clear()
    put_handle(out, graph)


def cudaGraphLaunch(handle: int, stream_handle: int) -> None:
    graph, stream = find(handle, Graph), stream_of(stream_handle)
    require(not (graph.launched and graph.unfreed), "InvalidValue", "the last launch's allocations are still live")
    graph.launched = True
    for node in graph.nodes:
        stream.add(node.action)


cudaGraphDestroy = cudaGraphExecDestroy = destroy
