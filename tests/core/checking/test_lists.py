"""Lists that stand for arrays with an open axis, as tokens do."""

import pickle

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import specguard
from specguard import Field, Spec, SpecWarning, ValidationError
from specguard.cli import main
from tests.support.generated import verdict

SPEC = Spec({"tokens": Field("int32[t]", min=0, max=99), "log_probs": Field("float32[t]", max=0)})
GOOD = {"tokens": [[1, 2], [], [3, 4, 5]], "log_probs": [[-1.0, -2], [], [-0.5, -0.1, 0.0]]}


def check(**changes):
    return verdict(specguard.check({**GOOD, **changes}, SPEC, leading=("batch",)))


def as_objects(rows):
    return np.array([np.array(row, np.int32) for row in rows], object)


@pytest.mark.parametrize(
    "form", [list, tuple, as_objects, lambda rows: [np.array(row, np.int32) for row in rows]]
)
def test_values_are_read_and_placed_in_their_row(form):
    assert check(tokens=form([[1, 2], [], [3, 4, 5]])) == []
    assert check(tokens=form([[1, 2], [], [3, 100, 5]])) == [("bounds", ("tokens",), (2, 1))]


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"log_probs": [[0, 0], [], [0, 0, np.nan]]}, ("non_finite", ("log_probs",), (2, 2))),
        ({"log_probs": [[0, 0], [0], [0, 0]]}, ("shape", ("log_probs",), (1,))),
        ({"log_probs": np.zeros((3, 2), np.float32)}, ("shape", ("tokens",), (1,))),
        ({"tokens": [[1, 2], [], [3, 4, 5.5]]}, ("dtype", ("tokens",), None)),
        ({"tokens": [[1, 2], [], np.array([3, 4, 5])]}, ("dtype", ("tokens",), None)),
        ({"tokens": [["a", "b"], [], ["c", "d", "e"]]}, ("dtype", ("tokens",), None)),
        ({"tokens": [[1, 2], [], [3, None, 5]]}, ("structure", ("tokens",), None)),
        ({"tokens": [[1, 2], 7, [3, 4, 5]]}, ("structure", ("tokens",), None)),
        ({"tokens": [{"id": 1}]}, ("structure", ("tokens",), None)),
    ],
)
def test_faults(changes, fault):
    assert check(**changes) == [fault]


def test_odd_lists_get_a_report():
    loop = []
    loop.append(loop)
    for value in (loop, [[10**400]], [[2**63, -1]], [[1j]], [[b"x", 1]], [object()], [[[], 1]]):
        assert check(tokens=value), value


def test_a_fixed_shape_takes_no_list_and_a_fixed_axis_no_uneven_rows():
    assert verdict(specguard.check([1, 2], Spec("int64[2]"))) == [("structure", (), None)]
    assert verdict(specguard.check([[1, 2], [3]], Spec("int64[n, 2]"))) == [("shape", (), (1,))]
    assert specguard.check([], Spec("int64[n, 2]")).ok


def test_bounds_for_each_element():
    spec = Spec(Field("float32[n, 2]", max=[1, 5]))
    assert verdict(specguard.check([[[0, 4]], [[0, 0], [4, 0]]], spec, ("batch",))) == [
        ("bounds", (), (1, 1, 0))
    ]
    report = specguard.check([[0], [0, 9]], Spec(Field("float32[2, null]", max=[[1], [5]])))
    assert report.ok and "a list of bounds" in report.unchecked[0][1]


@given(st.lists(st.lists(st.lists(st.sampled_from([0.5, 0.5, 0.5, 2.0, np.nan]), max_size=3), max_size=3)))
def test_the_verdict_is_that_of_the_rows_one_by_one(batch):
    field, first = Field("float32[null]", max=1), {}
    for i, rows in enumerate(batch):
        for j, row in enumerate(rows):
            for code, _, index in verdict(specguard.check(np.array(row, np.float32), Spec(field))):
                first.setdefault(code, (i, j, *index))
    report = specguard.check(batch, Spec(field), leading=("batch", None))
    assert {code: index for code, _, index in verdict(report)} == first


