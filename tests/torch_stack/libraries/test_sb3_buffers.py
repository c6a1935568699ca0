"""What is particular to Stable-Baselines3, beyond the conformance suite."""

import copy
import gc
import weakref

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.buffers import ReplayBuffer, RolloutBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import specguard
from specguard import Field, Spec, SpecError, SpecWarning, ValidationError, testing
from tests.support.subjects.gym_envs import Noise

BOX, CHOICES = spaces.Box(-1, 1, (3,)), spaces.Discrete(3)
OBS = Field("float32[3]", min=-1, max=1)
SMALL = {"device": "cpu", "seed": 0}
QUICK = {"buffer_size": 100, "learning_starts": 8, "batch_size": 4, **SMALL}


def spec(obs=OBS, action="int64", reward="float32", roles=None, **more):
    return Spec(
        {"obs": obs, "next_obs": obs, "action": action, "reward": reward, "done": "bool", **more}, roles=roles
    )


def replay(given=None, observations=BOX, actions=CHOICES, cls=ReplayBuffer, **options):
    return specguard.guard(cls, given, **options)(100, observations, actions, "cpu", n_envs=2)


def step(**changes):
    obs = np.zeros((2, 3), np.float32)
    usual = {
        "obs": obs,
        "next_obs": obs + 0.5,
        "action": np.zeros(2, np.int64),
        "reward": np.ones(2, np.float32),
    }
    return {**usual, "done": np.zeros(2, bool), "infos": [{}, {"x": 1}], **changes}


def rollout_step(**changes):
    usual = {name: step()[name] for name in ("obs", "action", "reward")}
    estimates = {"value": torch.zeros(2, 1), "log_prob": torch.zeros(2)}
    return {**usual, "episode_start": np.zeros(2, bool), **estimates, **changes}


def faults(call, *args, **kwargs):
    with pytest.raises(ValidationError) as caught:
        call(*args, **kwargs)
    return [(fault.code, ".".join(fault.path)) for fault in caught.value.report.violations]


def test_float64_actions_break_a_spec_that_says_float32():
    buffer = replay(spec(action="float32[3]"), actions=BOX)
    assert faults(buffer.add, **step(action=np.zeros((2, 3)))) == [("dtype", "action")]


def test_an_action_is_never_reshaped_by_its_element_count():
    buffer = replay(actions=spaces.Box(-1, 1, (4, 2)), adapt=["axes", "reshape"])
    assert faults(buffer.add, **step(action=np.zeros((2, 2, 4), np.float32))) == [("shape", "action")]


def test_a_step_of_one_env_is_not_copied_to_every_env():
    assert faults(replay().add, **step(obs=np.zeros(3, np.float32))) == [("batch_axis", "obs")]
    assert faults(replay().add, **step(reward=1.0)) == [("batch_axis", "reward")]


def test_a_loop_of_ones_own_may_pass_lists_columns_and_unscaled_actions():
    discrete = replay(observations=spaces.Discrete(4))
    column = np.ones((2, 1), np.int64)
    discrete.add(column, column + 1, column, [1, 0], [0.0, 1.0], [{}, {}])
    wide = replay(actions=spaces.Box(2, 5, (1,)))
    for action in (-1, 5):
        wide.add(**step(action=np.full((2, 1), action, np.float32), reward=np.ones(2)))
    assert faults(wide.add, **step(action=np.full((2, 1), 6, np.float32))) == [("bounds", "action")]
    assert (discrete.sample(3).observations.shape, wide.sample(3).actions.shape) == ((3, 1), (3, 1))


def test_an_unscaled_action_is_a_fault_in_the_buffer_of_a_model():
    model = specguard.guard(
        SAC("MlpPolicy", make_vec_env(lambda: Noise(BOX, spaces.Box(2, 5, (1,))), 2), **QUICK)
    )
    assert faults(model.replay_buffer.add, **step(action=np.full((2, 1), 4, np.float32))) == [
        ("bounds", "action")
    ]


def test_extend_checks_each_step():
    buffer, columns = replay(), [[value, value] for value in step().values()]
    columns[3] = [np.ones(2, np.float32), np.float32([0, np.nan])]
    assert faults(buffer.extend, *columns) == [("non_finite", "reward")]
    assert buffer.size() == 1


