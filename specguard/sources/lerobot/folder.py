"""The files of a dataset. Their names come from its metadata, and must not lead out of its folder."""

from __future__ import annotations

import glob
import json
import os
import pathlib
import re
import stat
from collections.abc import Iterator, Mapping
from typing import Any

from specguard.report.text import escape, listing, quote
from specguard.sources.base import SourceError
from specguard.sources.files import LFS_POINTER

MOST_JSON_BYTES = 64 << 20
_LONGEST_TEMPLATE = 1000
_PLACEHOLDER = re.compile(r"\{(\w+)(?::(0[0-9]{1,2})?d)?\}")


class Template:
    """A name with placeholders, such as "file-{file_index:03d}.mp4". `str.format` would allow far more."""

    def __init__(self, key: str, text: Any, known: tuple[str, ...]) -> None:
        if not isinstance(text, str) or not 0 < len(text) <= _LONGEST_TEMPLATE:
            raise SourceError(f"meta/info.json has no valid {key}")
        pieces = _PLACEHOLDER.split(text)
        texts, names, widths = pieces[::3], pieces[1::3], [int(width or 0) for width in pieces[2::3]]
        self._start, self._rest = texts[0], list(zip(names, widths, texts[1:], strict=True))
        if any(mark in piece for piece in texts for mark in "{}") or set(names) - set(known):
            raise SourceError(
                f"{key} in meta/info.json is {quote(text, 100)}; it may use only {listing(known)}"
            )

    def fill(self, values: Mapping[str, object]) -> str:
        text = self._start
        for name, width, after in self._rest:
            text += str(values[name]).zfill(width) + after
        return text


class Folder:
    def __init__(self, path: pathlib.Path) -> None:
        self._path = path.resolve()
        # In Hugging Face's cache, each file of REPO/snapshots/REVISION is a link into REPO/blobs.
        stores = [above.parent / "blobs" for above in self._path.parents if above.name == "snapshots"]
        self._roots = tuple(os.path.join(root, "") for root in (self._path, *stores[:1]))
        self._real_folders: dict[str, str] = {}

    def locate(self, name: str) -> str | None:
        """The file's real path, or None if it is missing."""
        if os.path.isabs(name) or "\0" in name or ".." in name.replace("\\", "/").split("/"):
            raise SourceError(f"it names the file {quote(name, 200)}, which is not inside its folder")
        above, last = os.path.split(name)
        if above not in self._real_folders:
            self._real_folders[above] = os.path.realpath(self._path / above)
        real = os.path.join(self._real_folders[above], last)
        try:
            mode = os.lstat(real).st_mode
        except (FileNotFoundError, NotADirectoryError):
            mode = 0
        real = os.path.realpath(real) if stat.S_ISLNK(mode) else real
        if not real.startswith(self._roots):
            raise SourceError(
                f"{quote(name, 200)} is a link that leads out of the folder, and is not followed"
            )
        try:
            return real if stat.S_ISREG(os.stat(real).st_mode if stat.S_ISLNK(mode) else mode) else None
        except (FileNotFoundError, NotADirectoryError):
            return None

    def listed(self, pattern: str) -> list[str]:
        return sorted(name.replace(os.sep, "/") for name in glob.iglob(pattern, root_dir=self._path))

    def read_json(self, name: str) -> dict[str, Any]:
        with open(self._required(name), "rb") as file:
            return _parsed(file.read(MOST_JSON_BYTES + 1), name)

    def read_lines(self, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """The object on each line, after the words that say where it is."""
        with open(self._required(name), "rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(MOST_JSON_BYTES + 1), b""), 1):
                if line.strip():
                    where = f"line {number} of {name}"
                    yield where, _parsed(line, where)

    def _required(self, name: str) -> str:
        if (path := self.locate(name)) is None:
            raise SourceError(f"{name} is missing")
        return path


def is_pointer(path: str) -> bool:
    """Whether Git LFS has left a pointer in the place of the file."""
    with open(path, "rb") as file:
        return file.read(len(LFS_POINTER)) == LFS_POINTER


def _parsed(text: bytes, where: str) -> dict[str, Any]:
    if len(text) > MOST_JSON_BYTES:
        raise SourceError(f"{where} is larger than {MOST_JSON_BYTES >> 20} MB")
    if not text:
        raise SourceError(f"{where} is empty")
    try:
        value = json.loads(text)
    except RecursionError:
        raise SourceError(f"{where} is nested too deeply") from None
    except ValueError as error:
        cause = "it is a Git LFS pointer; run git lfs pull" if text.startswith(LFS_POINTER) else error
        raise SourceError(f"{where} is not valid JSON ({escape(cause)[:200]})") from None
    if not isinstance(value, dict):
        raise SourceError(f"{where} is not a JSON object")
    return value


def as_written(value: Any) -> str:
    return "missing" if value is None else escape(json.dumps(value)[:60])


def whole_number(value: Any, what: str, least: int = 0) -> int:
    if type(value) not in (int, float) or not least <= value < 2**53 or value != int(value):
        raise SourceError(f"{what} is {as_written(value)}; it must be a whole number of at least {least}")
    return int(value)
