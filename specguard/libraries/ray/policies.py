"""What both kinds of buffer share: one call may carry data for several policies, each with its own spaces."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from specguard.checking import Layout
from specguard.guarding import Guard, Interceptor
from specguard.guarding.guard import Dropped
from specguard.guarding.settings import Settings
from specguard.libraries._nans import check_for_nan
from specguard.libraries.ray.views import View
from specguard.report.text import escape, quote
from specguard.spec.field import children

#: RLlib's name for the only policy.
DEFAULT = "default_policy"


class Part(NamedTuple):
    """One policy's share of a call."""

    policy: str
    layout: Layout
    #: Each maps the names of columns to their data.
    rows: list[dict[str, Any]]

    @property
    def records(self) -> list[Any]:
        key = _key(self.layout)
        return self.rows if key is None else [{key: row} for row in self.rows]


def _key(layout: Layout) -> str | None:
    assert isinstance(layout.view, View)
    return layout.view.policy


class PerPolicy(Interceptor):
    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self._guards = {DEFAULT: guard}

    @classmethod
    def handlers(cls, base: type, settings: Settings) -> dict[str, Callable[..., Any]]:
        if not any(ancestor.__module__.startswith("ray.rllib.") for ancestor in base.__mro__):
            raise TypeError(
                f"{escape(base.__name__)} is no RLlib buffer; name its methods with insert= and sample="
            )
        return super().handlers(base, settings)

    def key(self, policy: str, columns: Iterable[str], multi_agent: bool) -> str | None:
        """`policy` if the spec is divided by policy, or None if it names the columns themselves."""
        spec = self.guard.settings.spec
        fields = children(spec.root) if spec is not None and multi_agent else None
        divided = fields and all(field.kind == "group" for field in fields.values())
        return policy if divided and (fields or {}).keys().isdisjoint(columns) else None

    def emptied(self) -> None:
        for guard in self._guards.values():
            guard.forget()

    def watch_policy(self, guard: Guard) -> None:
        """Set up the rules on samples for one policy's guard."""

    def guard_of(self, policy: str) -> Guard:
        if policy not in self._guards:
            subject = f"policy {quote(policy)} of {self.guard.policy.subject}"
            # Not `child`, which would hand on a spec that was learned from another policy.
            self._guards[policy] = Guard(self.guard.settings, subject, self.guard.counters)
            self.watch_policy(self._guards[policy])
        guard = self._guards[policy]
        guard.method = self.guard.method
        return guard

    def insert(self, parts: list[Part], write: Callable[[list[list[Any]]], Any]) -> Any:
        """Return `write` of the rows of every part, once all of them have passed."""
        merged = _merged(parts)

        def abandon() -> None:
            raise Dropped

        def check_next(done: list[list[Any]]) -> Any:
            if len(done) == len(merged):
                return write(_shared_out(parts, merged, done))
            part = merged[len(done)]
            return self.guard_of(part.policy).insert_steps(
                part.records, part.layout, lambda new: check_next([*done, new]), abandon
            )

        with contextlib.suppress(Dropped):
            return check_next([])
        return None

    def check_samples(self, parts: list[Part]) -> list[list[Any]]:
        merged = _merged(parts)
        new = [self.guard_of(part.policy).sample_steps(part.records, part.layout) for part in merged]
        return _shared_out(parts, merged, new)

    def check_parts(self, parts: Iterable[Part]) -> bool:
        """Check steps that are loaded. A guard that has not yet learned a spec can only look for NaN."""
        return all(
            guard.check(record, part.layout) if guard.spec is not None else check_for_nan(guard, record)
            for part in parts
            for guard in [self.guard_of(part.policy)]
            for record in part.records
        )


def pairs(parts: Iterable[Part]) -> Iterator[tuple[Any, Layout]]:
    return ((record, part.layout) for part in parts for record in part.records)


def _merged(parts: list[Part]) -> list[Part]:
    """One part for each policy and layout, so that a list of episodes counts as one call."""
    merged: dict[tuple[str, Layout], Part] = {}
    for part in parts:
        merged.setdefault((part.policy, part.layout), part._replace(rows=[])).rows.extend(part.rows)
    return list(merged.values())


def _shared_out(parts: list[Part], merged: list[Part], records: list[list[Any]]) -> list[list[Any]]:
    rest = {(part.policy, part.layout): iter(new) for part, new in zip(merged, records, strict=True)}
    shares = [
        (_key(part.layout), [next(rest[part.policy, part.layout]) for _ in part.rows]) for part in parts
    ]
    return [share if key is None else [record[key] for record in share] for key, share in shares]


def unchanged(part: Part, rows: list[Any]) -> bool:
    return all(after is before for after, before in zip(rows, part.rows, strict=True))
