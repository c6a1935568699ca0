"""From a `Spec` to YAML, laid out as a person would write it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from specguard.spec.field import ANY, Field, child_key, children, set_keys
from specguard.spec.model import VERSION, Spec

_PLAIN = re.compile(r"[^\W\d][\w./-]*")
#: Words that some YAML reader takes for something other than text.
_RESERVED = {"null", "true", "false", "yes", "no", "on", "off", "y", "n"}
_LONGEST_SIMPLE_KEY = 1000


def dumps(spec: Spec) -> str:
    """Write a spec as YAML.

    Args:
        spec: A `Spec`. Convert anything else with `as_spec` first.

    Returns:
        Text that `loads` reads back to an equal spec.

    Raises:
        TypeError: `spec` is no `Spec`.

    Example:
        >>> print(specguard.dumps(specguard.Spec({"obs": "float32[4]"}, name="cart")))
        version: 1
        name: cart
        fields:
          obs: float32[4]
    """
    if not isinstance(spec, Spec):
        raise TypeError(f"dumps takes a Spec, got {type(spec).__name__}; convert it with specguard.as_spec")
    lines = [f"version: {VERSION}"]
    if spec.name is not None:
        lines.append(f"name: {_flow(spec.name)}")
    if spec.dims:
        lines.append(f"dims: {_flow(spec.dims)}")
    lines += _block(spec.root)
    if spec.roles:
        lines.append("roles:")
        lines += [f"  {role}: {_flow(_role(spec, path))}" for role, path in spec.roles.items()]
    lines += [
        f"{key}: {_flow(value)}" for key, value in (("rules", spec.rules), ("sources", spec.sources)) if value
    ]
    return "\n".join(lines) + "\n"


def _role(spec: Spec, path: tuple[Any, ...]) -> Any:
    dots = any("." in str(key) for key in path) or (len(path) > 1 and _has_dotted_name(spec.root))
    return path if dots else ".".join(map(str, path))


def _has_dotted_name(field: Field) -> bool:
    return any("." in str(key) or _has_dotted_name(child) for key, child in children(field).items())


def _keys(field: Field) -> dict[str, Any]:
    keys = set_keys(field)
    if field.dtype is not None and len(field.dtype) == 1:
        keys["dtype"] = field.dtype[0]
    return keys


def _block(field: Field) -> Iterator[str]:
    keys, inner = _keys(field), {key: child for key, child in children(field).items() if key is not ANY}
    if children(field):
        del keys[child_key(field)]
        keys.pop("each", None)
    for key, value in keys.items():
        yield f"{key}: {_flow(value)}"
    if inner:
        yield f"{child_key(field)}:"
    for name, child in inner.items():
        head = "-" if field.kind == "tuple" else f"{_flow(name)}:"
        if len(head) > _LONGEST_SIMPLE_KEY:
            yield f"  ? {head[:-1]}"
            head = ":"
        yield from (f"  {line}" for line in _entry(head, child))
    if field.each is not None:
        yield from _entry("each:", field.each)


def _entry(head: str, field: Field) -> Iterator[str]:
    if children(field):
        yield head
        yield from (f"  {line}" for line in _block(field))
    else:
        yield f"{head} {_one_line(field)}"


def _one_line(field: Field) -> str:
    keys = _keys(field)
    if isinstance(keys.get("dtype"), str) and keys.keys() <= {"dtype", "shape"}:
        sizes = ", ".join("null" if dim is None else str(dim) for dim in field.shape)
        return keys["dtype"] + (f"[{sizes}]" if field.shape else "")
    return _flow(keys)


def _flow(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if isinstance(value, str):
        if _PLAIN.fullmatch(value) and value.isprintable() and value.lower() not in _RESERVED:
            return value
        return '"' + "".join(map(_escaped, value)) + '"'
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, float) and math.isinf(value):
        return ".inf" if value > 0 else "-.inf"
    return repr(value)


def _escaped(character: str) -> str:
    if character in '"\\':
        return "\\" + character
    if character.isprintable():
        return character
    return f"\\u{ord(character):04x}" if ord(character) <= 0xFFFF else f"\\U{ord(character):08x}"
