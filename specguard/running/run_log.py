"""What each guard of a session has seen, written down as it happens."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from specguard.report.text import escape
from specguard.running.pages import AT, BEGUN, MOST_PAGES, PASSED, REJECTED, Book, Page, Row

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
        """Begin empty pages, as a forked process must: the old ones are still its parent's."""
        self._book, self.lock = Book(self._folder), threading.RLock()  # a signal handler may use a buffer
        for entry in list(self.entries.values()):
            entry.page, entry.shown = None, {}

    def open(self, counters: Counters, name: str, place: str) -> Entry:
        entry = self.entries[counters] = Entry(self, counters, name, place, self._folder is not None)
        return entry

    def set_aside(self, counters: Counters) -> None:
        """List this guard only if it has been called."""
        entry = self.entries.get(counters)
        if entry is not None and entry.page is not None:
            entry.page.numbers[AT["aside"]] = 1

    def refused(self, name: str, place: str, reason: str) -> None:
        self.page(name, place, reason)

    def near_miss(self, name: str, reason: str, unused: bool = False) -> None:
        """List a class that looks like a buffer. An `unused` one is shown only if no buffer is guarded."""
        if self._near_misses < _MOST_NEAR_MISSES and len(self._book.pages) < MOST_PAGES - 1:
            self._near_misses += 1
            numbers = self.page(name, "", reason).numbers
            numbers[AT["near miss"]], numbers[AT["unused"]] = 1, unused

    def page(self, name: str, place: str, refusal: str = "") -> Page:
        with self.lock:
            used = len(self._book.pages)
            if used == MOST_PAGES:
                return self._book.pages[-1]
            page = self._book.add()
        texts = ("All further buffers", "", "") if used == MOST_PAGES - 1 else (name, place, refusal)
        for key, text in zip(("name", "place", "refusal"), texts, strict=True):
            page.write(key, text)
        return page

    def close(self) -> list[Row]:
        for counters, entry in list(self.entries.items()):
            if counters.listener == entry.count:
                counters.listener = None
        return [page.read() for page in self._book.pages]


class Entry:
    """Listens to one guard's counters. It counts only what happens here and now, whatever they held before."""

    def __init__(self, log: RunLog, counters: Counters, name: str, place: str, outlines: bool) -> None:
        self.name, self.place = name, place
        self._log, self._counters = log, weakref.proxy(counters)
        self.page: Page | None = log.page(name, place)
        self.shown: dict[str, Any] = {}
        self._outlines: Any = None
        if outlines:
            from specguard.running import outlines as module

            self._outlines = module
        counters.listener = self.count
        if counters.notes:
            self.count("remarks")

    def _own_page(self) -> Page:
        self.page = self._log.page(self.name, self.place)
        return self.page

    def begun(self, guard: Guard, direction: str, record: Any) -> None:
        if self._outlines is None:
            return
        page = self.page or self._own_page()
        try:
            form = (guard.method, guard.policy.subject, self._outlines.outline(record))
            changed = form != self.shown.get(direction)
        except Exception:  # bookkeeping must never fail a call
            form, changed = (guard.method, "", None), True
        if changed:  # rarely: the text costs twenty times the comparison
            self.shown[direction] = form
            via = "" if form[1] in (self.name, "") else f", {form[1]}"
            lines = [escape(guard.method) + via]
            with contextlib.suppress(Exception):
                lines += self._outlines.lines(record)
            page.write(direction, "\n".join(lines))
        state = _ENDINGS[direction][0]
        page.numbers[state], page.numbers[AT["last"]] = BEGUN, state

    def _remarks(self) -> Iterator[str]:
        yield from (f"Note: {note}" for note in list(self._counters.notes.values()))
        yield from self._counters.coverage.lines() if self._counters.coverage else ()

    def count(self, name: str) -> None:
        page = self.page or self._own_page()
        if name == "remarks":
            page.write(name, "\n".join(self._remarks()))
            return
        numbers = page.numbers
        with self._log.lock:
            numbers[AT[name]] += 1
        if name in _ENDINGS:
            at, state = _ENDINGS[name]
            numbers[at] = state
