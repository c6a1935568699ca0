"""Episodes of a small arm, as a folder of files or as one file of rows."""

import json

import numpy as np

from specguard.auditing import scanning
from specguard.sources import episode_arrays
from tests.support.commands import command


def episode(seed, length=None):
    rng = np.random.default_rng(seed)
    length = length or int(rng.integers(40, 60))
    action = rng.normal(size=(length, 3)).astype("f")
    moves = np.concatenate(
        [rng.normal(size=(1, 3)) * 5, action[:-1] / 10 + rng.normal(size=(length - 1, 3)) / 100]
    )
    return {
        "obs/joints": np.cumsum(moves, axis=0).astype("f"),
        "obs/camera": rng.integers(256, size=(length, 16, 16, 3), dtype=np.uint8),
        "action": action,
        "reward": rng.random(length, "f"),
        "terminated": np.arange(length) == length - 1,
        "timestamp": (np.arange(length) / 30).astype("f"),
        "frame_index": np.arange(length),
    }


def recorded(count=12):
    return [episode(seed) for seed in range(count)]


def as_folder(folder, episodes):
    folder.mkdir()
    for number, arrays in enumerate(episodes):
        np.savez(folder / f"episode_{number}.npz", **arrays)
    return folder


def as_rows(file, episodes):
    np.savez(file, **{name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]})
    return file


def in_small_shares(monkeypatch):
    monkeypatch.setattr(episode_arrays, "_PART_EPISODES", 2)
    monkeypatch.setattr(scanning, "_SHARE_ROWS", 1)


def audited(*arguments):
    """The exit status and the JSON of `specguard audit`."""
    status, out, _ = command("audit", *arguments, "--format", "json")
    return status, json.loads(out)
