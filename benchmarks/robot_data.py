"""Made-up recordings of a robot arm, the layouts in which people store such data, and faults to plant in them."""

import json

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FPS, JOINTS, STEPS, EPISODES_IN_A_FILE = 30, 14, 200, 1_000
STATE = "observation.state"


def episode(number):
    random = np.random.default_rng(number)
    length = STEPS + int(random.integers(-40, 41))
    action = random.normal(size=(length, JOINTS)) / 10
    state = (
        random.normal(size=JOINTS)
        + np.cumsum(action, axis=0)
        - action
        + random.normal(size=action.shape) / 1000
    )
    return {
        STATE: state.astype("f"),
        "action": action.astype("f"),
        "timestamp": (np.arange(length) / FPS).astype("f"),
        "frame_index": np.arange(length),
        "episode_index": np.full(length, number),
        "task_index": np.zeros(length, int),
    }


def write_robomimic(path, episodes):
    with h5py.File(path, "w") as file:
        for number, each in enumerate(episodes):
            group, length = file.create_group(f"data/demo_{number}"), len(each["action"])
            group["obs/joints"], group["actions"] = each[STATE], each["action"]
            group["rewards"], group["dones"] = np.arange(length) / length, np.arange(length) == length - 1


def write_lerobot(path, episodes, version="v3.0"):
    """With no camera, so that there is no video to decode."""
    lengths = [len(each["action"]) for each in episodes]
    ends = np.cumsum(lengths).tolist()
    episodes = [
        {**each, "index": np.arange(end - n, end)}
        for each, end, n in zip(episodes, ends, lengths, strict=True)
    ]
    rows = [{"episode_index": at, "tasks": ["reach"], "length": length} for at, length in enumerate(lengths)]
    (path / "meta").mkdir(parents=True)
    if version == "v3.0":
        template = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        for at, first in enumerate(range(0, len(episodes), EPISODES_IN_A_FILE)):
            own = episodes[first : first + EPISODES_IN_A_FILE]
            _write_table(path / template.format(chunk_index=0, file_index=at), _table(own))
        for at, row in enumerate(rows):
            row |= {"data/chunk_index": 0, "data/file_index": at // EPISODES_IN_A_FILE}
            row |= {"dataset_from_index": ends[at] - lengths[at], "dataset_to_index": ends[at]}
        _write_table(path / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(rows))
        _write_table(
            path / "meta/tasks.parquet", pa.table({"task_index": [0], "__index_level_0__": ["reach"]})
        )
        (path / "meta/stats.json").write_text(json.dumps(_statistics(episodes)))
    else:
        template = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        for at, each in enumerate(episodes):
            _write_table(path / template.format(episode_chunk=at // 1000, episode_index=at), _table([each]))
        stats = ({"episode_index": at, "stats": _statistics([each])} for at, each in enumerate(episodes))
        for name, lines in (
            ("episodes", rows),
            ("episodes_stats", stats),
            ("tasks", [{"task_index": 0, "task": "reach"}]),
        ):
            (path / f"meta/{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    names = [f"joint_{n}" for n in range(JOINTS)]
    features = {
        name: {"dtype": str(x.dtype), "shape": [x[0].size], "names": names if x.ndim > 1 else None}
        for name, x in episodes[0].items()
    }
    totals = {
        "total_episodes": len(episodes),
        "total_frames": ends[-1],
        "total_tasks": 1,
        "chunks_size": 1000,
    }
    info = {
        "codebase_version": version,
        "fps": FPS,
        "data_path": template,
        "video_path": None,
        "features": features,
    }
    (path / "meta/info.json").write_text(
        json.dumps({**info, **totals, "splits": {"train": f"0:{len(episodes)}"}})
    )


def _table(episodes):
    columns = {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}
    return pa.table(
        {
            name: x if x.ndim == 1 else pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
            for name, x in columns.items()
        }
    )


def _write_table(file, table):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, file)


def _statistics(episodes):
    columns = {
        name: np.concatenate([each[name] for each in episodes]).astype(float) for name in (STATE, "action")
    }
    return {
        name: {how: getattr(x, how)(axis=0).tolist() for how in ("min", "max", "mean", "std")}
        | {"count": [len(x)]}
        for name, x in columns.items()
    }


def _set(name, where, value):
    def plant(episodes):
        episodes[7][name][where] = value(episodes[7][name]) if callable(value) else value

    return plant


def _copy(episodes):
    episodes[7] = {**episodes[3], "episode_index": np.full_like(episodes[3]["episode_index"], 7)}


def _late_actions(episodes):
    for each in episodes:
        each["action"] = np.roll(each["action"], 1, axis=0)


def _edit(name, change):
    def plant(path):
        document = json.loads((path / name).read_text())
        change(document)
        (path / name).write_text(json.dumps(document))

    return plant


def _wrong_length(path):
    file = path / "meta/episodes/chunk-000/file-000.parquet"
    rows = pq.read_table(file).to_pylist()
    rows[7]["length"] += 5
    pq.write_table(pa.Table.from_pylist(rows), file)


def _cut_short(path):
    file = path / "data/chunk-000/file-000.parquet"
    file.write_bytes(file.read_bytes()[:-100])


#: Faults that are planted in the episodes, all but one in episode 7; and those planted in a written v3.0 folder.
IN_THE_DATA = {
    "NaN in a state": _set(STATE, (50, 2), np.nan),
    "infinity in an action": _set("action", (50, 2), np.inf),
    "a dropped frame": _set("timestamp", np.s_[50:], lambda x: x[50:] + 1 / FPS),
    "a frame index that repeats": _set("frame_index", np.s_[50:], lambda x: x[50:] - 1),
    "an episode twice": _copy,
    "a state that freezes for 40 steps": _set(STATE, np.s_[50:90], lambda x: x[50]),
    "one joint that freezes for 40 steps": _set(STATE, np.s_[50:90, 2], lambda x: x[50, 2]),
    "actions a step late": _late_actions,
}
IN_THE_FILES = {
    "statistics of other data": _edit(
        "meta/stats.json", lambda stats: stats[STATE].update(mean=[3] * JOINTS)
    ),
    "a wrong total": _edit("meta/info.json", lambda info: info.update(total_frames=info["total_frames"] + 9)),
    "a wrong episode length": _wrong_length,
    "a wrong declared shape": _edit(
        "meta/info.json", lambda info: info["features"]["action"].update(shape=[7], names=None)
    ),
    "a data file cut short": _cut_short,
}
