"""`as_spec` and `export`: finding the library, and walking the nests that all of them use."""

from __future__ import annotations

import importlib
import os
from typing import Any

from specguard.arrays import containers, sketch
from specguard.checking import parse_leading
from specguard.report import Path, SpecError
from specguard.report.text import unknown
from specguard.spec import Field, Spec, load
from specguard.spec.editing import map_arrays, map_fields, without_leading
from specguard.spec.field import MAX_LEVELS, TOO_DEEP, as_field
from specguard.spec.model import from_document
from specguard.spec.spelling import under

#: The module that reads the specs of each top-level package.
_READERS = {
    "gymnasium": "gymnasium_spaces",
    "gym": "gymnasium_spaces",
    "torchrl": "torchrl_specs",
    "dm_env": "array_specs",
    "tf_agents": "array_specs",
    "tensorflow": "array_specs",
}
_WRITERS = {
    "reverb": "array_specs",
    "tf_agents": "array_specs",
    "torchrl": "torchrl_specs",
    "gymnasium": "gymnasium_spaces",
}


def as_spec(source: Any, leading: Any = ()) -> Spec:
    """A `Spec` from a `Spec`, a `Field`, a path, or a library's own spec or a nest of them.

    It reads Gymnasium spaces, dm_env, TF-Agents, TensorFlow and TorchRL specs, and Reverb signatures.
    `leading` names the axes at the front of a library's shapes that are no part of the step, such as the
    time axis of a signature.
    """
    if isinstance(source, str | os.PathLike):
        source = load(source)
    elif type(source) is dict and _is_document(source):
        source = from_document(source)
    if isinstance(source, Spec):
        return source
    root = _field(source, 0)
    cut = len(parse_leading(leading))
    if _reader(source) == "torchrl_specs" and root.kind == "group":
        cut -= len(source.shape)  # a Composite's own batch axes are off already
    return Spec(map_arrays(root, lambda array: without_leading(array, cut)) if cut > 0 else root)


def _is_document(source: dict[Any, Any]) -> bool:
    """`{"each": "float32"}` is a group with a field of that name, unless it has a version as a file does."""
    has_each = "each" in source and type(source.get("version")) is int
    return (isinstance(source.get("fields"), dict) or has_each) and not _is_nest(source)


def _is_nest(source: Any) -> bool:
    """Whether a dict holds a library's specs, one of whose groups happens to be named `fields`."""
    return any(_reader(leaf) and hasattr(leaf, "shape") for _, leaf in containers.leaves(source))


def _reader(source: Any) -> str | None:
    packages = (base.__module__.partition(".")[0] for base in type(source).__mro__)
    return next((_READERS[package] for package in packages if package in _READERS), None)


def _field(source: Any, level: int) -> Field:
    if level > MAX_LEVELS:
        raise SpecError(TOO_DEEP)
    if isinstance(source, Field | Spec | str):
        return as_field(source)
    if (reader := _reader(source)) is not None:
        field = _module(reader).read(source, lambda inner: _field(inner, level + 1))
        if field is not None:
            return field
    inside = {} if source is None and level else containers.children(source)
    if inside is None:
        raise SpecError(f"expected a Spec, a path or a library's spec, got {sketch(source)}")
    fields = {}
    for key, inner in inside.items():
        with under(key):
            fields[key] = _field(inner, level + 1)
    return Field(items=list(fields.values())) if 0 in fields else Field(fields=fields)


def export(spec: Any, to: str, leading: Any = ()) -> Any:
    """The spec in a library's own terms: `to` is "reverb", "tf_agents", "torchrl" or "gymnasium".

    `leading` axes are put in front of every shape. What the library cannot express raises `SpecError`.
    """
    if to not in _WRITERS:
        raise ValueError(unknown("target", to, _WRITERS))
    root = as_spec(spec)._sized

    def fixed(path: Path, field: Field) -> Field:
        if field.each is not None:
            raise SpecError(
                f"{to} cannot express a group whose keys vary; name them under `fields`", ("each",)
            )
        return field

    return _module(_WRITERS[to]).write(map_fields(root, fixed), parse_leading(leading), to)


def _module(name: str) -> Any:
    return importlib.import_module(f"specguard.conversion.{name}")
