"""The inserts whose verdicts are still on the device, under `values="deferred"`."""

from __future__ import annotations

import atexit
import collections
import threading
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
        #: Steps have to be judged in order. Nobody waits for this lock, so a signal handler may find it taken.
        self._reading = threading.Lock()

    def add(self, entry: Entry) -> None:
        """Take a stored insert, and read the verdicts if it is time."""
        self._entries.append(entry)
        _WAITING[self] = None
        if len(_WAITING) > _MOST_WAITING:
            for oldest in list(_WAITING)[:1]:
                _read_without_raising(oldest)
        try:
            first = self._entries[0]
        except IndexError:  # another thread has just read them
            return
        if entry.number - first.number + 1 >= MOST_INSERTS:
            self.read()

    def read(self) -> None:
        """Wait for the device, and apply the policy to each insert. Only the first fault is raised.

        While another thread is reading, the inserts since are left for the next time.
        """
        if self._entries and not devices.is_capturing() and self._reading.acquire(blocking=False):
            try:
                self._read()
            finally:
                self._reading.release()

    def _read(self) -> None:
        # This comes first, so that an insert which is too late for this reading puts it back.
        _WAITING.pop(self, None)
        entries = [self._entries.popleft() for _ in range(len(self._entries))]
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


def read_or_raise() -> None:
    for backlog in list(_WAITING):
        backlog.read()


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
