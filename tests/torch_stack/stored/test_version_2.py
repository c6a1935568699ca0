"""Guarded flashbax buffers pickled in format 2. They are never written again: every later release must open them."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import specguard

FILE = Path(__file__).parents[2] / "core" / "stored" / "v2" / "flashbax_buffers.pkl"


@pytest.mark.parametrize("kind", ["trajectory", "queue"])
def test_a_guarded_flashbax_buffer_keeps_its_spec_and_counts(kind):
    buffer = pickle.loads(FILE.read_bytes())[kind]
    state = buffer.add(buffer.init({"obs": np.float32(0)}), {"obs": np.ones((1, 2), "f")})
    with pytest.raises(specguard.ValidationError, match=r"(?s)insert 3 into.*bounds"):
        buffer.add(state, {"obs": np.full((1, 2), 10, "f")})
