"""What the HTML report takes from each chunk of a scan."""

from __future__ import annotations

import math
from collections.abc import Container

import numpy as np

from specguard.auditing.profiles import Profile
from specguard.auditing.results import Audit
from specguard.auditing.thumbnails import FRAMES, MOST_CAMERAS, Album, is_picture
from specguard.checking.structure import Leaf
from specguard.checking.values import judged_as, on_host
from specguard.report import Path
from specguard.sources.base import Chunk, Scope


def take(
    audit: Audit, chunk: Chunk, rank: int, leaves: list[Leaf], faults: Container[tuple[str, Path]]
) -> None:
    """`rank` counts the leading axes. `faults` has the code and the path of each that the chunk has."""
    for leaf in leaves:
        if leaf.path not in audit.profiles:
            audit.profiles[leaf.path] = Profile()
        audit.profiles[leaf.path].describe(leaf, rank)
        if chunk.scope not in (Scope.OUTLINE, Scope.SIGNATURE):
            audit.profiles[leaf.path].add(leaf, rank, ("bounds", leaf.path) in faults)
        if chunk.rows and len(leaf.array.shape or ()) >= rank + 2:
            _take_pictures(audit, chunk, leaf)


def take_frames(audit: Audit, chunk: Chunk) -> None:
    for frames in chunk.frames:
        if frames.pixels.size and (album := _album(audit, frames.path)):
            album.add(
                ({"episode": frames.episode, "step": int(step)}, pixels)
                for step, pixels in zip(frames.steps, frames.pixels, strict=True)
            )


def _take_pictures(audit: Audit, chunk: Chunk, leaf: Leaf) -> None:
    if (dtype := judged_as(leaf)) is None:
        return
    x, rank = on_host(leaf, dtype), len(chunk.shape)
    if (
        x.shape[:rank] == chunk.shape
        and is_picture(x.shape[rank:], x.dtype)
        and (album := _album(audit, leaf.path))
    ):
        rows = np.unique(np.linspace(0, math.prod(chunk.shape) - 1, FRAMES).astype(int))
        positions = (tuple(map(int, np.unravel_index(row, chunk.shape))) for row in rows)
        album.add((chunk.place(position), x[position]) for position in positions)


def _album(audit: Audit, path: Path) -> Album | None:
    has_room = path in audit.albums or len(audit.albums) < MOST_CAMERAS
    return audit.albums.setdefault(path, Album()) if has_room else None
