"""The trajectory rules on real environments, in right loops and in one that misses the auto-reset."""

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TransformObservation

import specguard

ROLES = {"observation": "obs", "next_observation": "next_obs", "reward": "reward", "done": "done"}
VARIED = ["CartPole-v1", "Pendulum-v1"]
FEW_STATES = ["FrozenLake-v1", "Taxi-v3", "Blackjack-v1"]


class Sink:
    def add(self, obs, next_obs, reward, done):
        pass


def collect(name, mode, uses_final_obs=True, bonus=0.0, ignore=()):
    def make():
        env = gymnasium.make(name, max_episode_steps=12)
        if isinstance(env.observation_space, gymnasium.spaces.Tuple):
            return TransformObservation(env, np.array, gymnasium.spaces.Box(0, 32, (3,), np.int64))
        return env

    envs = SyncVectorEnv([make] * 3, autoreset_mode=mode)
    envs.action_space.seed(0)
    space = specguard.as_spec(envs.single_observation_space).root
    spec = specguard.Spec({"obs": space, "next_obs": space, "reward": "float", "done": "bool"}, roles=ROLES)
    memory = specguard.guard(Sink, spec, insert={"add": ("env",)}, ignore=ignore)()
    obs, _ = envs.reset(seed=0)
    for _ in range(150):
        following, reward, terminated, truncated, info = envs.step(envs.action_space.sample())
        stored = following.copy()
        for env in np.flatnonzero(info.get("_final_obs", ())) if uses_final_obs else ():
            stored[env] = info["final_obs"][env]
        memory.add(obs, stored, reward + bonus, terminated | truncated)
        obs = following
    return specguard.stats(memory)


@pytest.mark.parametrize("name", VARIED + FEW_STATES)
def test_a_right_loop_is_quiet(name):
    counts = collect(name, AutoresetMode.SAME_STEP)
    assert (counts.inserts, counts.warned) == (150, 0)


@pytest.mark.parametrize("name", VARIED + FEW_STATES)
def test_filler_steps_are_found_and_taken_for_nothing_else(name):
    counts = collect(name, AutoresetMode.NEXT_STEP, ignore="filler_steps")
    assert (counts.inserts, counts.warned, counts.ignored) == (150, 0, 1)


@pytest.mark.parametrize("name", VARIED)
def test_a_missed_auto_reset_raises_where_observations_vary(name):
    with pytest.raises(specguard.ValidationError, match="next episode's first observation"):
        collect(name, AutoresetMode.SAME_STEP, uses_final_obs=False)


@pytest.mark.parametrize("name", FEW_STATES)
def test_a_missed_auto_reset_warns_among_few_states(name):
    with pytest.warns(specguard.SpecWarning, match="next episode's first observation"):
        collect(name, AutoresetMode.SAME_STEP, uses_final_obs=False)


def test_a_bandit_whose_one_state_never_changes_is_quiet():
    spec = specguard.Spec({"obs": "int", "next_obs": "int", "reward": "float", "done": "bool"}, roles=ROLES)
    memory = specguard.guard(Sink, spec, insert="add")()
    for _ in range(50):
        memory.add(0, 0, 1.0, True)
    assert specguard.stats(memory).warned == 0


def test_a_bonus_on_filler_steps_is_not_taken_for_a_missed_auto_reset():
    assert collect("MountainCar-v0", AutoresetMode.NEXT_STEP, bonus=0.1, ignore="filler_steps").warned == 0
