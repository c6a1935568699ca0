import json

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

from tests.support.commands import Checked, contents, inferred, statuses_when_damaged

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")
SPEC = """
fields: {observations: "float32[4]", actions: int64, rewards: float32, terminations: bool, truncations: bool}
"""


@pytest.fixture(autouse=True)
def datasets_path(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


@pytest.fixture
def collected(tmp_path):
    env = minari.DataCollector(gym.make("CartPole-v1", max_episode_steps=5), record_infos=True)
    for seed in range(12):
        env.reset(seed=seed)
        for n in range(5):
            env.step(n % 2)
    env.create_dataset("pole-v0")
    return tmp_path / "pole-v0"


def test_a_collected_dataset_passes_by_any_of_its_paths(tmp_path, collected):
    before = contents(collected)
    for source in (collected, collected / "data", collected / "data" / "main_data.hdf5"):
        assert Checked(tmp_path, SPEC, source).outcome == 60
    assert contents(collected) == before
    assert not any(field.optional for field in inferred(tmp_path, collected, "--roles").fields.values())


def test_a_spec_may_ask_for_next_observations(tmp_path, collected):
    spec = SPEC.replace("{", "{next_observations: 'float32[4]', ")
    spec += "roles: {observation: observations, next_observation: next_observations, truncated: truncations}"
    assert Checked(tmp_path, spec, collected).outcome == 60


def test_faults_are_placed_by_episode_and_step_up_to_the_last_observation(tmp_path, collected):
    with h5py.File(collected / "data" / "main_data.hdf5", "a") as file:
        file["episode_2/observations"][5, 0] = file["episode_10/observations"][1, 0] = np.nan
        file["episode_4/observations"].resize(5, axis=0)
    faults = Checked(tmp_path, SPEC, collected).faults
    assert faults.pop(("non_finite", "observations"))["first"] == [
        {"episode": 2, "step": 5},
        {"episode": 10, "step": 1},
    ]
    assert [(*key, v["first"][0]["episode"]) for key, v in faults.items()] == [
        ("batch_axis", "observations", 4)
    ]


@pytest.mark.parametrize("jpeg", [True, False])
def test_pictures_are_decoded_and_tuples_rebuilt(tmp_path, jpeg):
    space = gym.spaces.Tuple([gym.spaces.Box(0, 255, (32, 40, 3), np.uint8), gym.spaces.Text(9)])
    pictures = np.random.default_rng(0).integers(0, 255, (3, 32, 40, 3), np.uint8)
    steps = {
        "actions": [0, 1],
        "rewards": [0.0, 1.0],
        "terminations": [False, True],
        "truncations": [False] * 2,
    }
    episode = EpisodeBuffer(observations=(pictures, ["a", "b", "c"]), **steps)
    minari.create_dataset_from_buffers(
        "seen-v0", [episode], observation_space=space, action_space=gym.spaces.Discrete(2), jpeg_encoding=jpeg
    )
    observation = inferred(tmp_path, tmp_path / "seen-v0", "--bounds").fields["observations"]
    assert list(map(str, observation.items)) == ["uint8[32, 40, 3]", "string"]


def test_missing_episodes_and_other_formats_are_named(tmp_path, collected):
    file = collected / "data" / "metadata.json"
    metadata = json.loads(file.read_text())
    for change, cause in (
        ({"total_episodes": 13}, "claims 13 episodes"),
        ({"data_format": "arrow"}, "'arrow'"),
    ):
        file.write_text(json.dumps({**metadata, **change}))
        assert Checked(tmp_path, SPEC, collected).refused(cause)


def test_damaged_copies_end_with_a_verdict_or_one_line(tmp_path, collected):
    assert 2 in statuses_when_damaged(tmp_path, SPEC, collected, 20)
