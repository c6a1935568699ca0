import ast
import pathlib

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

import specguard
from specguard import Field, Spec, strategies
from specguard.spec.field import KEYS, set_keys, walk
from specguard.spec.model import to_document
from tests.support.generated import RAGGED, assert_only_fault, share

SEARCH = settings(max_examples=1000, derandomize=True)
FLAGS = ("terminated", "truncated", "done")
STEP = Spec(
    {
        "obs": Field("float32[3]", min=-1, max=1),
        "action": Field("int64", values=[0, 2]),
        **dict.fromkeys(FLAGS, "bool"),
    },
    roles={flag: flag for flag in FLAGS},
)


def test_the_generator_imports_nothing_that_judges_data():
    for file in pathlib.Path(strategies.__file__).parent.glob("*.py"):
        imports = [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)]
        layers = {node.module.split(".")[1] for node in imports if node.module.startswith("specguard.")}
        assert layers <= {"strategies", "spec", "report", "conversion"}, file.name


def test_specs_use_every_key_of_the_format():
    seen = set()

    @settings(max_examples=300, derandomize=True)
    @given(strategies.specs())
    def collect(spec):
        seen.update(to_document(spec), *(set_keys(field) for _, field in walk(spec.root)))

    collect()
    assert seen >= {*KEYS, "name", "dims", "roles", "rules", "sources"}


@share(0.1)
@given(strategies.specs(dtypes=["float32", "uint8"], without=[*RAGGED, "tuples", "groups"]))
def test_specs_can_be_narrowed_to_what_a_buffer_stores(spec):
    for field in spec._sized.fields.values():
        assert field.dtype in (("float32",), ("uint8",))
        assert not field.optional
        assert all(isinstance(size, int) and size for size in field.shape)


@pytest.mark.parametrize(
    ("field", "wanted"),
    [
        (Field("float32", min=-0.1, max=0.1), lambda x: x == np.float32(0.1)),
        (Field("float16"), lambda x: x == -65504),
        (Field("float32"), lambda x: x == 0 and np.signbit(x)),
        (Field("float64"), lambda x: x == 5e-324),
        (Field("float32[84, 84]", finite=False), lambda x: np.isnan(x).any()),
        (Field("uint64"), lambda x: int(x) == 2**64 - 1),
        (Field("int8[n]"), lambda x: x.shape == (0,)),
        (Field("int8[2]", min=[0, 5], max=[1, 9]), lambda x: x.tolist() == [1, 9]),
    ],
)
def test_records_reach_the_edge_values(field, wanted):
    assert wanted(find(strategies.records(field), wanted, settings=SEARCH))


def test_a_record_shrinks_to_zeros_around_what_matters():
    spec = Spec({"frame": "uint8[84, 84, 3]", "reward": "float32"})
    record = find(strategies.records(spec, ("batch",)), lambda r: (r["reward"] >= 3).any(), settings=SEARCH)
    assert record["reward"].tolist() == [3]
    assert not record["frame"].any()


def test_a_spec_shrinks_to_one_field():
    def has_bounds(spec):
        return any(field.min is not None for _, field in walk(spec.root))

    spec = find(strategies.specs(without=["any_root", "roles"]), has_bounds, settings=SEARCH)
    (field,) = spec.fields.values()
    assert (field.shape, field.min) == ((), 0)


@pytest.mark.parametrize(
    "code",
    [
        "batch_axis",
        "shape",
        "dtype",
        "missing_field",
        "unexpected_field",
        "structure",
        "non_finite",
        "bounds",
        "trajectory",
    ],
)
@settings(max_examples=10)
@given(st.data())
def test_each_kind_of_fault_can_be_asked_for(code, data):
    fault = data.draw(strategies.faulty_records(STEP, ("time",), codes=[code]))
    assert fault.code == code
    assert_only_fault(specguard.check(fault.data, STEP, ("time",)), code, fault.path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: strategies.records(STEP, framework="pytorch"), "Did you mean 'torch'"),
        (lambda: strategies.faulty_records(STEP, codes=["dtypes"]), "Did you mean 'dtype'"),
        (lambda: strategies.specs(without=["union"]), "Did you mean 'unions'"),
        (lambda: strategies.records(Field("float32", device="cuda")), "cannot live on cuda"),
        (lambda: strategies.records(Spec({"x": Field("float32", min=np.inf)})), "x: no finite value"),
    ],
)
def test_what_cannot_be_generated_is_said_plainly(make, message):
    with pytest.raises(InvalidArgument, match=message):
        find(make(), lambda _: True)
