"""The suite that every interceptor runs against its real library.

Describe a buffer with a `Subject`, then write one line in a test file: `TestConformance = suite(MySubject())`.
"""

import copy
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import specguard
from specguard import Field, SpecError, SpecWarning, ValidationError
from specguard.arrays import containers
from specguard.checking import Checker
from specguard.guarding.api import contents

VECTOR = Field("float32[3]", min=-100, max=100)
IMAGE = Field("uint8[11, 14, 14]")
PICTURE = Field("uint8[8, 8, 3]")
MATRIX = Field("float32[4, 2]")
COUNTS = Field("int64[3]")


class Subject:
    """One buffer class. The suite varies one field, the observation; the subject supplies the rest."""

    #: The sizes of the leading axes of one insert.
    leading = ()
    #: Where the observation is, in the record and in the spec.
    path = ("obs",)
    #: What the buffer can do, of:
    #: "keys" (a record may lack a key or have another), "pickle", "save" (see `saved_and_loaded`),
    #: "declares" (it has a layout of its own), "drop", "torch" (it takes tensors), "references" (it keeps
    #: arrays), "sample", "contents", "rows" (a step that lacks the leading axes can be passed at all),
    #: "declares_late" and "drop_late" (it finds its layout, or refuses "drop", only when it makes a writer).
    can = frozenset({"keys", "pickle", "drop", "sample", "contents", "rows"})
    #: Passed to every `guard` call.
    options = {}  # noqa: RUF012

    def cls(self):
        raise NotImplementedError

    def build(self, cls, obs):
        """An empty buffer of `cls`, bare or guarded, for observations that the field `obs` describes."""
        raise NotImplementedError

    def spec(self, obs):
        raise NotImplementedError

    def record(self, obs):
        """A correct record around the array `obs`, which has the leading axes."""
        raise NotImplementedError

    def insert(self, buffer, record):
        raise NotImplementedError

    def held(self, buffer):
        """The observations stored, read past the guard, as an array [steps, ...] or a list."""
        raise NotImplementedError

    def sample(self, buffer):
        raise NotImplementedError

    def saved_and_loaded(self, buffer, obs, folder):
        """A guarded buffer with the same steps, by way of the library's own save and load."""
        raise NotImplementedError

    def close(self):
        """Release what `build` has opened."""

    def guarded(self, obs=VECTOR, **options):
        return self.build(specguard.guard(self.cls(), self.spec(obs), **self.options, **options), obs)

    def obs(self, field=VECTOR, value=1, shape=None, dtype=None):
        return np.full(
            (*self.leading, *(field.shape if shape is None else shape)), value, dtype or field.dtype[0]
        )

    def good(self, field=VECTOR, value=1):
        return self.record(self.obs(field, value))

    def with_obs(self, obs, field=VECTOR):
        return containers.replace(self.good(field), {self.path: obs})

    def values(self, buffer):
        """The distinct numbers in the stored observations."""
        return sorted({float(x) for step in self.held(buffer) for x in np.asarray(step).ravel()})


def _poked(subject, value):
    obs = subject.obs()
    obs[..., 1] = value
    return obs


