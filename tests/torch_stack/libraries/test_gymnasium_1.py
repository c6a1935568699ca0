"""The spaces, wrappers and auto-reset modes that came with Gymnasium 1."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import specguard
from specguard import Field, Spec
from tests.support.playing import faults, played, spec
from tests.support.subjects.gym_envs import Noise


@pytest.mark.parametrize(
    "name",
    [
        *("CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"),
        *("FrozenLake-v1", "CliffWalking-v1", "Taxi-v3", "Blackjack-v1"),
    ],
)
def test_gymnasiums_own_envs_run_as_they_do_unguarded(name):
    for make in (lambda: gymnasium.make(name, max_episode_steps=9), lambda: gymnasium.make_vec(name, 2)):
        np.testing.assert_equal(played(specguard.guard(make())), played(make()))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Dict(
            a=spaces.MultiBinary(3), b=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(0, 1, ())])
        ),
        spaces.MultiDiscrete([[2, 3], [4, 5]]),
        spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
        spaces.Text(5),
        spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True),
        spaces.Sequence(spaces.Discrete(2)),
    ],
    ids=lambda space: type(space).__name__,
)
def test_every_kind_of_space_raises_no_alarm(space):
    for env in (Noise(space, space), SyncVectorEnv([lambda: Noise(space, space)] * 2)):
        played(specguard.guard(env))
        assert specguard.stats(env).inserts == 30


@pytest.mark.parametrize(
    "name", ["NormalizeObservation", "NormalizeReward", "ClipAction", "FlattenObservation"]
)
def test_gymnasiums_own_wrappers_raise_no_alarm(name):
    single, vector = gymnasium.make("Pendulum-v1"), gymnasium.make_vec("Pendulum-v1", 2)
    for env in (getattr(wrappers, name)(single), getattr(wrappers.vector, name)(vector)):
        played(specguard.guard(env))
        assert specguard.stats(env).inserts == 30


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("copies", [True, False])
def test_both_auto_reset_modes_raise_no_alarm(mode, copies):
    given = spec(Field("float32[3]", min=-1, max=1), reward=Field("float32", min=0.5, max=0.5))
    env = specguard.guard(SyncVectorEnv([Noise] * 3, copy=copies, autoreset_mode=mode), given)
    assert any(step[2].any() for step in played(env)[1:])


def test_a_final_observation_in_the_info_is_checked():
    class EndsBadly(Noise):
        def step(self, action):
            return self.observe() * np.nan, 0.0, True, False, {}

    env = specguard.guard(SyncVectorEnv([EndsBadly] * 2, autoreset_mode=AutoresetMode.SAME_STEP))
    assert faults(played, env) == [("non_finite", "next_obs")]


def test_envs_with_different_boxes_are_held_to_the_widest():
    makers = [lambda low=low: Noise(spaces.Box(low, low + 1, (2,))) for low in (0, 10)]
    envs = specguard.guard(SyncVectorEnv(makers, observation_mode="different"))
    played(envs)
    envs.envs[1].observe = lambda: np.full(2, 99, np.float32)
    assert faults(envs.reset) == [("bounds", "obs")]


@pytest.mark.filterwarnings("ignore:.*don't match as expected")
def test_a_vector_wrapper_may_set_only_the_spaces_of_the_batch():
    def wrapped(change):
        envs = SyncVectorEnv([Noise] * 2)
        envs = wrappers.vector.TransformObservation(envs, change, spaces.Box(-1, 1, (2, 1)))
        envs = wrappers.vector.TransformAction(envs, lambda x: x.argmax(1), spaces.Box(0, 1, (2, 3)))
        return specguard.guard(envs)

    played(wrapped(lambda obs: obs[:, :1]))
    assert faults(wrapped(lambda obs: obs).reset) == [("shape", "obs")]


def test_a_vector_wrapper_may_set_only_the_space_of_one_env():
    class First(gymnasium.vector.VectorObservationWrapper):
        def observations(self, obs):
            return obs[:, :1]

    envs = First(SyncVectorEnv([Noise] * 2))
    envs.single_observation_space = spaces.Box(-1, 1, (1,))
    played(specguard.guard(envs))


def test_only_an_env_that_resets_by_itself_may_give_a_reward_of_0():
    given = Spec({"reward": Field("float32", min=0.5, max=0.5)})
    env = specguard.guard(wrappers.RecordEpisodeStatistics(wrappers.Autoreset(Noise())), given)
    env.reset(seed=0)
    assert {env.step(0)[1] for _ in range(20)} == {0, 0.5}
    assert faults(specguard.guard(Noise(reward=0), given).step, 0) == [("bounds", "reward")]
