"""What a TFDS `features.json` says about the steps of an episode."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from specguard.report import Path, SpecError
from specguard.report.text import dotted, quote
from specguard.sources.base import SourceError
from specguard.spec import Field, Spec
from specguard.spec.field import MAX_FIELDS, MAX_LEVELS

_DTYPES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "float32", "float64", "string"),
)
_KINDS = ("featuresDict", "sequence", "tensor", "image", "text", "classLabel")
#: Older versions of TFDS name a feature's class instead.
_CLASSES = {
    "FeaturesDict": "featuresDict",
    "Dataset": "sequence",
    "Sequence": "sequence",
    "Tensor": "tensor",
    "Scalar": "tensor",
    "Image": "image",
    "Text": "text",
    "ClassLabel": "classLabel",
}
_MOST_AXES = 16


@dataclass(frozen=True)
class Feature:
    """One value of a step."""

    dtype: str
    shape: tuple[int | None, ...] = ()
    #: "none" for a list of numbers or texts. Otherwise each step is one string: "bytes", "zlib" or "image".
    encoding: str = "none"
    optional: bool = False
    minimum: Any = None
    maximum: Any = None


def of_steps(document: Any, skipped: dict[str, str]) -> dict[Path, Feature | None]:
    """By path within a step. None stands for a feature that specguard does not read."""
    episode = _members(*_kind(document))
    kind, steps = _kind(episode.get("steps", {}))
    if kind != "sequence":
        raise SourceError("it is a TFDS dataset, but not RLDS: features.json has no sequence called steps")
    skipped.update({dotted((name,)): "not one value per row" for name in episode if name != "steps"})
    features: dict[Path, Feature | None] = {}
    for path, feature in _leaves(steps["feature"], ()):
        features[path] = feature if isinstance(feature, Feature) else None
        if isinstance(feature, str):
            skipped[dotted(path)] = f"{feature}, which specguard does not read"
        if len(features) > MAX_FIELDS:
            raise SourceError(f"features.json has more than {MAX_FIELDS:,} features")
    if () in features or not any(features.values()):
        raise SourceError("the steps in features.json have no named feature that specguard reads")
    return features


def schema(features: Mapping[Path, Feature | None]) -> Spec:
    root: dict[str, Any] = {"fields": {}}
    try:
        for path, feature in features.items():
            if feature is not None:
                group = root
                for key in path[:-1]:
                    group = group["fields"].setdefault(key, {"fields": {}})
                bounds = {"min": feature.minimum, "max": feature.maximum}
                group["fields"][path[-1]] = Field(
                    feature.dtype, feature.shape, optional=feature.optional, **bounds
                )
        return Spec(Field(**root))
    except SpecError as error:
        raise SourceError(f"features.json gives no valid spec: {quote(error, 200)}") from None


def _kind(node: Any) -> tuple[str | None, Any]:
    if "type" not in node:
        return next(((kind, node[kind]) for kind in _KINDS if kind in node), (None, None))
    kind, content = _CLASSES.get(node["type"].rpartition(".")[2]), node["content"]
    if kind == "featuresDict" and "proto_cls" not in node:
        return kind, {"features": content}
    return kind, json.loads(content) if isinstance(content, str) else content


def _members(kind: str | None, content: Any) -> Mapping[str, Any]:
    return content.get("features", {}) if kind == "featuresDict" else {}


def _leaves(node: Any, path: Path) -> Iterator[tuple[Path, Feature | str]]:
    """Each feature, or what it is if it cannot be read."""
    if len(path) >= MAX_LEVELS:
        raise SourceError(f"features.json nests features more than {MAX_LEVELS} levels deep")
    kind, content = _kind(node)
    if kind == "featuresDict":
        for name, inner in _members(kind, content).items():
            yield from _leaves(inner, (*path, name))
    elif kind in ("tensor", "image"):
        yield path, _array(path, content, "image" if kind == "image" else content.get("encoding") or "none")
    elif kind == "text":
        yield path, Feature("string", optional=content.get("optional") is True)
    elif kind == "classLabel":
        yield path, Feature("int64")
    else:
        yield path, "a sequence within a step" if kind else "a kind of feature"


def _array(path: Path, content: Any, encoding: str) -> Feature | str:
    sizes = content.get("shape", {})
    sizes = sizes.get("dimensions", []) if isinstance(sizes, dict) else sizes
    shape = tuple(None if size in (None, -1, "-1") else int(str(size)) for size in sizes)
    if len(shape) > _MOST_AXES or any(not 0 <= (size or 0) < 1 << 31 for size in shape):
        raise SourceError(f"features.json gives {dotted(path)} no valid shape")
    dtype = {"object": "string", "str": "string", "bool_": "bool"}.get(content["dtype"], content["dtype"])
    if dtype in ("bfloat16", "complex64", "complex128"):
        return f"the dtype {dtype}"
    if dtype not in _DTYPES:
        raise SourceError(f"features.json gives {dotted(path)} the unknown dtype {quote(dtype)}")
    encoding = encoding.lower()
    if encoding not in ("none", "bytes", "zlib", "image") or (dtype == "string" and encoding != "none"):
        return f"the encoding {quote(encoding)}"
    if len(shape) != 3 if encoding == "image" else shape.count(None) > 1:
        return "an array of unknown shape"
    optional = content.get("optional") is True
    return Feature(dtype, shape, encoding, optional, content.get("minimum"), content.get("maximum"))
