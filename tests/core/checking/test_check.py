import collections
import dataclasses
import pickle
import types

import numpy as np
import pytest

import specguard
from specguard import Field, Spec, ValidationError, Validator, check

SPEC = Spec({"obs": Field("float32[18]", min=-5, max=5), "action": "float32[2]", "reward": "float32"})


def step(*leading, **changes):
    shapes = {"obs": (18,), "action": (2,), "reward": ()}
    return {**{name: np.zeros((*leading, *shape), "f") for name, shape in shapes.items()}, **changes}


def faults(data, spec=SPEC, leading=()):
    return [(fault.code, *fault.path) for fault in check(data, spec, leading).violations]


def zeros(*shape):
    return np.zeros(shape, "f")


@pytest.mark.parametrize(
    "container",
    [
        dict,
        collections.OrderedDict,
        types.SimpleNamespace,
        collections.namedtuple("Step", "reward obs action"),
        dataclasses.make_dataclass("Step", ["obs", "action", "reward"], frozen=True),
    ],
)
def test_a_group_may_be_any_keyed_container(container):
    assert check(container(**step()), SPEC).ok
    assert faults(container(**step(reward=np.float64(1)))) == [("dtype", "reward")]


def test_every_fault_is_reported_at_once():
    data = {"obs": np.array([np.nan, 9] + [0] * 16), "reward": zeros(3), "extra": 1}
    assert sorted(faults(data)) == [
        ("bounds", "obs"),
        ("dtype", "obs"),
        ("missing_field", "action"),
        ("non_finite", "obs"),
        ("shape", "reward"),
        ("unexpected_field", "extra"),
    ]


ALL = [("batch_axis", name) for name in SPEC.fields]


@pytest.mark.parametrize(
    ("data", "leading", "expected"),
    [
        (step(4, 8), ("batch", 8), []),
        (step(0), ("batch",), []),
        (step(1), (), ALL),
        (step(), ("batch",), ALL),
        (step(92, 1), ("time",), ALL),
        (step(4), (8,), ALL),
        (step(18), (), ALL),
        (step(obs=zeros(1, 18)), (), [("batch_axis", "obs")]),
        (step(4, obs=zeros(5, 18)), ("batch",), [("batch_axis", "obs")]),
        (step(4, reward=1.0), ("batch",), [("batch_axis", "reward")]),
        (step(4, reward=zeros(4, 1)), ("batch",), [("shape", "reward")]),
        (step(1, reward=zeros(1, 1)), ("batch",), [("shape", "reward")]),
        (step(reward=zeros(1)), (), [("shape", "reward")]),
        (step(obs=zeros(18, 1)), (), [("shape", "obs")]),
        (step(obs=zeros(1)), (), [("shape", "obs")]),
        (step(1, obs=zeros(1, 17)), (), [("batch_axis", "obs"), ("shape", "obs"), *ALL[1:]]),
    ],
)
def test_a_batching_fault_is_told_from_a_shape_fault(data, leading, expected):
    assert faults(data, leading=leading) == expected


def test_a_sampled_reward_without_its_last_axis_is_a_shape_fault():
    assert faults({"reward": zeros(128)}, Spec({"reward": "float32[1]"}), ("batch",)) == [("shape", "reward")]


def test_a_named_axis_has_one_size_in_a_record_and_any_across_records():
    spec = Spec(
        {"points": "float32[n, 3]", "labels": "float32[n]", "arm": "float32[joints]"}, dims={"joints": 2}
    )
    for n in (0, 4, 9):
        assert faults({"points": zeros(n, 3), "labels": zeros(n), "arm": zeros(2)}, spec) == []
    data = {"points": zeros(4, 3), "labels": zeros(5), "arm": zeros(3)}
    assert faults(data, spec) == [("shape", "labels"), ("shape", "arm")]


@pytest.mark.parametrize(
    ("value", "dtype", "fits"),
    [
        (1, "float32", True),
        (0.1, "float16", True),
        (True, "float32", True),
        (255, "uint8", True),
        ("go", "string", True),
        (1.0, "int64", False),
        (300, "uint8", False),
        (1e300, "float32", False),
        (2**24 + 1, "float32", False),
        (10**400, "float64", False),
        (1, "bool", False),
        (np.float64(1), "float32", False),
        (np.float16(1), "float", True),
        (np.uint8(1), "int", True),
        (np.bool_(True), "int", False),
        (np.array(1, ">f4"), "float32", False),
        (np.array(1.0, object), "float", False),
    ],
)
def test_which_scalars_fit_a_dtype(value, dtype, fits):
    assert faults(value, Field(dtype)) == ([] if fits else [("dtype",)])


