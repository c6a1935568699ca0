"""With no spec, a step is judged by what Stable-Baselines3 stores of it."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer, RolloutBuffer

import specguard
from specguard import SpecWarning, testing
from tests.support.playing import faults, spec

BOX, FORCE = spaces.Box(-1, 1, (3,)), spaces.Box(-1, 1, (1,))
SPEC = spec("float32[3]", "float32[1]")


def guarded(given=None, observations=BOX, actions=FORCE, envs=1, cls=ReplayBuffer):
    return specguard.guard(cls(10, observations, actions, "cpu", n_envs=envs), given)


def step(envs=(1,), **changes):
    obs = np.full((*envs, 3), 0.1, "f")
    usual = {
        "obs": obs,
        "next_obs": obs * 2,
        "action": np.ones((*envs, 1), "f"),
        "reward": np.ones(envs, "f"),
    }
    return *{**usual, "done": np.zeros(envs, bool), **changes}.values(), [{}] * max(envs, default=1)


@pytest.mark.parametrize(
    "changes",
    [{}, {"reward": 0.1, "done": False}, {"obs": [0.1, 0.1, 0.1]}, {"action": np.float32(1)}],
    ids=["arrays", "numbers", "list", "scalar action"],
)
def test_one_envs_step_needs_its_axis_only_under_a_spec(changes):
    buffer = guarded()
    for _ in range(5):
        buffer.add(*step((), **changes))
    assert (buffer.observations[:5] == np.float32(0.1)).all() and specguard.stats(buffer).inserts == 5
    assert faults(buffer.add, *step((), obs=np.full(3, np.nan, "f"))) == [("non_finite", "obs")]
    assert ("batch_axis", "next_obs") in faults(guarded(SPEC).add, *step((), **changes))


def test_that_holds_for_dicts_and_rollouts_too():
    buffer = guarded(None, spaces.Dict(a=BOX, b=spaces.Discrete(3)), cls=DictReplayBuffer)
    obs, next_obs = ({"a": np.zeros(3, "f"), "b": np.int64(cell)} for cell in (1, 2))
    buffer.add(*step((), obs=obs, next_obs=next_obs))
    rollout = guarded(None, actions=spaces.Discrete(3), cls=RolloutBuffer)
    rollout.add(np.zeros(3, "f"), np.array(2), 1.0, True, torch.zeros(1), torch.tensor(0.0))
    assert (buffer.size(), rollout.size()) == (1, 1)


def test_what_is_broadcast_or_lost_is_still_a_fault():
    assert faults(guarded().add, *step(obs=np.zeros(1, "f")))[0][1] == "obs"
    assert faults(guarded(envs=2).add, *step((2,), reward=np.ones(1, "f")))[0][1] == "reward"
    assert faults(guarded(actions=spaces.Discrete(3)).add, *step(action=np.array([0.7]))) == [
        ("dtype", "action")
    ]
    assert faults(guarded().add, *step(action=np.array([[1e300]]))) == [("non_finite", "action")]
    assert ("dtype", "obs") in faults(
        guarded(None, spaces.Box(-np.inf, np.inf, (3,))).add, *step(obs=np.full((1, 3), 1e300))
    )


def test_one_array_for_both_observations_is_aliasing_though_it_is_cast():
    frame = np.zeros(3, np.int64)
    assert faults(guarded().add, *step((), obs=frame, next_obs=frame)) == [("aliasing", "next_obs")]


def test_noisy_float64_actions_and_numbers_that_are_held_exactly_raise_no_alarm():
    buffer = guarded(envs=2)
    buffer.add(*step((2,), action=np.array([0.1, 0.2]), obs=np.ones((2, 3), np.int64)))
    assert buffer.size() == 1


def test_an_observation_that_is_rounded_warns_and_under_a_spec_raises():
    with pytest.warns(SpecWarning, match="dtype"):
        guarded().add(*step(obs=np.full((1, 3), 0.1)))
    assert faults(guarded(SPEC).add, *step(obs=np.full((1, 3), 0.1))) == [("dtype", "obs")]


def test_a_program_may_set_the_dtype_of_its_box_to_store_float32():
    box = spaces.Box(-1, 1, (3,), np.float64)
    box.dtype = np.float32
    buffer = guarded(None, box)
    buffer.add(*step(obs=np.full((1, 3), 0.1)))
    assert buffer.sample(2).observations.dtype == torch.float32
    testing.assert_buffer_conforms(buffer, SPEC)


class WithCosts(ReplayBuffer):
    def add(self, obs, next_obs, action, reward, done, infos, cost=None):
        super().add(obs, next_obs, action, reward, done, infos)


def test_nan_is_looked_for_in_the_own_arguments_of_a_subclass():
    buffer = guarded(cls=WithCosts)
    for _ in range(5):
        buffer.add(*step(), np.array([-np.inf]))
    assert faults(buffer.add, *step(), np.array([np.nan])) == [("non_finite", "cost")]


class Encoding(ReplayBuffer):
    """It stores the first three numbers of each observation, and hands out pairs of steps."""

    def add(self, obs, next_obs, *rest):
        super().add(obs[:, :3], next_obs[:, :3], *rest)

    def sample(self, batch_size, env=None):
        batch = super().sample(batch_size * 2, env)
        return batch._replace(observations=batch.observations.reshape(batch_size, 2, 3))


def test_the_spaces_are_only_a_guess_at_what_a_subclass_takes_and_gives():
    buffer, wide = guarded(cls=Encoding), np.zeros((1, 5), "f")
    with pytest.warns(SpecWarning, match="shape"):
        buffer.add(*step(obs=wide))
    assert buffer.sample(4).observations.shape == (4, 2, 3)
    assert (specguard.stats(buffer).samples, specguard.stats(buffer).unchecked) == (0, 1)
    assert ("non_finite", "obs") in faults(buffer.add, *step(obs=wide * np.nan))
    buffer.rewards[0] = np.nan
    assert faults(buffer.sample, 4) == [("non_finite", "rewards")]
    assert faults(guarded(SPEC, cls=Encoding).add, *step(obs=wide)) == [("shape", "obs")]
