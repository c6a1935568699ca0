"""The guard of one buffer: check first, then write."""

from __future__ import annotations

import dataclasses
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from specguard.adapting import Mended
from specguard.arrays import tf_graph
from specguard.checking import Engine
from specguard.guarding import learning
from specguard.guarding.contradiction import contradictions
from specguard.guarding.counters import Counters
from specguard.guarding.history import History
from specguard.guarding.judge import MOST_PORTS, Judge
from specguard.guarding.policy import Case, Policy
from specguard.guarding.port import Port
from specguard.guarding.settings import Settings
from specguard.report import OK, Path, Report, SpecError, warn
from specguard.spec import Spec
from specguard.spec.model import label

#: Called with (guard, "insert" or "sample", record) for each record that is about to be checked.
LISTENERS: list[Callable[[Guard, str, Any], None]] = []


def _always(record: Any) -> bool:
    return True


class Guard:
    """An integration hands each record here, with its port and the function that writes it."""

    #: Set whenever there is a spec.
    _judge: Judge

    def __init__(self, settings: Settings, subject: str, counters: Counters | None = None) -> None:
        self.settings = settings
        self.counters = counters or Counters()
        self.policy = Policy(settings, self.counters, subject)
        #: The buffer's method that was called last.
        self.method = ""
        self.spec: Spec | None = None
        #: With a learned spec, the paths that it passes over; otherwise None.
        self.learned: frozenset[Path] | None = None
        self._holder: weakref.ref[Any] | None = None
        self._kept: set[Path] | None = None
        #: The ports at which a record that the fast path accepts needs nothing more.
        self._quick_inserts: dict[Port, Engine] = {}
        self._quick_samples: dict[Port, Engine] = {}
        self._apart: Callable[[Any], bool] = _always
        self._turns = {"insert": itertools.count(), "sample": itertools.count()}
        if settings.spec is not None:
            self.use(settings.spec, label(settings.spec))

    # What an integration tells its guard when the buffer is built.

    def use(self, spec: Spec, name: str, learned: frozenset[Path] | None = None) -> None:
        """Check against `spec` from now on. `name` is what messages call it."""
        self.spec, self.learned = spec, learned
        self.policy.spec_name, self.policy.guessed = name, learned is not None
        self._start_afresh(spec)

    def declare(self, declared: Spec, name: str) -> None:
        """Take the buffer's own layout as the spec or, if the user gave one, say where they contradict."""
        given = self.settings.spec
        if given is None:
            self.use(declared, name)
        elif lines := list(contradictions(given._sized, declared._sized)):
            shown = "".join(f"\n  {line}" for line in lines[:10])
            problem = f"{self.policy.spec_name} contradicts {name} of {self.policy.subject}:{shown}"
            if self.settings.on_violation != "warn":
                raise SpecError(f"{problem}\nFix: change the spec, or build the buffer from it.")
            warn(problem)

    def refuse_drop(self, reason: str) -> None:
        if self.settings.on_violation == "drop":
            raise ValueError(
                f"on_violation='drop' cannot be used on {self.policy.subject}: {reason}. Use 'raise' or 'warn'."
            )

    def may_keep_references(self, buffer: Any, paths: set[Path] | None = None) -> None:
        """Watch for reused arrays at `paths`; by default, where the first insert shows that `buffer` keeps them."""
        self._holder, self._kept = weakref.ref(buffer), paths
        if self.spec is not None:
            self._start_afresh(self.spec)

    def child(self, subject: str) -> Guard:
        """A guard for something that this buffer makes, such as a writer: the same counters, its own streams."""
        child = Guard(self.settings, subject, self.counters)
        if self.spec is not None:
            child.use(self.spec, self.policy.spec_name, self.learned)
        return child

    def forget(self) -> None:
        """Mark a gap: the next insert does not follow the last, as after the buffer is cleared or loaded."""
        if self.spec is not None:
            self._judge.history.forget()

    # The calls.

    def insert(
        self,
        record: Any,
        port: Port,
        write: Callable[[Any], Any],
        streams: Sequence[int] | None = None,
        dropped: Callable[[], Any] | None = None,
        write_rows: Callable[[list[Any]], Any] | None = None,
    ) -> Any:
        """Check `record`, then return `write` of it, or of what the adapters made of it.

        `streams` numbers the envs in the record, where it holds only some. A dropped insert returns
        `dropped()`, or None. The rows of a split batch go to `write_rows`, or to `write` one by one.
        """
        if self.clears(record, port):
            result = write(record)
            self.counters.count("insert")
            return result
        return self._insert(record, port, write, streams, dropped, write_rows)

    def clears(self, record: Any, port: Port) -> bool:
        """True if the record may simply be written, and then counted. False leaves it to `insert`."""
        engine = self._quick_inserts.get(port)
        if engine is None or not engine.accepts(record) or not self._apart(record):
            return False
        for listener in LISTENERS:
            listener(self, "insert", record)
        return True

    def insert_steps(self, records: Sequence[Any], port: Port, write: Callable[[list[Any]], Any]) -> Any:
        """One call that carries a list of records. If one is turned away, none is written."""
        steps, changes = self._admit_all(records, port, "insert")
        if steps is None:
            return None
        result = write(steps)
        self._passed("insert", steps[-1] if steps else None, changes)
        return result

    def sample(self, record: Any, port: Port) -> Any:
        """Check a sample, and return it or what the adapters made of it."""
        engine = self._quick_samples.get(port)
        if engine is not None and engine.accepts(record):
            for listener in LISTENERS:
                listener(self, "sample", record)
            self.counters.count("sample")
            return record
        if tf_graph.is_symbolic(record):
            return self._in_graph(record, port, "sample", lambda records, _: records[0])
        return self.sample_steps((record,), port)[0]

    def sample_steps(self, records: Sequence[Any], port: Port) -> list[Any]:
        """The same for one sample that is a list of records."""
        engine = self._quick_samples.get(port)
        if engine is not None and not LISTENERS and all(map(engine.accepts, records)):
            self.counters.count("sample")
            return list(records)
        steps, changes = self._admit_all(records, port, "sample")
        self._passed("sample", None, changes)
        self._remember(self._quick_samples, port, "sample")
        return steps or []

    def verify(self, record: Any, port: Port, direction: str = "insert") -> bool:
        """Check data that cannot be adapted and is no call of its own. False means that it is to be dropped."""
        if self.spec is None:
            return True
        engine = self._judge.engine(port, direction, bool(self.settings.values))
        return self.judge(self._judge.softened(engine.check(record), record, port), record, port, direction)

    def fits(self, record: Any, port: Port) -> bool:
        """Whether the record has the port's form, whatever its values. It counts and raises nothing."""
        return self.spec is not None and self._judge.engine(port, "sample", False).check(record).ok

    def judge(self, report: Report, record: Any, port: Port, direction: str = "insert") -> bool:
        """Apply the policy to faults that an integration found by itself."""
        return report is OK or self.policy.passes(Case(direction, record, port.context(False), report))

    # The inside.

    def _start_afresh(self, spec: Spec) -> None:
        history = History(spec, self._holder, self._kept)
        self._judge = Judge(spec, self.learned, self.settings.adapt, history)
        self._quick_inserts, self._quick_samples = {}, {}
        self._apart = history.apart if self.settings.values else _always

    def _remember(self, quick: dict[Port, Engine], port: Port, direction: str) -> None:
        if self.spec is not None and self.settings.values <= 1 and len(quick) < MOST_PORTS:
            quick[port] = self._judge.engine(port, direction, bool(self.settings.values))

    def _insert(
        self,
        record: Any,
        port: Port,
        write: Callable[[Any], Any],
        streams: Sequence[int] | None,
        dropped: Callable[[], Any] | None,
        write_rows: Callable[[list[Any]], Any] | None,
    ) -> Any:
        def write_all(records: list[Any], split: bool) -> Any:
            return write_rows(records) if split and write_rows else [write(step) for step in records][-1]

        if tf_graph.is_symbolic(record):
            return self._in_graph(record, port, "insert", write_all)
        mended = self._admit(record, port, "insert", streams)
        if mended is None:
            return dropped and dropped()
        result = write_all(mended.records, mended.split)
        self._passed("insert", mended.records[-1], mended.changes)
        if self.spec is not None and not (self.settings.values and self._judge.history.follows_steps):
            self._remember(self._quick_inserts, port, "insert")
        return result

    def _admit_all(
        self, records: Sequence[Any], port: Port, direction: str
    ) -> tuple[list[Any] | None, list[Any]]:
        steps, changes, values = [], [], self._reads_values(direction)
        unlearn = self.spec is None
        if values and len(records) > 1 and self.spec and (direction == "sample" or not self.spec.roles):
            values = not self._judge.engine(port, direction, True).clears_on_device(records)
        try:
            for record in records:
                mended = self._admit(record, port, direction, None, values)
                if mended is None:
                    return None, []
                steps += mended.records
                changes += mended.changes
            unlearn = False
        finally:
            if unlearn:
                self.spec = None
        return steps, list(dict.fromkeys(changes)) if changes else changes

    def _admit(
        self,
        record: Any,
        port: Port,
        direction: str,
        streams: Sequence[int] | None,
        values: bool | None = None,
    ) -> Mended | None:
        """What to write, or None to drop it."""
        for listener in LISTENERS:
            listener(self, direction, record)
        guessing = self.spec is None
        if guessing and not (direction == "insert" and self._learn(record, port)):
            return self._unjudged(record, port, direction)
        engine = self._judge.engine(
            port, direction, self._reads_values(direction) if values is None else values
        )
        mended = self._judge.mended(record, port, engine)
        if direction == "insert" and self.settings.values:
            mended = self._judge.with_history(mended, port, streams, engine.values)
        if mended.report is OK:
            return mended
        passes = False
        try:
            passes = self.policy.passes(self._judge.case(direction, record, port, engine, mended.report))
        finally:
            if not passes and direction == "insert":
                self.forget()
                if guessing:  # a record that was turned away teaches nothing
                    self.spec = None
        if not passes:
            return None
        return mended if mended.report.ok else Mended([record], mended.report, [])

    def _passed(self, direction: str, record: Any, changes: list[tuple[Path, str]]) -> None:
        self.counters.count(direction)
        if changes:
            self.policy.adapted(changes)
        if self._holder is not None and record is not None and self.spec is not None:
            self._judge.history.written(record)

    def _in_graph(
        self, record: Any, port: Port, direction: str, use: Callable[[list[Any], bool], Any]
    ) -> Any:
        """Judge what tracing shows now, and the values each time that the graph runs."""
        if tf_graph.under_xla():  # no Python can run there: this one check of the structure is all
            admitted = self._admit(record, port, direction, None)
            return admitted and use(admitted.records, admitted.split)
        mended = Mended([record], OK, [])
        if self.spec is not None:
            engine = self._judge.engine(port, direction, bool(self.settings.values))
            mended = self._judge.mended(record, port, engine)
            if not mended.report.ok and self.settings.on_violation == "raise":
                self.policy.passes(
                    self._judge.case(
                        direction, record, port, engine, dataclasses.replace(mended.report, unchecked=())
                    )
                )

        def at_run_time(values: Any) -> bool:
            admitted = self._admit(values, port, direction, None)
            if admitted is not None:
                self._passed(direction, None, admitted.changes)
            return admitted is not None

        verdict = tf_graph.gate(record, at_run_time)
        may_drop = self.settings.on_violation == "drop" and direction == "insert"
        if may_drop and not mended.report.ok:
            return verdict
        records, split = (mended.records, mended.split) if mended.report.ok else ([record], False)
        return tf_graph.when(verdict, lambda: use(tf_graph.after(verdict, records), split), may_drop)

    def _learn(self, record: Any, port: Port) -> bool:
        try:
            spec, opaque = learning.learn(record, port)
        except ValueError:
            return False
        self.use(spec, "the first insert", opaque)
        return True

    def _unjudged(self, record: Any, port: Port, direction: str) -> Mended:
        report = Report(unchecked=(((), "no spec was given, and none could be learned yet"),))
        self.judge(report, record, port, direction)
        return Mended([record], report, [])

    def _reads_values(self, direction: str) -> bool:
        every = self.settings.values
        return every == 1 or (every > 1 and next(self._turns[direction]) % every == 0)
