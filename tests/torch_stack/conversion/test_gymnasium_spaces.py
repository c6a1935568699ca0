import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from specguard import Field, Spec, SpecError, as_spec, check, export

ONE_OF = spaces.OneOf([spaces.Discrete(2), spaces.Box(-1, 1, (2,))])
BINARY, UNIT = Field("int64", min=0, max=1), Field("float32[2]", min=-1, max=1)


@pytest.mark.parametrize(
    ("space", "field"),
    [
        (spaces.Box(-1, 1, (2,)), UNIT),
        (spaces.Box(-np.inf, np.inf, (2,), np.float64), Field("float64[2]")),
        (spaces.Box(0, 255, (8, 8, 3), np.uint8), Field("uint8[8, 8, 3]")),
        (spaces.Box(np.float32([-4.8, -np.inf]), np.inf), Field("float32[2]", min=[-4.8, -np.inf])),
        (spaces.Discrete(3, start=-1), Field("int64", min=-1, max=1)),
        (spaces.MultiBinary([2, 3]), Field("int8[2, 3]", min=0, max=1)),
        (spaces.MultiDiscrete([2, 5], start=[0, 1]), Field("int64[2]", min=[0, 1], max=[1, 5])),
        (spaces.Text(5), Field("string")),
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (2,))]), Field(items=[BINARY, UNIT])),
        (
            spaces.Dict(fields=spaces.Dict(a=spaces.Discrete(2))),
            Field(fields={"fields": {"fields": {"a": BINARY}}}),
        ),
        (ONE_OF, Field(one_of={"0": BINARY, "1": UNIT})),
        (spaces.Sequence(spaces.Box(-1, 1, (2,)), stack=True), Field("float32[null, 2]", min=-1, max=1)),
    ],
)
def test_a_space_becomes_a_spec_that_its_samples_match(space, field):
    assert as_spec(space) == Spec(field)
    space.seed(0)
    assert all(check(space.sample(), space).ok for _ in range(10))


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_an_environments_observations_match_its_own_space(name):
    env = gymnasium.make(name)
    assert check(env.reset(seed=0)[0], env.observation_space).ok
    assert check(env.step(env.action_space.sample())[0], env.observation_space).ok


def test_a_vector_space_less_its_env_axis_is_the_single_space():
    envs = gymnasium.make_vec("CartPole-v1", 3, vectorization_mode="sync")
    assert as_spec(envs.observation_space, leading=("env",)) == as_spec(envs.single_observation_space)
    assert as_spec(envs.action_space, leading=("env",)) == as_spec(envs.single_action_space)


def test_a_space_with_no_counterpart_is_named():
    with pytest.raises(SpecError, match="map: a Graph space has no counterpart"):
        as_spec(spaces.Dict(map=spaces.Graph(spaces.Discrete(2), None)))


def test_export_gives_the_spaces_that_a_person_would_write():
    spec = Spec({"z": UNIT, "a": Field("int64", values=[1, 2, 3]), "command": as_spec(ONE_OF), "n": "uint8"})
    space = export(spec, to="gymnasium")
    assert list(space) == ["z", "a", "command", "n"]
    assert space["z"] == spaces.Box(-1, 1, (2,))
    assert space["a"] == spaces.Discrete(3, start=1)
    assert space["command"] == ONE_OF
    assert space["n"] == spaces.Box(0, 255, (), np.uint8)
    assert export(UNIT, to="gymnasium", leading=(4,)) == spaces.Box(-1, 1, (4, 2))


@pytest.mark.parametrize(
    ("field", "what"),
    [
        ("float32[n]", "an axis with no size"),
        ("float", "a field with more than one dtype"),
        ("bfloat16", "a bfloat16 field"),
        (Field("bool", optional=True), "an optional field"),
    ],
)
def test_export_names_the_field_that_gymnasium_cannot_express(field, what):
    with pytest.raises(SpecError, match=f"fields.x: gymnasium cannot express {what}"):
        export(Spec({"x": field}), to="gymnasium")
