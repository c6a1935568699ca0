"""What holds in every supported version of Gymnasium."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3 import PPO, SAC

import specguard
from specguard import Field, Spec, SpecError, SpecWarning, ValidationError
from specguard.testing.planted_faults import FAULTS, VECTOR
from tests.support.conformance import Subject
from tests.support.playing import box, faults, played, spec
from tests.support.subjects.gym_envs import Noise, Scripted, ScriptedVector


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("cls", [Scripted, ScriptedVector])
def test_a_faulty_observation_is_named_at_reset_and_at_any_step(cls, fault):
    field, make, code = FAULTS[fault]
    subject = Subject()
    subject.leading = (2,) if cls is ScriptedVector else ()
    env, action = specguard.guard(cls, spec(field))(box(field)), np.zeros(subject.leading, np.int64)
    env.obs = make(subject)
    assert (code, "obs") in faults(env.reset)
    env.obs = subject.obs(field)
    assert all(env.step(action)[0] is env.obs for _ in range(4))
    env.obs = make(subject)
    assert (code, "next_obs") in faults(env.step, action)


def test_a_space_that_no_spec_describes_is_reported_as_not_checked(caplog):
    env = specguard.guard(Noise(spaces.Sequence(spaces.Discrete(2))))
    assert specguard.stats(env).unchecked and "no counterpart" in caplog.text


class Float64(Noise):
    def observe(self):
        return super().observe().astype(np.float64)


def test_the_dtype_that_a_vector_env_casts_away_is_named():
    assert faults(specguard.guard(SyncVectorEnv([Float64] * 2)).reset) == [("dtype", "obs")]
    assert played(specguard.guard(SyncVectorEnv([Float64] * 2), adapt=True))[0].dtype == np.float32


@pytest.mark.filterwarnings("ignore:.*ERROR")
def test_guards_work_around_and_inside_an_async_vector_env():
    outer = specguard.guard(AsyncVectorEnv([lambda: specguard.guard(Noise())] * 2, context="fork"))
    inner = AsyncVectorEnv([lambda: specguard.guard(Float64())], context="fork")
    try:
        played(outer, 10)
        assert faults(outer.step_async, np.array([0, 3])) == [("bounds", "action")]
        outer.step_async(np.array([0, 2]))
        outer.step_wait()
        assert (specguard.stats(outer).inserts, specguard.stats(outer).samples) == (11, 12)
        with pytest.raises(ValidationError, match=r"(?s)\[dtype\].*float64"):
            inner.reset()
    finally:
        outer.close(terminate=True)
        inner.close(terminate=True)


def test_a_bad_action_never_reaches_the_env():
    env = specguard.guard(Noise(None, spaces.Box(-1, 1, (2,))))
    assert faults(env.step, np.float32([0, np.nan])) == [("non_finite", "action")]
    assert faults(env.step, np.float32([0])) == [("shape", "action")]
    assert faults(specguard.guard(Noise()).step, 3) == [("bounds", "action")]
    assert faults(specguard.guard(Noise()).step, 1.5) == [("dtype", "action")]
    assert env.steps == 0


def test_actions_that_an_env_clips_or_converts_raise_no_alarm():
    given = spec(Field("float32[3]"), Field("float32[1]", min=-2, max=2))
    env = specguard.guard(gymnasium.make("Pendulum-v1"), given)
    env.reset(seed=0)
    for action in (np.float32([5]), np.float64([0.5]), [0.5], [1]):
        env.step(action=action)
    assert specguard.stats(env).inserts == 4


def test_rewards_are_numbers_of_any_kind_but_finite_and_within_the_spec():
    given = spec(Field("float32[3]"), reward=Field("float32", max=0.1))
    for reward in (0, 0.1, np.float32(0.1), np.int32(-1), np.array(0.0)):
        assert specguard.guard(Noise(reward=reward), given).step(0)[1] is reward
    for reward, code in (
        (0.2, "bounds"),
        (np.nan, "non_finite"),
        (None, "structure"),
        (np.zeros(2), "shape"),
    ):
        assert faults(specguard.guard(Noise(reward=reward), given).step, 0) == [(code, "reward")]


def test_an_env_of_the_older_api_is_named():
    class Old(Noise):
        def reset(self):
            return self.observe()

        def step(self, action):
            return self.observe(), 0.0, False, {}

    env = specguard.guard(Old())
    assert faults(env.reset) == faults(env.step, 0) == [("structure", "")]


def test_with_no_spec_an_observation_just_outside_its_box_only_warns():
    env = specguard.guard(Scripted(box()))
    env.obs = np.full(3, 120, np.float32)
    with pytest.warns(SpecWarning, match="bounds"):
        assert env.reset()[0] is env.obs
    env.obs = env.obs * 10
    assert faults(env.reset) == [("bounds", "obs")]


def test_adapters_mend_actions_and_observations():
    class Strict(Float64):
        def step(self, action):
            assert self.action_space.contains(action)
            return super().step(action)

    env = specguard.guard(Strict(reward=np.ones(1)), adapt=True)
    obs, reward, terminated, _, info = (env.reset(seed=0), env.step(np.array([1])))[1]
    assert (obs.dtype, reward.shape, type(terminated), info) == (np.float32, (), bool, {"n": 1})


def test_the_spec_of_a_tianshou_buffer_serves_too_and_one_that_contradicts_is_refused():
    env = specguard.guard(
        Noise(reward=2), Spec({"obs": VECTOR, "act": "int64", "rew": Field("float32", max=1)})
    )
    assert faults(env.step, 0) == [("bounds", "rew")]
    with pytest.raises(SpecError, match=r"float32\[4\].*float32\[3\]"):
        specguard.guard(Noise(), spec(Field("float32[4]")))
    with pytest.raises(SpecError, match="observaton"):
        specguard.guard(Noise(), Spec({"observaton": VECTOR}))
    with pytest.raises(ValueError, match="'drop' cannot be used"):
        specguard.guard(Noise(), on_violation="drop")


def test_an_info_that_the_spec_declares_is_checked():
    env = specguard.guard(Noise(), spec(info=Field(fields={"n": Field("int64", min=2)})))
    assert faults(env.step, 0) == [("bounds", "info.n")]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_wrappers_and_copies_keep_working(clone):
    made = gymnasium.make("CartPole-v1")
    inner, made_spec = made.unwrapped, made.spec
    env = clone(wrappers.RecordEpisodeStatistics(specguard.guard(made)))
    assert made.unwrapped is inner and isinstance(made, wrappers.TimeLimit) and made.spec == made_spec
    assert gymnasium.make(made.spec).spec.id == env.spec.id == "CartPole-v1"
    played(env)
    assert faults(env.step, 2) == [("bounds", "action")]
    assert (specguard.stats(env.env).inserts, specguard.stats(made).inserts) == (30, 0)


def test_an_env_that_pickles_by_its_arguments_still_guards():
    env = pickle.loads(pickle.dumps(specguard.guard(Scripted(box()))))
    assert faults(env.reset) == [("structure", "obs")]


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [(SAC, {"learning_starts": 56, "buffer_size": 64}), (PPO, {"n_steps": 64, "n_epochs": 1})],
)
def test_one_spec_serves_the_env_and_the_model(algorithm, options):
    given = spec(
        Field("float32[3]", min=-8, max=8), Field("float32[1]", min=-2, max=2), Field("float32", max=0)
    )
    env = specguard.guard(gymnasium.make("Pendulum-v1", max_episode_steps=10), given)
    model = specguard.guard(algorithm("MlpPolicy", env, device="cpu", **options), given).learn(64)
    assert specguard.stats(env).inserts == specguard.stats(model).inserts == 64


def test_a_single_space_that_the_program_has_replaced_does_not_describe_the_batch():
    envs = SyncVectorEnv([lambda: Noise(spaces.Box(-1, 1, (3,), np.float64))] * 2)
    envs.single_observation_space = spaces.Box(-1, 1, (3,))
    assert played(specguard.guard(envs))[0].dtype == np.float64


def test_a_sync_vector_env_keeps_its_own_envs():
    envs = SyncVectorEnv([Noise] * 2)
    before = envs.envs
    played(specguard.guard(envs))
    assert envs.envs is before
