"""Which tiles, warps and stages kernels/gemm/gemm.cu is offered with."""

from collections.abc import Iterable, Iterator

from gpuconv.geometry.dtypes import FLOAT32, DType
from gpuconv.geometry.problems import Conv, Pass, Precision
from gpuconv.geometry.window import round_up
from gpuconv.gpu.common.contraction import Contraction
from gpuconv.gpu.device import Device, Unit
from gpuconv.gpu.gemm.engine import Gemm, MathOp, can_gather, load_vector, loads_async, stored_type

# From this K on, 3xTF32 is more accurate than a chain of FMAs, even if each operand ranges over twelve decades.
TF32X3_FROM_K = 512
_LONG_K = 1024
_ENOUGH_WARPS = 8  # two for each of an SM's schedulers, so that one multiplies while the other waits


def has_narrow_operands(problem: Conv) -> bool:
    """Whether they are 16-bit or may be rounded to TF32."""
    return problem.dtype.itemsize == 2 or (problem.dtype == FLOAT32 and problem.precision is Precision.tf32)


def _math_ops(problem: Conv, k: int, device: Device) -> list[MathOp]:
    dtype = problem.dtype
    if dtype == "float16" and device.has_float16_mma:
        return [MathOp.mma]
    if not device.has_tensor_cores:
        return [MathOp.fma]
    if has_narrow_operands(problem):
        return [MathOp.mma]
    if dtype.char in "dD":
        return [MathOp.mma if device.has_fast_float64_mma else MathOp.fma]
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
    if (narrow and m > n and stored.itemsize == 2) or (
        math_op is MathOp.tf32x3 and ((narrow and m > n) or dtype.kind == "c")
    ):
        room = 4096
    warps = max(m * n * c.to.accumulator_type.itemsize // room, min(4, m * n // 256))
    if warps > 8:
        return None
    shapes = [
        (down, warps // down) for down in (1, 2, 4, 8) if down <= min(warps, m // 16) and warps // down <= n // 16
    ]
    warps_m, warps_n = min(shapes, key=lambda shape: m // shape[0] + n // shape[1])
    gathers = can_gather(c.a, dtype, stored, device)
    asynchronous = all(loads_async(matrix, dtype, stored, device) for matrix in (c.a, c.b))
    # A deeper tile means more rows for each thread to keep offsets for, beside its accumulators.
    crowded = m * n // warps >= 2048 if math_op is MathOp.tf32x3 else m * n // warps == 4096 and warps <= 4
    lines = (64,) if narrow or crowded or math_op is MathOp.fma else (128, 64)
    options = [
        Gemm(device, dtype, math_op, m, n, _depth(line, stored, math_op), warps_m, warps_n, stages, write_n, 1, gathers)
        for line in lines
        for stages in ((4, 3, 2) if line == 64 and asynchronous else (3, 2) if asynchronous or gathers else (2,))
        for write_n in (n, max(n // 2, 16), max(n // 4, 16))
    ]
    # Where shared memory is short, take shorter or fewer stages, or write in passes, to keep enough warps on an SM.
    fitting_options = (gemm for gemm in options if gemm.shared_bytes <= device.shared_bytes)
    return max(fitting_options, key=lambda x: (x.stages > 2, min(x.occupancy * warps, _ENOUGH_WARPS)), default=None)


def _deep(c: Contraction, device: Device, math_op: MathOp) -> Iterator[Gemm]:
    """Small tiles whose eight warps share out K, so that a small result fills the device in one launch."""
    dtype = c.to.problem.dtype
    stored = stored_type(dtype, math_op)
    gathers = can_gather(c.a, dtype, stored, device)
    pipelined = all(loads_async(matrix, dtype, stored, device) for matrix in (c.a, c.b)[gathers:])
    # Rows, columns, and the warps that share out each of them and K. Longer sums repay deeper stages.
    shapes = [(32 if stored.itemsize == 2 else 16, 32, 1, 1, 8)]
    if stored.itemsize == 2 and c.to.n.size > 32:
        shapes += [(32, 64, 1, 2, 4)] if c.k.size < _LONG_K else [(32, 64, 1, 1, 8)] * (gathers and pipelined)
        shapes += [(64, 64, 2, 1, 4)] * gathers
    for m, n, warps_m, warps_n, warps_k in shapes:
        depth = warps_k * _depth(64, stored, math_op)
        for stages in (3, 2) if pipelined else (2,):
            gemm = Gemm(device, dtype, math_op, m, n, depth, warps_m, warps_n, stages, n, warps_k, gathers)
            if c.k.size >= depth and gemm.shared_bytes <= device.shared_bytes:
                yield gemm
                break


def engines(c: Contraction, device: Device) -> Iterator[Gemm]:
    """Up to five tiles for each way to multiply. They depend on the layer, not on batch or image size."""
    problem = c.to.problem
    weights = problem.direction is Pass.backward_weight
    for math_op in _math_ops(problem, c.k.size, device):
        found = {}
        # The widest tile pays only on fast tensor cores. Slow ones have more to gain from filling the last wave.
        for most_m, most_n in ((128, 256 if device.multiply_adds(Unit.mma16) > 256 else 64), (128, 128), (64, 64)):
            n = fitting(c.to.n.size, [n for n in (16, 32, 64, 128, 256) if n <= most_n])
            m = fitting(c.to.m.size, [m for m in (32, 64, 128) if m <= most_m]) if weights else most_m
            while not (gemm := _fitted(c, device, math_op, m, n)):
                m, n = (m, n // 2) if n >= m else (m // 2, n)
            found[m, n] = gemm
        for gemm in () if weights else _deep(c, device, math_op):
            if (gemm.m, gemm.n) not in found or c.k.size >= 4 * gemm.k:
                found[gemm.m, gemm.n] = gemm
        yield from found.values()
