"""The bank-conflict solver, against wavefronts counted one thread at a time."""

from collections import defaultdict

import numpy as np
import pytest

from gpuconv.gpu.shared_layout import Access, best_padded, solve


def conflicts(access, pitches, itemsize):
    size, depths = 128 // max(access.nbytes, 4), []
    for first in range(0, len(access.coordinates), size):
        words = defaultdict(set)
        for start in access.coordinates[first : first + size] @ pitches * itemsize:
            for word in range(start // 4, (start + access.nbytes - 1) // 4 + 1):
                words[word % 32].add(word)
        depths.append(max(map(len, words.values())))
    return np.mean(depths)


def test_a_column_of_a_square_tile_needs_one_element_of_padding():
    column = np.stack([np.arange(32), np.zeros(32, int)], 1)
    assert solve((32, 32), 4, 4, Access(column, 4)) == ((33, 1), (1,))
    assert solve((32, 32), 4, 16, Access(column, 4)) == ((36, 1), (4,))
    assert solve((32, 32), 4, 4, Access(column[:, ::-1], 4)) == ((32, 1), (1,))


@pytest.mark.parametrize(("itemsize", "width"), [(2, 1), (2, 2), (2, 8), (4, 1), (4, 2), (8, 1), (16, 1)])
def test_the_conflicts_that_it_reports_are_the_real_ones(itemsize, width):
    rng = np.random.default_rng(0)
    for _ in range(20):
        counts = rng.integers(1, 8, 3).tolist()
        shape = (counts[0], 3 * counts[1], 16 * counts[2])
        access = Access(np.indices(counts).reshape(3, -1).T * (1, 3, width), width * itemsize)
        pitches, (found,) = solve(shape, itemsize, 16, access)
        assert pitches[0] >= pitches[1] * shape[1] >= shape[1] * shape[2]
        assert found == pytest.approx(conflicts(access, pitches, itemsize))
        assert found <= conflicts(access, (shape[1] * shape[2], shape[2], 1), itemsize)


def test_only_options_that_can_still_win_are_padded():
    after, padded = {1: 9, 2: None, 3: 4, 5: 5}, []
    assert best_padded([5, 3, 2, 1], float, lambda option: padded.append(option) or after[option]) == [4]
    assert padded == [1, 2, 3]
