"""What d3rlpy's `ReplayBuffer.dump` writes: `observations_N`, `actions_N` and so on, side by side in one HDF5 file."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from specguard.report import Path
from specguard.report.text import escape
from specguard.sources import episode_arrays, hdf5_walk, reader_faults
from specguard.sources.base import SourceError
from specguard.sources.columns import Column
from specguard.sources.episode_arrays import Columns
from specguard.sources.hdf5_episodes import Contents, Episode
from specguard.spec import Spec
from specguard.spec.editing import at

#: A column, an episode, and for an observation that is a tuple the position in it.
_NAME = re.compile("(.+?)_([0-9]{1,18})(?:_([0-9]{1,4}))?")
_METADATA = ("columns", "num_episodes", "version")
_MOST_METADATA_VALUES = 1000


def contents(root: Any) -> Iterator[Contents | None]:
    """Yields None after each read, and last of all the contents, if the file is d3rlpy's."""
    counted = _values(root, "num_episodes")
    listed = None if counted is None else _values(root, "columns")
    if listed is None or counted is None or listed.ndim != 1 or listed.dtype.kind not in "OS":
        return
    yield None
    keys = [name.decode(errors="surrogateescape") for name in listed if isinstance(name, bytes)]
    if "observations" not in keys:
        return
    if counted.shape or counted.dtype.kind not in "iu":
        raise SourceError("its num_episodes is not a whole number")
    members, outside = dict[int, dict[Path, str]](), dict[str, int]()
    for name in hdf5_walk.names_in(root):
        if (match := _NAME.fullmatch(name)) and match[1] in keys:
            path = (match[1],) if match[3] is None else (match[1], int(match[3]))
            members.setdefault(int(match[2]), {})[path] = name
        elif name not in _METADATA:
            outside[escape(name)] = hdf5_walk.bytes_in(hdf5_walk.child(root, name))
            yield None
    yield None
    claimed = int(counted)
    absent = (
        reader_faults.missing(f"{key}_{number}", "num_episodes", number)
        for number in range(claimed)
        for key in keys
        if not any(path[0] == key for path in members.get(number, ()))
    )
    findings = list(itertools.islice(absent, reader_faults.MOST_LISTED))
    if claimed != len(members):
        findings.append(
            reader_faults.miscounted(f"{claimed:,} episodes, as num_episodes says", f"{len(members):,}")
        )
    episodes = [Episode(number, f"episode {number}", members[number]) for number in sorted(members)]
    added = frozenset[Path]({("terminated",)})
    skipped = dict.fromkeys(outside, "not part of an episode")
    yield Contents("d3rlpy dataset", episodes, findings, skipped, None, _arranged, added, outside)


def _values(root: Any, name: str) -> Any:
    item = hdf5_walk.child(root, name)
    column = None if hdf5_walk.is_group(item) else hdf5_walk.columns(item, {}).get(())
    return column.read(()) if column and math.prod(column.shape) <= _MOST_METADATA_VALUES else None


def _arranged(stored: Columns, spec: Spec | None) -> Columns:
    """With the episode's one `terminated` as a flag on its last step."""
    columns, declared = dict(stored), spec and at(spec._sized, ("rewards",))
    if (rewards := columns.get(("rewards",))) and rewards.shape and rewards.shape[1:] in ((), (1,)):
        columns["rewards",] = rewards.reshaped(1, (1,) if declared and declared.shape == (1,) else ())
    if (ended := columns.get(("terminated",))) and not ended.shape and ended.dtype.kind in "biuf":
        flags = np.zeros(episode_arrays.step_count(columns), bool)
        flags[-1:] = ended.read(())
        columns["terminated",] = Column.of(flags)
    return columns
