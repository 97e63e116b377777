"""Which tiles, warps and stages kernels/gemm/gemm.cu is offered with."""

from collections.abc import Iterable, Iterator

from gpuconv.geometry.dtypes import FLOAT32, FLOAT64, DType
from gpuconv.geometry.problems import Conv, Pass, Precision
from gpuconv.geometry.window import round_up
from gpuconv.gpu.common.contraction import Contraction
from gpuconv.gpu.device import Device, Unit
from gpuconv.gpu.gemm.engine import Gemm, MathOp, load_vector, loads_async, stored_type

# From this K on, 3xTF32 is more accurate than a chain of FMAs, even if each operand ranges over twelve decades.
TF32X3_FROM_K = 512
_ENOUGH_WARPS = 8  # two for each of an SM's schedulers, so that one multiplies while the other waits


def has_narrow_operands(problem: Conv) -> bool:
    """Whether they are 16-bit or may be rounded to TF32."""
    return problem.dtype.itemsize == 2 or (problem.dtype == FLOAT32 and problem.precision is Precision.tf32)


def _math_ops(problem: Conv, k: int, device: Device) -> list[MathOp]:
    dtype = problem.dtype
    if dtype == "float16" and device.has_float16_mma:
        return [MathOp.mma]
    if not device.has_tensor_cores or dtype.kind == "c":
        return [MathOp.fma]
    if has_narrow_operands(problem):
        return [MathOp.mma]
    if dtype == FLOAT64:
        return [MathOp.mma if device.multiply_adds(Unit.mma64) > device.multiply_adds(Unit.fma64) else MathOp.fma]
    return [MathOp.fma] + [MathOp.tf32x3] * (k >= TF32X3_FROM_K)


def fitting(size: int, lengths: Iterable[int]) -> int:
    """The tile length that covers `size` best: longer tiles reuse more, but pad more."""
    return min(lengths, key=lambda length: round_up(size, length) * (1 + 24 / length))


def _depth(line_bytes: int, stored: DType, math_op: MathOp) -> int:
    """The K that a warp takes from one stage: a line's worth, or two steps if that is more."""
    return max(line_bytes // stored.itemsize, 8 if math_op is MathOp.fma else 16)


def _fitted(c: Contraction, device: Device, math_op: MathOp, m: int, n: int) -> Gemm | None:
    """The warps, depth and stages for an m x n tile, if registers and shared memory allow any."""
    dtype = c.to.problem.dtype
    stored = stored_type(dtype, math_op)
    narrow = any(load_vector(matrix, stored) * stored.itemsize < 8 for matrix in (c.a, c.b))
    # Bytes of accumulators in a warp: half as many where fragments, corrections or narrow loads need more registers.
    room = 16384 if math_op is MathOp.mma and dtype.itemsize <= 4 and not narrow else 8192
    if narrow and m > n and (math_op is MathOp.tf32x3 or stored.itemsize == 2):
        room = 4096
    warps = max(m * n * c.to.accumulator_type.itemsize // room, min(4, m * n // 256))
    if warps > 8:
        return None
    shapes = [
        (down, warps // down) for down in (1, 2, 4, 8) if down <= min(warps, m // 16) and warps // down <= n // 16
    ]
    warps_m, warps_n = min(shapes, key=lambda shape: m // shape[0] + n // shape[1])
    asynchronous = all(loads_async(matrix, dtype, stored, device) for matrix in (c.a, c.b))
    # A deeper tile means more rows for each thread to keep offsets for, beside its accumulators.
    crowded = m * n // warps >= 2048 if math_op is MathOp.tf32x3 else m * n // warps == 4096 and warps <= 4
    line = 64 if narrow or crowded or math_op is MathOp.fma else 128
    depth = _depth(line, stored, math_op)
    options = [
        Gemm(device, dtype, math_op, m, n, depth, warps_m, warps_n, stages, write_n)
        for stages in (((4, 3, 2) if line == 64 else (3, 2)) if asynchronous else (2,))
        for write_n in (n, max(n // 2, 16), max(n // 4, 16))
    ]
    # Where shared memory is short, give up the fourth stage or write in several passes to keep enough warps on an SM.
    fitting_options = (gemm for gemm in options if gemm.shared_bytes <= device.shared_bytes)
    return max(fitting_options, key=lambda x: (x.stages > 2, min(x.occupancy * warps, _ENOUGH_WARPS)), default=None)


def _deep(c: Contraction, device: Device, math_op: MathOp) -> Gemm:
    """A small tile whose eight warps share out K."""
    dtype = c.to.problem.dtype
    stored = stored_type(dtype, math_op)
    depth = 8 * _depth(64, stored, math_op)
    stages = 3 if all(loads_async(matrix, dtype, stored, device) for matrix in (c.a, c.b)) else 2
    return Gemm(device, dtype, math_op, 16, 32, depth, 1, 1, stages, write_n=32, warps_k=8)


def engines(c: Contraction, device: Device) -> Iterator[Gemm]:
    """Up to four tiles for each way to multiply. They depend on the layer, not on batch or image size."""
    problem = c.to.problem
    weights = problem.direction is Pass.backward_weight
    for math_op in _math_ops(problem, c.k.size, device):
        found = {}
        for most_m, most_n in ((128, 256), (128, 128), (64, 64)):
            n = fitting(c.to.n.size, [n for n in (16, 32, 64, 128, 256) if n <= most_n])
            m = fitting(c.to.m.size, [m for m in (32, 64, 128) if m <= most_m]) if weights else most_m
            while not (gemm := _fitted(c, device, math_op, m, n)):
                m, n = (m, n // 2) if n >= m else (m // 2, n)
            found[gemm.label] = gemm
        yield from found.values()
        deep = _deep(c, device, math_op)
        if not weights and c.k.size >= deep.k and deep.shared_bytes <= device.shared_bytes:
            yield deep
