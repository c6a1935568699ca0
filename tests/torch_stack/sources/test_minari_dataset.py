import json
import os
import shutil

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from minari.data_collector import EpisodeBuffer

import specguard
from specguard.sources import Request, open_source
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
        ({"data_format": "lance"}, "'lance'"),
    ):
        file.write_text(json.dumps({**metadata, **change}))
        assert Checked(tmp_path, SPEC, collected).refused(cause)


def test_damaged_copies_end_with_a_verdict_or_one_line(tmp_path, collected):
    assert 2 in statuses_when_damaged(tmp_path, SPEC, collected, 20)


FORMATS = pytest.mark.parametrize("kind", ["hdf5", "arrow", "parquet"])


def written(folder, kind, observations, space, actions=None, action_space=None, **keys):
    """A dataset with an episode for each of the `observations`, all of three steps."""
    steps = {"rewards": [0.0, 1.0, 0.5], "terminations": [False, False, True], "truncations": [False] * 3}
    episodes = [
        EpisodeBuffer(observations=x, actions=actions or [1, 2, 1], **steps, **keys) for x in observations
    ]
    action_space = action_space or gym.spaces.Discrete(2, start=1)
    minari.create_dataset_from_buffers(
        "made-v0", episodes, observation_space=space, action_space=action_space, data_format=kind
    )
    return folder / "made-v0"


@pytest.fixture
def boxes():
    return np.random.default_rng(0).random((12, 4, 4), np.float32), gym.spaces.Box(-1, 1, (4,))


@FORMATS
def test_each_format_is_read_without_its_padding_and_with_its_last_observation(tmp_path, kind, boxes):
    boxes[0][10, 3, 0] = np.nan
    dataset = written(tmp_path, kind, *boxes)
    result = Checked(tmp_path, SPEC.replace("int64", "{dtype: int64, min: 1}"), dataset)
    assert result.rows == 36
    assert {key: fault["first"] for key, fault in result.faults.items()} == {
        ("non_finite", "observations"): [{"episode": 10, "step": 3}]
    }


@FORMATS
def test_the_declared_spaces_are_the_schema(tmp_path, kind):
    spaces, chance = gym.spaces, np.random.default_rng(0)
    space = spaces.Dict(
        seen=spaces.Tuple([spaces.Box(0, 255, (32, 40, 3), np.uint8), spaces.Text(9)]),
        grid=spaces.MultiDiscrete([[2, 3], [4, 5]]),
        keys=spaces.MultiBinary(3),
        pose=spaces.Box(-np.inf, 4.8, (2, 2)),
    )
    observation = {
        "seen": (chance.integers(0, 255, (4, 32, 40, 3), np.uint8), ["a", "b", "cc", "d"]),
        "grid": np.ones((4, 2, 2), np.int64),
        "keys": np.ones((4, 3), np.int8),
        "pose": chance.random((4, 2, 2), np.float32),
    }
    dataset = written(tmp_path, kind, [observation] * 2, space, ["x", "y", "z"], spaces.Text(3))
    with open_source(str(dataset), Request()) as source:
        schema = source.dataset.schema
    assert schema.fields["observations"] == specguard.as_spec(space).root
    result = Checked(tmp_path, schema, dataset)
    assert (result.status, result.rows, result.skipped) == (0, 6, {})


@FORMATS
def test_infos_keep_their_shapes(tmp_path, kind, boxes):
    infos = {"contacts": np.ones((4, 2, 3)), "cost": np.array([0, 0, 0, np.nan])}
    spec = SPEC.replace("{", "{infos: {fields: {contacts: 'float64[2, 3]', cost: float64}}, ")
    result = Checked(tmp_path, spec, written(tmp_path, kind, *boxes, infos=infos))
    assert list(result.faults) == [("non_finite", "infos.cost")]


def test_a_message_about_hdf5_shows_the_sizes_of_one_episode(tmp_path, collected):
    fault = Checked(tmp_path, SPEC.replace("[4]", "[3]"), collected).faults["shape", "observations"]
    assert fault["actual"] == "float32[5, 4]"


@pytest.mark.parametrize("kind", ["arrow", "parquet"])
def test_a_damaged_or_missing_episode_is_named(tmp_path, kind, boxes):
    dataset = written(tmp_path, kind, boxes[0][:3], boxes[1])
    assert 2 in statuses_when_damaged(tmp_path, SPEC, dataset, 40)
    os.truncate(dataset / f"data/1/part-0.{kind}", 100)
    assert Checked(tmp_path, SPEC, dataset).refused("episode 1 is damaged or cut short")
    shutil.rmtree(dataset / "data/1")
    assert Checked(tmp_path, SPEC, dataset).refused("claims 3 episodes")