def test_with_no_spec_an_observation_just_outside_its_box_warns_and_one_far_outside_raises():
    buffer, near = replay(), np.full((2, 3), 1.2, np.float32)
    with pytest.warns(SpecWarning, match="may not match the spaces") as caught:
        for _ in range(3):
            buffer.add(**step(obs=near))
    assert (len(caught), buffer.size()) == (1, 3)
    assert faults(buffer.add, **step(obs=near * 10)) == [("bounds", "obs")]
    assert faults(replay(spec()).add, **step(obs=near)) == [("bounds", "obs")]


def test_a_spec_may_not_name_a_field_that_no_buffer_has():
    with pytest.raises(SpecError, match="cost: the spec says float32, the buffer has no such field"):
        replay(spec(cost="float32"))


def test_the_own_arguments_of_a_subclass_are_checked_if_the_spec_has_them():
    class WithCosts(ReplayBuffer):
        def add(self, obs, next_obs, action, cost, reward, done, infos):
            super().add(obs, next_obs, action, reward - cost, done, infos)

    obs, next_obs, action, *rest = step().values()
    replay(cls=WithCosts).add(obs, next_obs, action, 0.5, *rest)
    buffer = replay(spec(cost="float32"), cls=WithCosts)
    buffer.add(obs, next_obs, action, np.ones(2, np.float32), *rest)
    assert faults(buffer.add, obs, next_obs, action, np.float32([1, np.nan]), *rest) == [
        ("non_finite", "cost")
    ]


def test_a_subclass_with_a_form_of_its_own_is_reported_as_not_checked():
    class Whole(ReplayBuffer):
        def add(self, transition):
            super().add(**transition)

    buffer = replay(cls=Whole)
    buffer.add(step())
    assert (buffer.size(), specguard.stats(buffer).unchecked) == (1, 1)


def test_a_bad_sample_is_mended_in_the_librarys_own_type():
    bare = ReplayBuffer(10, BOX, CHOICES, "cpu", n_envs=2)
    bare.add(**step(obs=np.full((2, 3), 7, np.float32)))
    batch = specguard.guard(bare, spec(), adapt=["clip"]).sample(4)
    assert (type(batch).__name__, batch.observations.max(), batch.discounts) == (
        "ReplayBufferSamples",
        1,
        None,
    )
    assert bare.observations.max() == 7


def test_adapters_mend_a_step_of_one_env_that_lacks_its_axis():
    buffer = specguard.guard(ReplayBuffer(10, BOX, CHOICES, "cpu"), spec(), adapt=True)
    buffer.add(np.zeros(3), np.ones(3), 2, 1.5, False, [{}])
    assert (buffer.actions[0].item(), buffer.rewards[0].item(), buffer.next_observations[0].sum()) == (
        2,
        1.5,
        3,
    )


def test_one_array_for_obs_and_next_obs_is_aliasing():
    frames = np.zeros((2, 3), np.float32)
    assert faults(replay().add, **step(obs=frames, next_obs=frames)) == [("aliasing", "next_obs")]


def test_storing_the_reset_observation_as_the_last_one_breaks_the_trajectory():
    roles = {"observation": "obs", "next_observation": "next_obs", "reward": "reward", "done": "done"}
    buffer, envs = replay(spec(roles=roles)), make_vec_env(Noise, 2, seed=0)

    def collect(obs):
        for _ in range(40):
            next_obs, reward, done, infos = envs.step(step()["action"])
            buffer.add(obs, next_obs, step()["action"], reward, done, infos)
            obs = next_obs

    assert faults(collect, envs.reset()) == [("trajectory", "next_obs")]


def test_a_rollout_checks_its_values_and_log_probabilities():
    buffer = replay(spec(), cls=RolloutBuffer)
    buffer.add(**rollout_step(value=torch.zeros(2)))
    assert faults(buffer.add, **rollout_step(value=torch.zeros(2, 1, requires_grad=True))) == [
        ("autograd", "value")
    ]
    assert faults(buffer.add, **rollout_step(log_prob=torch.tensor([0, np.nan]))) == [
        ("non_finite", "log_prob")
    ]
    assert buffer.size() == 1


def test_a_rollout_fed_through_vec_normalize_by_ones_own_loop_raises_no_alarm():
    narrow = spaces.Box(0, 0.1, (3,))
    envs, buffer = (
        VecNormalize(make_vec_env(lambda: Noise(narrow), 2)),
        replay(None, narrow, cls=RolloutBuffer),
    )
    envs.reset()
    for _ in range(20):
        buffer.add(**rollout_step(obs=envs.step(step()["action"])[0]))
    assert buffer.observations.min() < -0.5


