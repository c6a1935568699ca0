"""Gymnasium 0.29, where one set of wrappers serves single and vector envs, and envs reset within a step."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import SyncVectorEnv
from stable_baselines3 import PPO, SAC

import specguard
from tests.support.playing import faults, played
from tests.support.subjects.gym_envs import Noise

pytestmark = pytest.mark.filterwarnings("ignore:.*to get variables from other wrappers")


def far_from_zero():
    return Noise(spaces.Box(20, 21, (3,)), spaces.Box(-1, 1, (1,)))


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.RecordEpisodeStatistics,
        wrappers.NormalizeObservation,
        wrappers.NormalizeReward,
        wrappers.ClipAction,
    ],
)
def test_a_wrapped_vector_env_runs_as_it_does_unguarded(wrap):
    def make():
        return wrap(SyncVectorEnv([far_from_zero] * 2))

    envs = make()
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # as Gymnasium's, when a wrapper is asked for an inner attribute
        specguard.guard(envs)
    np.testing.assert_equal(played(envs), played(make()))
    assert (specguard.stats(envs).inserts, specguard.stats(envs).unchecked) == (30, 0)
    assert faults(envs.step, np.float32([[0], [np.nan]])) == [("non_finite", "action")]


def test_a_vector_env_wrapper_is_guarded():
    envs = specguard.guard(gymnasium.vector.VectorEnvWrapper(SyncVectorEnv([Noise] * 2)))
    played(envs)
    assert faults(envs.step, np.array([0, 3])) == [("bounds", "action")]


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.NormalizeObservation,
        wrappers.TimeAwareObservation,
        wrappers.AutoResetWrapper,
        lambda env: wrappers.FrameStack(env, 3),
    ],
)
def test_wrappers_that_depart_from_their_spaces_raise_no_alarm(wrap):
    def make():
        return wrap(gymnasium.make("Pendulum-v1", max_episode_steps=7))

    played(specguard.guard(make()))
    played(specguard.guard(SyncVectorEnv([make] * 2)))


def test_stacked_frames_are_read():
    env = specguard.guard(wrappers.FrameStack(Noise(), 2))
    env.unwrapped.observe = lambda: np.full(3, np.nan, np.float32)
    assert faults(env.reset) == [("non_finite", "obs")]


@pytest.mark.parametrize(
    "make", [lambda env: SyncVectorEnv([env] * 2), lambda env: wrappers.AutoResetWrapper(env())]
)
def test_a_final_observation_is_checked(make):
    class EndsBadly(Noise):
        def step(self, action):
            return self.observe() * np.nan, 0.0, True, False, {}

    assert faults(played, specguard.guard(make(EndsBadly))) == [("non_finite", "next_obs")]


@pytest.mark.parametrize(
    ("algorithm", "options"), [(SAC, {"learning_starts": 14, "buffer_size": 64}), (PPO, {"n_steps": 64})]
)
def test_a_model_takes_observations_that_are_normalised_out_of_their_space(algorithm, options):
    model = algorithm("MlpPolicy", wrappers.NormalizeObservation(far_from_zero()), device="cpu", **options)
    assert specguard.stats(specguard.guard(model).learn(16)).samples
