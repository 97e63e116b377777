"""Launches of kernels/common/copy.cu."""

from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.common.matrix import Matrix
from gpuconv.gpu.device import CLOCK, Device
from gpuconv.gpu.plan import Kernel, Launch
from gpuconv.gpu.tensor import WIDEST_ACCESS, index_type

_THREADS = 256


def copy(source: Matrix, target: Matrix, device: Device) -> Launch:
    if not target.along_columns:
        source, target = source.transposed, target.transposed
    m, n, itemsize = target.rows.dimension, target.columns.dimension, target.dtype.itemsize
    cells = 4096 if max(itemsize, source.dtype.itemsize) <= 4 else 1024
    tile_n = 8 if n.size <= 8 else 64
    tile_m = cells // tile_n
    tiles_m, tiles_n = ceil_div(m.size, tile_m), ceil_div(n.size, tile_n)
    blocks = target.groups * tiles_m * tiles_n
    from_vector = min(WIDEST_ACCESS // source.dtype.itemsize, 8)
    to_vector = min(WIDEST_ACCESS // itemsize, 8)
    from_vectors = source.vector(source.along_columns) >= from_vector
    to_vectors = target.vector(True) >= to_vector
    kernel = Kernel.of(
        "copy",
        index_t=index_type(source.reach, target.reach, target.size),
        RANK=len(source.start),
        THREADS=_THREADS,
        TILE_M=tile_m,
        TILE_N=tile_n,
        Source=source.type,
        To=target.dtype,
        M_ORDER=m.order,
        N_ORDER=n.order,
        FROM_ALONG_N=source.along_columns,
        FROM_VECTOR=from_vector,
        TO_VECTOR=to_vector,
    )
    params = {
        "m": m.params(),
        "n": n.params(),
        "from": source.params(),
        "to": target.params(),
        "tiles_m": tiles_m,
        "tiles_n": tiles_n,
        "from_vectors": from_vectors,
        "to_vectors": to_vectors,
    }
    instructions = sum(4 if vectors else 14 for vectors in (from_vectors, to_vectors))
    traffic = min(source.size, source.tensor.size) * source.dtype.itemsize + target.size * itemsize
    seconds = device.seconds(blocks, cells * instructions / 128 / CLOCK, traffic)
    shared = tile_m * (tile_n * itemsize + max(itemsize, 4))
    return Launch(kernel, blocks, _THREADS, (source.tensor.buffer, target.tensor.buffer), params, seconds, shared)
