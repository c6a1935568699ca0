"""The checks of the conformance suite, which every library's guard passes against the real library."""

from __future__ import annotations

import copy
import functools
import importlib.util
import json
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pytest

from specguard.arrays import containers
from specguard.checking import Checker
from specguard.guarding.api import contents, guard, stats
from specguard.report import SpecError, SpecWarning, ValidationError
from specguard.spec import Field
from specguard.testing.planted_faults import FAULTS, MATRIX, VECTOR, Driven

_Test = TypeVar("_Test", bound=Callable[..., None])
_IN_CHILD = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from specguard.testing.conformance import check_pickled; check_pickled(sys.argv[2], json.loads(sys.argv[3]))"
)


def needs(ability: str) -> Callable[[_Test], _Test]:
    def mark(test: _Test) -> _Test:
        vars(test)["needs"] = ability
        return test

    return mark


def rejects(
    subject: Any, buffer: Any, record: Any, code: str, path: Any, field: Field = VECTOR
) -> ValidationError:
    """The insert raises with this code and field, changes nothing, and leaves the buffer usable."""
    before = copy.deepcopy(list(subject.held(buffer)))
    with pytest.raises(ValidationError) as caught:
        subject.insert(buffer, record)
    assert (code, tuple(path)) in [(fault.code, fault.path) for fault in caught.value.report.violations]
    np.testing.assert_equal(list(subject.held(buffer)), before)
    subject.insert(buffer, subject.good(field, 7))
    assert len(subject.held(buffer)) > len(before)
    assert 7 in subject.values(buffer)
    return caught.value


def filled(subject: Any, buffer: Any, count: int = 3, field: Field = VECTOR) -> Any:
    for value in range(1, count + 1):
        subject.insert(buffer, subject.good(field, value))
    return buffer


def still_guards(subject: Any, buffer: Any) -> None:
    assert subject.values(buffer) == [1, 2, 3]
    rejects(subject, buffer, subject.with_obs(subject.poked(101)), "bounds", subject.path)


