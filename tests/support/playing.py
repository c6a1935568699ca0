"""Playing a Gymnasium env, and the specs to play it against."""

import pytest

import specguard
from specguard import Spec, ValidationError
from specguard.testing.planted_faults import VECTOR

ROLES = {"observation": "obs", "next_observation": "next_obs", "reward": "reward", "done": "done"}


def spec(obs=VECTOR, action="int64", reward="float32", **more):
    return Spec(
        {"obs": obs, "next_obs": obs, "action": action, "reward": reward, "done": "bool", **more}, roles=ROLES
    )


def box(field=VECTOR):
    return specguard.export(Spec(field), to="gymnasium")


def faults(call, *args):
    with pytest.raises(ValidationError) as caught:
        call(*args)
    return [(fault.code, ".".join(map(str, fault.path))) for fault in caught.value.report.violations]


def played(env, steps=30):
    env.action_space.seed(0)
    results = [env.reset(seed=0)[0]]
    for _ in range(steps):
        results.append(env.step(env.action_space.sample())[:4])
        if not hasattr(env.unwrapped, "num_envs") and any(results[-1][2:]):
            results.append(env.reset()[0])
    return results
