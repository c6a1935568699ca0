"""The statistics that a dataset stores, and that training normalises by."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.report import Path
from specguard.report.text import quote
from specguard.sources.base import SourceError
from specguard.sources.lerobot.folder import Folder
from specguard.sources.lerobot.info import Info

_WHOLE, _BY_EPISODE = "meta/stats.json", "meta/episodes_stats.jsonl"
_COMBINED = ("min", "max", "mean", "std", "count")
Statistics = dict[str, NDArray[Any]]


def stored(folder: Folder, info: Info) -> dict[Path, Statistics]:
    found = dict[str, Statistics]()
    if not info.is_v3 and folder.locate(_BY_EPISODE):
        found = _of_episodes(folder, info)
    elif folder.locate(_WHOLE):
        found = {name: _arrays(own, _WHOLE, name) for name, own in folder.read_json(_WHOLE).items()}
    for name in info.scalars & found.keys():
        found[name] = {key: x.reshape(()) if x.size == 1 else x for key, x in found[name].items()}
    return {info.paths[name]: own for name, own in found.items() if name in info.paths}


def _of_episodes(folder: Folder, info: Info) -> dict[str, Statistics]:
    lists: dict[str, dict[str, list[Any]]] = {name: {key: [] for key in _COMBINED} for name in info.paths}
    for where, line in folder.read_lines(_BY_EPISODE):
        try:
            for name, own in line["stats"].items():
                for key, values in lists.get(name, {}).items():
                    values.append(own[key])
        except (KeyError, TypeError, AttributeError):
            raise SourceError(f"{where} lacks a feature's min, max, mean, std or count") from None
    return {
        name: _combined(_arrays(own, _BY_EPISODE, name), name) for name, own in lists.items() if own["min"]
    }


def _combined(episodes: Statistics, name: str) -> Statistics:
    """As LeRobot combines them when it loads the dataset, so that one episode's NaN shows in the whole."""
    low, high, mean, std, count = (episodes[key] for key in _COMBINED)
    if mean.shape != std.shape or count.size != len(mean):
        raise SourceError(f"in {_BY_EPISODE}, the statistics of {quote(name)} differ in shape")
    with np.errstate(all="ignore"):
        weights = count.reshape(-1, *[1] * (mean.ndim - 1)) / count.sum()
        whole = (weights * mean).sum(0)
        spread = np.sqrt((weights * (std**2 + (mean - whole) ** 2)).sum(0))
    values = low.min(0), high.max(0), whole, spread, count.sum(0)
    return {key: np.asarray(value) for key, value in zip(_COMBINED, values, strict=True)}


def _arrays(own: Mapping[str, Any], file: str, name: str) -> Statistics:
    try:
        return {key: np.array(value, np.float64) for key, value in own.items()}
    except (ValueError, TypeError, AttributeError, OverflowError):
        raise SourceError(f"in {file}, the statistics of {quote(name)} are not arrays of one shape") from None
