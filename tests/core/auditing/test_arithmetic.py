"""The reductions that are arranged for speed give what the plain ones do."""

import numpy as np
import pytest

from specguard.auditing.rules import statistics
from specguard.checking.evidence.arithmetic import Arithmetic
from specguard.checking.evidence.excerpt import median
from specguard.sources.episodes import EpisodeRows

SHAPES = [(1, 1), (5, 3), (1031, 1), (20_011, 14), (1100, 300), (7, 2000)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1), ("f4", 1e25), ("f8", 1), ("i2", 100), ("f2", 100)])
def test_the_sums_of_the_statistics(shape, dtype, scale):
    x = (np.random.default_rng(0).normal(3, 1, shape) * scale).astype(dtype)
    d = x.astype(float) - 0.5
    with np.errstate(all="ignore"):
        sums = statistics._sums(x, np.full(shape[1], 0.5))
    expected = [np.full(shape[1], len(x)), d.sum(0), (d * d).sum(0), d.min(0), d.max(0)]
    np.testing.assert_allclose(sums, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_ranges_and_the_median_of_a_review(shape):
    x = np.random.default_rng(0).normal(size=shape)
    x[-1, 0] = 9
    np.testing.assert_array_equal(Arithmetic().ranges(x), [x.min(0), x.max(0)])
    assert median(x) == np.median(x)


def test_a_run_of_rows_is_located_as_each_row_is():
    lengths = np.array([0, 3, 0, 0, 1, 4, 0])
    episodes = EpisodeRows(range(7), np.cumsum(lengths) - lengths, np.arange(7), lengths)
    for start in range(8):
        for stop in range(start + 1, 9):
            np.testing.assert_array_equal(
                episodes.locate_run(start, stop), episodes.locate(np.arange(start, stop))
            )
