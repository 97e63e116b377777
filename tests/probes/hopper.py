"""What hopper_probe.cu is given, and what the PTX manual says that it returns.

Nothing here shares code with the PTX executor, or with the kernels' descriptors.
"""

from dataclasses import dataclass, field, replace
from itertools import cycle, product

import numpy as np
from ml_dtypes import bfloat16

from gpuconv.gpu.hopper.pipeline import OPTIONS
from gpuconv.gpu.plan import Kernel, Launch, Plan
from gpuconv.gpu.runtime.program import Program
from gpuconv.gpu.tensor_map import Element, Positions, TensorMap
from tests.probes.run import FOLDER
from tests.support.sources import kernels_from

_SWIZZLE_CODES = {128: 1, 64: 2}


@dataclass(frozen=True)
class Probe:
    source: np.ndarray
    map: TensorMap
    at: tuple[int, ...]
    expected: np.ndarray
    tap: tuple[int, ...] = ()
    constants: dict = field(default_factory=dict)
    descriptors: tuple[int, ...] = (0, 0, 0, 0)
    registers: np.ndarray = field(default_factory=lambda: np.zeros((128, 8), np.float32))

    @property
    def kernel(self):
        constants = {"N": 0, "OperandType": np.dtype(np.float16), "A_ALONG_K": True, "B_ALONG_K": True, "A_HELD": False}
        mode = {"RANK": len(self.at), "IM2COL": bool(self.map.positions)}
        return replace(Kernel.of("hopper_probe", **constants | self.constants, **mode), options=OPTIONS)

    def run(self, device):
        size = self.map.channels * self.map.lines * self.source.itemsize
        params = dict(zip(("a", "b", "next_a", "next_b"), self.descriptors))
        params |= {"at": self.at, "tap": (*self.tap, 0, 0, 0, 0, 0)[: len(self.at)], "bytes": size}
        launch = Launch(self.kernel, 1, 256, ("source", "registers", "out"), params, None, size + 1040, (self.map,))
        with kernels_from(FOLDER):
            program = Program(device, Plan("probe", (launch,)), launch.buffers)
        out = device.upload(np.full(self.expected.nbytes, 0xA5, np.uint8))
        program(device.upload(self.source), device.upload(self.registers), out)
        return device.download(out).view(self.expected.dtype).reshape(self.expected.shape)


