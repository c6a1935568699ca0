import hashlib
import io
import json
import os
import shutil
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import specguard
from specguard.sources import Request, open_source
from specguard.sources.arrow import files
from tests.support.commands import FIXTURES, Checked, command, contents, inferred, statuses_when_damaged
from tests.support.lerobot import TOP, WRIST, Copy, edit_lines, edit_rows, write_video

STATE = "observation.state"


@pytest.fixture(params=["v21", "v30"])
def copy(request, tmp_path):
    return Copy(request.param, tmp_path / "set")


@pytest.fixture
def v2(tmp_path):
    return Copy("v21", tmp_path / "set")


@pytest.fixture
def v3(tmp_path):
    return Copy("v30", tmp_path / "set")


def schema_of(path):
    with open_source(str(path), Request()) as source:
        return source.dataset.schema


def checked(copy, *options):
    return Checked(copy.path.parent, schema_of(FIXTURES / "lerobot_v30"), copy.path, *options)


def faults(copy):
    """Each fault's code and field, with its episodes."""
    return {key: fault.get("episodes", []) for key, fault in checked(copy).faults.items()}


def warnings(copy):
    found = (w for w in checked(copy).warnings if "metadata" in w["hint"])
    return {".".join(warning["path"]): warning["first"] for warning in found}


def frames_of(path, count):
    with open_source(str(path), Request(frames=count)) as source:
        return {(f.path[-1], f.episode): f for chunk in source.chunks for f in chunk.frames}


def png(size, dtype=np.uint8):
    file = io.BytesIO()
    Image.fromarray(np.full(size, 9, dtype)).save(file, "PNG")
    return {"bytes": file.getvalue(), "path": None}


def test_a_sound_dataset_passes_and_is_left_as_it_was(copy, tmp_path):
    before = contents(copy.path)
    assert checked(copy).outcome == 32
    assert command("audit", copy.path).status == 0
    assert command("infer", copy.path).err == ""
    assert inferred(tmp_path, copy.path) == schema_of(copy.path)
    assert contents(copy.path) == before


def test_the_metadata_is_passed_on(copy):
    with open_source(str(copy.path), Request()) as source:
        dataset = source.dataset
    observation = dataset.schema.fields["observation"].fields
    assert (str(observation["state"]), str(observation["images"].fields["top"])) == (
        "float32[3]",
        "uint8[64, 64, 3]",
    )
    assert dataset.names == {
        ("observation", "state"): ["shoulder", "elbow", "wrist"],
        ("action",): ["dx", "dy"],
    }
    assert (dataset.fps, sum(dataset.sizes)) == (20, 32)
    actions = np.array(pq.read_table(copy.path / "data")["action"].to_pylist())
    for key in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(dataset.statistics["action",][key], getattr(actions, key)(0), rtol=1e-4)


@pytest.mark.parametrize("names", [{"motors": ["a", "b"]}, [["a", "b"]], {"b": 1, "a": 0}])
def test_names_come_in_several_forms(v3, names):
    v3.edit_info(lambda info: info["features"]["action"].update(names=names))
    with open_source(str(v3.path), Request()) as source:
        assert source.dataset.names["action",] == ["a", "b"]


def test_one_episodes_nan_shows_in_the_combined_statistics(v2):
    edit_lines(
        v2.path / "meta/episodes_stats.jsonl", lambda x: x[1]["stats"]["action"].update(mean=[0, np.nan])
    )
    with open_source(str(v2.path), Request()) as source:
        assert np.isnan(source.dataset.statistics["action",]["std"]).tolist() == [False, True]


def test_unreadable_statistics_warn_and_the_rows_are_still_read(v3):
    (v3.path / "meta/stats.json").write_text("{")
    result = checked(v3)
    assert (result.rows, [warning["path"] for warning in result.warnings]) == (32, [["stats"]])


def test_a_spec_need_not_declare_what_lerobot_adds_or_the_cameras(copy, tmp_path):
    spec = "fields: {observation.state: 'float32[3]', action: 'float32[2]', next.reward: 'float32[1]', next.done: bool}"
    assert Checked(tmp_path, spec, copy.path).outcome == 32
    wrong = spec.replace("{", f"{{{TOP}: 'uint8[3, 48, 64]', {WRIST}: 'uint8[3, 8, 8]', ")
    assert list(Checked(tmp_path, wrong, copy.path).faults) == [("shape", TOP)]


