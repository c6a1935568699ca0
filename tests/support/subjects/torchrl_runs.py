"""Short real TorchRL runs, which the default and the prioritised environment share."""

import gymnasium
import numpy as np
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torchrl import envs
from torchrl.collectors import Collector
from torchrl.modules import EGreedyModule, QValueActor
from torchrl.objectives import DQNLoss, SoftUpdate

import specguard
from specguard import Spec

ROLES = {
    "observation": "observation",
    "next_observation": "next.observation",
    "reward": "next.reward",
    "done": "next.done",
    "terminated": "next.terminated",
    "truncated": "next.truncated",
    "episode_id": "collector.traj_ids",
}


def spec_of(observation, action, roles=True, both=(), **more):
    """The spec of a collector's steps. `both` are further fields that are also under `next`."""
    shared = {
        "observation": observation,
        **dict.fromkeys(("done", "terminated", "truncated"), "bool[1]"),
        **dict(both),
    }
    fields = {**shared, "action": action, "next": {"fields": {**shared, "reward": "float32[1]"}}, **more}
    if roles:
        fields["collector"] = {"fields": {"traj_ids": "int64"}}
    return Spec(fields, roles=ROLES if roles else None)


ONE_HOT = {"dtype": "int64", "shape": [2], "min": 0, "max": 1}
CARTPOLE = spec_of("float32[4]", ONE_HOT, action_value="float32[2]", chosen_action_value="float32[1]")


def cartpole():
    return envs.GymEnv("CartPole-v1", categorical_action_encoding=False)


def seeded(make, count=None):
    torch.manual_seed(0)
    np.random.seed(0)
    env = make() if count is None else envs.SerialEnv(count, make)
    env.set_seed(0)
    return env


def train_dqn(buffer, count=None, flatten=True):
    """The weights after a few updates."""
    env = seeded(cartpole, count)
    actor = QValueActor(torch.nn.Linear(4, 2), in_keys=["observation"], spec=env.action_spec_unbatched)
    policy = TensorDictSequential(actor, EGreedyModule(env.action_spec))
    loss = DQNLoss(actor, action_space="one_hot")
    target, optimizer = SoftUpdate(loss, eps=0.9), torch.optim.SGD(loss.parameters(), 0.01)
    for batch in Collector(env, policy, frames_per_batch=24, total_frames=120, init_random_frames=24):
        buffer.extend(batch.reshape(-1) if flatten else batch)
        sample = buffer.sample(8)
        optimizer.zero_grad()
        loss(sample)["loss"].backward()
        optimizer.step()
        target.step()
        if flatten:
            buffer.update_tensordict_priority(sample)
    return [parameter.detach().clone() for parameter in actor.parameters()]


def assert_same_run(make_buffer, spec, run):
    """`run` gives and stores the same with a guard as without, and the guard finds nothing."""
    bare, guarded = make_buffer(), specguard.guard(make_buffer(), spec)
    torch.testing.assert_close(run(bare), run(guarded), rtol=0, atol=0)
    assert len(bare) == len(guarded) > 0
    for row in range(bare.storage.shape[0] if bare.storage.ndim > 1 else len(bare)):
        assert (bare.storage.get(row) == guarded.storage.get(row)).all()
    stats = specguard.stats(guarded)
    assert stats.inserts > 0 and stats.samples > 0 and stats.rejected == 0


class Positive(gymnasium.Env):
    """Its observations are never 0. A `faulty` one gives a NaN at its third step."""

    observation_space = gymnasium.spaces.Box(1, 2, (3,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, faulty=False):
        self.faulty, self.steps = faulty, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        return self.np_random.uniform(1, 2, 3).astype(np.float32)

    def step(self, action):
        self.steps += 1
        return self.observe(), np.nan if self.faulty and self.steps == 3 else 1.0, self.steps == 5, False, {}


POSITIVE = spec_of({"dtype": "float32", "shape": [3], "min": 1, "max": 2}, "float32[1]")


def positive(faulty=False):
    return envs.GymWrapper(Positive(faulty))


def linear_policy():
    return TensorDictModule(torch.nn.Linear(3, 1), ["observation"], ["action"])
