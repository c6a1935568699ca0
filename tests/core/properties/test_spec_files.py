import json
import pickle
import re

from hypothesis import given
from hypothesis import strategies as st

import specguard
from specguard import Spec, SpecError, strategies
from specguard.spec.field import KEYS
from specguard.spec.model import ROLES, to_document
from tests.support.generated import share

WORDS = [
    *KEYS,
    *ROLES[:3],
    "version",
    "name",
    "dims",
    "roles",
    "rules",
    "sources",
    "float32",
    "int",
    "string",
]
SYNTAX = [*":-[]{},#&*!|>'\"%@`?\\\t\n\0\x85\u2028\ufeff", ": ", "\n  ", "- ", "? ", "---\n", "...\n", "<<: "]
SYNTAX += [
    "&a ",
    "*a",
    "!!str ",
    "!!python/object ",
    "%YAML 1.1\n",
    '"\\ud800"',
    '"\\U7fffffff"',
    "null",
    "~",
]
NUMBERS = ["0", "-1", "1e999", ".nan", "-.inf", "0x10", "1_0", "9" * 30, "9" * 5000, "1.5", "true", "٣", "[]"]
PIECES = st.sampled_from(WORDS + SYNTAX + NUMBERS) | st.text(max_size=3)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(WORDS + NUMBERS) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=3),
    max_leaves=6,
)


def assert_gives_a_spec_or_a_spec_error(text):
    try:
        spec = specguard.loads(text)
    except SpecError as error:
        assert error.line >= 1
        assert all(line.isprintable() for line in str(error).splitlines())
        return
    assert specguard.loads(specguard.dumps(spec)) == spec
    assert isinstance(specguard.check({}, spec), specguard.Report)


@share(0.4)
@given(strategies.specs())
def test_a_spec_survives_yaml_json_and_pickle(spec):
    text = specguard.dumps(spec)
    copies = [
        specguard.loads(text),
        specguard.loads(text.encode()),
        specguard.loads(json.dumps(to_document(spec))),
        pickle.loads(pickle.dumps(spec)),
        eval(repr(spec), {"Spec": Spec, "Field": specguard.Field, "inf": float("inf")}),
    ]
    for copy in copies:
        assert copy == spec
        assert hash(copy) == hash(spec)
    assert specguard.dumps(copies[0]) == text


@given(st.text() | st.binary() | st.lists(PIECES, max_size=30).map("".join))
def test_arbitrary_text_gives_a_spec_or_a_spec_error(text):
    assert_gives_a_spec_or_a_spec_error(text)


@share(0.25)
@given(strategies.specs(), st.data())
def test_a_file_with_edited_text_gives_a_spec_or_a_spec_error(spec, data):
    for _ in range(5):
        tokens = re.findall(r"[\w.+-]+|\s+|.", specguard.dumps(spec))
        for _ in range(data.draw(st.integers(1, 3))):
            start = data.draw(st.integers(0, len(tokens)))
            new = st.lists(PIECES | st.sampled_from(tokens), max_size=2)
            tokens[start : start + data.draw(st.integers(0, 2))] = data.draw(new)
        assert_gives_a_spec_or_a_spec_error("".join(tokens))


@share(0.25)
@given(strategies.specs(), st.data())
def test_a_file_with_any_value_under_any_key_gives_a_spec_or_a_spec_error(spec, data):
    for _ in range(5):
        document = json.loads(json.dumps(to_document(spec)))
        holder = data.draw(st.sampled_from(list(collections_in(document))))
        keys = [*holder, *WORDS] if isinstance(holder, dict) else range(len(holder))
        holder[data.draw(st.sampled_from(keys))] = data.draw(VALUES)
        assert_gives_a_spec_or_a_spec_error(json.dumps(document))


def collections_in(value):
    if value and isinstance(value, dict | list):
        yield value
        for child in value.values() if isinstance(value, dict) else value:
            yield from collections_in(child)