#: name: (field, the bad observation, code)
FAULTS = {
    "float64 for float32": (VECTOR, lambda s: s.obs(dtype="float64"), "dtype"),
    "big-endian": (VECTOR, lambda s: s.obs(dtype=">f4"), "dtype"),
    "0..1 image for uint8": (PICTURE, lambda s: s.obs(PICTURE, 0.5, dtype="float32"), "dtype"),
    "0.7 for an integer": (COUNTS, lambda s: s.obs(COUNTS, 0.7, dtype="float64"), "dtype"),
    "[1] for [3]": (VECTOR, lambda s: s.obs(shape=(1,)), "shape"),
    "[3, 1] for [3]": (VECTOR, lambda s: s.obs(shape=(3, 1)), "shape"),
    "stacked frames": (IMAGE, lambda s: s.obs(IMAGE, shape=(44, 14, 14)), "shape"),
    "channel-first": (PICTURE, lambda s: s.obs(PICTURE, shape=(3, 8, 8)), "shape"),
    "[2, 4] for [4, 2]": (MATRIX, lambda s: s.obs(MATRIX, shape=(2, 4)), "shape"),
    "zero rows": (MATRIX, lambda s: s.obs(MATRIX, shape=(0, 2)), "shape"),
    "an extra batch axis": (VECTOR, lambda s: s.obs(shape=(5, 3)), "batch_axis"),
    "NaN": (VECTOR, lambda s: _poked(s, np.nan), "non_finite"),
    "infinity": (VECTOR, lambda s: _poked(s, np.inf), "non_finite"),
    "out of bounds": (VECTOR, lambda s: _poked(s, 101), "bounds"),
    "a reset tuple": (VECTOR, lambda s: (s.obs(), {}), "structure"),
}


def needs(ability):
    def mark(test):
        test.needs = ability
        return test

    return mark


def rejects(subject, buffer, record, code, path, field=VECTOR):
    """The insert raises with this code and field, changes nothing, and leaves the buffer usable."""
    before = copy.deepcopy(list(subject.held(buffer)))
    with pytest.raises(ValidationError) as caught:
        subject.insert(buffer, record)
    assert (code, path) in [(fault.code, fault.path) for fault in caught.value.report.violations]
    np.testing.assert_equal(list(subject.held(buffer)), before)
    subject.insert(buffer, subject.good(field, 7))
    assert len(subject.held(buffer)) > len(before)
    assert 7 in subject.values(buffer)
    return caught.value


def filled(subject, buffer, count=3, field=VECTOR):
    for value in range(1, count + 1):
        subject.insert(buffer, subject.good(field, value))
    return buffer


def still_guards(subject, buffer):
    assert subject.values(buffer) == [1, 2, 3]
    rejects(subject, buffer, subject.with_obs(_poked(subject, 101)), "bounds", subject.path)


