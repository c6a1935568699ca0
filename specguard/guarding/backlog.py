"""The inserts whose verdicts are still on the device, under `values="deferred"`."""

from __future__ import annotations

import atexit
import collections
import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

from specguard.arrays import devices
from specguard.arrays.devices import Later
from specguard.report import OK, Report, ValidationError, warn
from specguard.report.results import merge

MOST_INSERTS = 100
#: Backlogs that outlive their buffers are kept for the end of the program, up to this many.
_MOST_WAITING = 256


class Entry(NamedTuple):
    number: int
    pending: Sequence[Later[Report]]
    #: Applies the policy, given the report, the insert's number, and whether a fault is still to be raised.
    apply: Callable[[Report, int, bool], object]
    #: Makes the review that has been put off until the verdicts are read.
    review: Callable[[], object]


class Backlog:
    def __init__(self) -> None:
        self._entries = collections.deque[Entry]()

    def add(self, entry: Entry) -> None:
        """Take a stored insert, and read the verdicts if it is time."""
        self._entries.append(entry)
        _WAITING[self] = None
        if len(_WAITING) > _MOST_WAITING:
            _read_without_raising(next(iter(_WAITING)))
        if entry.number - self._entries[0].number + 1 >= MOST_INSERTS:
            self.read()

    def read(self) -> None:
        """Wait for the device, and apply the policy to each insert. Only the first fault is raised."""
        if not self._entries or devices.is_capturing():
            return
        entries = []
        with contextlib.suppress(IndexError):  # each entry goes to one thread, with no lock
            while True:
                entries.append(self._entries.popleft())
        _WAITING.pop(self, None)
        pending = [later for entry in entries for later in entry.pending]
        for kind in {later.reductions for later in pending}:
            kind.finish_all_streams([part for later in pending for part in later.parts[:1]])
        reports, first = iter(devices.settle(pending)), None
        for entry in entries:
            found = [report for _, report in zip(entry.pending, reports, strict=False) if report is not OK]
            try:
                if found:
                    entry.apply(merge(found), entry.number, first is None)
            except ValidationError as error:
                first = error
        if first is not None:
            raise first
        if entries:
            entries[-1].review()


_WAITING: dict[Backlog, None] = {}


def _read_without_raising(backlog: Backlog) -> None:
    try:
        backlog.read()
    except ValidationError as error:
        warn(str(error))


@atexit.register
def read_all() -> None:
    """A fault in a program's last inserts is not lost."""
    for backlog in list(_WAITING):
        _read_without_raising(backlog)
