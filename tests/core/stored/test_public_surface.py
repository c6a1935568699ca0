"""The names, signatures, flags, codes and JSON keys that have been released. Each may be added to, never changed."""

import inspect
import json

import numpy as np
import pytest

import specguard
from specguard import extend, registry, strategies, testing
from specguard.adapting import ADAPTERS
from specguard.cli import main
from specguard.report import CODES
from specguard.spec.model import ROLES, RULES
from tests.support.commands import FIXTURES, command

SIGNATURES = {
    specguard: {
        "Field": "dtype=None, shape=(), *, min=None, max=None, values=None, finite=True, device=None, "
        "optional=False, extra='forbid', fields=None, items=None, one_of=None",
        "Report": "violations=(), warnings=(), unchecked=()",
        "Spec": "fields, *, name=None, dims=None, roles=None, rules=None, sources=(), extra=None, device=None",
        "SpecError": "problem, key=(), file=None, line=None",
        "Stats": "inserts=0, samples=0, rejected=0, warned=0, adapted=0, unchecked=0, by_field=<factory>, "
        "by_code=<factory>, adaptations=<factory>",
        "ValidationError": "report, title='the data does not match the spec', outcome=''",
        "Validator": "spec, leading=(), values=True",
        "Violation": "code, path, expected, actual, hint='', index=None, problem='a fault'",
        "adapt": "data, spec, leading=(), allow=None",
        "as_spec": "source, leading=()",
        "check": "data, spec, leading=(), values=True",
        "checked": "parameters=None, /, *, returns=None, **named",
        "diff": "old, new",
        "dumps": "spec",
        "export": "spec, to, leading=()",
        "guard": "buffer, spec=None, *, on_violation='raise', adapt=False, values=True, quarantine=None, "
        "insert=None, sample=None",
        "infer": "data, leading=(), *, bounds=False, roles=False",
        "load": "path",
        "loads": "text",
        "stats": "buffer",
        "validate": "data, spec, leading=(), values=True",
        "watch": "network",
    },
    testing: {
        "assert_buffer_conforms": "buffer, spec",
        "assert_conforms": "data, spec, leading=()",
        "assert_round_trip": "make_buffer, spec, *, insert=None, sample=None, framework=None, steps=2500, "
        "overwrite=True",
        "assert_violates": "data, spec, code=None, path=None, leading=()",
        "conformance_suite": "*subjects",
    },
    extend: {
        "Layout": "leading=(), *, ordered=False, extra_keys=(), cast=False, ragged=False, listed=False",
        "register": "extension, /",
    },
    strategies: {
        "faulty_records": "spec, leading=(), *, framework='numpy', codes=None",
        "records": "spec, leading=(), *, framework='numpy'",
        "specs": "*, dtypes=None, without=()",
    },
}
SOURCE_FLAGS = "--leading --table --sample --consume --timeout"
FLAGS = {
    "check": f"{SOURCE_FLAGS} --format --report",
    "infer": f"{SOURCE_FLAGS} -o --output --force --bounds --roles",
    "diff": "--format",
    "run": "--spec --warn --class -m",
}
VIOLATION_KEYS = "code path expected actual hint index"


def lacks(released, present):
    return set(released.split()) - set(present)


@pytest.mark.parametrize(("module", "name"), [(m, name) for m, names in SIGNATURES.items() for name in names])
def test_a_released_call_still_works(module, name):
    assert name in module.__all__
    signature, released = inspect.signature(getattr(module, name)), SIGNATURES[module][name]
    known = [part.partition("=")[0].lstrip("*") for part in released.split(", ")]
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    old = [each for each in parameters if each.name in known]
    assert str(inspect.Signature(old)) == f"({released})"
    positional = [each for each in old if each.kind <= each.POSITIONAL_OR_KEYWORD]
    assert parameters[: len(positional)] == positional
    assert all(each.default is not each.empty for each in parameters if each not in old)