class Checks:
    def test_good_steps_are_stored_as_in_a_bare_buffer(self, subject):
        guarded = filled(subject, subject.guarded())
        bare = filled(subject, subject.build(subject.cls(), VECTOR))
        np.testing.assert_equal(list(subject.held(guarded)), list(subject.held(bare)))
        assert subject.values(guarded) == [1, 2, 3]
        assert isinstance(guarded, subject.cls())
        assert (specguard.stats(guarded).inserts, specguard.stats(guarded).rejected) == (3, 0)

    @pytest.mark.parametrize("fault", FAULTS)
    def test_a_fault_is_rejected_on_the_first_insert_and_on_a_later_one(self, subject, fault):
        field, make, code = FAULTS[fault]
        buffer = subject.guarded(field)
        for _ in range(2):
            rejects(subject, buffer, subject.with_obs(make(subject), field), code, subject.path, field)
            filled(subject, buffer, 2, field)
        assert specguard.stats(buffer).rejected == 2

    @needs("rows")
    def test_wrong_leading_axes_in_every_field_are_a_batching_fault(self, subject):
        def other(_, leaf):
            if not isinstance(leaf, np.ndarray | np.generic):
                return leaf
            return leaf[0] if subject.leading else np.stack([leaf, leaf])

        rejects(
            subject,
            subject.guarded(),
            containers.map_leaves(subject.good(), other),
            "batch_axis",
            subject.path,
        )

    @needs("keys")
    def test_a_missing_key_is_rejected(self, subject):
        record = containers.replace(subject.good(), {subject.path: containers.REMOVE})
        buffer = subject.guarded()
        for _ in range(2):
            rejects(subject, buffer, record, "missing_field", subject.path)

    @needs("keys")
    def test_an_undeclared_key_is_rejected(self, subject):
        buffer = subject.guarded()
        for _ in range(2):
            rejects(
                subject, buffer, {**subject.good(), "sixth": subject.obs()}, "unexpected_field", ("sixth",)
            )

    @needs("torch")
    def test_a_tensor_with_its_graph_is_rejected_or_detached(self, subject):
        import torch

        record = subject.with_obs(torch.tensor(subject.obs(), requires_grad=True) * 2)
        rejects(subject, subject.guarded(), record, "autograd", subject.path)
        mending = subject.guarded(adapt=True)
        subject.insert(mending, record)
        assert subject.values(mending) == [2]

    @needs("references")
    def test_a_reused_array_is_rejected_or_copied(self, subject):
        strict, mending, obs = subject.guarded(), subject.guarded(adapt=True), subject.obs()
        subject.insert(strict, subject.with_obs(obs))
        subject.insert(mending, subject.with_obs(obs))
        obs += 1
        rejects(subject, strict, subject.with_obs(obs), "aliasing", subject.path)
        subject.insert(mending, subject.with_obs(obs))
        assert subject.values(mending) == [1, 2]

    def test_a_reused_array_is_no_fault_where_it_is_copied(self, subject):
        buffer, obs = subject.guarded(adapt="references" in subject.can), subject.obs()
        for _ in range(3):
            subject.insert(buffer, subject.with_obs(obs))
            obs += 1
        assert subject.values(buffer) == [1, 2, 3]

    def test_an_existing_object_can_be_guarded(self, subject):
        bare = filled(subject, subject.build(subject.cls(), VECTOR))
        still_guards(subject, specguard.guard(bare, subject.spec(VECTOR), **subject.options))

    def test_with_no_spec_it_guards_by_its_own_layout_or_the_first_insert(self, subject):
        buffer = filled(subject, subject.build(specguard.guard(subject.cls(), **subject.options), VECTOR))
        path = subject.path
        error = rejects(subject, buffer, subject.with_obs(subject.obs(shape=(3, 1))), "shape", path)
        assert ("first insert" in str(error)) == subject.can.isdisjoint({"declares", "declares_late"})
        rejects(subject, buffer, subject.with_obs(_poked(subject, np.nan)), "non_finite", path)

    @needs("declares")
    def test_a_spec_that_contradicts_its_layout_is_refused_at_once(self, subject):
        with pytest.raises(SpecError, match=r"float32\[4, 2\].*float32\[3\]"):
            subject.build(specguard.guard(subject.cls(), subject.spec(MATRIX), **subject.options), VECTOR)

    def test_warn_writes_anyway_and_warns_once(self, subject):
        buffer = subject.guarded(on_violation="warn")
        with pytest.warns(SpecWarning, match="bounds") as caught:
            for _ in range(2):
                subject.insert(buffer, subject.with_obs(_poked(subject, 101)))
        assert sum(issubclass(warning.category, SpecWarning) for warning in caught) == 1
        assert subject.values(buffer) == [1, 101]

    def test_drop_skips_the_insert_or_is_refused_at_once(self, subject):
        if "drop" not in subject.can:
            with pytest.raises(ValueError, match="'drop' cannot be used"):
                buffer = subject.guarded(on_violation="drop")
                assert "drop_late" in subject.can
                subject.insert(buffer, subject.good())
            return
        buffer = subject.guarded(on_violation="drop")
        with pytest.warns(SpecWarning, match="dropped"):
            subject.insert(buffer, subject.with_obs(_poked(subject, 101)))
        assert subject.values(filled(subject, buffer)) == [1, 2, 3]

    def test_adapters_mend_dtype_and_axes_and_leave_the_callers_data(self, subject):
        buffer, obs = subject.guarded(adapt=True), subject.obs(value=2, shape=(3, 1), dtype="float64")
        subject.insert(buffer, subject.with_obs(obs))
        stored = np.asarray(subject.held(buffer)[0])
        assert (stored.dtype, stored.shape, subject.values(buffer)) == (np.float32, (3,), [2])
        assert (obs.dtype, obs.shape[-1]) == (np.float64, 1)
        assert specguard.stats(buffer).adaptations[".".join(subject.path)] == {"cast": 1, "axes": 1}
        error = rejects(
            subject,
            buffer,
            subject.with_obs(subject.obs(value=1e300, dtype="float64")),
            "dtype",
            subject.path,
        )
        assert "float32 cannot hold 1e+300" in str(error)

    @needs("sample")
    def test_samples_are_checked(self, subject):
        good = filled(subject, subject.guarded())
        subject.sample(good)
        assert specguard.stats(good).samples >= 1
        bad = subject.build(subject.cls(), VECTOR)
        for _ in range(3):
            subject.insert(bad, subject.with_obs(_poked(subject, np.nan)))
        # Inside a TensorFlow dataset, the error comes as TensorFlow's own.
        with pytest.raises(Exception, match=r"(?s)sample \d+ from .*\[non_finite\]"):
            subject.sample(specguard.guard(bad, subject.spec(VECTOR), **subject.options))

    @needs("contents")
    def test_its_contents_can_be_read_and_judged(self, subject):
        def codes(buffer):
            parts = list(contents(buffer, subject.spec(VECTOR)))
            assert parts
            checker = Checker(subject.spec(VECTOR))
            return {fault.code for part in parts for fault in checker.check(*part).report.violations}

        assert codes(filled(subject, subject.guarded())) == set()
        bare = filled(subject, subject.build(subject.cls(), VECTOR))
        subject.insert(bare, subject.with_obs(_poked(subject, 101)))
        assert codes(bare) == {"bounds"}

    @needs("pickle")
    @pytest.mark.parametrize(
        "clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
    )
    def test_a_copy_guards_and_is_apart_from_the_original(self, subject, clone):
        buffer = filled(subject, subject.guarded())
        twin = clone(buffer)
        assert isinstance(twin, subject.cls())
        still_guards(subject, twin)
        assert (specguard.stats(buffer).inserts, specguard.stats(twin).inserts) == (3, 4)

    @needs("save")
    def test_the_librarys_own_save_and_load_work(self, subject, tmp_path):
        still_guards(subject, subject.saved_and_loaded(filled(subject, subject.guarded()), VECTOR, tmp_path))


