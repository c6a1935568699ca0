import numpy as np
import pytest

from specguard import Field, Spec, SpecWarning, check, infer

DATA = {
    "obs": {"camera": np.zeros((5, 4, 4), "B"), "speed": np.linspace(-0.3, 3.1, 5, dtype="f")},
    "state": (np.zeros((5, 2)), np.ones(5, bool)),
    "action": np.arange(5),
    "done": np.zeros(5, bool),
    "policy_info": (),
}


def test_it_gives_structure_only_and_its_source_passes():
    spec = infer(DATA, leading=("batch",))
    obs = Field(fields={"camera": "uint8[4, 4]", "speed": "float32"})
    state = Field(items=["float64[2]", "bool"])
    assert spec == Spec(
        {"obs": obs, "state": state, "action": "int64", "done": "bool", "policy_info": Field(fields={})}
    )
    assert check(DATA, spec, ("batch",)).ok


def test_bounds_are_round_and_roles_go_by_the_usual_names_when_asked():
    spec = infer(DATA, ("batch",), bounds=True, roles=True)
    assert spec.fields["obs"].fields["speed"] == Field("float32", min=-1, max=5)
    assert spec.fields["action"] == Field("int64", min=0, max=4)
    assert dict(spec.roles) == {"observation": ("obs",), "action": ("action",), "done": ("done",)}


def test_nan_is_pointed_out_and_not_allowed():
    with pytest.warns(SpecWarning, match="reward: holds NaN"):
        assert infer({"reward": np.array([1, np.nan])}).fields["reward"].finite


def test_foreign_byte_order_is_pointed_out():
    with pytest.warns(SpecWarning, match="x: holds foreign byte order"):
        assert infer({"x": np.zeros(3, ">f4")}) == Spec({"x": "float32[3]"})


def test_what_no_field_describes_is_let_through():
    loop = {"x": 1.0, "handle": object(), "nothing": None}
    loop["self"] = {"a": loop, "b": loop}
    assert check(loop, infer(loop)).ok


@pytest.mark.parametrize(("data", "words"), [(None, "no arrays"), ({"x": 1.0}, "lacks the leading axes")])
def test_data_that_gives_no_spec_is_refused(data, words):
    with pytest.raises(ValueError, match=words):
        infer(data, ("batch",))