def _swizzle(lines):
    """The manual's figures: in each row of 128 bytes, 16-byte pieces are permuted by the row's number."""
    span = lines[0].nbytes
    rows = np.ascontiguousarray(lines).reshape(-1, 8, 16 // lines.itemsize)
    number = np.arange(len(rows))[:, None]
    return rows[number, np.arange(8) ^ number % (span // 16)].reshape(lines.shape)


def _map(source, element, channels, lines, swizzle, positions=None):
    sizes, strides = source.shape[::-1], source.strides[-2::-1]
    return TensorMap("source", 0, element, sizes, strides, channels, lines, swizzle, positions)


def _gather(source, places, first, count):
    """For each place, outermost coordinate first, `count` channels. Outside the array they are zero."""
    lines = np.zeros((len(places), count), source.dtype)
    for line, place in zip(lines, places):
        if all(0 <= index < size for index, size in zip(place, source.shape)):
            found = source[place][first : first + count]
            line[: len(found)] = found
    return lines


def _boxes(rng):
    """Each runs past the last channel and the last line."""
    for taps, element, span in (
        ((3,), Element.tf32, 128),
        ((2, 3), Element.bits16, 128),
        ((2, 3, 4), Element.float32, 64),
    ):
        source = rng.standard_normal((20, *taps, 40)).astype(np.float32)
        source = (source.view(np.uint32) | 1).view(np.float32)  # no ties, whose rounding is not documented
        source = source.astype(np.float16) if element is Element.bits16 else source
        tap, count = tuple(size - 1 for size in taps), span // source.itemsize
        lines = _gather(source, [(line, *tap) for line in range(5, 37)], 32, count)
        if element is Element.tf32:
            lines = ((lines.view(np.uint32) + 0x1000) >> 13 << 13).view(np.float32)
        wanted = _map(source, element, count, 32, span)
        yield f"box_{source.ndim}d_{element.name}", Probe(source, wanted, (32, *tap[::-1], 5), _swizzle(lines))


def _pixels(rng):
    """Each starts inside a row, wraps through the images, and runs past the last. Axes go outermost first here."""
    for sizes, lower, upper, steps, tap, span in (
        ((23,), (-2,), (-1,), (3,), (4,), 128),
        ((6, 9), (-1, -3), (-2, 1), (1, 2), (2, 1), 128),
        ((3, 4, 5), (0, -1, 1), (-1, -1, -2), (1, 2, 1), (1, 2, 0), 64),
    ):
        source = rng.standard_normal((3, *sizes, 40)).astype(np.float16)
        axes = [range(low, size + high, step) for size, low, high, step in zip(sizes, lower, upper, steps)]
        starts = list(product(range(40), *axes))[3:131]
        lines = _gather(source, [(image, *np.add(cell, tap)) for image, *cell in starts], 16, span // 2)
        wanted = _map(source, Element.bits16, span // 2, 128, span, Positions(lower[::-1], upper[::-1], steps[::-1]))
        yield f"pixels_{source.ndim}d", Probe(source, wanted, (16, *starts[0][::-1]), _swizzle(lines), tap[::-1])


def _stored(matrix, along_k, span, start):
    """The bytes of a matrix (rows, k) that is two products deep, and a descriptor for each, if it lies at `start`."""
    width, depth = span // matrix.itemsize, matrix.shape[1]
    if span == 16 and not along_k:  # no swizzle: the first eight rows at every k, then the next eight
        pieces = np.ascontiguousarray(matrix.reshape(-1, width, depth).transpose(0, 2, 1))
        return pieces.view(np.uint8).ravel(), [8 << 16 | depth << 32 | start // 16 + 16 * i for i in range(2)]
    if span == 16:  # no swizzle: every row's first 16 bytes, then every row's next
        pieces = np.ascontiguousarray(matrix.reshape(len(matrix), -1, width).transpose(1, 0, 2))
        fields = len(matrix) << 16 | 8 << 32
        return pieces.view(np.uint8).ravel(), [fields | start // 16 + 2 * i * len(matrix) for i in range(2)]
    if along_k:
        lines, leading, step = np.pad(matrix, ((0, 0), (0, width - depth))), 16, 32
    else:
        lines = matrix.reshape(-1, width, depth).transpose(0, 2, 1).reshape(-1, width)
        leading, step = depth * span, depth // 2 * span
    fields = leading // 16 << 16 | span // 2 << 32 | _SWIZZLE_CODES[span] << 62
    return _swizzle(lines).view(np.uint8).ravel(), [fields | (start + i * step) // 16 for i in range(2)]


def _product(rng, dtype, n, along_k, spans, held=False):
    depth = 64 // np.dtype(dtype).itemsize
    a, b = (rng.integers(-8, 9, (rows, depth)).astype(np.float32) for rows in (64, n))
    a_bytes, (a0, a1) = _stored(a.astype(dtype), along_k[0], spans[0], 0)
    b_bytes, (b0, b1) = _stored(b.astype(dtype), along_k[1], spans[1], len(a_bytes))
    source = np.concatenate([a_bytes, b_bytes]).view(np.uint16).reshape(-1, 1, 256)

    thread = np.arange(128)[:, None]
    row, place, i, j = thread // 32 * 16 + thread % 32 // 4, thread % 4, np.arange(n // 2), np.arange(8)
    constants = {
        "N": n,
        "OperandType": np.dtype(dtype),
        "A_ALONG_K": along_k[0],
        "B_ALONG_K": along_k[1],
        "A_HELD": held,
    }
    return Probe(
        source,
        _map(source, Element.bits16, 256, len(source), 0),
        (0, 0, 0),
        (a @ b.T)[row + i // 2 % 2 * 8, i // 4 * 8 + 2 * place + i % 2] + np.float32(0),
        constants=constants,
        descriptors=(a0, b0, a1, b1),
        registers=a.astype(dtype).view(np.float32)[row + j % 2 * 8, j // 2 * 4 + place].copy(),
    )


def _products(rng):
    """Every instruction, and between them every orientation at both swizzles."""
    for n, along_k in zip((32, 64, 128, 256, 192), cycle(product((True, False), repeat=2))):
        yield f"f16_n{n}", _product(rng, np.float16, n, along_k, (128, 128))
        yield f"bf16_n{n}", _product(rng, bfloat16, n, along_k, (64, 64))
        yield f"tf32_n{n}", _product(rng, np.float32, n, (True, True), (128, 64))
        yield f"tf32_held_n{n}", _product(rng, np.float32, n, (True, True), (64, 128), held=True)
    for n, dtype in ((96, np.float16), (64, bfloat16), (128, np.float32)):
        yield f"{np.dtype(dtype)}_held_unswizzled_n{n}", _product(rng, dtype, n, (True, True), (64, 16), held=True)
    yield "float16_held_unswizzled_across_n48", _product(rng, np.float16, 48, (True, False), (64, 16), held=True)


PROBES = {name: probe for family in (_boxes, _pixels, _products) for name, probe in family(np.random.default_rng(0))}
