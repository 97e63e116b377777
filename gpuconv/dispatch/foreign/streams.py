"""Orders a call among the streams of the libraries that own its arrays.

Each library assumes that its own stream orders every use of its memory, reuse after a free included. So a call
starts after the work of every owner, and every owner's later work starts after the call.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from gpuconv.dispatch.foreign import adapter
from gpuconv.dispatch.foreign.dlpack import device_for
from gpuconv.dispatch.kinds import is_foreign, is_tensor, on_device


@contextmanager
def in_order(names: Sequence[str], values: Sequence[Any]) -> Iterator[None]:
    """Runs the block on torch's stream if the first value is a CUDA tensor, and otherwise on CuPy's."""
    guests = [
        (name, value, gpu)
        for name, value in zip(names, values)
        if is_foreign(value) and (gpu := adapter(value).gpu_of(name, value)) is not None
    ]
    if not guests:
        yield
        return
    name, _, gpu = guests[0]
    device = device_for(name)
    tensors = [value for _, value, _ in guests if is_tensor(value)]
    with ExitStack() as stack:
        stack.enter_context(device.using(gpu))
        if tensors:
            other = adapter(tensors[0]).current_stream(gpu)
            torch_leads = tensors[0] is values[0]
            if torch_leads:
                other = stack.enter_context(device.on_stream(other))
            if not torch_leads or any(map(on_device, values)):
                stack.enter_context(device.joined(other))
        if len(tensors) < len(guests):
            # DLPack orders the way in, but has no way to tell an array's owner when a call has finished with it.
            stack.callback(device.synchronize)
        yield
