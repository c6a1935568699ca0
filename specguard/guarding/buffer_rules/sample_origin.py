"""A sampled row that never went in, or whose successor is an earlier step or one of another episode.

A buffer may also change its samples on purpose. So each finding needs most other rows to be as they went in, or
some other sign of a mistake. Without one the rule goes idle.
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.arrays import containers
from specguard.checking import Layout, Order
from specguard.checking.steps import FIRST, LAST
from specguard.guarding.buffer_rules import rows
from specguard.guarding.buffer_rules.step_log import BEGINS, ENDS, NONE, Insert, Link, StepLog, fingerprints
from specguard.report import Path, Violation
from specguard.spec import Spec
from specguard.spec.field import children

NAME = "sample_origin"
_END_FLAGS = ("done", "terminated", "truncated")
#: The share of a sample that must be as it went in, for the rest to count as a mistake.
_MOST = 0.75
#: How many rows must have been found, before a strange one is taken for a mistake and not for a transform.
_TRUSTED_AFTER = 64
_FEWEST_ROWS = 8
_MOST_WAITING = 256
_LINKS = {
    Link.SAME: "the same step",
    Link.EARLIER: "an earlier step",
    Link.ELSEWHERE: "another episode",
    Link.UNKNOWN: "a value that never went in",
}
_ROWS = "rows that never went in"
_STRANGE = (
    "The sample reaches slots that were never written, or stored steps were changed in place.\n"
    "Fix: draw from the rows in use, and change only copies of them:\n"
    "  indices = rng.integers(min(steps_added, capacity), size=batch_size)"
)
_MISPAIRED = (
    "The fields of a row are read from different slots, or were written to different ones.\n"
    "Fix: draw the indices once, and use them for every field:\n"
    "  batch = {name: column[indices] for name, column in columns.items()}"
)
_NEIGHBOUR = (
    "The slot after a step is not its successor at the write position, nor at an episode's end.\n"
    "Fix: store next_obs with each step, or leave out the newest step and those before an unflagged reset:\n"
    "  indices = indices[(indices + 1) % capacity != write_position]"
)
_WINDOW = (
    "A window crosses the write position, or the end of an episode that no flag marks.\n"
    "Fix: keep only the starts whose last step is in the same episode, and as far on as it should be:\n"
    "  last = (starts + length - 1) % capacity\n"
    "  starts = starts[(episode[last] == episode[starts]) & (step[last] == step[starts] + length - 1)]"
)
_Prints = NDArray[Any]
#: Gives a field of a record, or of a list of them, as [time, stream, numbers].
_Read = Callable[[Path], "NDArray[Any] | None"]


class Idle(Exception):
    """Its text says why samples cannot be traced."""


class SampleOrigin:
    def __init__(self, spec: Spec, roles: dict[str, Path]) -> None:
        self._roles, self._log = roles, StepLog()
        #: The numbers in one step of each traced field.
        self._widths: dict[str, int] = {}
        self._waiting = collections.deque[Insert]()
        self._writing = set[object]()
        #: Never waited for: whoever finds it taken leaves the work to its holder.
        self._busy = threading.Lock()
        self._found, self._field_count = 0, len(children(spec._sized))
        self._knows_ends = not self._roles.keys().isdisjoint(
            (*_END_FLAGS, "episode_id", "step_type", "first")
        )
        #: What samples have shown themselves to change, and so is no longer compared, with the reason.
        self.changed: dict[str, str] = {}

    # Inserts.

    def read(self, record: Any, layout: Layout, streams: Sequence[int] | None) -> Insert | None:
        """The fingerprints of a record that is about to be written."""
        read, roles = _reader([record], layout), self._roles
        steps = read(roles["observation"]) if "observation" in roles else None
        if steps is None:
            if "observation" in roles and rows.is_empty(containers.get(record, roles["observation"])):
                return None
            raise Idle("its observations are not arrays of numbers")
        size = steps.shape[:2]

        def column(role: str) -> Any:
            values = steps if role == "observation" else read(roles[role]) if role in roles else None
            return values if values is not None and values.shape[:2] == size else None

        def prints(role: str) -> _Prints:
            if (values := column(role)) is None:
                return np.full(size, NONE, np.uint32)
            if self._widths.setdefault(role, values.shape[-1]) != values.shape[-1] and role == "observation":
                raise Idle("its observations vary in size")
            return fingerprints(values)

        marks = np.zeros(size, np.uint32)
        for role in (*_END_FLAGS, "first"):
            if (flag := column(role)) is not None:
                marks[flag.any(-1)] |= BEGINS if role == "first" else ENDS
        if (kind := column("step_type")) is not None:
            marks[kind[..., 0] == LAST] |= ENDS
            marks[kind[..., 0] == FIRST] |= BEGINS
        thread, numbers = threading.get_ident(), streams if streams and len(streams) == size[1] else None
        columns = map(prints, ("observation", "action", "next_observation", "episode_id"))
        follows = layout.follows and layout.order is not Order.NONE
        return Insert(*columns, marks, [(thread, n) for n in numbers or range(size[1])], follows)  # type: ignore[call-arg, arg-type]

    def store(self, inserts: list[Insert], write: Callable[[], Any]) -> Any:
        """Return `write()`, and only then remember. Meanwhile another thread's samples are not judged."""
        mine = object()
        try:
            self._writing.add(mine)
            result = write()
            self._waiting.extend(inserts)
        finally:
            self._writing.discard(mine)
        if len(self._waiting) > _MOST_WAITING and not self._busy.locked():
            with self._busy:
                self._catch_up()
        return result

    def _catch_up(self) -> None:
        while self._waiting:
            self._log.add(self._waiting.popleft())

    # Samples.

    def check(self, records: list[Any], layout: Layout) -> list[Violation]:
        if self._writing or self._busy.locked() or not (records and self._widths):
            return []
        with self._busy:
            self._catch_up()
            return list(self._check(records, layout)) if len(self._log.steps) else []

    def _check(self, records: list[Any], layout: Layout) -> Iterator[Violation]:
        read, path = _reader(records, layout), self._roles["observation"]
        steps = read(path)
        if steps is None and rows.is_empty(containers.get(records[0], path)):
            return
        if steps is None or steps.shape[-1] != self._widths["observation"]:
            raise Idle("its samples give the observations in another form than went in, such as frame stacks")
        seen = fingerprints(steps)
        latest = self._log.find(seen)
        known = latest >= 0
        if (strange := self._strange(steps, seen, known)).any():
            yield _finding(path, strange, "observations that went in", "never did", _ROWS, _STRANGE)
        if not known.any():
            return
        self._found += int(known.sum())
        fields = [(key,) for key in containers.children(records[0]) or ()]

        def columns(role: str, width: int | None) -> dict[Path, _Prints]:
            """The fields that may be this one, the likeliest first. A sample may give them in another order."""
            paths = dict.fromkeys([*([self._roles[role]] if role in self._roles else []), *fields])
            found = {own: read(own) for own in paths if own != path}
            size = (*seen.shape, width)
            return {own: fingerprints(x) for own, x in found.items() if x is not None and x.shape == size}

        if len(seen) > 1:
            yield from self._check_windows(seen, known)
        elif "actions" not in self.changed and len(fields) >= self._field_count:
            yield from self._check_actions(seen, known, columns("action", self._widths.get("action")))
        if "successors" not in self.changed:
            yield from self._check_successors(seen, known, columns("next_observation", steps.shape[-1]))
        self._log.sampled(int(latest[known].min()))

    def _strange(self, steps: NDArray[Any], seen: _Prints, known: NDArray[Any]) -> NDArray[Any]:
        """The rows whose observation never went in, where that is a mistake."""
        if known.all():
            return ~known
        # Zeros are padding, or for `unwritten_rows` to report.
        strange = ~known & steps.any(-1)
        if strange.any():
            strange[strange] = ~np.isin(seen[strange], self._log.steps["successor"])
        if not strange.any():
            return strange
        values, count, found = steps[strange], int(strange.sum()), int(known.sum())
        # A row of one repeated number is what the storage was filled with.
        if found and values.shape[-1] > 1 and (values == values.flat[0]).all():
            return strange & ~known.any(0)  # at the end of a window, that is padding
        if self._found >= _TRUSTED_AFTER and (
            count + found < _FEWEST_ROWS or found >= _MOST * (count + found)
        ):
            return strange & (count + found >= _FEWEST_ROWS and not self._log.has_forgotten)
        raise Idle(
            f"{count:,} of {count + found:,} sampled observations differ from all that went in. "
            "That is right if samples are normalised, augmented or relabelled"
        )

    def _check_actions(
        self, seen: _Prints, known: NDArray[Any], columns: dict[Path, _Prints]
    ) -> Iterator[Violation]:
        path = self._roles.get("action", ())
        if path not in columns or known.sum() < _FEWEST_ROWS:
            return
        if any(self._log.has_pair(seen[known], column[known]).all() for column in columns.values()):
            return
        wrong = known.copy()
        wrong[known] = ~self._log.has_pair(seen[known], columns[path][known])
        if not np.isin(columns[path][wrong], self._log.steps["action"]).all():
            self.changed["actions"] = "samples hold others than went in"
        elif self._log.is_distinct or wrong.sum() <= (1 - _MOST) * known.sum():
            expected = "the action that went in with the observation"
            yield _finding(path, wrong, expected, "have another step's", _ROWS, _MISPAIRED)

    def _check_successors(
        self, seen: _Prints, known: NDArray[Any], columns: dict[Path, _Prints]
    ) -> Iterator[Violation]:
        log, own, found = self._log, self._roles.get("next_observation"), {}
        if own not in columns and not (log.is_distinct and log.is_ordered):
            return
        for path, column in columns.items():
            found[path] = links = np.zeros(seen.shape, int)
            links[known] = log.links(seen[known], column[known])
            if (links[known] <= Link.FLAGGED).all() and (path == own or (links == Link.NEXT).any()):
                return
        if not found:
            return
        # A buffer that stores each observation once makes the successor itself, under any name.
        path = own if own in found else max(found, key=lambda path: (found[path] == Link.NEXT).sum())
        links = found[path]
        count = collections.Counter(map(Link, links[known].tolist()))
        judged, astray = known.sum() - count[Link.FLAGGED], count[Link.EARLIER] + count[Link.ELSEWHERE]
        if count[Link.LATER] and (count[Link.LATER] >= astray or not log.is_distinct):
            self.changed["successors"] = "they come from later steps, as in n-step returns"
        elif judged < _FEWEST_ROWS:
            return
        elif count[Link.NEXT] >= _MOST * judged:
            yield from self._astray(path, links, (Link.EARLIER, Link.ELSEWHERE, Link.UNKNOWN), _NEIGHBOUR)
        elif path == own and log.is_distinct and log.is_ordered and not count[Link.UNKNOWN]:
            yield from self._astray(path, links, (Link.SAME, Link.EARLIER, Link.ELSEWHERE), _MISPAIRED)
        elif path == own:
            self.changed["successors"] = "samples hold others than went in"

    def _check_windows(self, seen: _Prints, known: NDArray[Any]) -> Iterator[Violation]:
        both, links = known[:-1] & known[1:], np.zeros(seen[1:].shape, int)
        links[both] = self._log.links(seen[:-1][both], seen[1:][both])
        if self._log.is_ordered and 2 * (links == Link.NEXT).sum() >= both.sum():
            yield from self._astray(
                self._roles["observation"], links, (Link.EARLIER, Link.ELSEWHERE), _WINDOW
            )

    def _astray(
        self, path: Path, links: NDArray[Any], kinds: tuple[Link, ...], hint: str
    ) -> Iterator[Violation]:
        # With no flag or id, there is no telling whether an episode's end was masked.
        kinds = tuple(kind for kind in kinds if self._knows_ends or kind is not Link.ELSEWHERE)
        if (wrong := np.isin(links, kinds)).any():
            what = " or ".join(_LINKS[kind] for kind in kinds if (links == kind).any())
            problem = "a successor that does not follow its step"
            yield _finding(path, wrong, "the next step of the episode", f"go on with {what}", problem, hint)


def _finding(path: Path, wrong: NDArray[Any], expected: str, what: str, problem: str, hint: str) -> Violation:
    """`wrong` is [time, row]."""
    rows_hit: Any = wrong.any(0)
    actual = (
        f"{rows_hit.sum():,} of {len(rows_hit):,} rows that {what} (the first is row {rows_hit.argmax():,})"
    )
    return Violation("trajectory", path, expected, actual, hint, None, problem, NAME)


def _reader(records: list[Any], layout: Layout) -> _Read:
    def read(path: Path) -> NDArray[Any] | None:
        tables = [rows.table(containers.get(record, path), len(layout.leading)) for record in records]
        parts = [rows.by_time(table, layout.leading) for table in tables if table is not None]
        if len(parts) < len(tables):
            return None
        if len({len(part) for part in parts}) > 1:  # windows of several lengths are judged step by step
            parts = [part.reshape(1, -1, part.shape[-1]) for part in parts]
        return np.concatenate(parts, axis=1) if len({part.shape[-1] for part in parts}) == 1 else None

    return read
