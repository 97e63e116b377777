"""What each case of probe.cu is given, and what the PTX manual says that it returns.

Every array has one row for each of the 32 lanes. Nothing here shares code with the PTX executor.
"""

from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16, finfo

LANES = np.arange(32)
_GROUP, _PLACE = LANES[:, None] // 4, LANES[:, None] % 4  # the manual's groupID and threadID_in_group


class Probe(NamedTuple):
    inputs: list[np.ndarray]  # side by side in each lane's words
    expected: np.ndarray
    arch: int = 75


def _edge_pairs(dtype, rng):
    """Signed zeros, subnormals, infinities and NaN against each other, then ordinary numbers."""
    tiny, huge = float(finfo(dtype).smallest_subnormal), float(finfo(dtype).max)
    nan, inf = np.nan, np.inf
    edges = [
        *((0.0, -0.0), (-0.0, 0.0), (tiny, 0), (0, -tiny), (tiny, tiny), (3 * tiny, 2), (3 * tiny, 0.5), (1, 1)),
        *((huge, huge), (inf, huge), (inf, inf), (-inf, 0), (nan, 1), (1, nan), (nan, nan), (nan, inf), (-1, -2)),
    ]
    return np.array([*edges, *rng.standard_normal((32 - len(edges), 2))]).astype(dtype).T


def _displaces(a, b):
    return (a > b) | (np.isnan(a) & ~np.isnan(b))


def _arithmetic(rng):
    x, y = _edge_pairs(np.float32, rng)
    for name, function in (
        ("add", np.add),
        ("subtract", np.subtract),
        ("multiply", np.multiply),
        ("divide", np.divide),
    ):
        yield name, Probe([x, y], function(x, y))
    # Only a fused operation leaves the product's rounding error.
    z = np.where(LANES < 9, 0, -(x * y))
    yield "multiply_add", Probe([x, y, z], (x.astype(float) * y + z).astype(np.float32))
    exact, rounded = x.astype(float) * y, x * y
    cut = np.where(abs(rounded) > abs(exact), np.nextafter(rounded, np.float32(0)), rounded)
    yield "multiply_toward_zero", Probe([x, y], cut)
    yield "is_nan", Probe([x], np.isnan(x).astype(np.uint32))
    yield "greater", Probe([x, y], (x > y).astype(np.uint32))
    yield "displaces", Probe([x, y], _displaces(x, y).astype(np.uint32))
    for name, dtype, arch in (("f16", np.float16, 75), ("bf16", bfloat16, 90)):
        a, b = (np.stack([values, values[::-1]], 1) for values in _edge_pairs(dtype, rng))
        yield f"displaces_{name}x2", Probe([a, b], _displaces(a, b) * np.uint16(0xFFFF), arch)
        yield f"magnitudes_{name}x2", Probe([a, b], np.hstack([~(abs(a) <= b), abs(a) == b]).astype(dtype), arch)
        if name == "f16":
            yield "displaces_f16", Probe([a, b], _displaces(a, b)[:, 0].astype(np.uint32))


def _near_ties(precision, least, greatest, rng):
    """Values around the rounding boundaries of a format with `precision` bits and this least and greatest number."""
    half = 2.0**-precision
    ties = [1 + half, 1 + 3 * half, 1 + half * 1.001, 1 + half * 0.999, least / 2, least * 0.75, least * 1.5]
    ties += [greatest, greatest * (1 + half / 4), greatest * (1 + half * 0.75), 0.0, np.inf]
    return np.array([*ties, *np.negative(ties), np.nan, *rng.standard_normal(31 - 2 * len(ties))])


def _conversions(rng):
    single = _edge_pairs(np.float32, rng)[0]
    yield "float_to_double", Probe([single], single.astype(np.float64))
    double = _near_ties(24, 2.0**-149, 2.0**128 - 2.0**104, rng)
    yield "double_to_float", Probe([double], double.astype(np.float32))
    half = _edge_pairs(np.float16, rng)[0]
    yield "f16_to_float", Probe([half], half.astype(np.float32))
    x = _near_ties(11, 2.0**-24, 65504.0, rng).astype(np.float32)
    yield "float_to_f16", Probe([x], x.astype(np.float16))
    yield "floats_to_f16x2", Probe([x, x[::-1]], np.stack([x, x[::-1]], 1).astype(np.float16), 80)
    x = _near_ties(8, 2.0**-133, 2.0**128 - 2.0**120, rng).astype(np.float32)
    yield "floats_to_bf16x2", Probe([x, x[::-1]], np.stack([x, x[::-1]], 1).astype(bfloat16), 80)
    x = _near_ties(11, 2.0**-136, 2.0**128 - 2.0**117, rng).astype(np.float32)
    spacing = 2.0 ** (np.maximum(np.frexp(x)[1], -125) - 11)
    yield "float_to_tf32", Probe([x], np.copysign(np.floor(abs(x) / spacing + 0.5) * spacing, x).astype(np.float32), 80)


