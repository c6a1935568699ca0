import copy
import json
import pickle

import numpy as np
import pytest

import specguard
from specguard import Field, Spec, SpecError, ValidationError, dumps, load, loads

WHOLE = """
version: 1
name: arm
dims: {joints: 2}
device: cpu
fields:
  seen:
    fields:
      camera: uint8[4, 4, 3]
      angles: {dtype: float32, shape: [joints], min: [-1, -2], max: 3.2}
      cloud: {dtype: [float32, float64], shape: [points, 3], finite: false}
  kind: {dtype: int, values: [0, 1, 2]}
  "a.b/c": string
  state:
    items:
      - float32[8]
      - bfloat16[null, 0]
  command:
    one_of:
      move: float32[2]
      wait: {fields: {}}
  info: {fields: {}, extra: allow, optional: true}
roles: {observation: seen.angles, step_type: [kind]}
rules: {continuity: false}
sources: [runs/latest.npz]
"""


def field(text):
    return loads(f"fields:\n  x: {text}\n").fields["x"]


def test_the_whole_format_reads_as_the_same_spec_built_in_code():
    seen = {
        "camera": "uint8[4, 4, 3]",
        "angles": Field(np.float32, ("joints",), min=np.array([-1, -2]), max=3.2),
        "cloud": Field(["float32", "float64"], ("points", 3), finite=False),
    }
    fields = {
        "seen": Field(fields=seen),
        "kind": Field(int, values=range(3)),
        "a.b/c": str,
        "state": Field(items=["float32[8]", Field("bfloat16", (None, 0))]),
        "command": Field(one_of={"move": "float32[2]", "wait": Field(fields={})}),
        "info": Field(fields={}, extra="allow", optional=True),
    }
    top = {"roles": {"observation": ["seen", "angles"], "step_type": "kind"}, "rules": {"continuity": False}}
    built = Spec(fields, name="arm", dims={"joints": 2}, device="cpu", sources=["runs/latest.npz"], **top)
    assert loads(WHOLE) == built
    assert hash(loads(WHOLE)) == hash(built)


@pytest.mark.parametrize(
    "again", [lambda s: loads(dumps(s)), lambda s: pickle.loads(pickle.dumps(s)), copy.deepcopy]
)
def test_a_spec_round_trips(again):
    assert again(loads(WHOLE)) == loads(WHOLE)


def test_a_spec_is_immutable():
    spec = loads(WHOLE)
    with pytest.raises(AttributeError):
        spec.name = "other"
    with pytest.raises(AttributeError):
        spec.fields["kind"].optional = True
    with pytest.raises(TypeError):
        spec.fields["new"] = Field("bool")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", " \t\n"])
def test_any_encoding_and_line_end_gives_the_same_spec(tmp_path, encoding, newline):
    (tmp_path / "spec.yaml").write_bytes(WHOLE.replace("\n", newline).encode(encoding))
    assert load(tmp_path / "spec.yaml") == loads(WHOLE)


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_json_is_accepted(indent):
    document = {
        "fields": {"\N{ROCKET}": {"dtype": "float32", "shape": [None, 3], "min": 1e-7, "finite": False}}
    }
    expected = Spec({"\N{ROCKET}": Field("float32", (None, 3), min=1e-7, finite=False)})
    assert loads(json.dumps(document, indent=indent)) == expected


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        *(
            (name, "float32")
            for name in ("np.float32", "tf.float32", "Float32", "torch.float", "jnp.float32")
        ),
        ("torch.int64", "int64"),
        ("float32(3,)", "float32[3]"),
        *(
            (f"{{dtype: int8, shape: {shape}}}", "int8[3]")
            for shape in ("3", '"(3,)"', "(3,)", '"[3]"', "[3.0]")
        ),
        ("{dtype: int8, shape: (84, 84, 84), optional: no}", "int8[84, 84, 84]"),
        ("\n    dtype: int8\n    shape: (84, 84)", "int8[84, 84]"),
        *(
            (f"{{dtype: int8, shape: {shape}}}", "int8[null]")
            for shape in ("None", "-1", "[None]", "[-1]", "null")
        ),
        ("{dtype: float32, min: 1e-3, max: .inf}", "{dtype: float32, min: 0.001, max: inf}"),
        ("{dtype: int32, max: 1_000}", "{dtype: int32, max: 1e3}"),
    ],
)
def test_a_field_as_people_type_it(typed, clean):
    assert field(typed) == field(clean)


@pytest.mark.parametrize(
    "name", ["on", "no", "null", "1", "2026-01-01", "наблюдение", "観測", "fields", "dtype"]
)
def test_a_name_is_always_text(name):
    spec = loads(f"fields:\n  {name}: float32\n")
    assert list(spec.fields) == [name]
    assert loads(dumps(spec)) == spec


@pytest.mark.parametrize(
    "name", ["x" * 2000, "x" * 30_000, 'a"\\: \x7f\x85\u2028'], ids=["long", "longer", "odd"]
)
@pytest.mark.parametrize("colon", [":", "\n: "])
def test_json_that_is_no_yaml_is_accepted(name, colon):
    text = json.dumps({"fields": {name: "bool"}}, ensure_ascii=False, separators=(",", colon))
    assert loads(text) == Spec({name: "bool"})


