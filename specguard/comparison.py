"""`diff`: what changed between two specs, and whether old data could fail the new one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from specguard.arrays import dtypes
from specguard.conversion import as_spec
from specguard.report import Path
from specguard.report.text import brackets, dotted, escape, listing
from specguard.spec import Field, Spec
from specguard.spec.editing import at, changed
from specguard.spec.field import ANY, children, walk
from specguard.spec.spelling import strictness


@dataclass(frozen=True)
class Change:
    path: Path
    description: str
    #: Whether data that is valid under the old spec could fail the new one because of it.
    breaking: bool

    def __str__(self) -> str:
        place = dotted(self.path) if self.path else "(spec)"
        return f"{'breaking' if self.breaking else 'safe':8}  {place}: {self.description}"


@dataclass(frozen=True)
class Diff:
    changes: tuple[Change, ...]

    @property
    def breaking(self) -> bool:
        return any(change.breaking for change in self.changes)

    def __iter__(self) -> Iterator[Change]:
        return iter(self.changes)

    def __len__(self) -> int:
        return len(self.changes)

    def to_dict(self) -> dict[str, Any]:
        changes = [
            {"path": list(c.path), "description": c.description, "breaking": c.breaking} for c in self.changes
        ]
        return {"breaking": self.breaking, "changes": changes}

    def __str__(self) -> str:
        return "\n".join(map(str, self.changes)) or "No changes."


def diff(old: Any, new: Any) -> Diff:
    """List what changed between two specs.

    A change is *breaking* if data that fits the old spec could fail the new one.

    Args:
        old: The earlier spec: a `Spec`, or anything that `as_spec` takes.
        new: The later spec, likewise.

    Returns:
        An object whose `changes` each have a `path`, a `description` and `breaking`. Its own `breaking` says
        whether any change is, and `to_dict()` gives all of this ready for JSON. It can be iterated and printed.

    Raises:
        SpecError: One of the specs cannot be read.

    Example:
        >>> old = specguard.Spec({"obs": "float32[4]", "reward": "float32"})
        >>> new = specguard.Spec({"obs": "float[4]", "reward": "float32[1]"})
        >>> print(specguard.diff(old, new))
        safe      obs: dtype float32 -> float
        breaking  reward: shape [] -> [1]
    """
    old, new = as_spec(old), as_spec(new)
    changes = [
        *_fields(old._sized, new._sized, (), None, None),
        *_ties(old._sized, new._sized),
        *_top(old, new),
    ]
    return Diff(tuple(changes))


def _from_to(key: str, old: Any, new: Any) -> str:
    def shown(value: Any) -> str:
        if isinstance(value, tuple):
            return f"[{listing(value)}]"[:80]
        return "unset" if value is None else escape(str(value).lower() if isinstance(value, bool) else value)

    return f"{key} {shown(old)} -> {shown(new)}"


def _fields(
    old: Field, new: Field, path: Path, old_device: str | None, new_device: str | None
) -> Iterator[Change]:
    if old.kind != new.kind or len(old.items or ()) != len(new.items or ()):
        yield Change(path, f"{old} -> {new}", True)
        return
    if old.optional != new.optional:
        yield Change(path, "now optional" if new.optional else "now required", old.optional)
    old_device, new_device = old.device or old_device, new.device or new_device
    if old.kind == "array":
        yield from _array(old, new, path)
        if old_device != new_device:
            kept = new_device == "any" or (old_device or "").partition(":")[0] == new_device
            # Unset means one device for the whole record, which `any` and fields on two devices break.
            yield Change(path, _from_to("device", old_device, new_device), not kept)
        return
    if old.extra != new.extra:
        yield Change(path, _from_to("extra", old.extra, new.extra), new.extra == "forbid")
    before, after = children(old), children(new)
    for key, field in before.items():
        if key in after:
            yield from _fields(field, after[key], (*path, key), old_device, new_device)
        elif new.each is not None:
            yield Change((*path, key), "now one of `each`", False)
            yield from _fields(field, new.each, (*path, key), old_device, new_device)
        else:
            yield Change((*path, key), "removed", new.extra == "forbid")
    for key, field in after.items():
        if key not in before:
            # An old group that was empty could be None, and one that allowed extras could hold anything here.
            required = not field.optional and key is not ANY
            breaking = new.kind == "group" and (required or old.extra == "allow" or not before)
            yield Change((*path, key), f"added, {'optional, ' if field.optional else ''}as {field}", breaking)
            if old.each is not None and not breaking:  # it could be there before, as one of `each`
                yield from _fields(
                    changed(old.each, optional=True), field, (*path, key), old_device, new_device
                )
    if [key for key in before if key in after] != [key for key in after if key in before] and not path:
        yield Change(path, "fields reordered, which matters to arguments that bind by position", False)


def _array(old: Field, new: Field, path: Path) -> Iterator[Change]:
    before, after = (dtypes.members(field.dtype or ()) for field in (old, new))
    if old.dtype != new.dtype:
        yield Change(
            path,
            f"dtype {'|'.join(old.dtype or ())} -> {'|'.join(new.dtype or ())}",
            not set(before) <= set(after),
        )
    if old.shape != new.shape:
        pairs = zip(old.shape, new.shape, strict=False)
        tighter = len(old.shape) != len(new.shape) or any(isinstance(b, int) and a != b for a, b in pairs)
        yield Change(path, f"shape {brackets(old.shape)} -> {brackets(new.shape)}", tighter)
    if old.finite != new.finite:
        floats = any(name in dtypes.FLOAT_MAX or name in dtypes.COMPLEX for name in before)
        stricter = strictness(new.finite) > strictness(old.finite)
        yield Change(path, _from_to("finite", old.finite, new.finite), stricter and floats)
    low, high = _reach(old)
    for key, reached, passes in (("min", low, np.greater_equal), ("max", high, np.less_equal)):
        was, now = getattr(old, key), getattr(new, key)
        if was != now:
            try:
                tighter = now is not None and not np.all(passes(reached, np.array(now, object)))
            except ValueError:  # bounds of another shape
                tighter = True
            yield Change(path, _from_to(key, was, now), tighter)
    if old.values != new.values:
        possible = old.values
        whole = all(name in dtypes.INT_RANGE or name == "bool" for name in before)
        if possible is None and whole and np.max(high) - np.min(low) <= len(new.values or ()):
            possible = tuple(range(int(np.min(low)), int(np.max(high)) + 1))
        tighter = new.values is not None and (possible is None or not set(possible) <= set(new.values))
        yield Change(path, _from_to("values", old.values, new.values), tighter)


def _reach(field: Field) -> tuple[Any, Any]:
    """The least and the greatest value that the field lets through."""
    spans = [dtypes.limits(name) for name in dtypes.members(field.dtype or ())]
    low, high = min(span[0] for span in spans), max(span[1] for span in spans)
    if field.values is not None and field.dtype != ("string",):
        low, high = min(field.values), max(field.values)
    return (
        np.maximum(np.array(low if field.min is None else field.min, object), np.array(low, object)),
        np.minimum(np.array(high if field.max is None else field.max, object), np.array(high, object)),
    )


def _ties(old: Field, new: Field) -> Iterator[Change]:
    """Axis names that tie together sizes which were free to differ."""
    tied: dict[str, list[tuple[Path, Any]]] = {}
    paths = dict.fromkeys(path for root in (new, old) for path, _ in walk(root))
    for path in paths:
        before, field = at(old, path), at(new, path)
        if field is None:
            continue
        if before is not None and len(before.shape) == len(field.shape):
            for was, now in zip(before.shape, field.shape, strict=True):
                if isinstance(now, str):
                    tied.setdefault(now, []).extend([(path, was)] * (2 if ANY in path else 1))
    for name, uses in tied.items():
        sizes = {was for _, was in uses}
        if len(uses) > 1 and (len(sizes) > 1 or None in sizes):
            yield Change(
                uses[-1][0], f"axis {escape(name)} must now equal that of {dotted(uses[0][0])}", True
            )


def _top(old: Spec, new: Spec) -> Iterator[Change]:
    for role in dict.fromkeys([*old.roles, *new.roles]):
        was, now = (dotted(spec.roles[role]) if role in spec.roles else None for spec in (old, new))
        if was != now:
            yield Change((), _from_to(f"role {role}", was, now), now is not None)
    for rule in dict.fromkeys([*old.rules, *new.rules]):
        if old.rules.get(rule, True) != (on := new.rules.get(rule, True)):
            yield Change((), f"rule {rule} turned {'on' if on else 'off'}", on)
    for key in ("name", "sources"):
        if getattr(old, key) != getattr(new, key):
            yield Change((), _from_to(key, getattr(old, key), getattr(new, key)), False)
