"""How a run log is stored: one section of a fixed size for each buffer, in a file that is mapped to memory.

The supervisor can then read it even if the script has crashed.
"""

from __future__ import annotations

import mmap
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from specguard.report import CODES
from specguard.report.results import CALLS

_SIZE = 8192
MOST_SECTIONS = 1024
#: The numbers that are not counts.
_MARKS = (
    "aside",  # 1 if another guard stands in front of this one, or has replaced it
    "last",  # the position of "insert state" or of "sample state", whichever call came last
    "insert state",  # BEGUN, PASSED or REJECTED, for the last insert
    "sample state",  # the same for the last sample
    "near miss",  # 1 if the section is for a class that looks like a buffer, and not for a guard
    "unused",  # 1 if that class was taken for a buffer, but may never have had an insert
)
#: The position of each number in a section.
AT = {name: at for at, name in enumerate((*CALLS, *CODES, *_MARKS))}
BEGUN, PASSED, REJECTED = 1, 2, 3
_NUMBERS = 256
_TEXTS = {
    "name": slice(_NUMBERS, 384),
    "place": slice(384, 512),
    "refusal": slice(512, 1024),
    "insert": slice(1024, 2560),
    "sample": slice(2560, 4096),
    "remarks": slice(4096, _SIZE),
}


@dataclass
class Row:
    """What one section says, for one row of the summary.

    It holds built-in types only, to travel between pytest's workers.
    """

    name: str
    place: str = ""
    refusal: str = ""
    #: The last call of each direction: its method on one line, and its fields on the next ones.
    insert: str = ""
    sample: str = ""
    #: The notes, and what the guard covers, a line each.
    remarks: str = ""
    numbers: dict[str, int] = field(default_factory=dict)
    buffers: int = 1

    def count(self, *names: str) -> int:
        return sum(self.numbers.get(name, 0) for name in names)


class Section:
    def __init__(self, memory: memoryview) -> None:
        self._memory = memory
        self.numbers = memory[:_NUMBERS].cast("q")

    def write(self, key: str, text: str) -> None:
        room = _TEXTS[key].stop - _TEXTS[key].start
        data = text.encode("utf-8", "replace")
        self._memory[_TEXTS[key]] = (
            data.ljust(room, b"\0") if len(data) <= room else data[: room - 3] + b"..."
        )

    def read(self) -> Row:
        texts = {
            k: bytes(self._memory[at]).rstrip(b"\0").decode("utf-8", "ignore") for k, at in _TEXTS.items()
        }
        numbers = {name: self.numbers[at] for name, at in AT.items() if self.numbers[at]}
        return Row(**texts, numbers=numbers, buffers=1)


class LogFile:
    """The sections of one process: in a file of `folder` that is mapped to memory, or else in memory alone."""

    def __init__(self, folder: str | None) -> None:
        self.sections: list[Section] = []
        self._file = folder and os.path.join(folder, f"{os.getpid()}.log")
        self._mapped: memoryview | None = None

    def add(self) -> Section:
        start, memory = len(self.sections) * _SIZE, memoryview(bytearray(_SIZE))
        try:
            if self._file:
                with open(self._file, "w+b" if self._mapped is None else "r+b") as file:
                    if self._mapped is None:
                        file.truncate(MOST_SECTIONS * _SIZE)
                        self._mapped = memoryview(mmap.mmap(file.fileno(), 0))
                    file.seek(start)
                    file.write(memory)  # on a full disk this raises, where a write to the map would be SIGBUS
                memory = self._mapped[start : start + _SIZE]
        except OSError:
            self._file = None
        self.sections.append(Section(memory))
        return self.sections[-1]


def read_rows(path: str) -> Iterator[Row]:
    with open(path, "rb") as file:
        while len(data := file.read(_SIZE)) == _SIZE and any(data):
            yield Section(memoryview(data)).read()


def merged(rows: list[Row]) -> list[Row]:
    """One row for the buffers of one class that one line built. Parts that nobody called are left out."""
    groups: dict[tuple[str, str, str], Row] = {}
    for row in rows:
        if row.count("aside") and not row.count(*CALLS):
            continue
        key = (row.name, row.place, row.refusal)
        if key in groups and not row.count("near miss"):
            totals = Counter(groups[key].numbers) + Counter(row.numbers)
            counts = {name: count for name, count in totals.items() if name not in _MARKS}
            remarks = dict.fromkeys([*groups[key].remarks.splitlines(), *row.remarks.splitlines()])
            row = Row(
                *key, remarks="\n".join(remarks), numbers=counts, buffers=groups[key].buffers + row.buffers
            )
        groups[key] = row
    return list(groups.values())
