"""Whether writing one array can change another. On the host, two mappings of a file do so at different addresses."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from gpuconv.interop.kinds import is_tensor

_WORTH_ASKING = 1 << 22  # bytes; a smaller array is copied sooner than the system lists its mappings


def _owner(array: Any) -> Any:
    while isinstance(array, np.ndarray) and isinstance(array.base, np.ndarray):
        array = array.base
    return array


def is_private(array: Any) -> bool:
    """Whether its memory came from NumPy's or torch's allocator, and so has no second address."""
    if is_tensor(array):
        storage = array.untyped_storage()
        return storage.resizable() and not storage.is_shared()
    owner = _owner(array)
    return isinstance(owner, np.ndarray) and owner.flags.owndata


def _file_ranges(array: np.ndarray, mappings: Sequence[bytes]) -> Iterator[tuple[object, int, int]]:
    """Each file or shared memory object under the array, with the bytes of it that the array spans."""
    low, high = byte_bounds(array)
    for line in mappings:
        addresses, permissions, offset, device, inode = line.split(maxsplit=5)[:5]
        if inode != b"0" or permissions.endswith(b"s"):
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            if start < high and low < end:
                shift = int(offset, 16) - start
                yield (device, inode), max(low, start) + shift, min(high, end) + shift


def _are_different_files(first: np.ndarray, second: np.ndarray) -> bool:
    paths: Any = [getattr(_owner(array), "filename", None) for array in (first, second)]
    return all(path and os.path.exists(path) for path in paths) and not os.path.samefile(*paths)


def _share_a_file(written: np.ndarray, others: Sequence[np.ndarray]) -> bool:
    try:
        with open("/proc/self/maps", "rb") as listing:
            mappings = listing.readlines()
    except OSError:  # not Linux, so only np.memmap can say what it maps
        return not all(_are_different_files(written, other) for other in others)
    return any(
        file == other_file and start < other_end and other_start < end
        for file, start, end in _file_ranges(written, mappings)
        for other in others
        for other_file, other_start, other_end in _file_ranges(other, mappings)
    )


def overlaps_on_gpu(written: Any, arrays: Sequence[Any], extents: Sequence[tuple[int, int] | None]) -> bool:
    """`extents` are those of `Prepared`: one for each array, and a last one for `written`."""
    if extents[-1] is None:
        return False
    pointer = written.data.ptr
    start, end = pointer + extents[-1][0], pointer + extents[-1][1]
    for array, extent in zip(arrays, extents):
        if extent and start - extent[1] < array.data.ptr < end - extent[0]:
            return True
    return False


def may_overlap(written: np.ndarray, arrays: Sequence[np.ndarray | None], private: bool = False) -> bool:
    """Errs towards yes. `private` is for callers who know that of `written`, which a view of a tensor cannot tell."""
    others = [array for array in arrays if array is not None]
    if any(np.may_share_memory(written, other) for other in others):
        return True
    if private or is_private(written):
        return False
    mapped = [other for other in others if not is_private(other)]
    return bool(mapped) and (written.nbytes < _WORTH_ASKING or _share_a_file(written, mapped))
