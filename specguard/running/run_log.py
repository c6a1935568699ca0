"""What each guard of a session has seen, written down as it happens."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from specguard.report.text import escape
from specguard.running.log_file import AT, BEGUN, MOST_SECTIONS, PASSED, REJECTED, LogFile, Row, Section

if TYPE_CHECKING:
    from specguard.guarding import Guard
    from specguard.guarding.counters import Counters

_MOST_NEAR_MISSES = 200
_ENDINGS = {
    "insert": (AT["insert state"], PASSED),
    "sample": (AT["sample state"], PASSED),
    "rejected insert": (AT["insert state"], REJECTED),
    "rejected sample": (AT["sample state"], REJECTED),
}


class RunLog:
    """With a `folder`, it outlives the process and also keeps the form of each buffer's last calls."""

    def __init__(self, folder: str | None = None) -> None:
        self._folder, self._near_misses = folder, 0
        self.entries: weakref.WeakKeyDictionary[Counters, Entry] = weakref.WeakKeyDictionary()
        self.restart()

    def restart(self) -> None:
        """Begin empty sections, as a forked process must: the old ones are still its parent's."""
        self._file, self.lock = LogFile(self._folder), threading.RLock()  # a signal handler may use a buffer
        for entry in list(self.entries.values()):
            entry.section, entry.shown = None, {}

    def open(self, counters: Counters, name: str, place: str) -> Entry:
        entry = self.entries[counters] = Entry(self, counters, name, place, self._folder is not None)
        return entry

    def set_aside(self, counters: Counters) -> None:
        """List this guard only if it has been called."""
        entry = self.entries.get(counters)
        if entry is not None and entry.section is not None:
            entry.section.numbers[AT["aside"]] = 1

    def not_guarded(self, name: str, place: str, reason: str) -> None:
        self.add_section(name, place, reason)

    def near_miss(self, name: str, reason: str, unused: bool = False) -> None:
        """List a class that looks like a buffer. An `unused` one is shown only if no buffer is guarded."""
        if self._near_misses < _MOST_NEAR_MISSES and len(self._file.sections) < MOST_SECTIONS - 1:
            self._near_misses += 1
            numbers = self.add_section(name, "", reason).numbers
            numbers[AT["near miss"]], numbers[AT["unused"]] = 1, unused

    def add_section(self, name: str, place: str, refusal: str = "") -> Section:
        with self.lock:
            used = len(self._file.sections)
            if used == MOST_SECTIONS:
                return self._file.sections[-1]
            section = self._file.add()
        texts = ("All further buffers", "", "") if used == MOST_SECTIONS - 1 else (name, place, refusal)
        for key, text in zip(("name", "place", "refusal"), texts, strict=True):
            section.write(key, text)
        return section

    def close(self) -> list[Row]:
        for counters, entry in list(self.entries.items()):
            if counters.listener == entry.count:
                counters.listener = None
        return [section.read() for section in self._file.sections]


class Entry:
    """Listens to one guard's counters. It counts only what happens here and now, whatever they held before."""

    def __init__(self, log: RunLog, counters: Counters, name: str, place: str, keeps_forms: bool) -> None:
        self.name, self.place = name, place
        self._log, self._counters = log, weakref.proxy(counters)
        self.section: Section | None = log.add_section(name, place)
        #: By direction, the form of the call that the section describes.
        self.shown: dict[str, Any] = {}
        #: The module `forms`, which imports NumPy, if they are kept.
        self._forms: Any = None
        if keeps_forms:
            from specguard.running import forms as module

            self._forms = module
        counters.listener = self.count
        if counters.notes:
            self.count("remarks")

    def _new_section(self) -> Section:
        self.section = self._log.add_section(self.name, self.place)
        return self.section

    def begin_call(self, guard: Guard, direction: str, record: Any) -> None:
        """Write down the form of a call that is about to be checked, for the report of a crash."""
        if self._forms is None:
            return
        section = self.section or self._new_section()
        try:
            form = (guard.method, guard.policy.subject, self._forms.form_of(record))
            changed = form != self.shown.get(direction)
        except Exception:  # bookkeeping must never fail a call
            form, changed = (guard.method, "", None), True
        if changed:  # rarely: the text costs twenty times the comparison
            self.shown[direction] = form
            via = "" if form[1] in (self.name, "") else f", {form[1]}"
            lines = [escape(guard.method) + via]
            with contextlib.suppress(Exception):
                lines += self._forms.describe(record)
            section.write(direction, "\n".join(lines))
        state = _ENDINGS[direction][0]
        section.numbers[state], section.numbers[AT["last"]] = BEGUN, state

    def _remarks(self) -> Iterator[str]:
        yield from (f"Note: {note}" for note in list(self._counters.notes.values()))
        yield from self._counters.coverage.lines() if self._counters.coverage else ()

    def count(self, name: str) -> None:
        section = self.section or self._new_section()
        if name == "remarks":
            section.write(name, "\n".join(self._remarks()))
            return
        numbers = section.numbers
        with self._log.lock:
            numbers[AT[name]] += 1
        if name in _ENDINGS:
            at, state = _ENDINGS[name]
            numbers[at] = state
