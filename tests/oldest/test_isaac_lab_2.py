"""The releases that Isaac Lab 2 pins: rsl_rl 2.3 and skrl 1.4, whose methods and names differ from today's."""

import gymnasium
import pytest
import torch
from rsl_rl.runners import OnPolicyRunner
from skrl.agents.torch.ppo import PPO
from skrl.envs.wrappers.torch import Wrapper
from skrl.memories.torch import RandomMemory
from skrl.trainers.torch import SequentialTrainer
from skrl.utils import set_seed
from skrl.utils.model_instantiators.torch import deterministic_model, gaussian_model

from specguard import SpecWarning, ValidationError
from tests.support.point_masses import PointMasses
from tests.support.sessions import counts, guarding


class RslEnv(PointMasses):
    cfg = {}  # noqa: RUF012

    def get_observations(self):
        observation = self.observe()
        return observation, {"observations": {"critic": observation.repeat(1, 2)}}

    def step(self, actions):
        rewards, terminated, truncated, _ = self.advance(actions)
        observation, extras = self.get_observations()
        return observation, rewards, (terminated | truncated).long(), {**extras, "time_outs": truncated}


class SkrlEnv(Wrapper):
    observation_space, action_space = gymnasium.spaces.Box(-5, 5, (4,)), gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self):
        return self._env.observe(), {}

    def step(self, actions):
        *columns, _ = self._env.advance(actions)
        return self._env.observe(), *(column.view(-1, 1) for column in columns), {}


def rsl_weights(folder, policy="ActorCritic", **env):
    torch.manual_seed(0)
    config = {
        "algorithm": {"class_name": "PPO", "num_mini_batches": 2, "num_learning_epochs": 2},
        "policy": {"class_name": policy, "actor_hidden_dims": [16], "critic_hidden_dims": [16]},
        "num_steps_per_env": 24,
        "save_interval": 100,
        "empirical_normalization": False,
    }
    runner = OnPolicyRunner(RslEnv(**env), config, str(folder))
    runner.git_status_repos = []
    runner.learn(3)
    return list(runner.alg.policy.parameters())


def skrl_weights(size=24):
    set_seed(0)
    env = SkrlEnv(PointMasses())
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space, "device": "cpu"}
    network = [{"name": "net", "input": "STATES", "layers": [16], "activations": "tanh"}]
    models = {
        "policy": gaussian_model(**spaces, network=network, output="ACTIONS", initial_log_std=0.0),
        "value": deterministic_model(**spaces, network=network, output="ONE"),
    }
    silent = {"write_interval": 0, "checkpoint_interval": 0}
    config = {"rollouts": 24, "time_limit_bootstrap": True, "experiment": silent}
    agent = PPO(models, RandomMemory(size, env.num_envs, "cpu"), cfg=config, **spaces)
    config = {
        "timesteps": 72,
        "headless": True,
        "disable_progressbar": True,
        "close_environment_at_exit": False,
    }
    SequentialTrainer(env, agent, cfg=config).train()
    return list(models["policy"].parameters())


@pytest.mark.parametrize("policy", ["ActorCritic", "ActorCriticRecurrent"])
def test_rsl_rl_is_quiet_and_ends_with_the_same_weights(policy, tmp_path):
    plain = rsl_weights(tmp_path, policy)
    with guarding(strict=True) as rows:
        assert all(map(torch.equal, rsl_weights(tmp_path, policy), plain))
    assert counts(rows) == [("RolloutStorage", 72, 12)]


def test_rsl_rl_warns_of_an_overwritten_observation(tmp_path):
    with guarding(), pytest.warns(SpecWarning) as heard:
        rsl_weights(tmp_path, in_place=True)
    assert any("overwritten between act and the insert" in str(each.message) for each in heard)


def test_skrl_is_quiet_and_ends_with_the_same_weights():
    plain = skrl_weights()
    with guarding(strict=True) as rows:
        assert all(map(torch.equal, skrl_weights(), plain))
    assert counts(rows) == [("RandomMemory", 72, 3)]


def test_skrl_names_a_memory_that_is_larger_than_the_rollout():
    with guarding(), pytest.raises(ValidationError, match="holds 24 of its 32 steps"):
        skrl_weights(32)
