import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.save_util import save_to_pkl

from tests.support.commands import FIXTURES, Checked, inferred, statuses_when_damaged

CARTPOLE = FIXTURES / "cartpole.yaml"
PENDULUM = """
fields:
  obs: float32[3]
  next_obs: float32[3]
  action: {dtype: float32, shape: [1], min: 0, max: 2}
  reward: float64
  done: bool
  infos: {fields: {}, extra: allow}
"""
SMALL = {"learning_starts": 10**6, "seed": 0}


def saved(folder, buffer):
    save_to_pkl(folder / "buffer.pkl", buffer)
    return folder / "buffer.pkl"


def cartpole(envs=2, steps=120, **options):
    return DQN("MlpPolicy", make_vec_env("CartPole-v1", envs), buffer_size=200, **SMALL, **options).learn(
        steps
    )


@pytest.mark.parametrize(("envs", "steps", "rows"), [(1, 120, 120), (2, 120, 120), (2, 328, 200)])
def test_a_real_run_passes_with_roles_before_and_after_it_wraps(tmp_path, envs, steps, rows):
    source = saved(tmp_path, cartpole(envs, steps).replay_buffer)
    assert Checked(tmp_path, CARTPOLE, source).outcome == rows
    fields = inferred(tmp_path, source, "--roles", "--bounds").fields
    assert [str(field) for field in fields.values()] == [
        "float32[4]",
        "float32[4]",
        "int64",
        "float32",
        "bool",
    ]


@pytest.mark.parametrize(("steps", "rows"), [(120, 120), (328, 198)])
def test_shared_observations_raise_no_alarm(tmp_path, steps, rows):
    options = {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    assert (
        Checked(tmp_path, CARTPOLE, saved(tmp_path, cartpole(2, steps, **options).replay_buffer)).outcome
        == rows
    )


def test_a_fault_is_placed_by_row_and_env(tmp_path):
    buffer = cartpole().replay_buffer
    buffer.rewards[11, 1], buffer.actions[70] = np.nan, 9  # row 70 is not filled
    result = Checked(tmp_path, CARTPOLE, saved(tmp_path, buffer))
    assert [(*key, v["first"]) for key, v in result.faults.items()] == [
        ("non_finite", "reward", [{"row": 11, "env": 1}])
    ]


def test_scaled_actions_and_narrowed_rewards_raise_no_alarm(tmp_path):
    env = gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), np.float32(0), np.float32(2))
    buffer = SAC("MlpPolicy", env, buffer_size=50, **SMALL).learn(30).replay_buffer
    assert Checked(tmp_path, PENDULUM, saved(tmp_path, buffer)).outcome == 30
    buffer.actions[3] = 2.5
    assert set(Checked(tmp_path, PENDULUM, saved(tmp_path, buffer)).faults) == {("bounds", "action")}


def test_fields_get_back_the_shapes_that_add_took(tmp_path):
    space = gym.spaces.Dict(cell=gym.spaces.Discrete(4), goal=gym.spaces.Box(0, 1, (1,)))
    buffer = DictReplayBuffer(9, space, gym.spaces.Box(-1, 1, (2, 3), np.float64))
    obs = {"cell": np.array([2]), "goal": np.zeros((1, 1))}
    buffer.add(obs, obs, np.zeros((1, 2, 3)), np.zeros(1), np.zeros(1), [{}])
    group = "{fields: {cell: int64, goal: 'float32[1]'}}"
    spec = f"fields: {{obs: {group}, next_obs: {group}, action: 'float64[2, 3]', reward: int, done: float32}}"
    assert Checked(tmp_path, spec, saved(tmp_path, buffer)).outcome == 1


def test_an_empty_buffer_and_a_saved_model_are_refused(tmp_path):
    buffer = ReplayBuffer(9, gym.spaces.Box(0, 1, (4,)), gym.spaces.Discrete(2))
    assert Checked(tmp_path, CARTPOLE, saved(tmp_path, buffer)).refused("no rows")
    cartpole(steps=4).save(tmp_path / "model.zip")
    assert Checked(tmp_path, CARTPOLE, tmp_path / "model.zip").refused("save_replay_buffer")


def test_damaged_copies_end_with_a_verdict_or_one_line(tmp_path):
    buffer = ReplayBuffer(3, gym.spaces.Box(0, 1, (4,)), gym.spaces.Discrete(2))
    buffer.add(np.zeros(4), np.zeros(4), np.zeros(1), 0, 0, [{}])
    assert 2 in statuses_when_damaged(tmp_path, CARTPOLE.read_text(), saved(tmp_path, buffer), 150)


def test_the_reset_between_two_calls_of_learn_is_no_finding(tmp_path):
    model = stable_baselines3.DQN("MlpPolicy", "CartPole-v1", buffer_size=100, learning_starts=999, seed=0)
    for _ in range(3):
        model.learn(4)
    model.save_replay_buffer(tmp_path / "buffer.pkl")
    assert Checked(tmp_path, FIXTURES / "cartpole.yaml", tmp_path / "buffer.pkl").outcome == 12


def test_a_buffer_that_lacks_an_attribute_is_not_called_damaged(tmp_path):
    buffer = cartpole(1, 8).replay_buffer
    del buffer.optimize_memory_usage
    assert Checked(tmp_path, CARTPOLE, saved(tmp_path, buffer)).outcome == 8
    buffer.action_space = "an object of a fork"
    assert Checked(tmp_path, CARTPOLE, saved(tmp_path, buffer)).refused(
        "layout is one that specguard does not"
    )
    del buffer.next_observations
    assert Checked(tmp_path, CARTPOLE, saved(tmp_path, buffer)).refused("without next_observations")
