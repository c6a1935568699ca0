"""The compiled module, held to the Python code that it stands in for. With it turned off, these test that code."""

import os
import subprocess
import sys

import numpy as np
import pytest

from specguard import Field, Spec
from specguard.arrays import compiled, memory
from specguard.checking import Engine, Layout
from tests.support.mutants import in_odd_memory, warm

DTYPES = ["float32", "float64", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]


def test_the_module_is_in_use_unless_it_is_turned_off():
    assert (compiled.MODULE is None) == (os.environ.get(compiled.SWITCH, "0") not in ("", "0"))


@pytest.mark.parametrize(("setting", "words"), [("0", "with the compiled module"), ("1", "in pure Python")])
def test_the_version_says_which(setting, words):
    command, env = [sys.executable, "-m", "specguard", "--version"], {**os.environ, compiled.SWITCH: setting}
    first, second = subprocess.check_output(command, env=env, text=True).splitlines()
    assert first.startswith("specguard, version ") and words in second


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [1, 3, 17, 70])
@pytest.mark.parametrize("each", [False, True], ids=["one bound", "a bound for each element"])
def test_one_bad_element_is_found_at_every_position_of_a_vectorised_loop(dtype, width, each):
    most = [2 + at % 3 for at in range(width)] if each else 2
    engine = Engine(Spec({"x": Field(dtype, [width], min=1, max=most)}), Layout(("batch",)))
    good = np.ones((3, width), dtype) * np.array(most, dtype)
    assert warm(engine, {"x": good}) and engine.accepts({"x": good[:0]})
    odd = [np.nan, np.inf] if "float" in dtype else [np.iinfo(dtype).max]
    for position in range(good.size):
        for value in (0, good.flat[position] + 1, *odd):
            x = good.copy()
            x.flat[position] = value
            assert not engine.accepts({"x": x})
        for y in in_odd_memory(x) if position % 16 == 0 else ():
            assert not engine.accepts({"x": y}) or engine.explain({"x": y}).ok


@pytest.mark.parametrize("size", [1, 512, 513, 1024, 1087])
def test_a_fingerprint_follows_every_byte_and_nothing_else(size):
    x = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
    own = memory.marks(x)[0][1]
    assert {memory.marks(y)[0][1] for y in (*list(in_odd_memory(x))[:5], x[::-1])} == {own}
    for position in range(size):
        x[position] ^= 128
        assert memory.marks(x)[0][1] != own
        x[position] ^= 128


@pytest.mark.parametrize(("rows", "size"), [(1, 1), (5, 0), (7, 3), (9, 8), (64, 196)])
def test_differing_rows_are_those_that_numpy_finds(rows, size):
    rng = np.random.default_rng(0)
    a = rng.integers(256, size=(rows, size), dtype=np.uint8)
    b = a ^ (rng.random(a.shape) < 0.3 / max(size, 1))
    assert memory.differing_rows(a, b.tobytes(), rows).tolist() == np.flatnonzero((a != b).any(1)).tolist()


def test_the_address_is_that_of_the_first_element():
    for x in in_odd_memory(np.ones((4, 3))):
        assert memory.address(x) == x.__array_interface__["data"][0]
