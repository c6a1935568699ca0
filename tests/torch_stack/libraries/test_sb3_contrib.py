"""The rollout buffers of sb3-contrib."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common import envs

import specguard
from specguard import Spec, ValidationError, testing
from tests.support.subjects.gym_envs import Noise

POSITIVE = spaces.Box(1, 2, (3,))
SHORT = {"n_steps": 24, "batch_size": 12, "n_epochs": 1, "seed": 0, "device": "cpu"}


def recurrent(observations=POSITIVE, actions=None):
    policy = "MultiInputLstmPolicy" if isinstance(observations, spaces.Dict) else "MlpLstmPolicy"
    return RecurrentPPO(policy, Noise(observations, actions), policy_kwargs={"lstm_hidden_size": 4}, **SHORT)


MODELS = {
    "masked": lambda: MaskablePPO("MlpPolicy", envs.InvalidActionEnvDiscrete(6, 2), **SHORT),
    "masked, binary": lambda: MaskablePPO("MlpPolicy", envs.InvalidActionEnvMultiBinary(4, 1), **SHORT),
    "recurrent": recurrent,
    "recurrent, dict": lambda: recurrent(spaces.Dict(a=POSITIVE, b=spaces.Discrete(3)), POSITIVE),
}


@pytest.mark.parametrize("given", [False, True], ids=["no spec", "spec"])
@pytest.mark.parametrize("name", MODELS)
def test_training_raises_no_alarm(name, given):
    model = MODELS[name]()
    obs, action = specguard.as_spec(model.observation_space), specguard.as_spec(model.action_space)
    spec = Spec({"obs": obs, "action": action, "reward": "float32"})
    counts = specguard.stats(specguard.guard(model, spec if given else None).learn(48))
    assert (counts.inserts, counts.samples, counts.unchecked) == (48, 4, 0)
    testing.assert_buffer_conforms(model, spec)


def test_only_masked_rows_may_be_zero():
    spec = Spec({"obs": specguard.as_spec(POSITIVE), "action": "int64", "reward": "float32"})
    buffer = specguard.guard(recurrent(), spec).learn(24).rollout_buffer
    batch = next(buffer.get())
    assert (batch.observations[batch.mask == 0] == 0).all() and not batch.mask.all()
    buffer.observations[5] = 0
    with pytest.raises(ValidationError, match="bounds"):
        next(buffer.get())


def test_nan_in_a_recurrent_state_is_not_stored():
    model = specguard.guard(recurrent())
    states = model._last_lstm_states
    states.vf[1].fill_(np.nan)
    step = np.ones((1, 3), "f"), np.zeros(1, int), np.ones(1, "f"), np.zeros(1, bool), *torch.zeros(2, 1)
    with pytest.raises(ValidationError, match=r"(?s)non_finite.*lstm_states\.vf"):
        model.rollout_buffer.add(*step, lstm_states=states)
    assert model.rollout_buffer.size() == 0
