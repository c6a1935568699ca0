"""Found buffers and `--envs`, beside the real libraries."""

import io
import pickle

import cloudpickle
import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN
from stable_baselines3.common import buffers

import specguard
from tests.support.sessions import RUN, completed, counts, finding, guarding


def test_the_frameworks_own_classes_are_not_touched():
    classes = [torch.UntypedStorage, torch.storage.TypedStorage, torch.nn.Module, torch.nn.LSTM]
    before = [dict(vars(cls)) for cls in classes]
    with finding():
        assert [dict(vars(cls)) for cls in classes] == before
        assert not hasattr(buffers.ReplayBuffer.add, "__specguard_original__")


def test_a_library_buffer_inside_a_hand_written_one_keeps_its_guard():
    class ReplayMemory:
        def __init__(self):
            space = gymnasium.spaces.Box(-1, 1, (3,))
            self.inner = buffers.ReplayBuffer(9, space, gymnasium.spaces.Discrete(2), "cpu")

        def add(self, obs, reward):
            self.inner.add(obs, obs + 0, np.zeros(1, int), reward, np.zeros(1, bool), [{}])

    with finding() as rows, pytest.raises(specguard.ValidationError):
        ReplayMemory().add(np.zeros((1, 3), np.float32), np.full(1, np.nan))
    assert counts(rows) == [("ReplayBuffer", 0, 0)]


def test_a_found_class_is_saved_by_value_without_specguard():
    with finding():

        class ReplayBuffer(list):
            def add(self, step):
                self += [step]

        buffer = ReplayBuffer()
        buffer.add(1.0)
        saved = cloudpickle.dumps(buffer)

    class WithoutSpecguard(pickle.Unpickler):
        def find_class(self, module, name):
            assert "specguard" not in module
            return super().find_class(module, name)

    loaded = WithoutSpecguard(io.BytesIO(saved)).load()
    loaded.add(2.0)
    assert loaded == [1.0, 2.0]


def test_an_insert_under_torch_compile_runs_in_one_graph():
    class RolloutStorage:
        def __init__(self):
            self.obs = torch.zeros(4, 3)

        def insert(self, obs):
            self.obs[0] = obs

    with finding() as rows:
        storage = RolloutStorage()
        torch.compile(lambda obs: storage.insert(obs * 2), backend="eager", fullgraph=True)(torch.ones(3))
        assert storage.obs[0].tolist() == [2, 2, 2]
        storage.insert(torch.ones(3))
    assert counts(rows) == [("RolloutStorage", 1, 0)]


def play(env, steps=30):
    env.action_space.seed(0)
    seen = [env.reset(seed=0)[0]]
    for _ in range(steps):
        obs, _, terminated, *_ = env.step(env.action_space.sample())
        seen.append(env.reset()[0] if terminated is True else obs)
    return np.array(seen)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.make("CartPole-v1"),
        lambda: gymnasium.wrappers.NormalizeObservation(gymnasium.make("Pendulum-v1")),
        lambda: gymnasium.make_vec("CartPole-v1", 2, "sync"),
        lambda: gymnasium.wrappers.vector.RecordEpisodeStatistics(gymnasium.make_vec("CartPole-v1", 2)),
    ],
)
def test_an_env_is_checked_once_at_its_outermost_wrapper(make):
    with guarding(envs=True) as rows:
        seen = play(env := make())
    assert np.array_equal(seen, play(make()))
    assert [(name, inserts) for name, inserts, _ in counts(rows)] == [(type(env).__name__, 30)]


def test_envs_are_left_alone_unless_asked_for_and_then_beside_the_buffers():
    for envs, names in ((False, ["ReplayBuffer"]), (True, ["Monitor", "ReplayBuffer"])):
        with finding(envs=envs) as rows:
            DQN("MlpPolicy", "CartPole-v1", buffer_size=50, device="cpu").learn(8)
        assert [name for name, *_ in counts(rows)] == names


def test_the_command_guards_a_script_with_no_buffer_and_writes_its_spec(tmp_path):
    (tmp_path / "play.py").write_text(
        "import gymnasium, numpy\nenv = gymnasium.make('Pendulum-v1')\nenv.reset()\n"
        "env.step(numpy.zeros(1))\nenv.step(numpy.full(1, numpy.nan))"
    )
    done = completed(*RUN, "--envs", "--write-spec", "env.yaml", "play.py", cwd=tmp_path)
    assert done.returncode == 1 and "1 rejected (non_finite 1)" in done.stderr
    assert specguard.load(tmp_path / "env.yaml").fields["obs"].shape == (3,)


def test_a_class_whose_decorators_read_the_stack_is_built_and_found(tmp_path):
    (tmp_path / "train.py").write_text(
        "from overrides import override\n"
        "class Base:\n    def add(self, step): pass\n"
        "class ReplayBuffer(Base):\n    @override\n    def add(self, step): pass\n"
        "ReplayBuffer().add(1.0)"
    )
    done = completed(*RUN, "train.py", cwd=tmp_path)
    assert done.returncode == 0 and "ReplayBuffer (train.py:7): 1 insert" in done.stderr
