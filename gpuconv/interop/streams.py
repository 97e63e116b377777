"""Orders a call among the streams of the libraries that own its arrays.

Each library assumes that its own stream orders every use of its memory, reuse after a free included. So a call
starts after the work of every owner, and every owner's later work starts after the call.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from gpuconv.arguments.checks import check_one_gpu
from gpuconv.interop.adapters import adapter
from gpuconv.interop.dlpack import device_for
from gpuconv.interop.kinds import gpu_of, is_foreign, is_tensor


@contextmanager
def in_order(names: Sequence[str], values: Sequence[Any]) -> Iterator[None]:
    """If the first value on a GPU is a tensor, the block has PyTorch's stream and allocator, and otherwise CuPy's."""
    guests = {
        position: gpu
        for position, value in enumerate(values)
        if is_foreign(value) and (gpu := adapter(value).gpu_of(names[position], value)) is not None
    }
    if not guests:
        yield
        return
    gpus = [guests[position] if position in guests else gpu_of(value) for position, value in enumerate(values)]
    check_one_gpu(names, gpus)
    position, gpu = next(iter(guests.items()))
    runtime, first = device_for(names[position]), values[gpus.index(gpu)]
    torch = adapter(first) if is_tensor(first) else None
    with ExitStack() as stack:
        stack.enter_context((torch or runtime).using(gpu))
        streams = {adapter(values[position]).stream_of(values[position], gpu) for position in guests}
        if gpus.count(gpu) > len(guests) or None in streams:  # an unknown owner may wrap a CuPy array
            streams.add(runtime.stream())
        if torch:
            stack.enter_context(runtime.borrowing(torch.stream_of(first, gpu), partial(torch.lend, gpu)))
        for stream in streams - {None, runtime.stream()}:
            stack.enter_context(runtime.joined(stream))
        if None in streams:
            stack.callback(runtime.synchronize)
        yield
