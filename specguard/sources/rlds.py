"""RLDS as TFDS writes it: `dataset_info.json`, `features.json`, and shards with a record for each episode."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import pathlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from specguard.report import Path
from specguard.report.text import escape, listing, plural, quote
from specguard.sources import (
    cameras,
    datasets,
    reader_faults,
    rlds_features,
    rlds_images,
    rlds_steps,
    tfrecord,
)
from specguard.sources.base import Request, Source, SourceError
from specguard.sources.episode_names import in_natural_order
from specguard.sources.episodes import Block, Dataset, EpisodeId
from specguard.sources.rlds_features import Feature
from specguard.spec import Spec
from specguard.spec.editing import at

_INFO, _FEATURES = "dataset_info.json", "features.json"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_MOST_JSON_BYTES = 16 << 20
_MOST_SHARDS = 100_000
_T = TypeVar("_T")


class _Shard(NamedTuple):
    name: str
    #: Empty if the dataset has only one split.
    split: str
    #: The number of its first episode within the split, and how many it should have.
    first: int
    length: int

    def episode(self, position: int) -> EpisodeId:
        if position >= self.length:
            return f"{self.name}/{position}"
        return f"{self.split}/{self.first + position}" if self.split else self.first + position


def find(folder: pathlib.Path) -> pathlib.Path | None:
    """The folder itself, or the latest version below it."""
    for pattern in ("", "*/", "*/*/"):
        found = [info.parent for info in folder.glob(pattern + _INFO) if is_dataset(info.parent)]
        found = [version for version in found if not (pattern and "incomplete" in version.name)]
        are_versions = all(re.fullmatch(r"[0-9.]+", version.name) for version in found)
        if len({version.parent if are_versions else version for version in found}) > 1:
            names = listing(sorted(str(version.relative_to(folder)) for version in found))
            raise SourceError(f"the folder holds several TFDS datasets ({names}); name one of them")
        if found:
            return found[0].with_name(in_natural_order(v.name for v in found)[-1]) if pattern else folder
    return None


def read(folder: pathlib.Path, request: Request) -> Source:
    tfrecord.message_type("Example")
    skipped: dict[str, str] = {}
    declared = _parsed(folder / _FEATURES, lambda document: rlds_features.of_steps(document, skipped))
    shards = _parsed(folder / _INFO, _shards)
    if not any((folder / shard.name).is_file() for shard in shards):
        raise SourceError(
            f"none of the shards that {_INFO} names is there, such as {quote(shards[0].name, 200)}"
        )
    if strays := {file.name for file in folder.glob("*.tfrecord*")} - {shard.name for shard in shards}:
        skipped[listing(sorted(strays), 3)] = f"not named in {_INFO}"
    if not tfrecord.has_checksums():
        skipped["checksums"] = "they need google-crc32c"
    features = {path: _held_to(request.spec, path, feature) for path, feature in declared.items() if feature}
    images = [rlds_images.camera(path) for path, feature in features.items() if feature.encoding == "image"]
    cameras.note_sampling(images, request.frames, skipped)
    if images and request.frames:
        rlds_images.library()
    unread = [rlds_images.camera(path) for path in declared.keys() - features.keys()]
    dataset = Dataset(
        "RLDS dataset",
        _sizes(folder, shards, features),
        lambda part: _blocks(folder, shards[part], features, request.frames),
        rlds_features.schema(declared),
        cameras.view_without([*images, *unread]),
        skipped=skipped,
    )
    return datasets.source(dataset, request)


def is_dataset(folder: pathlib.Path) -> bool:
    return (folder / _INFO).exists() and ((folder / _FEATURES).exists() or any(folder.glob("*.tfrecord*")))


def _parsed(file: pathlib.Path, interpret: Callable[[Any], _T]) -> _T:
    if not file.is_file():
        raise SourceError(f"the dataset has no {file.name}")
    if not (size := file.stat().st_size):
        raise SourceError(f"{file.name} is empty")
    if size > _MOST_JSON_BYTES:
        raise SourceError(f"{file.name} is larger than {_MOST_JSON_BYTES >> 20} MiB")
    try:
        return interpret(json.loads(file.read_bytes()))
    except RecursionError:
        raise SourceError(f"{file.name} is nested too deeply") from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise SourceError(f"{file.name} is not valid JSON: {escape(error)}") from None
    except KeyError as error:
        raise SourceError(f"{file.name} lacks the key {quote(error.args[0])}") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise SourceError(f"{file.name} is not as TFDS writes it: {escape(str(error)[:200])}") from None


def _shards(info: Any) -> list[_Shard]:
    if (kind := info.get("fileFormat") or "tfrecord") != "tfrecord":
        raise SourceError(f"its shards are in the {quote(kind)} format, and specguard reads only tfrecord")
    shards: list[_Shard] = []
    for split in info.get("splits", ()):
        lengths, first = split.get("shardLengths", []), 0
        if not isinstance(lengths, list) or len(shards) + len(lengths) > _MOST_SHARDS:
            raise SourceError(
                f"the shardLengths in {_INFO} are not a list of at most {_MOST_SHARDS:,} numbers"
            )
        for index, length in enumerate(int(str(length)) for length in lengths):
            if not 0 <= length < 1 << 40:
                raise SourceError(f"{_INFO} gives a shard {quote(length)} episodes")
            name = _file_name(info["name"], split, index, len(lengths))
            shards.append(_Shard(name, split["name"] if len(info["splits"]) > 1 else "", first, length))
            first += length
    if not shards:
        raise SourceError(f"{_INFO} names no shards, so nothing was checked")
    if len({shard.name for shard in shards}) < len(shards):
        raise SourceError(f"{_INFO} gives several shards the same file")
    return shards


def _file_name(dataset: str, split: Any, index: int, count: int) -> str:
    template, digits = split.get("filepathTemplate") or _TEMPLATE, max(len(str(count)), 5)
    values = {"DATASET": dataset, "SPLIT": split["name"], "FILEFORMAT": "tfrecord"}
    values |= {"SHARD_INDEX": f"{index:0{digits}}", "NUM_SHARDS": f"{count:0{digits}}"}
    values["SHARD_X_OF_Y"] = "-of-".join((values["SHARD_INDEX"], values["NUM_SHARDS"]))
    if max(len(template), len(dataset), len(split["name"])) > 200:
        raise SourceError(f"a name or filepathTemplate in {_INFO} is longer than 200 characters")
    name = re.sub(r"\{(\w+)\}", lambda match: values.get(match[1], match[0]), template)
    if re.search(r"[{}\\:\0]", name) or {"", ".."} & set(name.split("/")):
        raise SourceError(
            f"{_INFO} names the shard {quote(name, 200)}, which is no file in the dataset's folder"
        )
    return name


def _held_to(spec: Spec | None, path: Path, feature: Feature) -> Feature:
    """Images are no column, so a size that the user's spec gives them is checked by the reader."""
    field = spec and feature.encoding == "image" and at(spec._sized, path)
    if not field or not (size := cameras.frame_size(field.shape[:2])):
        return feature
    return dataclasses.replace(feature, shape=(*size, feature.shape[2]))


