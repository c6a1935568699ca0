"""rsl_rl's rollout storage and replay buffer."""

import numpy as np
import torch
from rsl_rl import storage
from tensordict import TensorDict

from specguard import Field, Spec
from specguard.arrays import containers
from tests.support.conformance import Subject


def as_tensors(record):
    """Arrays that torch cannot take, such as big-endian ones, stay as they are."""
    return containers.map_leaves(
        record, lambda _, x: torch.from_numpy(x) if isinstance(x, np.ndarray) and x.dtype.isnative else x
    )


def transition(cls, record):
    step = cls.Transition()
    for name, value in as_tensors(record).items():
        is_group = isinstance(value, dict) and all(map(torch.is_tensor, value.values()))
        setattr(step, name, TensorDict(value, []) if is_group else value)
    return step


def add(buffer, step):
    return (getattr(buffer, "add_transition", None) or buffer.add_transitions)(step)


class Rollout(Subject):
    leading = (2,)
    path = ("observations", "policy")
    can = frozenset({"pickle", "declares", "sample", "contents", "rows", "torch"})
    kind = "rl"

    def cls(self):
        return storage.RolloutStorage

    def build(self, cls, obs):
        example = TensorDict(policy=torch.from_numpy(self.obs(obs)), batch_size=[2])
        return cls(self.kind, 2, 12, example, [1])

    def spec(self, obs):
        return Spec({"observations": Field(fields={"policy": obs}), "actions": "float32[1]", "dones": "bool"})

    def record(self, obs):
        column = np.ones((2, 1), np.float32)
        return {
            "observations": {"policy": obs},
            **dict.fromkeys(
                ("actions", "privileged_actions", "values", "action_mean", "action_sigma"), column
            ),
            **dict.fromkeys(("rewards", "actions_log_prob"), column[:, 0]),
            "distribution_params": (column, column),
            "dones": np.zeros(2, bool),
        }

    def insert(self, buffer, record):
        add(buffer, transition(self.cls(), record))

    def held(self, buffer):
        return buffer.observations["policy"][: buffer.step].flatten(0, 1).detach().numpy()

    def sample(self, buffer):
        buffer.step = buffer.num_transitions_per_env  # or it would warn of a short rollout
        return list(buffer.mini_batch_generator(2, 1) if self.kind == "rl" else buffer.generator())


class Distillation(Rollout):
    kind = "distillation"


class Replay(Rollout):
    can = frozenset({"pickle", "sample", "contents", "rows"})

    def cls(self):
        return storage.ReplayBuffer

    def build(self, cls, obs):
        return cls(2, 40)

    def spec(self, obs):
        flags, later = dict.fromkeys(("dones", "terminated"), "bool"), Field(fields={"policy": "float32[1]"})
        own = {"observations": Field(fields={"policy": obs}), "next_observations": later}
        return Spec({**own, "actions": "float32[1]", "rewards": "float32", **flags})

    def record(self, obs):
        return {
            "observations": {"policy": obs},
            "next_observations": {"policy": np.ones((2, 1), np.float32)},
            "actions": np.ones((2, 1), np.float32),
            "rewards": np.ones(2, np.float32),
            **dict.fromkeys(("dones", "terminated"), np.zeros(2, bool)),
        }

    def held(self, buffer):
        return buffer.observations["policy"][: buffer.num_steps].flatten(0, 1).numpy() if buffer.size else []

    def sample(self, buffer):
        return buffer.sample(4, length=2)
