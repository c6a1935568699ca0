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
    """Make a `Spec` from a file or from another library's description of data.

    Args:
        source: A `Spec`, a `Field`, the path of a spec file, or a dict with a spec file's content. Or a
            Gymnasium space, a dm_env, TF-Agents, TensorFlow or TorchRL spec, or a Reverb signature. Or a dict
            or tuple of such specs, fields and short forms.
        leading: Axes to take off the front of each shape, such as the time axis of a Reverb signature. It has
            no effect on a `Spec` or a spec file, since those describe one step already.

    Returns:
        A `Spec`.

    Raises:
        SpecError: `source` is none of these, cannot be read, or has a shape with fewer axes than `leading`.

    Example:
        >>> import gymnasium
        >>> env = gymnasium.make("CartPole-v1")
        >>> spec = specguard.as_spec({"obs": env.observation_space, "action": env.action_space})
        >>> print(spec.fields["obs"], spec.fields["action"].max)
        float32[4] 1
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
    """Express a spec in another library's terms.

    `values` become their range. Axis names, `finite`, `extra` and roles are left behind.

    Args:
        spec: A `Spec`, or anything that `as_spec` takes, such as the path of a spec file.
        to: `"gymnasium"`, `"torchrl"`, `"tf_agents"` or `"reverb"`.
        leading: Axes to put in front of each shape.

    Returns:
        A Gymnasium space, a TorchRL `Composite`, or a nest of tensor specs for TF-Agents and Reverb.

    Raises:
        SpecError: The spec cannot be read, or the library cannot express a part of it, such as an optional
            field.
        ValueError: `to` is unknown.
        ImportError: The library is not installed.

    Example:
        >>> import gymnasium
        >>> spec = specguard.Spec({"action": specguard.Field("int64", min=0, max=3)})
        >>> specguard.export(spec, to="gymnasium")["action"] == gymnasium.spaces.Discrete(4)
        True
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
