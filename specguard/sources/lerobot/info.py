"""meta/info.json: the version, the features and the names of the files."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from specguard.arrays import dtypes
from specguard.report import Path, SpecError
from specguard.report.text import dotted, nearest, quote, unknown
from specguard.sources import cameras, nesting
from specguard.sources.base import SourceError
from specguard.sources.cameras import Camera
from specguard.sources.lerobot.folder import Folder, Template, as_written, whole_number
from specguard.spec import Field, Spec
from specguard.spec.field import MAX_FIELDS, MAX_LEVELS

INFO = "meta/info.json"
#: The columns that LeRobot adds to every frame.
ADDED = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_DTYPES = ("bool", "string", *dtypes.INT_RANGE, "float16", "float32", "float64")
#: Arrow's other names for them, which LeRobot passes on.
_ALIASES = {"float": "float32", "double": "float64", "large_string": "string"}
#: Such as "language" or "timestamp[ms]".
_OTHER_DTYPE = re.compile(r"[a-z][a-z0-9_]*([\[(].*[\])])?")


class Info:
    def __init__(self, folder: Folder) -> None:
        document = folder.read_json(INFO)
        self.version = str(document.get("codebase_version"))
        if not re.fullmatch(r"v[23]\.[0-9]{1,3}", self.version):
            raise SourceError(f"its codebase_version is {quote(self.version)}, and specguard reads v2 and v3")
        self.is_v3 = self.version.startswith("v3.")
        self.fps: float = document.get("fps", 0)
        if type(self.fps) not in (int, float) or not 1e-6 < self.fps < 1e9:
            raise SourceError(
                f"fps in {INFO} is {as_written(document.get('fps'))}; it must be a number above 0"
            )
        self.chunks_size = whole_number(document.get("chunks_size", 1000), f"chunks_size in {INFO}", 1)
        self.totals = {
            key: whole_number(document[key], f"{key} in {INFO}")
            for key in ("total_episodes", "total_frames", "total_tasks")
            if document.get(key) is not None
        }
        self.videos, self.images = list[Camera](), list[Camera]()
        self.names: dict[Path, list[str]] = {}
        #: The features of a kind that specguard does not read, each with the reason.
        self.unread: dict[str, str] = {}
        #: The features of shape [1], which are stored as scalars.
        self.scalars: set[str] = set()
        self._read_features(document.get("features"))
        keys = ("chunk_index", "file_index") if self.is_v3 else ("episode_chunk", "episode_index")
        self.data_path = Template("data_path", document.get("data_path"), keys)
        if self.videos:
            self.video_path = Template("video_path", document.get("video_path"), (*keys, "video_key"))

    def _read_features(self, features: Any) -> None:
        if not isinstance(features, dict) or not features:
            raise SourceError(f"{INFO} has no features")
        if len(features) > MAX_FIELDS or any(name.count(".") >= MAX_LEVELS for name in features):
            raise SourceError(
                f"{INFO} has more than {MAX_FIELDS:,} features, or more than {MAX_LEVELS} levels"
            )
        self.paths = _nested(list(features))
        fields = {self.paths[name]: self._read_feature(name, feature) for name, feature in features.items()}
        tree = nesting.assemble({path: field for path, field in fields.items() if field is not None}, None)
        try:
            self.schema = Spec(_group(tree))
        except SpecError as error:
            raise SourceError(f"the features in {INFO} make no valid spec: {error.problem}") from None

    def _read_feature(self, name: str, feature: Any) -> Field | None:
        path, where = self.paths[name], f"the feature {quote(name)} in {INFO}"
        if not isinstance(feature, dict) or not isinstance(dtype := feature.get("dtype"), str):
            raise SourceError(f"{where} has no dtype")
        dtype = _ALIASES.get(dtype, dtype)
        if dtype not in (known := (*_DTYPES, "image", "video")):
            # A slip must not leave the column unchecked.
            if not _OTHER_DTYPE.fullmatch(dtype) or nearest(dtype, known):
                raise SourceError(f"{where} has an {unknown('dtype', dtype, known)}")
            self.unread[name] = f"specguard does not read the dtype {quote(dtype)}"
            return None
        if not isinstance(sizes := feature.get("shape"), list) or len(sizes) > MAX_LEVELS:
            raise SourceError(f"{where} has no valid shape")
        shape = [None if size in (None, -1) else whole_number(size, f"a size of {where}") for size in sizes]
        if dtype in ("image", "video"):
            camera = Camera(name, path, cameras.frame_size(shape))
            (self.images if dtype == "image" else self.videos).append(camera)
            return Field("uint8", shape)
        labels = _labels(feature.get("names"))
        if labels and len(labels) == math.prod(size or 0 for size in shape):
            self.names[path] = labels
        if shape == [1]:
            self.scalars.add(name)
        return Field(dtype, () if shape == [1] else shape)

    def skipped(self) -> dict[str, str]:
        return {dotted(self.paths[name]): reason for name, reason in self.unread.items()}


def _nested(names: list[str]) -> dict[str, Path]:
    """Each name split at its dots. Beside a feature "action", the name "action.gripper" stays whole."""
    known, paths = set(names), dict[str, Path]()
    for name in names:
        parts = name.split(".")
        crowded = any(".".join(parts[:length]) in known for length in range(1, len(parts)))
        paths[name] = (name,) if crowded or "" in parts else tuple(parts)
    return paths


def _group(tree: Mapping[str, Any]) -> Field:
    return Field(
        fields={key: inner if isinstance(inner, Field) else _group(inner) for key, inner in tree.items()}
    )


def _labels(names: Any) -> list[str]:
    """`names` is a list, a list of lists, a dict of lists, or a dict from each name to its position."""
    if isinstance(names, dict):
        by_position = all(type(value) is int for value in names.values())
        names = sorted(names, key=names.__getitem__) if by_position else list(names.values())
    if not isinstance(names, list):
        return []
    labels = [label for entry in names for label in (entry if isinstance(entry, list) else [entry])]
    return labels if all(isinstance(label, str) for label in labels) else []
