import gym
import numpy as np
import pytest
import reverb
import tensorflow as tf
from dm_env import specs as dm_specs
from tf_agents import specs
from tf_agents.environments import suite_gym
from tf_agents.policies.random_py_policy import RandomPyPolicy
from tf_agents.trajectories import Trajectory, from_transition

from specguard import Field, Spec, SpecError, as_spec, check, export

BOUNDED = Field("float32[2]", min=-1, max=[0.1, 2])


class Pose(dm_specs.Array):
    pass


@pytest.mark.parametrize(
    ("source", "field"),
    [
        (dm_specs.Array((2, 3), np.float64), Field("float64[2, 3]")),
        (dm_specs.BoundedArray((2,), np.float32, -1, [0.1, 2]), BOUNDED),
        (dm_specs.DiscreteArray(4), Field("int32", min=0, max=3)),
        (dm_specs.StringArray((2,)), Field("string[2]")),
        (Pose((7,), np.int64), Field("int64[7]")),
    ],
)
def test_a_dm_env_spec_becomes_a_spec_that_its_own_value_matches(source, field):
    assert as_spec(source) == Spec(field)
    assert check(source.generate_value(), source).ok


@pytest.mark.parametrize(
    ("source", "field"),
    [
        (specs.ArraySpec((3,), np.int64), Field("int64[3]")),
        (specs.BoundedArraySpec((2,), np.float32, -1, [0.1, 2]), BOUNDED),
        (specs.BoundedArraySpec((2,), np.float32), Field("float32[2]")),
        (specs.BoundedTensorSpec((2,), tf.float32, -1, [0.1, 2]), BOUNDED),
        (tf.TensorSpec([None, 3], tf.bfloat16), Field("bfloat16[null, 3]")),
        (tf.TensorSpec([], tf.string), Field("string")),
        (gym.spaces.MultiDiscrete([2, 3]), Field("int64[2]", min=0, max=[1, 2])),
    ],
)
def test_tensorflow_and_tf_agents_specs_are_read(source, field):
    assert as_spec(source) == Spec(field)


def test_nests_keep_their_form_even_inside_tensorflows_wrappers():
    module = tf.Module()
    module.nest = {"fields": {"a": tf.TensorSpec([])}, "pair": (tf.TensorSpec([], tf.bool), ())}
    expected = Spec({"fields": {"fields": {"a": "float32"}}, "pair": {"items": ["bool", {"fields": {}}]}})
    assert as_spec(module.nest) == as_spec(dict(module.nest)) == expected
    assert as_spec({"fields": {"a": tf.TensorSpec([])}}).fields == {"fields": expected.fields["fields"]}


@pytest.mark.parametrize(
    "source", [tf.TensorSpec(None), tf.RaggedTensorSpec([None, None]), tf.SparseTensorSpec([2])]
)
def test_a_spec_with_no_counterpart_is_named(source):
    with pytest.raises(SpecError, match=f"x: a {type(source).__name__} .*no counterpart"):
        as_spec({"x": source})


def test_a_policys_steps_match_its_data_spec_and_export_gives_a_trajectory_back():
    env = suite_gym.load("CartPole-v1")
    policy = RandomPyPolicy(env.time_step_spec(), env.action_spec())
    first = env.reset()
    action = policy.action(first)
    assert check(from_transition(first, action, env.step(action.action)), policy.collect_data_spec).ok
    exported = export(policy.collect_data_spec, to="tf_agents")
    assert isinstance(exported, Trajectory)
    assert exported.policy_info == ()
    assert as_spec(exported) == as_spec(policy.collect_data_spec)


def test_one_spec_makes_a_tables_signature_and_is_read_back_from_it():
    spec = Spec({"obs": BOUNDED, "points": "float32[null, 3]", "done": Field("bool", min=0, max=1)})
    signature = export(spec, to="reverb", leading=("time",))
    assert signature["points"] == tf.TensorSpec([None, None, 3])
    assert type(signature["done"]) is tf.TensorSpec
    kept = reverb.Table.queue("steps", 1, signature=signature).info.signature
    assert as_spec(kept, leading=("time",)) == Spec({**spec.fields, "done": "bool"})


@pytest.mark.parametrize(
    ("field", "what"),
    [(Field(one_of={"a": "bool"}), "a union"), (Field("bool", optional=True), "an optional field")],
)
def test_export_names_the_field_that_a_signature_cannot_express(field, what):
    with pytest.raises(SpecError, match=f"fields.x: reverb cannot express {what}"):
        export(Spec({"x": field}), to="reverb")