#: For each class that users subclass or are handed, all its public attributes, and its methods with their parameters.
CLASSES = {
    extend.Library: (
        "classes clears spec",
        "describe(buffer) stores_sequences(buffer) contents(buffer) check_insert(record,layout,write,*,envs=None) "
        "check_sample(record,layout)",
    ),
    extend.Rule: ("name needs problem hint across_steps min_steps", "check(steps)"),
    extend.Steps: ("follows", "warn(role,where,*,expected,actual) note(role,where,*,expected,actual)"),
    extend.Layout: ("leading ordered extra_keys cast ragged listed", ""),
    testing.Subject: (
        "leading path options can",
        "cls() build(cls,obs) spec(obs) record(obs) insert(buffer,record) held(buffer) sample(buffer) "
        "saved_and_loaded(buffer,obs,folder) close()",
    ),
}


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
def test_a_class_for_extensions_has_these_members_and_no_other(cls):
    def spelled(name):
        if not inspect.isfunction(member := getattr(cls, name, None)):
            return name
        parameters = list(inspect.signature(member).parameters.values())[1:]
        return name + str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters])).replace(
            " ", ""
        )

    public = {name for name in (*vars(cls), *inspect.get_annotations(cls)) if not name.startswith("_")}
    assert set(map(spelled, public)) == set(" ".join(CLASSES[cls]).split())


def test_the_names_for_extensions():
    assert extend.__all__ == ["Layout", "Library", "Rule", "Steps", "register"]
    assert "Subject" in testing.__all__ and registry.GROUP == "specguard.extensions"
    subject = testing.Subject()
    subject.can = {
        "keys",
        "rows",
        "declares",
        "drop",
        "sample",
        "contents",
        "pickle",
        "save",
        "torch",
        "references",
        "compiled",
    }
    assert inspect.isclass(testing.conformance_suite(subject))


def test_the_errors_keep_their_bases():
    assert issubclass(specguard.ValidationError, ValueError) and issubclass(specguard.SpecError, ValueError)
    assert issubclass(specguard.SpecWarning, UserWarning) and "SpecWarning" in specguard.__all__


def test_the_attributes_of_results_and_specs():
    spec = specguard.Spec({"x": "float32"})
    report = specguard.check({"x": np.nan}, spec)
    field = "kind dtype shape min max values finite device optional extra fields items one_of"
    assert not lacks(field, dir(spec.fields["x"]))
    assert not lacks("root fields name dims roles rules sources", dir(spec))
    assert not lacks("ok violations warnings unchecked to_dict", dir(report))
    assert not lacks(f"{VIOLATION_KEYS} problem to_dict", dir(report.violations[0]))
    assert not lacks("spec leading values check validate", dir(specguard.Validator(spec)))
    assert not lacks("problem key file line", dir(specguard.SpecError("")))
    assert not lacks("breaking changes to_dict", dir(specguard.diff(spec, spec)))
    assert not lacks("ok violations warnings unchecked", report.to_dict())
    assert not lacks(VIOLATION_KEYS, report.to_dict()["violations"][0])


def test_the_codes_adapters_roles_and_rules():
    codes = (
        "batch_axis shape dtype missing_field unexpected_field structure non_finite bounds device autograd"
    )
    roles = "observation next_observation action reward terminated truncated done discount"
    rules = "done_flags terminal_discount continuity auto_reset step_order episode_ids"
    assert not lacks(f"{codes} aliasing trajectory", CODES)
    assert not lacks("axes cast split detach copy device transpose reshape clip drop_extra", ADAPTERS)
    assert not lacks(f"{roles} step_type next_step_type episode_id", ROLES)
    assert not lacks(f"{rules} shared_memory reused_array", RULES)


@pytest.mark.parametrize("name", FLAGS)
def test_the_flags_of_a_command(name):
    assert not lacks(FLAGS[name], [flag for each in main.commands[name].params for flag in each.opts])


def test_the_flags_of_the_pytest_plugin(pytester):
    flags = (
        "--specguard --specguard-spec=FILE --specguard-warn --specguard-class=MODULE.CLASS:INSERT[,SAMPLE]"
    )
    assert not lacks(flags, pytester.runpytest_subprocess("--help").stdout.str().split())


def test_the_json_of_check():
    sources = FIXTURES / "rover_bad.npz", FIXTURES / "absent.npz"
    document = json.loads(command("check", FIXTURES / "rover.yaml", *sources, "--format", "json").out)
    assert not lacks("ok violations warnings errors sources", document)
    assert not lacks(f"source {VIOLATION_KEYS} rows first", document["violations"][0])
    assert not lacks("source message", document["errors"][0])
    assert not lacks("source ok format rows skipped", document["sources"][0])


def test_the_json_of_diff():
    specs = FIXTURES / "rover.yaml", FIXTURES / "rover_v2.yaml"
    document = json.loads(command("diff", *specs, "--format", "json").out)
    assert not lacks("ok breaking changes", document)
    assert not lacks("path description breaking", document["changes"][0])