def _sizes(folder: pathlib.Path, shards: Sequence[_Shard], features: Mapping[Path, Feature]) -> list[int]:
    """An estimate of each shard's steps, from its bytes and the first episode."""
    sizes = [(folder / s.name).stat().st_size if (folder / s.name).is_file() else 0 for s in shards]
    steps_per_byte = 0.01
    with contextlib.suppress(Exception):  # reported when the shard is read
        first = next(shard for shard, size in zip(shards, sizes, strict=True) if size)
        with (folder / first.name).open("rb") as file:
            if record := next(tfrecord.records(file)):
                steps_per_byte = max(rlds_steps.block(record, 0, features, 0).lengths[0], 1) / len(record)
    return [round(size * steps_per_byte) for size in sizes]


def _blocks(
    folder: pathlib.Path, shard: _Shard, features: Mapping[Path, Feature], frames: int
) -> Iterator[Block]:
    def lost(start: int) -> list[EpisodeId | None]:
        return [shard.episode(n) for n in range(start, shard.length)[: reader_faults.MOST_LISTED]] or [None]

    if not (folder / shard.name).is_file():
        yield reader_faults.without_rows(
            [reader_faults.missing(shard.name, _INFO, episode) for episode in lost(0)]
        )
        return
    count = 0
    with (folder / shard.name).open("rb") as file:
        try:
            for record in tfrecord.records(file):
                yield _episode(record, shard, shard.episode(count), features, frames)
                count += 1
        except tfrecord.BrokenFile as error:
            faults = [reader_faults.unreadable(shard.name, str(error), episode) for episode in lost(count)]
            yield reader_faults.without_rows(faults)
            return
    if not count and shard.length:
        yield reader_faults.without_rows(
            [reader_faults.unreadable(shard.name, "an empty file", e) for e in lost(0)]
        )
    elif count != shard.length:
        expected = f"{plural(shard.length, 'episode')} in {quote(shard.name, 200)}, as {_INFO} says"
        yield reader_faults.without_rows([reader_faults.miscounted(expected, f"{count:,}")])


def _episode(
    record: bytes | None, shard: _Shard, episode: EpisodeId, features: Mapping[Path, Feature], frames: int
) -> Block:
    try:
        if record is None:
            raise SourceError("a record that fails its checksum")
        return rlds_steps.block(record, episode, features, frames)
    except rlds_steps.TooLarge:
        raise
    except Exception as error:
        return reader_faults.without_rows(
            [reader_faults.unreadable(shard.name, reader_faults.cause_of(error), episode)]
        )
