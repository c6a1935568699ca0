"""Showing a buffer's inserts and samples to the rules that compare the two."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from specguard.arrays import devices
from specguard.checking import Form, Layout
from specguard.checking.quick import QuickTest
from specguard.guarding.buffer_rules import rows, sample_origin, unwritten_rows
from specguard.guarding.buffer_rules.sample_origin import Idle, SampleOrigin
from specguard.guarding.buffer_rules.step_log import Insert
from specguard.guarding.buffer_rules.unwritten_rows import UnwrittenRows
from specguard.guarding.counters import Counters
from specguard.guarding.settings import Settings
from specguard.report import Path, Violation
from specguard.spec import Spec

_UNSEEN = "it holds steps that did not go in through its insert methods"
_NO_SAMPLE = "nothing has been sampled so far"
_UNREADABLE = "its steps cannot be read as rows of numbers"


class SampleRules:
    """Both rules are off until an interceptor calls `watch`."""

    def __init__(self, settings: Settings, counters: Counters) -> None:
        self._settings, self._counters = settings, counters
        self._is_filled: Callable[[], bool] | None = None
        self._has_slots = self._missed_some = False
        self._roles: dict[str, Path] = {}
        self._untraced: str | None = None
        self.zeros: UnwrittenRows | None = None
        self.origin: SampleOrigin | None = None
        #: Whether there is anything to do at an insert or a sample.
        self.active = False
        #: A quick test for the inserts that need not go through `store`, and the samples that need no `check`.
        self.needs_nothing: Callable[[Any], bool] | None = None

    def watch(self, is_filled: Callable[[], bool], has_slots: bool = True) -> None:
        """For a buffer whose steps all go in through this guard.

        `is_filled` is asked at the first insert. `has_slots` says that it may have storage that is not yet written.
        """
        self._is_filled, self._has_slots, self.active = is_filled, has_slots, True

    def missed(self) -> None:
        """Steps have been loaded or changed where they lie."""
        self._missed_some = True
        if self.zeros is not None:
            self.zeros.saw_all = False
        self.cannot_trace(_UNSEEN)

    def cannot_trace(self, reason: str) -> None:
        """Leave `sample_origin` idle from now on, and say why if it was asked for."""
        if self._untraced is None and self._settings.trace_samples:
            self._untraced, self.origin = reason, None
            self._counters.cover_rule(sample_origin.NAME, reason)
            self._counters.note(sample_origin.NAME, f"sample_origin is idle: {reason}")
            self._settle()

    def cannot_find_zeros(self, reason: str) -> None:
        if self._has_slots:
            self._has_slots, self.zeros = False, None
            self._counters.cover_rule(unwritten_rows.NAME, reason)
            self._settle()

    def _start(self, spec: Spec, is_filled: Callable[[], bool]) -> None:
        self._roles = rows.roles_of(spec)
        values, given = self._settings.values, self._settings.spec
        off = {name for name, on in (given.rules if given else {}).items() if not on}
        why = None if values == 1 else "values are not read at every call"
        saw_all = not (self._missed_some or is_filled())
        if reason := "turned off in the spec" if unwritten_rows.NAME in off else why:
            self.cannot_find_zeros(reason)
        elif self._has_slots:
            self.zeros = UnwrittenRows(spec, self._roles, saw_all)
            self._counters.cover_rule(unwritten_rows.NAME, _NO_SAMPLE)
        if reason := "turned off in the spec" if sample_origin.NAME in off else why if saw_all else _UNSEEN:
            self.cannot_trace(reason)
        elif self._settings.trace_samples and self._untraced is None:
            self.origin = SampleOrigin(spec, self._roles)
            self._counters.cover_rule(sample_origin.NAME, _NO_SAMPLE)
        self._settle()

    def store(
        self,
        spec: Spec,
        records: list[Any],
        layout: Layout,
        streams: Sequence[int] | None,
        write: Callable[[], Any],
        split: bool = False,
    ) -> Any:
        """Return `write()`. The records are read first, since the buffer may change them.

        The rows of a `split` batch are each of another env.
        """
        try:
            inserts = self._read(spec, records, layout, streams, split)
        except Exception as error:
            inserts = self._give_up(error)
        return write() if (origin := self.origin) is None else origin.store(inserts, write)

    def write_needs_nothing(self, code: QuickTest, record: str) -> str:
        """The source of a test that a `record` like the example need not go through `store` or `check`."""
        own, tests = code.constant(self), []
        if self.needs_nothing and self.zeros and (plain := self.zeros.write_is_filled(code)):
            tests.append(f"({own}.needs_nothing is {code.constant(self.needs_nothing)} and {plain})")
        tests += [f"not {own}.active", f"({own}.needs_nothing and {own}.needs_nothing({record}))"]
        return f"({' or '.join(tests)})"

    def _read(
        self, spec: Spec, records: list[Any], layout: Layout, streams: Sequence[int] | None, split: bool
    ) -> list[Insert]:
        if (is_filled := self._is_filled) is not None:
            self._is_filled = None
            self._start(spec, is_filled)
        if layout.partial or devices.is_capturing():  # a graph's replays will not pass through here
            self.missed()
            return []
        if (zeros := self.zeros) is not None:
            for record in records:
                if not zeros.is_plainly_filled(record):
                    zeros.note(record, layout)
            if zeros.idle is not None:
                self.cannot_find_zeros(zeros.idle)
        if (origin := self.origin) is None:
            return []
        inserts = (origin.read(x, layout, (at,) if split else streams) for at, x in enumerate(records))
        return list(filter(None, inserts))

    def check(self, records: list[Any], layout: Layout) -> tuple[Violation, ...]:
        """What is wrong with one sample."""
        zeros, origin, found = self.zeros, self.origin, []
        if layout.partial or devices.is_capturing():
            return ()
        for name, rule in ((unwritten_rows.NAME, zeros), (sample_origin.NAME, origin)):
            if rule is not None:
                self._counters.cover_rule(name)
        try:
            if self._is_filled is not None and self._settings.trace_samples and self._is_filled():
                self.cannot_trace(_UNSEEN)  # it is sampled with no insert at all
            if layout.form is Form.CONVERTED and (origin is not None or len(records) == 1):
                records = [rows.under_inserted_names(record, self._roles) for record in records]
            # A list of steps comes from a list of steps, which has no empty slots.
            if zeros is not None and len(records) == 1 and (finding := zeros.check(records[0], layout)):
                found.append(finding)
            found += origin.check(records, layout) if origin is not None else ()
        except Exception as error:
            self._give_up(error)
        for part, why in list(origin.changed.items()) if origin is not None else ():
            self._counters.note((sample_origin.NAME, part), f"sample_origin does not trace {part}: {why}")
        return tuple(found)

    def _give_up(self, error: Exception) -> list[Any]:
        """These rules only warn, so data that they cannot read must not stop the program."""
        if not isinstance(error, Idle):
            self.cannot_find_zeros(_UNREADABLE)
        self.cannot_trace(str(error) if isinstance(error, Idle) else _UNREADABLE)
        return []

    def _settle(self) -> None:
        zeros, origin = self.zeros, self.origin
        self.active = not (self._is_filled is None and zeros is None and origin is None)
        self.needs_nothing = zeros.is_plainly_filled if zeros is not None and origin is None else None
