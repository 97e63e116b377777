"""Seeded random problems.

Each draw takes two generators. `kind` picks what a kernel is compiled for, and `size` what it learns at run time, so
that many problems can share one compilation on a GPU.
"""

import numpy as np

from tests.api.common import MODES
from tests.cpu.problems import pick
from tests.gpu.pool_oracle import Adaptive, Fixed, fixed
from tests.support.convolutions import Layer

_LONGEST = {1: 40, 2: 12, 3: 6, 4: 4, 5: 3, 6: 3}


def rank_of(seed):
    return (2, 1, 3, 2, 4, 2, 5, 1, 3, 2, 6)[seed % 11]


def generators(seed, variant=0):
    return np.random.default_rng([seed, 1]), np.random.default_rng([seed, 2, variant])


def _axis(kind, size, rank):
    """Size, taps, stride, (before, after) and dilation, with at least one window."""
    few = rank > 3
    taps = pick(kind, [1, 1, 2, 2] if few else [1, 2, 3, 3, 3, 4, 5] if rank < 3 else [1, 2, 3])
    stride, dilation = pick(kind, [1, 1, 1, 2, 2, 3, 7]), pick(kind, [1, 1, 1, 2, 3])
    most_padding = pick(kind, [0, 0, 1] if few else [0, 1, 2, 3, 9 if rank < 3 else 1])
    span, single = dilation * (taps - 1) + 1, kind.random() < 0.12
    before = int(size.integers(1, most_padding + 1)) if most_padding else 0
    after = int(size.integers(most_padding + 1))
    least = max(span - before - after, 1)
    cells = least if single else int(size.integers(least + stride * (not few), least + stride + _LONGEST[rank] - few))
    return min(cells, max(least, 4)) if few else cells, taps, stride, (before, after), dilation


def window(kind, size, rank):
    return tuple(zip(*(_axis(kind, size, rank) for _ in range(rank))))


def _batch(kind, size):
    return 1 if kind.random() < 0.25 else int(size.integers(2, 4))


def layer(kind, size, rank, modes=MODES):
    sizes, taps, stride, padding, dilation = window(kind, size, rank)
    groups = pick(kind, [1, 1, 1, 2, 3, 8 if rank < 3 else 2])
    channels, filters = (pick(kind, [1, 1, 2, 3, 5, 8, 17] if rank < 3 and groups < 8 else [1, 1, 2]) for _ in "ck")
    mode = tuple(pick(kind, modes) for _ in sizes) if kind.random() < 0.4 else "zeros"
    x, w = (_batch(kind, size), groups * channels, *sizes), (groups * filters, channels, *taps)
    return Layer(x, w, stride, padding, dilation, groups, mode)


def network_layer(kind, size):
    """The kind of layer that tuned schedules are written for."""
    rank = pick(kind, [1, 2, 2, 2, 2, 3])
    taps, stride = pick(kind, [1, 3, 3, 3, 5, 7][: 4 if rank == 3 else 6]), pick(kind, [1, 1, 2])
    groups, channels, filters = pick(
        kind, [(1, 1, 1), (1, 3, 16), (1, 16, 8), (8, 1, 1), (20, 1, 1), (4, 1, 2), (4, 4, 4)]
    )
    sizes = size.integers(taps, taps + {1: 300, 2: 24, 3: 7}[rank], rank).tolist()
    x, w = (_batch(kind, size), groups * channels, *sizes), (groups * filters, channels, *[taps] * rank)
    return Layer(x, w, stride, pick(kind, [0, taps // 2, taps // 2]), 1, groups, pick(kind, ["zeros"] * 8 + [*MODES]))


def planes(kind, size):
    return _batch(kind, size), pick(kind, [1, 2, 3, 8])


def _network_pool(kind, size, rank):
    sizes = (*size.integers(4, 9, rank - 1).tolist(), int(size.integers(1, 4)) * pick(kind, [5, 8, 16]))
    steps = pick(kind, [(2, 2), (2, 2), (4, 4), (3, 2, 1), (3, 1, 1), None])
    return sizes, fixed(rank, *steps, count_include_pad=kind.random() < 0.5) if steps else Adaptive((1,) * rank)


def pool(kind, size, rank):
    """The spatial sizes, and a pool over them. A window may hold only padding."""
    if rank < 4 and kind.random() < 0.5:
        return _network_pool(kind, size, rank)
    sizes, *steps = window(kind, size, rank)
    if kind.random() < 0.3:
        return sizes, Adaptive(tuple(int(size.integers(1, _LONGEST[rank] + (rank < 4))) for _ in sizes))
    averaging = {"count_include_pad": size.random() < 0.5, "divisor_override": pick(size, [None, None, None, 3, -2])}
    return sizes, Fixed(*steps, size.random() < 0.4, averaging)
