import pytest
from hypothesis import given
from hypothesis import strategies as st

from specguard import Field, Spec, check, diff, strategies

PAIRS = [  # (tighter, looser)
    ("float32", "float"),
    ("float32[3]", "float32[null]"),
    ("float32[3]", "float32[n]"),
    (Field("int8", min=0), "int8"),
    (Field("int8[2]", max=[1, 2]), Field("int8[2]", max=2)),
    (Field("int8", values=[1]), Field("int8", values=[1, 2])),
    (Field("int8", min=0, max=1), Field("int8", values=[0, 1, 5])),
    ("float32", Field("float32", finite=False)),
    ("bool", Field("bool", optional=True)),
    (Field("bool", device="cuda:1"), Field("bool", device="cuda")),
    (Field(fields={"a": "bool"}), Field(fields={"a": "bool", "b": Field("bool", optional=True)})),
    (Field(fields={"a": "bool", "b": "bool"}), Field(fields={"a": "bool"}, extra="allow")),
    (Field(one_of={"a": "bool"}), Field(one_of={"a": "bool", "b": "bool"})),
    (Field(items=["bool[n]", "bool[n]"]), Field(items=["bool[n]", "bool[m]"])),
]


@pytest.mark.parametrize(("tight", "loose"), PAIRS)
def test_tightening_breaks_and_loosening_does_not(tight, loose):
    tight, loose = Spec({"x": tight}), Spec({"x": loose})
    assert diff(loose, tight).breaking
    assert diff(tight, loose).changes and not diff(tight, loose).breaking


def test_a_new_role_breaks_and_a_new_name_does_not():
    old = Spec({"done": "bool"})
    assert diff(old, Spec(old.root, roles={"done": "done"})).breaking
    assert str(diff(old, Spec(old.root, name="new"))) == "safe      (spec): name unset -> new"
    assert str(diff(old, old)) == "No changes."


def test_changes_are_listed_by_field():
    changes = diff(Spec({"a": "int8[2]", "b": "bool"}), Spec({"a": "int8[3]"})).to_dict()
    assert changes == {
        "breaking": True,
        "changes": [
            {"path": ["a"], "description": "shape [2] -> [3]", "breaking": True},
            {"path": ["b"], "description": "removed", "breaking": True},
        ],
    }


@given(st.data())
def test_what_is_called_safe_lets_old_data_pass(data):
    fields = [field for pair in PAIRS for field in pair if "cuda" not in repr(field)]
    old = Spec({"x": data.draw(st.sampled_from(fields))})
    safe = [new for field in fields if not diff(old, new := Spec({"x": field})).breaking]
    record = data.draw(strategies.records(old))
    assert old in safe and all(check(record, new).ok for new in safe)
