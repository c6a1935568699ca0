"""The order and the ids that episodes get from the names of their files or groups."""

from __future__ import annotations

import itertools
import pathlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from specguard.sources.base import SourceError
from specguard.sources.episodes import EpisodeId

_NUMBER = re.compile("([0-9]{1,18})")


class EpisodeFile(NamedTuple):
    path: pathlib.Path
    #: Within the folder that holds all the files.
    name: str
    id: EpisodeId

    def require_plain(self) -> None:
        if not self.path.is_file():
            raise SourceError("a broken link, a pipe or a device")


def in_natural_order(names: Iterable[str]) -> list[str]:
    """With `demo_2` before `demo_10`."""

    def key(name: str) -> tuple[list[int | str], str]:
        return [int(part) if n % 2 else part for n, part in enumerate(_NUMBER.split(name))], name

    return sorted(names, key=key)


def episode_ids(names: Sequence[str]) -> Sequence[EpisodeId]:
    """The number in each name, if just one place in the names holds a different number in each. Else the names."""
    numbers = [list(map(int, _NUMBER.findall(re.sub(r"\.\w+$", "", name)))) for name in names]
    if len(set(map(len, numbers))) != 1:
        return names
    varying = [place for place in zip(*numbers, strict=True) if len(set(place)) > 1 or len(names) == 1]
    return varying[0] if len(varying) == 1 and len(set(varying[0])) == len(names) else names


def gaps(ids: Sequence[EpisodeId]) -> list[int]:
    """The numbers that a count leaves out. Numbers that lie far apart, such as seeds or times, are no count."""
    numbers = sorted(id_ for id_ in ids if isinstance(id_, int))
    if len(numbers) < 3 or numbers[-1] - numbers[0] >= 1.5 * len(numbers):
        return []
    return [n for before, after in itertools.pairwise(numbers) for n in range(before + 1, after)]