class Checks:
    def test_good_steps_are_stored_as_in_a_bare_buffer(self, subject: Driven) -> None:
        guarded = filled(subject, subject.guarded())
        bare = filled(subject, subject.build(subject.cls(), VECTOR))
        np.testing.assert_equal(list(subject.held(guarded)), list(subject.held(bare)))
        assert subject.values(guarded) == [1, 2, 3]
        assert isinstance(guarded, subject.cls())
        assert (stats(guarded).inserts, stats(guarded).rejected) == (3, 0)

    @pytest.mark.parametrize("fault", FAULTS)
    def test_a_fault_is_rejected_on_the_first_insert_and_on_a_later_one(
        self, subject: Driven, fault: str
    ) -> None:
        field, make, code = FAULTS[fault]
        buffer = subject.guarded(field)
        for _ in range(2):
            rejects(subject, buffer, subject.with_obs(make(subject), field), code, subject.path, field)
            filled(subject, buffer, 2, field)
        assert stats(buffer).rejected == 2

    @needs("rows")
    def test_wrong_leading_axes_in_every_field_are_a_batching_fault(self, subject: Driven) -> None:
        def other(_: Any, leaf: Any) -> Any:
            if not isinstance(leaf, np.ndarray | np.generic):
                return leaf
            return np.asarray(leaf)[0] if subject.leading else np.stack([leaf, leaf])

        rejects(
            subject,
            subject.guarded(),
            containers.map_leaves(subject.good(), other),
            "batch_axis",
            subject.path,
        )

    @needs("keys")
    def test_a_missing_key_is_rejected(self, subject: Driven) -> None:
        record = containers.replace(subject.good(), {tuple(subject.path): containers.REMOVE})
        buffer = subject.guarded()
        for _ in range(2):
            rejects(subject, buffer, record, "missing_field", subject.path)

    @needs("keys")
    def test_an_undeclared_key_is_rejected(self, subject: Driven) -> None:
        buffer = subject.guarded()
        for _ in range(2):
            rejects(
                subject, buffer, {**subject.good(), "sixth": subject.obs()}, "unexpected_field", ("sixth",)
            )

    @needs("torch")
    def test_a_tensor_with_its_graph_is_rejected_or_detached(self, subject: Driven) -> None:
        import torch

        record = subject.with_obs(torch.tensor(subject.obs(), requires_grad=True) * 2)
        rejects(subject, subject.guarded(), record, "autograd", subject.path)
        mending = subject.guarded(adapt=True)
        subject.insert(mending, record)
        assert subject.values(mending) == [2]

    @needs("references")
    def test_a_reused_array_is_rejected_or_copied(self, subject: Driven) -> None:
        strict, mending, obs = subject.guarded(), subject.guarded(adapt=True), subject.obs()
        subject.insert(strict, subject.with_obs(obs))
        subject.insert(mending, subject.with_obs(obs))
        obs += 1
        rejects(subject, strict, subject.with_obs(obs), "aliasing", subject.path)
        subject.insert(mending, subject.with_obs(obs))
        assert subject.values(mending) == [1, 2]

    def test_a_reused_array_is_no_fault_where_it_is_copied(self, subject: Driven) -> None:
        buffer, obs = subject.guarded(adapt="references" in subject.can), subject.obs()
        for _ in range(3):
            subject.insert(buffer, subject.with_obs(obs))
            obs += 1
        assert subject.values(buffer) == [1, 2, 3]

    def test_an_existing_object_can_be_guarded_unless_it_is_compiled(self, subject: Driven) -> None:
        bare = filled(subject, subject.build(subject.cls(), VECTOR))
        if "compiled" in subject.can:
            with pytest.raises(TypeError, match="guard the class"):
                guard(bare, subject.spec(VECTOR), **subject.options)
            return
        still_guards(subject, guard(bare, subject.spec(VECTOR), **subject.options))

    def test_with_no_spec_it_guards_by_its_own_layout_or_the_first_insert(self, subject: Driven) -> None:
        buffer = filled(subject, subject.build(guard(subject.cls(), **subject.options), VECTOR))
        path = subject.path
        error = rejects(subject, buffer, subject.with_obs(subject.obs(shape=(3, 1))), "shape", path)
        assert ("first insert" in str(error)) == subject.can.isdisjoint({"declares", "declares_late"})
        rejects(subject, buffer, subject.with_obs(subject.poked(np.nan)), "non_finite", path)

    @needs("declares")
    def test_a_spec_that_contradicts_its_layout_is_refused_at_once(self, subject: Driven) -> None:
        with pytest.raises(SpecError, match=r"float32\[4, 2\].*float32\S*\[3\]"):
            subject.build(guard(subject.cls(), subject.spec(MATRIX), **subject.options), VECTOR)

    def test_warn_writes_anyway_and_warns_once(self, subject: Driven) -> None:
        buffer = subject.guarded(on_violation="warn")
        with pytest.warns(SpecWarning, match="bounds") as caught:
            for _ in range(2):
                subject.insert(buffer, subject.with_obs(subject.poked(101)))
        assert sum(issubclass(warning.category, SpecWarning) for warning in caught) == 1
        assert subject.values(buffer) == [1, 101]

    def test_drop_skips_the_insert_or_is_refused_at_once(self, subject: Driven) -> None:
        if "drop" not in subject.can:
            with pytest.raises(ValueError, match="'drop' cannot be used"):
                buffer = subject.guarded(on_violation="drop")
                assert "drop_late" in subject.can
                subject.insert(buffer, subject.good())
            return
        buffer = subject.guarded(on_violation="drop")
        with pytest.warns(SpecWarning, match="dropped"):
            subject.insert(buffer, subject.with_obs(subject.poked(101)))
        assert subject.values(filled(subject, buffer)) == [1, 2, 3]

    def test_adapters_mend_dtype_and_axes_and_leave_the_callers_data(self, subject: Driven) -> None:
        buffer, obs = subject.guarded(adapt=True), subject.obs(value=2, shape=(3, 1), dtype="float64")
        subject.insert(buffer, subject.with_obs(obs))
        stored = np.asarray(subject.held(buffer)[0])
        assert (stored.dtype, stored.shape, subject.values(buffer)) == (np.dtype("float32"), (3,), [2])
        assert (obs.dtype, obs.shape[-1]) == (np.float64, 1)
        assert stats(buffer).adaptations[".".join(map(str, subject.path))] == {"cast": 1, "axes": 1}
        error = rejects(
            subject,
            buffer,
            subject.with_obs(subject.obs(value=1e300, dtype="float64")),
            "dtype",
            subject.path,
        )
        assert "float32 cannot hold 1e+300" in str(error)

    @needs("sample")
    def test_samples_are_checked(self, subject: Driven) -> None:
        good = filled(subject, subject.guarded())
        subject.sample(good)
        assert stats(good).samples >= 1
        if "compiled" in subject.can:
            lenient = subject.guarded(on_violation="warn")
            with pytest.warns(SpecWarning, match="non_finite"):
                for _ in range(3):
                    subject.insert(lenient, subject.with_obs(subject.poked(np.nan)))
            with pytest.warns(SpecWarning, match=r"(?s)sample \d+ from .*\[non_finite\]"):
                subject.sample(lenient)
            return
        bad = subject.build(subject.cls(), VECTOR)
        for _ in range(3):
            subject.insert(bad, subject.with_obs(subject.poked(np.nan)))
        # Inside a TensorFlow dataset, the error comes as TensorFlow's own.
        with pytest.raises(Exception, match=r"(?s)sample \d+ from .*\[non_finite\]"):
            subject.sample(guard(bad, subject.spec(VECTOR), **subject.options))

    @needs("contents")
    def test_its_contents_can_be_read_and_judged(self, subject: Driven) -> None:
        def codes(buffer: Any) -> set[str]:
            parts = list(contents(buffer, subject.spec(VECTOR)))
            assert parts
            checker = Checker(subject.spec(VECTOR))
            return {fault.code for part in parts for fault in checker.check(*part).report.violations}

        assert codes(filled(subject, subject.guarded())) == set()
        bare = filled(subject, subject.build(subject.cls(), VECTOR))
        subject.insert(bare, subject.with_obs(subject.poked(101)))
        assert codes(bare) == {"bounds"}

    @needs("pickle")
    @pytest.mark.parametrize(
        "clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
    )
    def test_a_copy_guards_and_is_apart_from_the_original(
        self, subject: Driven, clone: Callable[[Any], Any]
    ) -> None:
        buffer = filled(subject, subject.guarded())
        twin = clone(buffer)
        assert isinstance(twin, subject.cls())
        still_guards(subject, twin)
        assert (stats(buffer).inserts, stats(twin).inserts) == (3, 4)

    @needs("save")
    def test_the_librarys_own_save_and_load_work(self, subject: Driven, tmp_path: Path) -> None:
        still_guards(subject, subject.saved_and_loaded(filled(subject, subject.guarded()), VECTOR, tmp_path))


