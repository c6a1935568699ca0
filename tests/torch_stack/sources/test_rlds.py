"""Both fixtures were written by tensorflow-datasets 4.9.10, and are edited here record by record."""

import io
import json
import os
import shutil
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

import specguard
from specguard.sources import Request, open_source, tfrecord
from tests.support.commands import FIXTURES, Checked, inferred, statuses_when_damaged
from tests.support.episodes import episodes_read, findings

FIRST, SECOND = "arm-train.tfrecord-00000", "arm-train.tfrecord-00001"
KINDS = "kinds-train.tfrecord-00000-of-00001"
ANY = "{fields: {reward: float32}, extra: allow}"


@pytest.fixture
def arm(tmp_path):
    return shutil.copytree(FIXTURES / "rlds", tmp_path / "arm") / "1.0.0"


@pytest.fixture
def kinds(tmp_path):
    return shutil.copytree(FIXTURES / "rlds_kinds", tmp_path / "kinds")


def records_of(shard):
    with shard.open("rb") as file:
        return list(tfrecord.records(file))


def write(shard, records):
    parts = (part for record in records for part in (struct.pack("<Q", len(record)), record))
    shard.write_bytes(b"".join(part + struct.pack("<I", tfrecord._checksum(part)) for part in parts))


def change(shard, position, key, edit):
    records = records_of(shard)
    example = tfrecord.message_type("Example").FromString(records[position])
    edit(next(entry.value for entry in example.features.feature if entry.key == f"steps/{key}".encode()))
    records[position] = example.SerializeToString()
    write(shard, records)


def floats(edit):
    def apply(feature):
        feature.floats.value[0] = edit(np.frombuffer(feature.floats.value[0], "<f4")).astype("<f4").tobytes()

    return apply


def first_string(data):
    return lambda feature: feature.texts.value.__setitem__(0, data)


def edit_json(file, edit):
    edit(document := json.loads(file.read_text()))
    file.write_text(json.dumps(document))


def png(height, width):
    Image.new("RGB", (width, height)).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def test_a_sound_dataset_passes_from_its_folder_and_from_above(arm):
    shutil.copytree(arm, arm.with_name("0.9.0")).joinpath(FIRST).unlink()
    np.savez(arm / "statistics.npz", mean=np.zeros(2))
    for source in (arm, arm.parent, arm.parent.parent):
        report = specguard.audit(source)
        assert (report.ok, report.rows, report.warnings) == (True, 20, ())
    assert [number for number, _ in episodes_read(arm)] == [0, 1, 2]


def test_the_spec_comes_from_features_json(tmp_path, kinds):
    fields = inferred(tmp_path, kinds).fields
    assert [str(fields[name]) for name in ("action", "points", "huge")] == [
        "float64[2, 3]",
        "float32[?, 2]",
        "uint64",
    ]
    assert str(fields["observation"].fields["camera"]) == "uint8[16, 24, 3]"
    assert "words" in Checked(tmp_path, specguard.Spec(fields), kinds).skipped


def test_each_kind_of_feature_has_the_values_that_were_written(kinds):
    assert episodes_read(kinds) == [("train/0", 3), ("val/0", 2)]
    with open_source(str(kinds), Request(frames=2)) as source:
        (block,) = source.dataset.read(0)
    last = {name: column.read((slice(2, 3),))[0] for (name,), column in block.columns.items()}
    written = {
        "action": np.arange(6.0).reshape(2, 3) + 2,
        "zipped": [2] * 5,
        "raw": [-2, 2],
        "bytes": [2, 255],
    }
    written |= {"points": np.ones((3, 2)), "huge": 2**64 - 3, "label": 2, "is_last": True}
    np.testing.assert_equal(last, written)
    (camera,) = (frames for frames in block.frames if frames.path == ("observation", "camera"))
    assert (camera.steps, camera.pixels.shape, camera.pixels[1].mean()) == ([0, 2], (2, 16, 24, 3), 80)
    assert not block.findings


def test_a_nan_is_placed(arm):
    change(arm / FIRST, 1, "action", floats(lambda x: np.where(np.arange(len(x)) == 5, np.nan, x)))
    (fault,) = specguard.audit(arm).to_dict()["violations"]
    assert (fault["path"], fault["first"], fault["index"]) == (
        ["action"],
        [{"episode": 1, "step": 2}],
        [2, 1],
    )


def test_a_nan_is_placed_among_steps_of_varying_size(kinds):
    change(kinds / KINDS, 0, "points", first_string(zlib.compress(np.full(2, np.nan, "f4").tobytes())))
    (fault,) = specguard.audit(kinds).to_dict()["violations"]
    assert fault["first"] == [{"episode": "train/0", "step": 0}]


@pytest.mark.parametrize(
    ("key", "edit", "code"),
    [
        ("action", floats(lambda x: x[:-2]), "batch_axis"),
        ("action", floats(lambda x: np.tile(x, 2)), "shape"),
        ("is_first", lambda feature: feature.ints.value.__setitem__(0, 2), "dtype"),
        ("observation/image", lambda feature: feature.texts.value.pop(), "batch_axis"),
        ("observation/image", first_string(png(4, 8)), "shape"),
        ("observation/image", first_string(png(8, 8)[:45]), "structure"),
        ("observation/image", first_string(b""), "structure"),
    ],
)
def test_a_feature_that_does_not_fit_the_schema_is_a_fault_of_its_episode(arm, key, edit, code):
    change(arm / FIRST, 0, key, edit)
    assert findings(arm) == {(code, key.replace("/", ".")): [0]}


