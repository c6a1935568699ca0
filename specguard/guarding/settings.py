"""The arguments of `guard`, checked and frozen."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from specguard.adapting import parse_adapters
from specguard.checking import Leading, Levels, parse_leading
from specguard.conversion import as_spec
from specguard.report.text import unknown
from specguard.spec import Spec

_POLICIES = ("raise", "warn", "drop")
DEFERRED = "deferred"
Methods = tuple[tuple[str, Leading], ...]


@dataclasses.dataclass(frozen=True)
class Settings:
    spec: Spec | None = None
    on_violation: str = "raise"
    adapt: frozenset[str] = frozenset()
    #: Values are read on every Nth call, and never at 0.
    values: int = 1
    quarantine: str | None = None
    #: For a user's own class: each method's name and leading axes.
    insert: Methods = ()
    sample: Methods = ()
    levels: Levels = dataclasses.field(default_factory=Levels)
    trace_samples: bool = False
    #: Whether the verdicts on values on an accelerator are read later. `values` is then 1.
    deferred: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, tuple(self.arguments().values())

    def arguments(self) -> dict[str, Any]:
        """What `parse` takes to make these settings again."""
        return {
            "spec": self.spec,
            "on_violation": self.on_violation,
            "adapt": sorted(self.adapt),
            "values": DEFERRED if self.deferred else self.values or False,
            "quarantine": self.quarantine,
            "insert": dict(self.insert),
            "sample": dict(self.sample),
            "strict": self.levels.strict,
            "ignore": list(self.levels.ignore),
            "trace_samples": self.trace_samples,
        }


def settings_of(cls: type) -> Settings | None:
    """The settings of a guarded class, or of the one that `cls` derives from."""
    return getattr(cls, "__specguard__", None)


def parse(
    spec: Any = None,
    on_violation: Any = "raise",
    adapt: Any = False,
    values: Any = True,
    quarantine: Any = None,
    insert: Any = None,
    sample: Any = None,
    strict: Any = False,
    ignore: Any = (),
    trace_samples: Any = False,
) -> Settings:
    # Stored pickles call this function by name, with its arguments in this order.
    if on_violation not in _POLICIES:
        raise ValueError(unknown("on_violation", on_violation, _POLICIES))
    deferred = isinstance(values, str) and values == DEFERRED
    if not deferred and (not isinstance(values, int) or (values < 1 and values is not False)):
        raise ValueError(f'values is True, False, "deferred" or a whole number from 1, got {values!r}')
    if deferred and on_violation == "drop":
        raise ValueError(
            "values='deferred' finds a fault only once it is stored, too late for on_violation='drop'"
        )
    if deferred and "clip" in parse_adapters(adapt):
        raise ValueError(
            "values='deferred' finds a value out of bounds only once it is stored, too late for 'clip'"
        )
    if not isinstance(trace_samples, bool):
        raise TypeError(f"trace_samples is True or False, got {type(trace_samples).__name__}")
    folder = None if quarantine is None else os.path.abspath(os.fsdecode(quarantine))
    return Settings(
        None if spec is None else as_spec(spec),
        on_violation,
        parse_adapters(adapt),
        1 if deferred else int(values),
        folder,
        _methods("insert", insert, ()),
        _methods("sample", sample, ("batch",)),
        Levels.parse(strict, ignore),
        trace_samples,
        deferred,
    )


def _methods(option: str, value: Any, leading: Leading) -> Methods:
    if isinstance(value, str | list | tuple):
        value = dict.fromkeys([value] if isinstance(value, str) else value, leading)
    if not isinstance(value or {}, Mapping) or not all(isinstance(name, str) for name in value or {}):
        raise TypeError(
            f"{option}= takes a method's name, a list of names, or a mapping of names to leading axes"
        )
    return tuple((name, parse_leading(axes)) for name, axes in (value or {}).items())