def test_infer():
    spec = specguard.infer(GOOD, leading=("batch",), bounds=True)
    assert spec.fields["tokens"] == Field("int[null]", min=0, max=5)
    assert specguard.check(GOOD, spec, leading=("batch",)).ok
    with pytest.warns(SpecWarning, match="x: holds NaN"):
        assert specguard.infer({"x": [0.5] * 99 + [np.nan]}) == Spec({"x": "float[null]"})
    state = [np.zeros((3, 8), np.float32)] * 2
    assert specguard.infer({"pair": [1, 2]}).fields["pair"].kind == "tuple"
    assert specguard.infer({"state": state}, leading=("batch",)).fields["state"].kind == "tuple"


def test_beside_lists_of_rows_any_field_may_be_a_list():
    batch = {**GOOD, "reward": [0.5, 1, 0.0], "prompt": ["a", "b", "c"]}
    spec = specguard.infer(batch, leading=("batch",))
    assert spec.fields["prompt"] == Field("string")
    validator = specguard.Validator(spec, leading=("batch",))
    assert all(validator.check(batch).ok for _ in range(4))
    assert verdict(validator.check({**batch, "reward": [0, 0, np.nan]})) == [
        ("non_finite", ("reward",), (2,))
    ]
    assert verdict(validator.check({**batch, "reward": [0, 0]})) == [("batch_axis", ("reward",), None)]
    stacked = {"tokens": np.zeros((3, 2), int), "log_probs": np.zeros((3, 2)), "prompt": np.array(["a"] * 3)}
    assert verdict(validator.check({**batch, **stacked})) == [("structure", ("reward",), None)]
    with pytest.raises(ValueError, match="lacks the leading axes"):
        specguard.infer({**batch, **stacked}, leading=("batch",))


def test_adapt_still_makes_an_array_where_it_can():
    assert specguard.adapt({"tokens": [1], "log_probs": [0.0]}, SPEC)["tokens"].dtype == np.int32
    assert specguard.adapt(GOOD, SPEC, leading=("batch",)) is GOOD


def test_the_rules_say_what_they_could_not_compare():
    fields = {"obs": "int64[null]", "next_obs": "int64[null]", "done": "bool", "terminated": "bool"}
    roles = {"observation": "obs", "next_observation": "next_obs", "done": "done", "terminated": "terminated"}
    record = {"obs": [[1], [1, 2]], "next_obs": [[1, 2], [1, 2, 3]], "done": np.zeros(2, bool)}
    report = specguard.check({**record, "terminated": np.ones(2, bool)}, Spec(fields, roles=roles), ("time",))
    assert [fault.rule for fault in report.violations] == ["done_flags"]
    assert [path for path, _ in report.unchecked] == [("obs",), ("next_obs",)]


class Memory:
    def __init__(self):
        self.steps = []

    def push(self, tokens, log_probs):
        self.steps.append((tokens, log_probs))

    def sample(self, columns):
        return dict(zip(SPEC.fields, zip(*self.steps, strict=True), strict=True)) if columns else self.steps


@pytest.mark.parametrize("adapt", [False, True])
def test_a_guard_reads_them(adapt):
    memory = specguard.guard(Memory(), SPEC, insert="push", sample="sample", adapt=adapt)
    for size in (3, 1, 70, 2):
        memory.push(list(range(size)), [-0.5] * size)
    assert len(memory.sample(columns=False)) == len(memory.sample(columns=True)["tokens"]) == 4
    assert type(memory.steps[0][0]) is (np.ndarray if adapt else list)
    with pytest.raises(ValidationError, match="bounds"):
        memory.push([1, 100], [-0.5, -0.5])


@pytest.mark.parametrize("columns", [False, True])
def test_the_commands_read_them_in_pickled_steps_or_columns(columns, tmp_path, monkeypatch):
    def run(*arguments, last):
        steps = [{"tokens": [1] * size, "log_probs": [-0.5] * size} for size in (2, 0, 90)]
        steps[2]["log_probs"][70] = last
        saved = {key: [step[key] for step in steps] for key in SPEC.fields} if columns else steps
        (tmp_path / "steps.pkl").write_bytes(pickle.dumps(saved))
        return CliRunner().invoke(main, [*arguments, "steps.pkl"], catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "spec.yaml").write_text(specguard.dumps(SPEC))
    assert specguard.loads(run("infer", last=0.0).stdout) == Spec(
        {"tokens": "int[null]", "log_probs": "float[null]"}
    )
    for command in (("check", "--report", "page.html", "spec.yaml"), ("audit", "--report", "page.html")):
        assert run(*command, last=0.0).exit_code == 0
        result = run(*command, last=np.nan)
        assert result.exit_code == 1 and "nan at index [70]" in result.output and "row 2" in result.output
