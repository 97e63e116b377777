"""Device memory is host memory. It starts as 0xFF bytes, and no address is used twice."""

import ctypes
import mmap
from bisect import bisect_right
from dataclasses import dataclass
from functools import partial

from cuda.bindings import runtime

from tests.virtual_gpu.cuda.abi import put_address, require
from tests.virtual_gpu.cuda.devices import card, runtime_gpu
from tests.virtual_gpu.cuda.streams import Graph, drain, stream_of, unsafe_in_capture
from tests.virtual_gpu.cuda.work import wait_for

HOST = -1
_MOST_POISONED = 64 << 20  # so that a huge allocation costs only the pages that are used
_TO_DEVICE, _TO_HOST, _ON_DEVICE = 1, 2, 3
_NO_RESERVE, _FIXED = 0x4000, 0x10

_mmap = ctypes.CDLL(None).mmap
_mmap.restype = ctypes.c_uint64
_mmap.argtypes = (ctypes.c_uint64, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long)


def _map(address: int, size: int, usable: bool) -> int:
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE | (_FIXED if address else 0)
    return _mmap(address, size, (mmap.PROT_READ | mmap.PROT_WRITE) * usable, flags, -1, 0)


@dataclass(eq=False)
class Block:
    start: int
    size: int
    gpu: int  # HOST if pinned
    graph: Graph | None = None

    @property
    def live(self) -> bool:
        return self in _live

    def open(self) -> None:
        _map(self.start, self.size, usable=True)
        ctypes.memset(self.start, 0xFF, min(self.size, _MOST_POISONED))
        _live.add(self)

    def close(self) -> None:
        _map(self.start, self.size, usable=False)
        _live.discard(self)


_blocks = [Block(_map(0, 1 << 42, usable=False), 0, HOST)]
_live: set[Block] = set()


def block_at(address: int) -> Block | None:
    block = _blocks[bisect_right(_blocks, address, key=lambda block: block.start) - 1]
    return block if block.start <= address < block.start + block.size else None


def reachable(gpu: int) -> list[tuple[int, int]]:
    """The start and size of all that a kernel may touch. There is no peer access."""
    return [(block.start, block.size) for block in _live if block.gpu in (gpu, HOST)]


def _free_bytes(gpu: int) -> int:
    return (card(gpu).memory_gib << 30) - sum(block.size for block in _live if block.gpu == gpu)


def _reserve(out: int, size: int, gpu: int) -> Block:
    require(gpu == HOST or size <= _free_bytes(gpu), "MemoryAllocation", "out of memory")
    end = _blocks[-1].start + _blocks[-1].size
    _blocks.append(Block(end + -end % mmap.PAGESIZE + mmap.PAGESIZE, size, gpu))  # after a page that faults
    put_address(out, _blocks[-1].start)
    return _blocks[-1]


def _allocation(address: int) -> Block:
    block = block_at(address)
    require(block and block.start == address and (block in _live or block.graph), "InvalidValue", "not an allocation")
    assert block
    return block


def _on_gpu(address: int, size: int) -> bool:
    block = block_at(address)
    inside = not block or (address + size <= block.start + block.size and (block in _live or block.graph))
    require(inside, "InvalidValue", "the range is not within a live allocation")
    return bool(block and block.gpu != HOST)


def cudaMalloc(out: int, size: int, flags: int = 0) -> None:
    unsafe_in_capture("cudaMalloc")
    _reserve(out, size, runtime_gpu()).open()


cudaMallocManaged = cudaMalloc


def cudaHostAlloc(out: int, size: int, flags: int) -> None:
    unsafe_in_capture("cudaHostAlloc")
    _reserve(out, size, HOST).open()


def cudaFree(address: int) -> None:
    unsafe_in_capture("cudaFree")
    gpu = runtime_gpu()
    if address:
        block = _allocation(address)
        drain(gpu if block.gpu == HOST else block.gpu)
        block.close()


cudaFreeHost = cudaFree


def cudaMallocAsync(out: int, size: int, handle: int) -> None:
    stream = stream_of(handle)
    block = _reserve(out, size, stream.gpu)
    if stream.graph:
        stream.add(block.open)
        block.graph = stream.graph
        block.graph.unfreed.add(block.start)
    else:
        block.open()


def cudaFreeAsync(address: int, handle: int) -> None:
    stream, block = stream_of(handle), _allocation(address)
    require(block.graph or not stream.graph, "InvalidValue", "a graph can free only a graph's allocation")
    if block.graph and stream.graph:
        block.graph.unfreed.discard(address)
    elif block.graph:
        require(block.graph.launched, "InvalidValue", "the graph that allocates this has not been launched")
    stream.add(block.close)


def cudaMemGetInfo(free: int, total: int) -> None:
    put_address(free, _free_bytes(runtime_gpu()))
    put_address(total, card(runtime_gpu()).memory_gib << 30)


def cudaPointerGetAttributes(out: int, address: int) -> None:
    block, found, kinds = block_at(address), runtime.cudaPointerAttributes(out), runtime.cudaMemoryType
    found.type = kinds(0 if not block else 1 if block.gpu == HOST else 2)
    found.device = max(block.gpu, 0) if block else -2
    found.devicePointer = address if block else 0
    found.hostPointer = 0 if block and block.gpu != HOST else address


def cudaMemcpyAsync(to: int, source: int, size: int, kind: int, handle: int) -> None:
    stream, sides = stream_of(handle), (_on_gpu(to, size), _on_gpu(source, size))
    wanted = {_TO_DEVICE: (True, False), _TO_HOST: (False, True), _ON_DEVICE: (True, True)}.get(kind, sides)
    require(sides == wanted, "InvalidValue", "the copy's direction does not suit its pointers")
    staged = source if block_at(source) else ctypes.string_at(source, size)  # pageable memory is read at once
    stream.add(partial(ctypes.memmove, to, staged, size))
    if not block_at(to):
        wait_for(stream.pending())


def cudaMemcpy(to: int, source: int, size: int, kind: int) -> None:
    cudaMemcpyAsync(to, source, size, kind, 0)
    wait_for(stream_of(0).pending())


def cudaMemsetAsync(to: int, value: int, size: int, handle: int = 0) -> None:
    require(_on_gpu(to, size), "InvalidValue", "not device memory")
    stream_of(handle).add(partial(ctypes.memset, to, value, size))


cudaMemset = cudaMemsetAsync
