"""The Gymnasium spaces that a Minari dataset declares, as JSON, in its metadata."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from specguard.conversion.common import bounded
from specguard.report import Path, SpecError
from specguard.report.text import quote
from specguard.sources.base import SourceError
from specguard.spec import Field, Spec
from specguard.spec.field import MAX_LEVELS, TOO_DEEP

Space = Mapping[str, Any]


def declared(metadata: Mapping[str, Any]) -> dict[str, Space]:
    """The spaces of `observations` and `actions`. Early versions of Minari left them to the env."""
    names = (name for name in ("observation", "action") if f"{name}_space" in metadata)
    return {f"{name}s": json.loads(metadata[f"{name}_space"]) for name in names}


def leaves(spaces: Any, path: Path = ()) -> Iterator[tuple[Path, Space]]:
    """Each of `spaces`, or each space inside it, that is no Dict or Tuple."""
    if len(path) > MAX_LEVELS:
        raise SourceError(f"its {TOO_DEEP}")
    for key, space in spaces.items() if isinstance(spaces, dict) else enumerate(spaces):
        if "subspaces" in space:
            yield from leaves(space["subspaces"], (*path, key))
        else:
            yield (*path, key), space


def shape_of(space: Space) -> tuple[int, ...]:
    if space.get("type") == "MultiBinary":
        return tuple(np.ravel(space["n"]).tolist())
    return np.shape(space["nvec"]) if "nvec" in space else tuple(space.get("shape", ()))


def is_picture(space: Space) -> bool:
    """Whether Minari takes it for one, and so saves it as JPEG."""
    shape = shape_of(space)
    large = space.get("dtype") == "uint8" and "low" in space and len(shape) in (2, 3) and min(shape[:2]) >= 32
    return large and not np.any(space["low"]) and bool(np.all(np.equal(space["high"], 255)))


def schema(spaces: Mapping[str, Space]) -> Spec | None:
    """None unless both spaces are declared and a spec can describe them."""
    if len(spaces) < 2:
        return None
    try:
        fields = {name: _field(space) for name, space in spaces.items()}
        return Spec({**fields, "rewards": "float64", "terminations": "bool", "truncations": "bool"})
    except (SpecError, KeyError, TypeError, ValueError, OverflowError):
        return None


def _field(space: Space) -> Field:
    match space["type"]:
        case "Box":
            low, high = (np.array(space[key], space["dtype"]) for key in ("low", "high"))
            return bounded(space["dtype"], space["shape"], low, high)
        case "Discrete" | "MultiDiscrete":
            start, count = np.array(space.get("start", 0)), np.array(space.get("nvec", space.get("n")))
            return Field(space["dtype"], count.shape, min=start, max=np.asarray(start + (count - 1)))
        case "MultiBinary":
            return Field("int8", shape_of(space), min=0, max=1)
        case "Text":
            return Field("string")
        case "Dict":
            return Field(fields={key: _field(inner) for key, inner in space["subspaces"].items()})
        case "Tuple":
            return Field(items=[_field(inner) for inner in space["subspaces"]])
    raise SpecError(f"a {quote(space['type'])} space has no counterpart in a spec")
