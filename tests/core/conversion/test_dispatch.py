import numpy as np
import pytest

import specguard
from specguard import Field, Spec, SpecError, as_spec, export

SPEC = Spec({"obs": "float32[3]", "memory": Field(items=["int8", "int8[2]"])})


def test_a_spec_is_handed_back_as_it_is():
    assert as_spec(SPEC) is SPEC


def test_a_path_is_loaded(tmp_path):
    path = tmp_path / "spec.yaml"
    path.write_text(specguard.dumps(SPEC))
    assert as_spec(path) == as_spec(str(path)) == SPEC


def test_a_nest_of_short_forms_and_a_parsed_file_both_serve():
    assert as_spec({"obs": "float32[3]", "memory": ("int8", Field("int8[2]"))}) == SPEC
    assert as_spec({"fields": {"obs": "float32[3]", "memory": {"items": ["int8", "int8[2]"]}}}) == SPEC


def test_leading_axes_come_off_and_bounds_along_them_widen():
    batched = Field("float32[2, 2]", min=[[0, 1], [-1, 5]], max=9)
    assert as_spec({"x": batched}, leading=("env",)) == Spec({"x": Field("float32[2]", min=[-1, 1], max=9)})
    with pytest.raises(SpecError, match="fewer than the 1 leading axes"):
        as_spec({"x": "float32"}, leading=("env",))


def test_data_in_place_of_a_spec_is_refused_by_field():
    with pytest.raises(SpecError, match=r"obs: expected a Spec, .* got float64\[3\]"):
        as_spec({"obs": np.zeros(3)})


def test_a_nest_that_holds_itself_is_refused():
    nest = {}
    nest["again"] = nest
    with pytest.raises(SpecError, match="32 levels"):
        as_spec(nest)


def test_an_unknown_target_gets_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'tf_agents'"):
        export(SPEC, to="tf-agents")
