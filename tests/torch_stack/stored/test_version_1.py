"""Libraries' buffers as the first release pickled them. Every later release must open them, still guarded."""

import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN
from tensordict import TensorDict
from tianshou.data import Batch

import specguard
from specguard import ValidationError

FOLDER = Path(__file__).parents[2] / "core" / "stored" / "v1"


def loaded(name):
    return pickle.loads((FOLDER / name).read_bytes())


def obs(value, *leading):
    return np.full((*leading, 4), value, "f")


def add_to_sb3(buffer, value):
    buffer.add(obs(value, 1), obs(4, 1), np.array([1]), np.zeros(1, "f"), np.zeros(1, bool), [{}])


def add_to_tianshou(buffer, value):
    buffer.add(Batch(obs=obs(value), act=1, rew=0.5, terminated=False, truncated=False))


def add_to_torchrl(buffer, value):
    buffer.add(TensorDict({"obs": torch.tensor(obs(value))}, []))


def assert_guards(buffer, add, inserts_before):
    add(buffer, 3)
    with pytest.raises(ValidationError, match="bounds"):
        add(buffer, 10)
    counted = specguard.stats(buffer)
    assert (counted.inserts, counted.rejected) == (inserts_before + 1, 1)


@pytest.mark.parametrize(
    ("name", "add", "held"),
    [
        ("sb3_buffer.pkl", add_to_sb3, lambda buffer: buffer.observations[:3, 0, 0]),
        ("tianshou_buffer.pkl", add_to_tianshou, lambda buffer: buffer.obs[:3, 0]),
        ("torchrl_buffer.pkl", add_to_torchrl, lambda buffer: buffer[:]["obs"][:, 0]),
    ],
)
def test_a_guarded_buffer(name, add, held):
    buffer = loaded(name)
    assert_guards(buffer, add, 2)
    assert held(buffer).tolist() == [1, 2, 3]


def test_guarded_classes_that_cloudpickle_saved_by_value(tmp_path):
    classes = loaded("cloudpickled_classes.pkl")
    assert_guards(classes["own"](), lambda buffer, value: buffer.push(obs(value), 1, 0.5), 0)
    buffer = classes["tianshou"](4)
    assert_guards(buffer, add_to_tianshou, 0)
    buffer.save_hdf5(tmp_path / "buffer.h5")
    assert_guards(classes["tianshou"].load_hdf5(tmp_path / "buffer.h5"), add_to_tianshou, 0)


def test_a_model_that_was_saved_with_a_guarded_buffer_class():
    model = DQN.load(FOLDER / "sb3_model.zip", gymnasium.make("CartPole-v1"))
    assert_guards(model.replay_buffer, add_to_sb3, 0)
    model.learn(5)
    assert specguard.stats(model.replay_buffer).inserts > 5
