"""The PTX executor's counts for a few blocks of a benchmark case, as it is planned at full size for an H100."""

from dataclasses import replace
from functools import cache
from math import prod
from unittest.mock import patch

import numpy as np
import pytest

from gpuconv.gpu.runtime.params import pack
from gpuconv.gpu.runtime.source import source
from tests import virtual_gpu
from tests.support import nvrtc
from tests.support.cards import H100_WITHOUT_WGMMA
from tests.virtual_gpu.executor import Module, arrays, total
from workloads.planning import plan_case

_MOST_TILES = 3  # along one axis: enough to have one with halos on both sides


def _corner(tiles, lengths, sizes):
    """The first few tiles along each axis, and the share of the array that they cover."""

    kept = (1, *(min(count, _MOST_TILES) for count in tiles[1:]))
    return kept, prod(min(count * length, size) / size for count, length, size in zip(kept, lengths, sizes))


def _halo_tiles(launch, case):
    tiling, box = launch.params["tiling"], launch.params["tiling"]["positions"]
    tiles, share = _corner(tiling["tiles"], box["advance"], box["size"])
    if len(case.layer.sizes) == 3:
        share /= case.layer.batch
    elif len(case.layer.sizes) == 2:  # the depth is the batch, which has no halos
        tiles, share = (1, 1, *tiles[2:]), share * box["advance"][1] / min(tiles[1] * box["advance"][1], box["size"][1])
    changed = {"tiling": tiling | {"tiles": tiles, "tile_count": prod(tiles), "tile_step": prod(tiles)}}
    return replace(launch, blocks=prod(tiles), params=launch.params | changed), share


def _patch_tiles(launch):
    params, tiling = launch.params, launch.params["tiling"]
    tiles, share = _corner(tiling["tiles"], tiling["extent"], tiling["limit"])
    changed = {"tiling": tiling | {"tiles": tiles}, "tiles": prod(tiles), "tile_step": prod(tiles), "merged_groups": 1}
    blocks = launch.blocks // params["tile_step"] // params["merged_groups"] * prod(tiles)
    return replace(launch, blocks=blocks, params=params | changed), share / params["merged_groups"]


@cache
def _module(kernel, edit):
    text = source(kernel)
    assert edit[0] in text
    with patch.object(nvrtc, "source", lambda kernel: text.replace(*edit)):
        return Module(nvrtc.compile_kernel(replace(kernel, options=("-lineinfo",)), 90).ptx)


def _zeros(nbytes):
    """Aligned as on a GPU. Pages that no block touches cost nothing."""
    memory = np.zeros(nbytes + 256, np.uint8)
    return memory[-memory.ctypes.data % 256 :][:nbytes]


def count(case, most_blocks=48, edit=("", "")):
    """The counters of a part of the case's main launch, and the share of the whole that this part is.

    The executor counts a sector once for each block, so here each block takes one tile. `edit` is some of the
    kernel's text, and what to put in its place.
    """
    if not virtual_gpu.is_on():
        pytest.skip("only the virtual GPU counts accesses")
    prepared = plan_case(case, H100_WITHOUT_WGMMA)
    plan = prepared.plans[0]
    launch = max(plan.launches, key=lambda launch: launch.seconds)
    if launch.kernel.name.startswith(("stencil", "toeplitz")):
        part, share = _halo_tiles(launch, case)
    elif launch.kernel.name.startswith("patch"):
        part, share = _patch_tiles(launch)
    else:
        part = replace(launch, blocks=min(launch.blocks, most_blocks))
        share = part.blocks / launch.blocks
    sizes = {tensor.buffer: tensor.nbytes for tensor in prepared.tensors.values()}
    sizes |= {name: max(nbytes, 64 << 20) for name, nbytes in plan.scratch.items()}  # room for more slices
    arguments = [_zeros(sizes[name]) if name else np.uint64(0) for name in part.buffers]
    shape, params = ((part.blocks,), part.threads, part.shared_bytes), pack(part.kernel, part.params)
    return arrays.launch(_module(part.kernel, edit), part.kernel.name, shape, [*arguments, params], count=True), share


def in_files(counters, *names, but=()):
    """The counts of accesses that were inlined through one of these files, and through none of `but`."""
    lines = counters.by_line()
    return total(lines[line] for line in lines if any(x in line for x in names) and not any(x in line for x in but))


def moved_bytes(counts):
    """Of the different sectors that each block read or wrote."""
    return 32 * (counts.block_sectors_read + counts.block_sectors_written)