@pytest.mark.parametrize("rows_to_a_batch", [4, 1000])
@pytest.mark.parametrize(
    ("value", "code"),
    [
        ([0, np.nan, 0], "non_finite"),
        (None, "missing_field"),
        ([0, None, 0], "missing_field"),
        ([0, 0], "shape"),
    ],
)
def test_a_bad_cell_is_placed(copy, value, code, rows_to_a_batch, monkeypatch):
    monkeypatch.setattr(files, "_BATCH_ROWS", rows_to_a_batch)
    copy.set_cell(1, 4, STATE, value)
    result = checked(copy)
    assert {key: v["first"] for key, v in result.faults.items()} == {
        (code, STATE): [{"episode": 1, "step": 4}]
    }
    assert (result.rows, warnings(copy)) == (32, {})


@pytest.mark.parametrize(
    ("content", "code", "words"),
    [
        (None, "missing_field", "nothing"),
        (lambda data: data[:-20], "structure", "no footer"),
        (lambda data: b"", "structure", "empty"),
        (lambda data: data[:4] + bytes(200) + data[204:], "structure", "episode_000001"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "structure", "git lfs pull"),
    ],
)
def test_a_lost_data_file_fails_its_episodes_and_the_rest_is_read(v2, content, code, words):
    file = v2.data(1)
    file.write_bytes(content(file.read_bytes())) if content else file.unlink()
    result = checked(v2)
    assert (result.status, result.rows, faults(v2)) == (1, 19, {(code, "data"): [1]})
    assert words in result.faults[code, "data"]["actual"]


def test_each_episode_of_a_lost_v3_file_is_named(v3):
    table = pq.read_table(v3.data(0))
    pq.write_table(table.slice(0, 10), v3.data(0))
    assert faults(v3) == {("missing_field", "data"): [1, 2]}
    v3.edit_episodes(lambda rows: [row.update({"data/file_index": 1}) for row in rows[1:]])
    assert faults(v3) == {("missing_field", "data"): [1, 2]}
    pq.write_table(table.slice(10), v3.data(0).with_name("file-001.parquet"))
    assert checked(v3).outcome == 32


def test_lengths_totals_and_indices_that_disagree_warn(copy):
    copy.edit_episodes(lambda rows: rows[1].update(length=12))
    copy.edit_info(lambda info: info.update(total_episodes=4))
    copy.set_cell(2, 8, "index", 99)
    copy.set_cell(0, 3, "task_index", 1)
    assert checked(copy).status == 0
    assert warnings(copy) == {
        "total_episodes": [],
        "total_frames": [],
        "length": [{"episode": 1}],
        "index": [{"episode": 2, "step": 8}],
        "task_index": [{"episode": 0, "step": 3}],
        **({"dataset_to_index": [{"episode": 1}]} if copy.is_v3 else {}),
    }


def test_an_index_range_that_is_shifted_warns(v3):
    v3.edit_episodes(lambda rows: rows[2].update(dataset_from_index=24, dataset_to_index=33))
    assert warnings(v3) == {"dataset_from_index": [{"episode": 2}], "index": [{"episode": 2, "step": 0}]}


def test_rows_of_another_episode_warn(v2):
    v2.set_cell(1, 12, "episode_index", 2)
    assert warnings(v2) == {"episode_index": [{"episode": 1, "step": 12}]}


def test_files_that_are_not_listed_warn_and_fail_if_they_are_most(v2):
    v2.edit_episodes(list.pop)
    assert ("data" in warnings(v2), faults(v2)) == (True, {})
    v2.edit_episodes(list.pop)
    assert faults(v2) == {("trajectory", "data"): []}


@pytest.mark.parametrize("rows_to_a_batch", [4, 1000])
def test_frames_are_spread_over_each_episode(copy, rows_to_a_batch, monkeypatch):
    monkeypatch.setattr(files, "_BATCH_ROWS", rows_to_a_batch)
    frames = frames_of(copy.path, 3)
    assert len(frames) == 6
    assert (frames["top", 1].steps, frames["top", 1].pixels.shape) == ([0, 6, 12], (3, 64, 64, 3))
    stored = pq.read_table(copy.path / "data")[WRIST][16].as_py()["bytes"]
    assert (frames["wrist", 1].pixels[1] == np.asarray(Image.open(io.BytesIO(stored)))).all()
    assert frames_of(copy.path, 0) == {}


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg4"])
@pytest.mark.parametrize("options", [{}, {"movflags": "faststart"}])
def test_each_decoded_frame_is_that_of_its_step(v3, codec, options):
    write_video(v3.video(0), range(32), codec=codec, **options)
    frames = frames_of(v3.path, 100)
    brightness = np.concatenate([frames["top", episode].pixels.mean((1, 2, 3)) for episode in range(3)])
    np.testing.assert_allclose(brightness, 20 + 6 * np.arange(32), atol=2.9)
    assert faults(v3) == {}


