"""robomimic's and LIBERO's HDF5 files: a group `data/demo_N` for each episode."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from specguard.report.text import escape
from specguard.sources import episode_arrays, hdf5_walk, reader_faults
from specguard.sources.episode_names import episode_ids, in_natural_order
from specguard.sources.episodes import Found
from specguard.sources.hdf5_episodes import Contents, Episode

_DEMO = re.compile("demo_([0-9]{1,18})")


def contents(root: Any) -> Iterator[Contents | None]:
    """Yields None after each read, and last of all the contents, if the file is robomimic's."""
    data = hdf5_walk.child(root, "data")
    names = hdf5_walk.names_in(data) if hdf5_walk.is_group(data) else []
    if not any(map(_DEMO.fullmatch, names)):
        return
    outside = {}
    for name in hdf5_walk.names_in(root):
        if name not in ("data", "mask"):
            outside[escape(name)] = hdf5_walk.bytes_in(hdf5_walk.child(root, name))
            yield None
    skipped = dict.fromkeys(outside, "not an episode")
    claims: dict[str, int | None] = {}
    for name in in_natural_order(names):
        if hdf5_walk.is_group(demo := hdf5_walk.child(data, name)):
            claims[name] = hdf5_walk.count_in(demo, "num_samples")
        else:
            skipped[f"data.{escape(name)}"] = "not a group in this file"
            outside[f"data.{escape(name)}"] = hdf5_walk.bytes_in(demo)
        yield None
    if not claims:
        return
    episodes = [
        Episode(number, f"data/{name}", {(): name}, claims[name])
        for number, name in zip(episode_ids(list(claims)), claims, strict=True)
    ]
    promised = dict.fromkeys(filter(_DEMO.fullmatch, names), "a link")
    mask = hdf5_walk.child(root, "mask")
    for column in hdf5_walk.columns(mask, {}).values() if hdf5_walk.is_group(mask) else ():
        if column.dtype.kind == "S" and len(column.shape) == 1:
            listed = column.read((slice(0, column.shape[0]),))
            promised.update({name.decode(errors="surrogateescape"): "a mask" for name in listed})
        yield None
    findings = [_missing(name, by) for name, by in promised.items() if name not in claims]
    steps = 0
    total = hdf5_walk.count_in(data, "total")
    for name, claimed in claims.items() if total is not None else ():
        if claimed is None:
            claimed = episode_arrays.step_count(hdf5_walk.columns(hdf5_walk.child(data, name), {}))
            yield None
        steps += claimed
    if total is not None and total != steps:
        findings.append(reader_faults.miscounted(f"{total:,} steps, as total says", f"{steps:,}"))
        if total > steps:
            findings += [_missing(name, "total") for name in _gaps(episodes) if name not in promised]
    if (demos := hdf5_walk.count_in(data, "num_demos")) not in (None, len(claims)):
        findings.append(
            reader_faults.miscounted(f"{demos:,} episodes, as num_demos says", f"{len(claims):,}")
        )
    findings = findings or reader_faults.of_numbering([episode.id for episode in episodes])
    yield Contents("robomimic dataset", episodes, findings, skipped, "data", outside=outside)


def _missing(name: str, promised_by: str) -> Found:
    demo = _DEMO.fullmatch(name)
    return reader_faults.missing(f"data/{name}", promised_by, int(demo[1]) if demo else name)


def _gaps(episodes: Sequence[Episode]) -> Iterator[str]:
    """The names that the numbering leaves out. It starts at 0 or at 1."""
    numbers = [0, *(episode.id for episode in episodes if isinstance(episode.id, int))]
    absent = (n for before, after in itertools.pairwise(numbers) for n in range(before + 1, after))
    return (f"demo_{n}" for n in itertools.islice(absent, reader_faults.MOST_LISTED))
