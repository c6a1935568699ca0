import importlib.resources
import json

import jsonschema
import pytest
from hypothesis import given
from ruamel.yaml import YAML

import specguard
from specguard import strategies
from specguard.arrays.dtypes import NAMES
from specguard.spec.field import KEYS
from specguard.spec.model import ROLES, RULES
from tests.support.commands import FIXTURES

SCHEMA = json.loads(importlib.resources.files("specguard").joinpath("spec.schema.json").read_text())


def fits(text):
    return jsonschema.Draft7Validator(SCHEMA).is_valid(YAML(typ="safe", pure=True).load(text))


def test_the_schema_is_well_formed_and_names_what_the_loader_knows():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    top = SCHEMA["properties"]
    assert top.keys() == {"$schema", "version", "name", "dims", "roles", "rules", "sources", *KEYS}
    assert (tuple(top["roles"]["properties"]), tuple(top["rules"]["properties"])) == (ROLES, RULES)
    assert all(fits(f"dtype: {name}[2]") for name in NAMES)


@given(strategies.specs())
def test_every_written_spec_fits(spec):
    assert fits(specguard.dumps(spec))


@pytest.mark.parametrize(
    "text",
    [
        *(file.read_text() for file in sorted(FIXTURES.glob("*.yaml"))),
        "fields: {a: np.float32, b: 'Float32 (3,)', c: 'int32|torch.long[n]'}",
        "fields: {a: {dtype: [float16, float32], shape: '(3,)', min: -.inf, max: [1, 2, 3], finite: no}}",
        "{fields: {a: {dtype: bool, shape: [-1, null, n]}}, rules: {continuity: false}, sources: a.npz}",
        "{each: {dtype: float32, finite: allow_inf}}",
        "{fields: {a: {fields: {__all__: bool}, each: bool, extra: forbid}}}",
        "{items: [bool], device: 'cuda:1'}",
        "{$schema: x, one_of: {a: {fields: {}, extra: allow}}, roles: {action: [a]}}",
    ],
)
def test_what_the_loader_reads_fits(text):
    assert isinstance(specguard.loads(text), specguard.Spec)
    assert fits(text)


@pytest.mark.parametrize(
    "text",
    [
        "name: x",
        "{each: bool, extra: allow}",
        "{each: bool, dtype: bool}",
        "{each: bool, min: 0}",
        "{dtype: float32, finite: inf}",
        "feilds: {}",
        "{version: 2, fields: {}}",
        "fields: {a: flaot32}",
        "fields: {a: float8}",
        "fields: {a: [bool]}",
        "fields: {a: {shape: [3]}}",
        "fields: {a: {dtype: bool, fields: {}}}",
        "fields: {a: {dtype: bool, extra: allow}}",
        "fields: {a: {dtype: int, minimum: 0}}",
        "fields: {a: {dtype: int, min: low}}",
        "fields: {a: {dtype: int, shape: [-2]}}",
        "fields: {a: {dtype: int, values: []}}",
        "fields: {a: {one_of: {}}}",
        "{fields: {}, device: disk}",
        "{fields: {a: bool}, roles: {finished: a}}",
        "{fields: {}, rules: {continuity: 3}}",
    ],
)
def test_what_the_loader_refuses_does_not_fit(text):
    with pytest.raises(specguard.SpecError):
        specguard.loads(text)
    assert not fits(text)
