"""Tianshou's multi-agent algorithms, which put one agent's rewards into the buffer while they update."""

import numpy as np
import pytest
from pettingzoo.classic import tictactoe_v3
from tianshou.algorithm import DQN, MultiAgentOffPolicyAlgorithm
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv, PettingZooEnv
from tianshou.utils.net.common import Net
from tianshou.utils.torch_utils import policy_within_training_step

from specguard import Field, Spec, ValidationError, guard, stats

SPEC = Spec({"rew": Field("float32[2]", min=-1, max=1)}, extra="allow")


def game():
    return PettingZooEnv(tictactoe_v3.env())


def player():
    policy = DiscreteQLearningPolicy(
        model=Net(state_shape=18, action_shape=9), action_space=game().action_space
    )
    return DQN(policy=policy, optim=AdamOptimizerFactory())


@pytest.mark.parametrize("spec", [SPEC, None])
def test_each_agent_updates_on_its_own_rewards(spec):
    team = MultiAgentOffPolicyAlgorithm(algorithms=[player(), player()], env=game())
    buffer = guard(VectorReplayBuffer(40, 2), spec)
    Collector(team, DummyVectorEnv([game] * 2), buffer).collect(n_step=20, reset_before_collect=True)
    with policy_within_training_step(team.policy):
        team.update(buffer, 0)
    assert stats(buffer).samples > 1 and not stats(buffer).unchecked
    buffer.rew[0, 1] = np.nan
    with pytest.raises(ValidationError, match="non_finite"):
        buffer.sample(0)
