"""The counters, on accesses whose cost follows from the programming guide."""

import numpy as np
import pytest

from tests.virtual_gpu.checks.compiling import compiled
from tests.virtual_gpu.executor.arrays import aligned, launch

WARPS = 2


def counted(words, global_step, shared_step):
    given, out = (aligned(np.zeros(64 * 64, np.int32)) for _ in range(2))
    steps = np.int32([global_step, shared_step]).tobytes()
    return launch(compiled("strided", N=words), "strided", ([1], 64, 16 << 10), (given, out, steps), count=True)


@pytest.mark.parametrize(
    ("words", "step", "in_a_warp", "in_the_block"),
    [(1, 0, 1, 1), (1, 1, 4, 8), (1, 2, 8, 16), (1, 9, 32, 64), (4, 4, 16, 32)],
)
def test_sectors(words, step, in_a_warp, in_the_block):
    counters = counted(words, step, words)
    assert (counters.sectors_read, counters.block_sectors_read) == (WARPS * in_a_warp, in_the_block)
    assert (counters.sectors_written, counters.block_sectors_written) == (8 * words, 8 * words)
    assert counters.global_requests == 2 * WARPS


@pytest.mark.parametrize(
    ("words", "step", "conflicts"),
    [(1, 1, 1), (1, 2, 2), (1, 32, 32), (1, 33, 1), (2, 2, 1), (2, 4, 2), (4, 4, 1), (4, 32, 8), (4, 36, 1)],
)
def test_bank_conflicts(words, step, conflicts):
    counters = counted(words, words, step)
    assert counters.ideal_wavefronts == 2 * WARPS * words
    assert counters.wavefronts == conflicts * counters.ideal_wavefronts


def test_counts_are_traced_through_inlined_functions():
    lines = counted(4, 4, 4).by_line()
    (storing,) = (line for line, counts in lines.items() if counts.sectors_written)
    assert storing.startswith("vector.cuh:")
    assert storing.endswith(" < strided.cu:10")