def test_a_fragmented_video_is_counted_by_its_packets(v2):
    write_video(v2.video(1), range(13), movflags="frag_keyframe+empty_moov")
    assert checked(v2).outcome == 32


def test_a_missing_video_fails_its_episodes(copy):
    copy.video(1).unlink()
    assert faults(copy) == {("missing_field", TOP): [0, 1, 2] if copy.is_v3 else [1]}
    assert checked(copy).rows == 32


def test_a_video_with_too_few_frames_fails_the_episode_that_lacks_them(copy):
    write_video(copy.video(1), [n for n in range(32 if copy.is_v3 else 13) if n != 11])
    assert faults(copy) == {("shape", TOP): [1]}
    assert checked(copy).faults["shape", TOP]["actual"] == "12 frames"


@pytest.mark.parametrize("video", [{"frames": range(15)}, {"frames": range(13), "rate": 30}])
def test_a_longer_or_faster_video_warns(v2, video):
    write_video(v2.video(1), **video)
    assert (faults(v2), warnings(v2)) == ({}, {TOP: [{"episode": 1}]})


def test_a_video_of_the_wrong_size_fails(v2):
    write_video(v2.video(2), range(9), size=(48, 64))
    assert faults(v2) == {("shape", TOP): [2]}


@pytest.mark.parametrize(("options", "lost"), [({}, [0, 1, 2]), ({"movflags": "faststart"}, [2])])
def test_a_video_that_is_cut_short_fails_the_episodes_that_are_lost(v3, options, lost):
    write_video(v3.video(0), range(32), codec="mpeg4", **options)
    os.truncate(v3.video(0), v3.video(0).stat().st_size * 19 // 20 if options else 2000)
    assert faults(v3) == {("structure", TOP): lost}


def test_only_mp4_is_opened(v2):
    shutil.copy(v2.video(1), v2.video(1).with_name("other.mp4"))
    v2.video(1).write_text("ffconcat version 1.0\nfile other.mp4\n")
    assert faults(v2) == {("structure", TOP): [1]}
    write_video(v2.video(1), range(13), format="matroska")
    assert checked(v2).refused("is not MP4")


def test_a_codec_that_is_not_decoded_is_no_fault(v2):
    write_video(v2.video(1), range(13), codec="mpeg2video")
    result = checked(v2)
    assert (result.outcome, "are decoded" in result.skipped[TOP]) == (32, True)


@pytest.mark.parametrize(
    ("cell", "code"),
    [
        (png((8, 9, 3)), "shape"),
        ({"bytes": png((8, 8, 3))["bytes"][:45]}, "structure"),
        ({"bytes": b"text"}, "structure"),
        (None, "missing_field"),
    ],
)
def test_a_bad_picture_is_placed(copy, cell, code):
    copy.set_cell(1, 12, WRIST, cell)
    assert {k: v["first"] for k, v in checked(copy).faults.items()} == {
        (code, WRIST): [{"episode": 1, "step": 12}]
    }


@pytest.mark.parametrize(
    ("cell", "reason"), [(png((8, 8), np.uint16), "more than 8 bits"), ({"path": "a.png"}, "other files")]
)
def test_a_picture_that_is_not_decoded_is_no_fault(v3, cell, reason):
    v3.set_cell(1, 0, WRIST, cell)
    result = checked(v3)
    assert (result.outcome, reason in result.skipped[WRIST]) == (32, True)


def test_a_missing_column_fails(v2):
    pq.write_table(pq.read_table(v2.data(1)).drop_columns([WRIST, "action"]), v2.data(1))
    assert faults(v2) == {("missing_field", WRIST): [1], ("missing_field", "action"): [1]}


def test_features_with_odd_names_and_kinds_are_sound(v3):
    table = pq.read_table(v3.data(0))
    more = {
        "action.grip": table["next.reward"],
        "said": [[[{"role": "user"}]] * 32],
        "task": [["reach"] * 32],
    }
    for name, column in more.items():
        table = table.append_column(name, column)
    pq.write_table(table, v3.data(0))
    kinds = {"action.grip": "float32", "said": "language", "task": "string"}
    v3.edit_info(
        lambda info: info["features"].update({k: {"dtype": v, "shape": [1]} for k, v in kinds.items()})
    )
    result = Checked(v3.path.parent, schema_of(v3.path), v3.path)
    assert (result.outcome, "'language'" in result.skipped["said"]) == (32, True)


def test_a_snapshot_in_the_hugging_face_cache_is_read(copy, tmp_path):
    repository = tmp_path / "datasets--someone--reach"
    (repository / "blobs").mkdir(parents=True)
    for file, content in contents(copy.path).items():
        blob = repository / "blobs" / hashlib.sha256(content).hexdigest()
        link = repository / "snapshots" / "0123abc" / file.relative_to(copy.path)
        blob.write_bytes(content)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
    copy.path = repository / "snapshots" / "0123abc"
    assert checked(copy).outcome == 32


@pytest.mark.parametrize("name", ["data", "videos", "meta/episodes.jsonl"])
def test_a_link_out_of_the_folder_is_not_followed(v2, tmp_path, name):
    (v2.path / name).symlink_to((v2.path / name).rename(tmp_path / "set-outside"))
    assert checked(v2).refused("leads out of the folder")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"data_path": "../{episode_index}.parquet"}, "not inside its folder"),
        ({"data_path": "/{episode_index}.parquet"}, "not inside its folder"),
        ({"data_path": "{episode_index.__class__}"}, "may use only"),
        ({"data_path": "{episode_index:0999999999d}"}, "may use only"),
        ({"video_path": "{secret}\x1b"}, "'{secret}\\x1b'"),
        ({"video_path": None}, "no valid video_path"),
        ({"codebase_version": "v1.6"}, "'v1.6'"),
        ({"fps": 0}, "fps"),
        ({"chunks_size": "1000"}, 'chunks_size in meta/info.json is "1000"'),
        ({"features": {"a": {"dtype": "flaot32", "shape": [1]}}}, "Did you mean 'float32'?"),
        ({"features": {"a": {"dtype": "", "shape": [1]}}}, "unknown dtype ''"),
        ({"features": []}, "no features"),
        ({"features": {"a" + ".a" * 40: {}}}, "32 levels"),
        ({"features": {"a": {"dtype": "bool", "shape": [1.5]}}}, "a size of the feature 'a'"),
    ],
)
def test_bad_info_is_refused(v2, change, cause):
    v2.edit_info(lambda info: info.update(change))
    assert checked(v2).refused(cause)


