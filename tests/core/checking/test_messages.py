import numpy as np
import pytest

import specguard
from specguard import Field, Spec, check

IMAGE = Field("uint8[8, 9, 3]")


def test_one_cause_is_said_once_however_many_fields_show_it(tmp_path):
    spec = Spec({"observation": "float64[18]", "action": "float32[2]", **dict.fromkeys("abcd", "int32")})
    (tmp_path / "rover.yaml").write_text(specguard.dumps(spec))
    data = {name: np.zeros((1, *field.shape), field.dtype[0]) for name, field in spec.fields.items()}
    with pytest.raises(specguard.ValidationError) as caught:
        specguard.validate(data, tmp_path / "rover.yaml")
    assert str(caught.value).splitlines() == [
        "the data does not match rover.yaml",
        "",
        "  All 6 fields have an extra leading axis of size 1 [batch_axis]",
        "    observation   expected float64[18]   got float64[1, 18]",
        "    action        expected float32[2]    got float32[1, 2]",
        "    a             expected int32[]       got int32[1]",
        "    b             expected int32[]       got int32[1]",
        "    ... and 2 more",
        "  The step looks batched, and one step at a time is expected here.",
        "  Fix: use an unbatched environment.",
    ]


@pytest.mark.parametrize(
    ("value", "field", "leading", "words"),
    [
        (np.zeros((4, 3), "f"), "float32[3]", (), "pass the steps one by one"),
        (np.zeros(3, "f"), "float32[3]", ("batch",), "looks like one step"),
        (np.zeros((5, 1), "f"), "float32", ("batch",), "broadcast to [N, N]"),
        (np.zeros((5, 1), "f"), "float32[n]", (), "broadcast to [N, N]"),
        (np.zeros(3), "float32[3]", (), "float64 is NumPy's default"),
        (np.zeros((3, 8, 9), "B"), IMAGE, (), "looks channel-first"),
        (np.zeros((8, 9, 3), "B"), "uint8[3, 8, 9]", (), "looks channel-last"),
        (np.full((8, 9, 3), 0.5), IMAGE, (), "scaled to 0..1"),
        (np.zeros((2, 4), "f"), "float32[4, 2]", (), "would scramble"),
        (np.zeros(1, "f"), "float32[3]", (), "would broadcast"),
        ((np.zeros(3, "f"), {}), "float32[3]", (), "obs, info = env.reset()"),
        ([[1], [1, 2]], "float32[2]", (), "differ in length"),
        (np.zeros(3, ">f4"), "float32[3]", (), "byte order"),
        (1, "bool", (), "pass bool(x)"),
        ([{"a": 1}, {"a": 2}], Field(fields={"a": "int64"}), (), "a list of steps"),
        (300, "uint8", (), "uint8 cannot hold"),
    ],
)
def test_the_hint_names_the_likely_cause_and_a_fix(value, field, leading, words):
    (fault,) = check({"x": value}, Spec({"x": field}), leading).violations
    assert words in fault.hint and "Fix: " in fault.hint


def test_a_misspelt_key_is_pointed_out_from_both_sides():
    missing, stray = check({"rewrad": 1.0}, Spec({"reward": "float32"})).violations
    assert "'rewrad'" in missing.hint and "Did you mean 'reward'?" in stray.hint


def test_bounds_show_the_limits_of_the_element_at_fault():
    report = check(np.array([[0, 3], [0, 9], [0, 8]]), Field("int64[2]", min=0, max=[1, 5]), ("batch",))
    assert "expected 0 to 5   got 9 (first of 2) at index [1, 1]" in str(report)


def test_users_text_cannot_drive_a_terminal():
    name = "\x1b[2J\n\u202e"
    text = str(check({name + "!": name, name: "b"}, Spec({name: Field("string", values=[name])})))
    assert "\\x1b[2J\\n\\u202e" in text and "\x1b" not in text and "\u202e" not in text