@pytest.mark.parametrize(
    ("value", "field", "code"),
    [
        (np.float32(0.1), Field("float32", max=0.1), None),
        (0.1, Field("float32", max=0.1), None),
        (np.nextafter(np.float32(0.1), np.float32(1)), Field("float32", max=0.1), "bounds"),
        (np.int64(2**62 + 1), Field("int64", max=2**62), "bounds"),
        (np.uint8(0), Field("int", min=-1), None),
        (np.uint8(255), Field("int", min=300), "bounds"),
        (np.float32("nan"), Field("float32", min=0, max=1), "non_finite"),
        (np.float32("inf"), Field("float32", max=np.inf), "non_finite"),
        (np.float32("nan"), Field("float32", min=0, finite=False), None),
        (np.float32("-inf"), Field("float32", min=0, finite=False), "bounds"),
        (np.complex64(complex(0, np.nan)), Field("complex64"), "non_finite"),
        (np.int32(1), Field("int32", values=[0, 2]), "bounds"),
        (np.array([b"up"], object), Field("string[1]", values=["up"]), None),
        ("left", Field("string", values=["up"]), "bounds"),
    ],
)
def test_values_are_compared_in_the_fields_dtype(value, field, code):
    assert faults(value, field) == ([(code,)] if code else [])


@pytest.mark.parametrize("rows", [3, 100_000])
@pytest.mark.parametrize("high", [1, [1, 5]])
def test_the_first_bad_element_is_given(rows, high):
    data = zeros(rows, 2)
    data[-1, 0], data[-2, 1] = 2, np.nan
    found = check(data, Field("float32[2]", max=high), ("batch",)).violations
    assert [(fault.code, fault.index) for fault in found] == [
        ("non_finite", (rows - 2, 1)),
        ("bounds", (rows - 1, 0)),
    ]


COMMAND = Field(one_of={"move": "float32[2]", "wait": Field(fields={})})


@pytest.mark.parametrize(
    ("value", "field", "expected"),
    [
        *((empty, Field(fields={}), []) for empty in ((), {}, None)),
        ({"a": 1}, Field(fields={}), [("unexpected_field", "x", "a")]),
        ({"a": 1}, Field(fields={}, extra="allow"), []),
        (None, Field("bool", optional=True), []),
        (None, Field("bool"), [("structure", "x")]),
        ({"a": True}, Field("bool"), [("structure", "x")]),
        (zeros(2), Field(fields={"a": "bool"}), [("structure", "x")]),
        ([True, 1.0], Field(items=["bool", "bool"]), [("dtype", "x", 1)]),
        ((True,), Field(items=["bool", "bool"]), [("structure", "x")]),
        ({"wait": None}, COMMAND, []),
        ({"move": zeros(3)}, COMMAND, [("shape", "x", "move")]),
        ({}, COMMAND, [("structure", "x")]),
        ({"jump": ()}, COMMAND, [("structure", "x")]),
        ({"move": zeros(2), "wait": ()}, COMMAND, [("structure", "x")]),
    ],
)
def test_groups_tuples_and_unions(value, field, expected):
    assert faults({"x": value}, Spec({"x": field})) == expected


class Hostile(dict):
    def items(self):
        raise RuntimeError

    __repr__ = __array__ = items


def self_containing():
    loop = {}
    loop.update(obs=loop, action=[loop], reward=loop)
    return loop


@pytest.mark.parametrize(
    "make",
    [
        lambda: None,
        lambda: [[1], [1, 2]],
        lambda: (x for x in "ab"),
        self_containing,
        Hostile,
        object,
        lambda: {1: 2, "1": 3},
        lambda: np.zeros(2, "M8[s]"),
        lambda: 10**5000,
    ],
)
def test_any_object_at_all_gives_a_violation(make):
    spec = Spec(SPEC.root, roles={"observation": "obs", "next_observation": "action", "done": "reward"})
    for data in (make(), step(obs=make()), step(reward=make())):
        report = check(data, spec)
        assert not report.ok and str(report)


def test_a_validator_never_remembers_a_verdict_on_values():
    validator, data = Validator(SPEC), step()
    assert all(validator.check(data).ok for _ in range(5))
    data["obs"][3] = np.nan
    assert not validator.check(data).ok
    assert Validator(SPEC, values=False).check(data).ok
    assert not pickle.loads(pickle.dumps(validator)).check(data).ok


def test_the_error_carries_its_report_and_pickles():
    with pytest.raises(ValidationError) as caught:
        specguard.validate(step(action=np.array([0, np.inf], "f")), SPEC)
    again = pickle.loads(pickle.dumps(caught.value))
    assert (str(again), again.report) == (str(caught.value), caught.value.report)
    (fault,) = again.report.to_dict()["violations"]
    assert fault.pop("hint")
    assert fault == {
        "code": "non_finite",
        "path": ["action"],
        "expected": "finite values",
        "actual": "inf",
        "index": [1],
        "rule": None,
    }


def test_no_users_text_enters_generated_code():
    from specguard.checking import Layout, fast

    name = "']); import os #"
    spec = Spec({name: Field("float32", ("axis_name",), min=0.12345)})
    source = fast.generate(spec.root, {name: np.ones(2, "f")}, Layout(), True).source
    assert not any(text in source for text in ("import", "axis_name", "12345"))


def test_a_flattened_batch_is_told_to_reshape():
    (fault,) = check({"x": np.zeros(12, "f")}, Spec({"x": "float32[4]"}), ("group",)).violations
    assert "x.reshape(-1, 4)" in fault.hint and "broadcast" not in fault.hint