def _movements(rng):
    words, valid = rng.integers(8, 2**32, (32, 8), np.uint32), rng.integers(0, 2, (32, 3), np.uint32)
    landed = np.column_stack([words[:, :7] * valid.repeat([4, 2, 1], 1), np.full(32, 7, np.uint32)])
    yield "cp_async", Probe([words, valid], landed, 80)

    rows, named = np.arange(256, dtype=np.uint16).reshape(32, 8), rng.permutation(32).astype(np.uint32)
    for name, count in (("ldmatrix", 4), ("load_two_matrices", 2)):
        matrices = rows[named].reshape(4, 8, 8)[:count]
        for suffix, dealt in (("", matrices), ("_transposed", matrices.swapaxes(1, 2))):
            # Four consecutive lanes share each row.
            yield name + suffix, Probe([rows, named], np.hstack([matrix.reshape(32, 2) for matrix in dealt]), 75)


def _fragments_16_bit(a, b):
    i = np.arange(8)
    rows, columns = _GROUP + 8 * np.isin(i, (2, 3, 6, 7)), _PLACE * 2 + (i & 1) + 8 * (i >= 4)
    return [a[rows, columns], b[_PLACE * 2 + (i[:4] & 1) + 8 * (i[:4] >= 2), _GROUP]]


def _fragments_k8(a, b):
    return [a[_GROUP + np.array([0, 8, 0, 8]), _PLACE + np.array([0, 0, 4, 4])], b[_PLACE + np.array([0, 4]), _GROUP]]


def _sums(c):
    i = np.arange(len(c) // 4)
    return c[_GROUP + 8 * (i >= 2), _PLACE * 2 + (i & 1)]


def _products(rng):
    def problem(m, k, dtype, sum_dtype):
        a, b, c = (rng.integers(-30, 31, shape) for shape in ((m, k), (k, 8), (m, 8)))
        return a.astype(dtype), b.astype(dtype), _sums(c).astype(sum_dtype), _sums(a @ b + c).astype(sum_dtype)

    for name, dtype in (("mma_f16", np.float16), ("mma_bf16", bfloat16)):
        a, b, c, d = problem(16, 16, dtype, np.float32)
        yield name, Probe([c, *_fragments_16_bit(a, b)], d, 80)
    a, b, c, d = problem(16, 8, np.float32, np.float32)
    a, b = ((factor.view(np.uint32) | 0x1FFF * (factor != 0).astype(np.uint32)) for factor in (a, b))  # ignored bits
    yield "mma_tf32", Probe([c, *_fragments_k8(a, b)], d, 80)
    a, b, c, d = problem(16, 8, float, float)
    yield "mma_f64", Probe([c, *_fragments_k8(a, b)], d, 90)
    a, b, c, d = problem(16, 8, np.float16, np.float32)
    yield (
        "mma_f16_16x8x8",
        Probe([c, *_fragments_16_bit(np.pad(a, ((0, 0), (0, 8))), np.pad(b, ((0, 8), (0, 0))))], d, 75),
    )
    a, b, c, d = problem(8, 4, float, float)
    yield "mma_f64_8x8x4", Probe([c, a[_GROUP, _PLACE], b[_PLACE, _GROUP]], d, 80)

    # The manual leaves this open; published measurements find that three quarters of a last place are dropped.
    a, b = np.zeros((16, 16), np.float16), np.full((16, 8), 0.75, np.float16)
    a[:, 0] = (-1) ** np.arange(16)
    c = _sums(np.outer(a[:, 0], np.full(8, 2**23, np.float32)))
    yield "mma_truncates", Probe([c, *_fragments_16_bit(a, b)], c, 80)


def _bits(a, b, c):
    pair, shift = b << 32 | a, c % 32
    picked = [pair.to_bytes(8, "little")[c >> 4 * i & 7] for i in range(4)]
    return [
        *(a * b >> 32, (a << 32 | b) * (b << 32 | c) >> 64, int.from_bytes(picked, "little")),
        *(pair << shift >> 32, pair >> shift, a.bit_count(), (a & -a).bit_length(), 32 - a.bit_length()),
    ]


def _built_ins(rng):
    values, picks = rng.integers(0, 2**32, 32, np.uint32), rng.integers(0, 64, 32, np.uint32)
    sources = []
    for width, mask in ((32, 5), (8, 9)):
        place, partner = LANES % width, LANES ^ mask
        sources += [LANES - place + picks % width, LANES - 3 * (place >= 3), LANES + 3 * (place + 3 < width)]
        sources.append(np.where(partner // width <= LANES // width, partner, LANES))
    yield "shuffles", Probe([values, picks], values[np.stack(sources, 1)])

    some = values % 3
    votes = [(1 << LANES)[some > 0].sum(), 1, 0, 1, 1, 0, 0, np.count_nonzero(some)]
    yield "votes", Probe([some, some + 1, some * 0], np.tile(np.array(votes, np.uint32), (32, 1)))

    words = rng.integers(0, 2**32, (32, 3), np.uint32)
    words[:, 0] = words[:, 0] >> LANES << LANES // 2
    words[0] = 0
    yield (
        "bits",
        Probe([words], np.array([[word % 2**32 for word in _bits(*row)] for row in words.tolist()], np.uint32)),
    )


with np.errstate(all="ignore"):
    PROBES = {
        name: probe
        for family in (_arithmetic, _conversions, _movements, _products, _built_ins)
        for name, probe in family(np.random.default_rng(0))
    }