def test_non_breaking_spaces_from_a_web_page_are_layout():
    assert loads("fields:\n\xa0\xa0x:\xa0bool\n") == Spec({"x": "bool"})


def test_anchors_and_merges_expand():
    spec = loads("fields:\n  a: &a {dtype: int8, min: 0}\n  b: *a\n  c: {<<: *a, max: 3}\n")
    assert spec == Spec(
        {"a": Field("int8", min=0), "b": Field("int8", min=0), "c": Field("int8", min=0, max=3)}
    )


def nested(levels):
    return "fields:\n" + "".join(
        f"{'  ' * (2 * n + 1)}g:\n{'  ' * (2 * n + 2)}fields:\n" for n in range(levels)
    )


BOMB = "fields:\n  a0: &a0 float32\n" + "".join(
    f"  a{n}: &a{n} {{items: [{', '.join([f'*a{n - 1}'] * 9)}]}}\n" for n in range(1, 12)
)
BAD = {
    "duplicate key": ("fields:\n  a: bool\n  a: bool\n", 3, "duplicate key 'a'"),
    "unknown key": ("fields:\n  a:\n    dtype: bool\n    shpe: [1]\n", 4, "Did you mean 'shape'"),
    "unknown top key": ("name: x\nfeilds: {}\n", 2, "Did you mean 'fields'"),
    "unknown dtype": ("fields:\n  a: flaot32\n", 2, "Did you mean 'float32'"),
    "group without fields": ("fields:\n  a:\n    camera: uint8\n", 3, "go under `fields:`"),
    "key of another kind": ("fields:\n  a: {fields: {}, min: 0}\n", 2, "does not go with"),
    "tab": ("fields:\n\ta: bool\n", 2, "tab"),
    "empty": ("", 1, "empty"),
    "only a comment": ("# to do\n", 1, "empty"),
    "newer": ("name: x\nversion: 2\nnovelty: 1\n", 2, "newer"),
    "min above max": ("fields:\n  a:\n    dtype: int8\n    min: 2\n    max: 1\n", 4, "above max"),
    "float32's limits on uint8": ("fields:\n  a: {dtype: uint8, min: -3.4e38}\n", 2, "uint8 cannot hold"),
    "a fraction on an integer": ("fields:\n  a: {dtype: int8, max: 0.5}\n", 2, "int8 cannot hold 0.5"),
    "bounds of another shape": ("fields:\n  a: {dtype: int8, shape: 3, max: [1, 2]}\n", 2, "does not fit"),
    "role of no field": ("fields:\n  obs: bool\nroles:\n  observation: ob\n", 4, "Did you mean 'obs'"),
    "unknown rule": ("fields: {}\nrules: {continuty: false}\n", 2, "Did you mean 'continuity'"),
    "tag": ("fields:\n  a: !!python/object/apply:os.getcwd []\n", 2, "no YAML tags"),
    "short form in braces": ("fields: {a: float32[3]}\n", 1, "in quotes"),
    "two documents": ("fields: {}\n---\nfields: {}\n", 3, "one YAML document"),
    "alias of itself": ("fields: &f\n  a: {fields: *f}\n", 2, "anchor"),
    "too long": ("fields: {}\n#" + "x" * 2**20, 1, "1 MiB"),
    "too deep": (nested(33) + "  " * 67 + "x: bool\n", 66, "32 levels"),
    "too many brackets": ("fields: " + "[" * 5000, 1, "32 levels"),
    "too many fields": (
        "fields:\n" + "".join(f"  f{n}: bool\n" for n in range(10_001)),
        10_002,
        "10,000 fields",
    ),
    "too many by aliases": (BOMB, 7, "10,000 fields"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_spec_is_refused_with_file_and_line(tmp_path, case):
    text, line, words = BAD[case]
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(SpecError, match=words) as caught:
        load(tmp_path / "bad.yaml")
    assert (caught.value.file, caught.value.line) == (str(tmp_path / "bad.yaml"), line)
    assert f"bad.yaml:{line}: " in str(caught.value)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_the_limits_themselves_are_allowed():
    assert len(loads("fields:\n" + "".join(f"  f{n}: bool\n" for n in range(10_000))).fields) == 10_000
    assert loads(nested(31) + "  " * 63 + "x: bool\n").fields


def test_a_file_that_cannot_be_read_is_a_spec_error(tmp_path):
    (tmp_path / "latin.yaml").write_bytes("fields:\n  é: bool\n".encode("latin-1"))
    for name, words in (
        ("absent.yaml", "cannot read"),
        (".", "cannot read"),
        ("latin.yaml", "save it as UTF-8"),
    ):
        with pytest.raises(SpecError, match=words):
            specguard.check({}, tmp_path / name)


def test_bad_data_and_a_bad_spec_are_different_errors():
    assert issubclass(SpecError, ValueError) and issubclass(ValidationError, ValueError)
    assert not issubclass(SpecError, ValidationError) and not issubclass(ValidationError, SpecError)


@pytest.mark.parametrize(("word", "key"), [("low", "min"), ("high", "max"), ("maximum", "max")])
def test_another_librarys_word_for_a_key_is_answered_with_ours(word, key):
    with pytest.raises(SpecError, match=f"line 2: .*Did you mean '{key}'"):
        loads(f"fields:\n  a: {{dtype: float32, {word}: 0}}")