class _Unpickler(pickle.Unpickler):
    """pytest may have imported a test file under a name that `import` does not find."""

    files: dict[str, str]

    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except ModuleNotFoundError:
            if module not in self.files:
                raise
        if module not in sys.modules:
            spec: Any = importlib.util.spec_from_file_location(module, self.files[module])
            sys.modules[module] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[module])
        return functools.reduce(getattr, name.split("."), sys.modules[module])


def check_pickled(path: str, files: dict[str, str]) -> None:
    """Runs in the fresh process, on the file that its parent has just written. `files` are the subjects' modules."""
    with open(path, "rb") as file:
        unpickler = _Unpickler(file)
        unpickler.files = files
        pairs = unpickler.load()
    for subject, buffer in pairs:
        still_guards(Driven(subject), buffer)
    print(len(pairs), "guard")


def _in_a_fresh_process(subjects: Sequence[Any]) -> Callable[..., None]:
    def test_a_pickled_guard_still_guards_in_a_fresh_process(self: Any, tmp_path: Path) -> None:
        pairs = [(subject, filled(Driven(subject), Driven(subject).guarded())) for subject in subjects]
        (file := tmp_path / "buffers.pkl").write_bytes(pickle.dumps(pairs))
        modules = {type(subject).__module__ for subject in subjects}
        files = {name: getattr(sys.modules.get(name), "__file__", None) for name in modules}
        arguments = [json.dumps(list(map(str, sys.path))), str(file), json.dumps(files)]
        done = subprocess.run(
            [sys.executable, "-c", _IN_CHILD, *arguments], capture_output=True, text=True, timeout=300
        )
        assert done.stdout.endswith(f"{len(subjects)} guard\n"), done.stderr

    return test_a_pickled_guard_still_guards_in_a_fresh_process


def make_class(subjects: Sequence[Any]) -> type:
    """A test class with each check, for each subject that it applies to."""

    def pytest_generate_tests(self: Any, metafunc: pytest.Metafunc) -> None:
        if "subject" in metafunc.fixturenames:
            able = _able(subjects, getattr(metafunc.function, "needs", None))
            metafunc.parametrize("subject", able, ids=[type(each).__name__ for each in able], indirect=True)

    @pytest.fixture
    def subject(self: Any, request: pytest.FixtureRequest) -> Iterator[Driven]:
        yield Driven(request.param)
        request.param.close()

    checks = {name: test for name, test in vars(Checks).items() if name.startswith("test_")}
    members = {name: test for name, test in checks.items() if _able(subjects, getattr(test, "needs", None))}
    if picklable := _able(subjects, "pickle"):
        fresh = _in_a_fresh_process(picklable)
        members[fresh.__name__] = fresh
    # Correct steps must give no warning, whatever the project's own settings.
    marks = [pytest.mark.filterwarnings("error::specguard.SpecWarning")]
    own = {"pytest_generate_tests": pytest_generate_tests, "subject": subject, "pytestmark": marks}
    return type("TestConformance", (), {**members, **own})


def _able(subjects: Sequence[Any], ability: str | None) -> list[Any]:
    return [subject for subject in subjects if ability is None or ability in subject.can]
