"""Files written by the first release. They are never written again: every later release must open them."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import specguard
from specguard import Field, SpecWarning, ValidationError
from specguard.guarding import quarantine

FOLDER = Path(__file__).parent / "v1"


def test_the_spec_file():
    spec = specguard.load(FOLDER / "spec.yaml")
    assert spec.fields["obs"] == Field("float32", ("joints",), min=[-1, -2, -3], max=9)
    assert spec.fields["more"].fields["pair"] == Field(items=["uint8[n, null]", "string"])
    assert (dict(spec.dims), dict(spec.rules), spec.roles["done"]) == (
        {"joints": 3},
        {"continuity": False},
        ("done",),
    )


def test_the_quarantined_record():
    saved = quarantine.load(FOLDER / "record.npz")
    np.testing.assert_equal(saved.record, {"obs": [0, np.nan, 0], "action": 2, "reward": {"a": (1.5, None)}})
    assert [fault["code"] for fault in saved.violations] == ["structure", "non_finite", "bounds"]


def test_the_pickled_guards():
    stored = pickle.loads((FOLDER / "guarded.pkl").read_bytes())
    given, counted = stored["given"], specguard.stats(stored["given"])
    assert stored["spec"] == specguard.load(FOLDER / "spec.yaml")
    assert [step.obs[0] for step in given.steps] == [1, 2]
    assert (counted.inserts, counted.by_code, counted.adaptations) == (2, {"bounds": 1}, {"obs": {"cast": 2}})
    for buffer in (given, stored["class"]()):
        buffer.push(np.full(3, 3.0), 1, 0.5)
        with pytest.warns(SpecWarning, match="dropped"):
            buffer.push(np.full(3, 99.0), 1, 0.5)
        assert buffer.steps[-1].obs.tobytes() == np.full(3, 3, "f").tobytes()
    with pytest.raises(ValidationError, match="first insert"):
        stored["learned"].push(np.zeros(3), 1, 0.5)


def test_the_pickled_error():
    error = pickle.loads((FOLDER / "error.pkl").read_bytes())
    assert type(error) is ValidationError
    assert [(fault.code, fault.path, fault.index) for fault in error.report.violations] == [
        ("dtype", ("obs",), None),
        ("non_finite", ("obs",), (0,)),
    ]
    assert str(error).startswith("insert 1 into DequeMemory") and "nan (first of 4)" in str(error)
    assert error.report.to_dict()["violations"][0]["actual"] == "float64"
    assert pickle.loads(pickle.dumps(error)).report == error.report


def test_a_learned_spec_that_numbered_its_fields_goes_on_without_a_word():
    buffer = pickle.loads((FOLDER / "guarded.pkl").read_bytes())["learned"]
    buffer.push(*buffer.steps[0])
    assert (specguard.stats(buffer).warned, specguard.stats(buffer).notes) == (0, ())