@pytest.mark.parametrize(("algorithm", "options"), [(DQN, QUICK), (PPO, {"n_steps": 64, **SMALL})])
def test_a_model_names_an_env_that_breaks_the_spec(algorithm, options):
    tight = spec(Field("float32[3]", min=-0.5, max=0.5))
    model = specguard.guard(algorithm("MlpPolicy", Noise(), **options), tight)
    assert ("bounds", "obs") in faults(model.learn, 64)
    assert specguard.stats(model).rejected == 1


@pytest.mark.parametrize(
    ("algorithm", "name", "cls", "options"),
    [
        (DQN, "replay_buffer", ReplayBuffer, QUICK),
        (PPO, "rollout_buffer", RolloutBuffer, {"n_steps": 64, **SMALL}),
    ],
)
def test_a_model_with_a_guarded_buffer_class_saves_and_loads(algorithm, name, cls, options, tmp_path):
    algorithm("MlpPolicy", Noise(), **{f"{name}_class": specguard.guard(cls, spec())}, **options).save(
        tmp_path / "m"
    )
    loaded = algorithm.load(tmp_path / "m", Noise(), device="cpu").learn(64)
    assert specguard.stats(getattr(loaded, name)).inserts == 64


def test_a_guarded_model_saves_a_file_that_needs_no_specguard_and_a_guarded_class_loads_it(tmp_path):
    specguard.guard(DQN("MlpPolicy", Noise(), **QUICK), spec()).learn(16).save(tmp_path / "m")
    assert type(DQN.load(tmp_path / "m", device="cpu").replay_buffer) is ReplayBuffer
    loaded = specguard.guard(DQN, spec()).load(tmp_path / "m", Noise(), device="cpu").learn(16)
    assert specguard.stats(loaded) == specguard.stats(loaded.replay_buffer)
    assert specguard.stats(loaded).inserts == 16


@pytest.mark.parametrize("saved_guarded", [False, True])
def test_a_model_is_still_guarded_after_load_replay_buffer(saved_guarded, tmp_path):
    source = DQN("MlpPolicy", Noise(), **QUICK).learn(16)
    (specguard.guard(source) if saved_guarded else source).save_replay_buffer(tmp_path / "buffer")
    model = specguard.guard(DQN("MlpPolicy", Noise(), **QUICK), spec(reward=Field("float32", max=1)))
    model.load_replay_buffer(tmp_path / "buffer")
    one = {name: value[:1] for name, value in step(reward=np.float32([2, 2])).items()}
    assert faults(model.replay_buffer.add, **one) == [("bounds", "reward")]
    assert (model.replay_buffer.size(), specguard.stats(model).rejected) == (16, 1)


def test_a_saved_buffer_with_a_fault_is_not_loaded(tmp_path):
    source = DQN("MlpPolicy", Noise(), **QUICK).learn(16)
    source.replay_buffer.rewards[5] = np.nan
    source.save_replay_buffer(tmp_path / "buffer")
    model = specguard.guard(DQN("MlpPolicy", Noise(), **QUICK))
    before = model.replay_buffer
    assert faults(model.load_replay_buffer, tmp_path / "buffer") == [("non_finite", "reward")]
    assert model.replay_buffer is before
    with pytest.raises(AssertionError, match="non_finite"):
        testing.assert_buffer_conforms(source, spec())


def test_a_buffer_assigned_to_a_guarded_model_is_guarded_when_it_learns():
    model = specguard.guard(DQN("MlpPolicy", gymnasium.make("CartPole-v1"), **QUICK))
    model.replay_buffer = ReplayBuffer(50, model.observation_space, model.action_space, "cpu")
    assert specguard.stats(model.learn(12)).inserts == 12


def test_a_copy_of_a_guarded_model_counts_apart():
    model = specguard.guard(DQN("MlpPolicy", Noise(), **QUICK))
    twin = copy.deepcopy(model).learn(12)
    assert (specguard.stats(model).inserts, specguard.stats(twin).inserts) == (0, 12)


def test_a_guard_does_not_keep_its_buffer_alive():
    buffer = replay(spec())
    buffer.add(**step())
    buffer.sample(2)
    reference = weakref.ref(buffer)
    del buffer
    gc.collect()
    assert reference() is None
