"""A guard pickled in format 2. It is never written again: every later release must open it."""

import pickle
from pathlib import Path

import pytest

import specguard


def test_the_pickled_guard_keeps_strict_ignore_and_its_notes():
    memory = pickle.loads((Path(__file__).parent / "v2" / "guarded.pkl").read_bytes())
    memory.push([0.5, 1.5], 0.0, float("inf"))
    counted = specguard.stats(memory)
    assert (counted.inserts, counted.ignored, len(counted.notes)) == (3, 2, 1)
    with pytest.raises(specguard.ValidationError, match="non_finite"):
        memory.push([0.5, float("inf")], 0.0, 0.5)