def test_with_no_frames_no_image_is_decoded_and_pillow_is_not_needed(arm, monkeypatch):
    change(arm / FIRST, 0, "observation/image", first_string(b""))
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert findings(arm, frames=0) == {}


def test_images_are_held_to_the_users_spec(tmp_path, arm):
    spec = specguard.dumps(inferred(tmp_path, arm)).replace("[8, 8, 3]", "[64, 64, 3]")
    assert list(Checked(tmp_path, spec, arm).faults) == [("shape", "observation.image")]


@pytest.mark.parametrize(
    ("harm", "code", "episodes"),
    [
        (lambda shard: shard.unlink(), "missing_field", [0, 1]),
        (lambda shard: os.truncate(shard, 0), "structure", [0, 1]),
        (lambda shard: os.truncate(shard, 5000), "structure", [1]),
        (lambda shard: shard.write_bytes(b"\xff" * 100), "structure", [0, 1]),
        (lambda shard: shard.write_bytes(shard.read_bytes().replace(b"PNG", b"GNP", 1)), "structure", [0]),
        (lambda shard: write(shard, [b"no protobuf", records_of(shard)[1]]), "structure", [0]),
    ],
)
def test_a_bad_shard_is_a_fault_and_the_rest_is_read(arm, harm, code, episodes):
    harm(arm / FIRST)
    assert findings(arm) == {(code, ""): episodes}
    assert [number for number, _ in episodes_read(arm)] == [n for n in range(3) if n not in episodes]


def test_a_count_that_disagrees_with_the_metadata_is_a_warning(arm):
    write(arm / FIRST, records_of(arm / FIRST)[:1])
    (warning,) = specguard.audit(arm).to_dict()["warnings"]
    assert (warning["code"], warning["rule"], warning["actual"]) == ("trajectory", "timestamps", "1")


def test_a_step_is_not_unpacked_beyond_its_shape(kinds):
    change(kinds / KINDS, 0, "zipped", first_string(zlib.compress(bytes(1 << 24))))
    assert findings(kinds) == {("structure", ""): ["train/0"]}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"filepathTemplate": "../{SHARD_INDEX}"}, "no file in the dataset's folder"),
        ({"filepathTemplate": "/{SHARD_INDEX}"}, "no file in the dataset's folder"),
        (
            {"filepathTemplate": "{DATASET.__class__}{SHARD_INDEX:>9999999999}"},
            "no file in the dataset's folder",
        ),
        ({"filepathTemplate": FIRST}, "the same file"),
        ({"name": "other"}, "none of the shards"),
        ({"shardLengths": ["1"] * 100_001}, "at most 100,000"),
        ({"shardLengths": ["many\x1b"]}, "not as TFDS writes it"),
        ({"shardLengths": []}, "names no shards"),
    ],
)
def test_false_metadata_is_refused(tmp_path, arm, keys, cause):
    edit_json(arm / "dataset_info.json", lambda info: info["splits"][0].update(keys))
    assert Checked(tmp_path, ANY, arm).refused(cause)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 100_000, "nested too deeply"),
        ("{", "not valid JSON"),
        ("3", "not as TFDS writes it"),
        ('{"featuresDict": {"features": {"label": {"classLabel": {}}}}}', "not RLDS"),
    ],
    ids=lambda value: value[:20],
)
def test_a_false_features_json_is_refused(tmp_path, arm, text, cause):
    (arm / "features.json").write_text(text)
    assert Checked(tmp_path, ANY, arm).refused(cause)


def test_the_features_json_of_older_versions_is_read(tmp_path, arm):
    def feature(kind, content):
        return {"type": f"tensorflow_datasets.core.features.{kind}", "content": content}

    action = feature("tensor_feature.Tensor", {"shape": [2], "dtype": "float32", "encoding": "none"})
    step = feature("features_dict.FeaturesDict", {"action": action})
    steps = feature("dataset_feature.Dataset", {"feature": step, "length": None})
    (arm / "features.json").write_text(json.dumps(feature("features_dict.FeaturesDict", {"steps": steps})))
    assert Checked(tmp_path, "fields: {action: 'float32[2]'}", arm).outcome == 20


def test_a_folder_of_several_datasets_is_refused(tmp_path, arm):
    shutil.copytree(arm.parent, tmp_path / "leg")
    assert Checked(tmp_path, ANY, tmp_path).refused("several TFDS datasets")


@pytest.mark.parametrize("module", ["google.protobuf.message_factory", "PIL.Image"])
def test_a_missing_extra_is_named(tmp_path, arm, monkeypatch, module):
    tfrecord.message_type.cache_clear()
    monkeypatch.setitem(sys.modules, module, None)
    assert Checked(tmp_path, ANY, arm).refused('pip install ".[rlds]"')


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("name", ["arm", "kinds"])
def test_damage_ends_with_a_verdict_or_one_line(tmp_path, monkeypatch, request, name, has_checksums):
    source = request.getfixturevalue(name)
    if not has_checksums:
        monkeypatch.setitem(sys.modules, "google_crc32c", None)
    assert {1, 2} <= statuses_when_damaged(tmp_path, inferred(tmp_path, source), source, 100)
