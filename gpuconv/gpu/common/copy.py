"""Launches of kernels/common/copy.cu."""

from gpuconv.geometry.window import ceil_div
from gpuconv.gpu.common.matrix import Matrix
from gpuconv.gpu.cost import Phase, Work
from gpuconv.gpu.device import Device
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
    shared = tile_m * (tile_n * itemsize + max(itemsize, 4))

    def moving(matrix: Matrix, vector: int) -> Phase:
        """Elements pass through shared memory one at a time."""
        instructions = cells / 32 * (1.5 + (12 + 8 * len(matrix.start)) / vector)
        l2_bytes = matrix.size / blocks * matrix.dtype.itemsize * min(matrix.overfetch(matrix.along_columns), 2)
        return Phase(instructions, 0, cells / 32 * (2 + 1 / vector), l2_bytes, round_trips=matrix is source)

    phases = moving(source, from_vector if from_vectors else 1), moving(target, to_vector if to_vectors else 1)
    dram_bytes = source.dram_bytes(device) + target.dram_bytes(device)
    work = Work(device, blocks, _THREADS, device.occupancy(_THREADS, shared, 32), dram_bytes, phases)
    return Launch(kernel, blocks, _THREADS, (source.tensor.buffer, target.tensor.buffer), params, work, shared)