def test_bad_json_is_refused_by_its_line(v2):
    file = v2.path / "meta/episodes.jsonl"
    file.write_text("\ufeff" + file.read_text().replace("\n", "\r\n\n"), "utf-8")
    assert checked(v2).outcome == 32
    for line, cause in (("{", "not valid JSON"), ("[" * 200_000, "nested too deeply"), ("{}", "is missing")):
        file.write_text(json.dumps({"episode_index": 0, "length": 10}) + "\n" + line)
        assert checked(v2).refused("line 2 of meta/episodes.jsonl") and checked(v2).refused(cause)


def test_a_recording_that_crashed_is_explained(v3):
    edit_rows(file := v3.path / "meta/episodes/chunk-000/file-000.parquet", list.clear)
    assert checked(v3).refused("lists no episodes")
    os.truncate(file, 100)
    assert checked(v3).refused("no footer")
    shutil.rmtree(v3.path / "data")
    v3.edit_info(lambda info: info.update(total_episodes=0))
    assert checked(v3).refused("before the first is saved")


@pytest.mark.parametrize("module", ["pyarrow", "av", "PIL.Image"])
def test_a_missing_extra_is_named(v2, module, monkeypatch, tmp_path):
    spec = schema_of(v2.path)
    monkeypatch.setitem(sys.modules, module, None)
    assert Checked(tmp_path, spec, v2.path).refused('pip install ".[lerobot]"')


def test_damaged_copies_end_with_a_verdict_or_one_line(copy, tmp_path):
    assert {1, 2} <= statuses_when_damaged(tmp_path, specguard.dumps(schema_of(copy.path)), copy.path)


@pytest.mark.parametrize(
    ("name", "change", "step"),
    [("frame_index", (1, 5), 0), ("frame_index", (0, 0), 1), ("timestamp", (1, 3), 0)],
)
def test_a_counter_or_clock_that_does_not_count_from_the_episodes_start(copy, name, change, step):
    def edit(rows):
        factor, offset = change
        for row in rows:
            if row["episode_index"] == 1:
                row[name] = row[name] * factor + offset

    edit_rows(copy.data(1), edit)
    (warning,) = specguard.audit(copy.path).to_dict()["warnings"]
    assert (warning["path"], warning["first"][0]) == ([name], {"episode": 1, "step": step})
