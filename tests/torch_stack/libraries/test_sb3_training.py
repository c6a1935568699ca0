"""Short training runs: no alarm, and the weights of an unguarded run."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

import specguard
from specguard import Field, Spec, testing
from tests.support.subjects.gym_envs import Noise, Reach

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:stable_baselines3")
ROLES = {
    "observation": "obs",
    "next_observation": "next_obs",
    "action": "action",
    "reward": "reward",
    "done": "done",
}
IMAGE = spaces.Box(0, 255, (6, 5, 3), np.uint8)
MIXED = spaces.Dict(
    camera=IMAGE,
    cell=spaces.Discrete(5),
    flags=spaces.MultiBinary(3),
    place=spaces.Box(20, 30, (2,), np.float64),
)
LOPSIDED = spaces.Box(np.float32([0.1, 3]), np.float32([0.7, 10]))
OFF_POLICY = {"buffer_size": 60, "learning_starts": 24, "batch_size": 8, "train_freq": 8}
SETTINGS = {
    DQN: OFF_POLICY,
    SAC: OFF_POLICY,
    TD3: OFF_POLICY,
    PPO: {"n_steps": 16, "batch_size": 12, "n_epochs": 1},
    A2C: {"n_steps": 8},
}


def named(name):
    return lambda: gymnasium.make(name, max_episode_steps=12)


def noise(observations=None, actions=None, reward=0.5):
    return lambda: Noise(observations, actions, reward)


def normalised(env):
    return VecNormalize(env, clip_obs=100)


class AtTheEdge(Noise):
    """Its observations lie on its bounds, where any rounding shows."""

    def observe(self):
        space = self.observation_space
        return np.where(self.np_random.random(space.shape) < 0.5, space.low, space.high)


HER = {"replay_buffer_class": HerReplayBuffer}
#: name: (algorithm, env, number of envs, vector wrapper, options)
RUNS = {
    "DQN": (DQN, named("CartPole-v1"), 1, None, {}),
    "DQN, three steps, normalised": (DQN, named("CartPole-v1"), 3, normalised, {"n_steps": 3}),
    "DQN, few states": (DQN, named("FrozenLake-v1"), 2, None, {}),
    "DQN, images": (DQN, noise(IMAGE), 2, None, {}),
    "DQN, normalised images": (DQN, noise(IMAGE), 1, VecNormalize, {}),
    "DQN, dict": (DQN, noise(MIXED), 2, None, {}),
    "DQN, one array for obs and next_obs": (
        *(DQN, noise(), 1, None),
        {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}},
    ),
    "SAC": (SAC, named("Pendulum-v1"), 1, None, {}),
    "SAC, normalised": (SAC, lambda: AtTheEdge(LOPSIDED, LOPSIDED), 2, normalised, {}),
    "TD3, matrix actions": (
        *(TD3, noise(None, spaces.Box(2, 5, (4, 2), np.float64)), 2, None),
        {"action_noise": NormalActionNoise(np.zeros((4, 2)), np.ones((4, 2)))},
    ),
    "HER": (SAC, Reach, 2, None, HER),
    "HER, normalised": (SAC, Reach, 1, normalised, HER),
    "PPO": (PPO, named("CartPole-v1"), 1, None, {}),
    "PPO, unclipped, normalised": (
        PPO,
        noise(spaces.Box(0, 0.1, (3,), np.float64), LOPSIDED),
        3,
        normalised,
        {},
    ),
    "PPO, images": (PPO, noise(IMAGE), 2, None, {}),
    "PPO, float64": (PPO, lambda: AtTheEdge(spaces.Box(0.1, 0.7, (2,), np.float64)), 1, None, {}),
    "PPO, few states": (PPO, named("FrozenLake-v1"), 2, None, {}),
    "PPO, dict, normalised in part": (
        *(PPO, noise(MIXED, spaces.MultiBinary(3)), 2),
        *(lambda env: VecNormalize(env, norm_obs_keys=["place"]), {}),
    ),
    "A2C, multi-discrete": (
        A2C,
        noise(spaces.MultiDiscrete([3, 4]), spaces.MultiDiscrete([2, 5])),
        2,
        None,
        {},
    ),
}


def spec_of(env):
    """In the env's own terms, and as tight as they allow."""
    obs, reward = specguard.as_spec(env.observation_space), getattr(env, "reward", None)
    reward = Field("float32", min=-17, max=1) if reward is None else Field("float32", values=[reward, 0])
    fields = {"obs": obs, "next_obs": obs, "action": specguard.as_spec(env.action_space), "reward": reward}
    return Spec({**fields, "done": "bool"}, roles=ROLES)


def built(algorithm, env, **options):
    is_dict = isinstance(env.observation_space, spaces.Dict)
    network = (
        {"net_arch": [8]} if is_dict else {"net_arch": [8], "features_extractor_class": FlattenExtractor}
    )
    if is_dict:
        network["normalize_images"] = False
        network["features_extractor_class"] = FlatDict
    options = {**SETTINGS[algorithm], **options}
    policy = "MultiInputPolicy" if is_dict else "MlpPolicy"
    return algorithm(policy, env, seed=0, device="cpu", policy_kwargs=network, **options)


class FlatDict(FlattenExtractor):
    def forward(self, observations):
        return torch.cat([part.flatten(1) for part in observations.values()], 1)


def buffer_name(model):
    return "replay_buffer" if hasattr(model, "replay_buffer") else "rollout_buffer"


def trained(model):
    model.learn(48).learn(40)
    return [weight.numpy().tobytes() for weight in model.policy.state_dict().values()]


@pytest.mark.parametrize("run", RUNS)
def test_training_raises_no_alarm_and_ends_with_the_same_weights(run):
    algorithm, make, count, wrapper, options = RUNS[run]

    def model():
        env = make_vec_env(make, count, seed=0)
        return built(algorithm, wrapper(env) if wrapper else env, **options)

    expected, spec = trained(model()), spec_of(make())
    for given, whole in ((spec, True), (spec, False), (None, False)):
        guarded = specguard.guard(model(), given) if whole else model()
        buffer = getattr(guarded, buffer_name(guarded))
        if not whole:
            specguard.guard(buffer, given)
        assert trained(guarded) == expected
        counts = specguard.stats(buffer)
        assert (
            counts.inserts and counts.samples and not (counts.rejected or counts.warned or counts.unchecked)
        )
        testing.assert_buffer_conforms(buffer, spec)


def test_the_integer_rewards_of_subprocesses_raise_no_alarm():
    make = noise(reward=-1)
    envs = make_vec_env(make, 2, seed=0, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    try:
        model = specguard.guard(built(DQN, envs), spec_of(make())).learn(80)
    finally:
        envs.close()
    assert specguard.stats(model).inserts == 40


@pytest.mark.parametrize("algorithm", [DQN, PPO])
def test_stacked_frames_raise_no_alarm_though_their_space_has_its_bounds_out_of_order(algorithm):
    envs = VecFrameStack(make_vec_env(noise(LOPSIDED), 2, seed=0), 3)
    for spec in (None, spec_of(envs)):
        assert specguard.stats(specguard.guard(built(algorithm, envs), spec).learn(64)).inserts == 32