def _in_a_fresh_process(subjects):
    def test_a_pickled_guard_still_guards_in_a_fresh_process(self):
        code = (
            "import pickle, sys; from tests.support.conformance import still_guards\n"
            "pairs = pickle.load(open(sys.argv[1], 'rb'))\n"
            "print(len([still_guards(*pair) for pair in pairs]), 'guard')"
        )
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "buffers.pkl")
            file.write_bytes(
                pickle.dumps([(subject, filled(subject, subject.guarded())) for subject in subjects])
            )
            env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
            done = subprocess.run(
                [sys.executable, "-c", code, file], capture_output=True, text=True, env=env, timeout=300
            )
        assert done.stdout.endswith(f"{len(subjects)} guard\n"), done.stderr

    return test_a_pickled_guard_still_guards_in_a_fresh_process


def suite(*subjects):
    """A test class with each check, for each subject that it applies to."""

    def pytest_generate_tests(self, metafunc):
        if "subject" in metafunc.fixturenames:
            able = _able(subjects, getattr(metafunc.function, "needs", None))
            metafunc.parametrize("subject", able, ids=[type(each).__name__ for each in able], indirect=True)

    @pytest.fixture
    def subject(self, request):
        yield request.param
        request.param.close()

    checks = {name: test for name, test in vars(Checks).items() if name.startswith("test_")}
    members = {name: test for name, test in checks.items() if _able(subjects, getattr(test, "needs", None))}
    if picklable := _able(subjects, "pickle"):
        fresh = _in_a_fresh_process(picklable)
        members[fresh.__name__] = fresh
    return type(
        "TestConformance", (), {**members, "pytest_generate_tests": pytest_generate_tests, "subject": subject}
    )


def _able(subjects, ability):
    return [subject for subject in subjects if ability is None or ability in subject.can]
