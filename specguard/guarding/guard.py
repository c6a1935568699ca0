"""The guard of one buffer: check, write, and only then remember."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from specguard.adapting import ADAPTERS, Mended, mend
from specguard.arrays import tf_graph
from specguard.checking import Engine, Layout, Order
from specguard.checking.checker import Plan
from specguard.checking.history import History
from specguard.checking.rules import ReusedArray
from specguard.guarding import learning
from specguard.guarding.contradiction import contradictions
from specguard.guarding.counters import Counters
from specguard.guarding.expectation import Expectation
from specguard.guarding.policy import Policy
from specguard.guarding.settings import Settings
from specguard.report import OK, Path, Report, SpecError, Violation, warn
from specguard.report.results import merge
from specguard.spec import Spec
from specguard.spec.model import label

#: Called with (guard, "insert" or "sample", record) for each record that is about to be checked.
LISTENERS: list[Callable[[Guard, str, Any], None]] = []
#: Values for `adapters=`, beside `ADAPTERS`: for a method that cannot take a batch row by row, and for a record
#: that only mirrors the data, so that no change to it would reach the buffer.
UNSPLIT, NO_ADAPTERS = ADAPTERS - {"split"}, frozenset[str]()
#: What `insert_ordinary` returns for a record that needs the full check.
DECLINED = object()


class Dropped(Exception):
    """Leaves the `write` of an insert that a later check has dropped, so that it does not count as stored."""


def leave_dropped() -> NoReturn:
    raise Dropped


class Shortcut(NamedTuple):
    """How to check the next call of a method without its interceptor, if it is like the last."""

    #: Takes the buffer, the call and its bound arguments. Gives the record, or None if the call is not alike.
    read: Callable[..., Any] | None
    guard: Guard
    expectation: Expectation
    plan: Plan
    streams: Sequence[int] | None


class _Admitted(NamedTuple):
    """A call that may go ahead."""

    records: list[Any]
    split: bool = False
    changes: Sequence[tuple[Path, str]] = ()
    expectation: Expectation | None = None
    histories: Sequence[History] = ()


class Guard:
    """An interceptor hands each record here, with its layout and the function that writes it.

    Where a method takes `adapters`, they are those whose changes the call is able to pass on.
    """

    def __init__(self, settings: Settings, subject: str, counters: Counters | None = None) -> None:
        self.settings = settings
        self.counters = counters or Counters()
        self.policy = Policy(settings, self.counters, subject)
        #: The buffer's method that was called last.
        self.method = ""
        #: None until a spec is given, declared or learned.
        self.expectation: Expectation | None = None
        self._buffer: weakref.ref[Any] | None = None
        self._turns = {"insert": itertools.count(), "sample": itertools.count()}
        if settings.spec is not None:
            self.use(settings.spec, label(settings.spec))

    @property
    def spec(self) -> Spec | None:
        return self.expectation.spec if self.expectation else None

    @property
    def is_learned(self) -> bool:
        return self.expectation is not None and self.expectation.learned is not None

    # What an interceptor tells its guard about the buffer.

    def use(self, spec: Spec, name: str, learned: frozenset[Path] | None = None) -> None:
        """Check against `spec` from now on. `name` is what messages call it."""
        self.expectation = Expectation(spec, name, learned, self.settings, self._buffer)

    def declare(self, declared: Spec, name: str) -> None:
        """Take the buffer's own description as the spec or, if the user gave one, say where they contradict."""
        given = self.settings.spec
        if given is None or self.expectation is None:
            self.use(declared, name)
        elif lines := list(contradictions(given._sized, declared._sized)):
            shown = "".join(f"\n  {line}" for line in lines[:10])
            problem = f"{self.expectation.name} contradicts {name} of {self.policy.subject}:{shown}"
            if self.settings.on_violation != "warn":
                error = SpecError(f"{problem}\nFix: change the spec, or build the buffer from it.")
                error._is_contradiction = True
                raise error
            warn(problem)

    def refuse_drop(self, reason: str) -> None:
        if self.settings.on_violation == "drop":
            raise ValueError(
                f"on_violation='drop' cannot be used on {self.policy.subject}: {reason}. Use 'raise' or 'warn'."
            )

    def may_keep_references(self, buffer: Any) -> None:
        """Watch for reused arrays, among those that the first insert shows `buffer` to keep."""
        self._buffer = weakref.ref(buffer)
        if (old := self.expectation) is not None:
            self.use(old.spec, old.name, old.learned)

    def child(self, subject: str) -> Guard:
        """A guard for something that this buffer makes, such as a writer: the same counters, its own streams."""
        child = Guard(self.settings, subject, self.counters)
        if (own := self.expectation) is not None:
            child.use(own.spec, own.name, own.learned)
        return child

    def forget(self) -> None:
        """Mark a gap: the next insert does not follow the last, as after the buffer is emptied or loaded."""
        if self.expectation is not None:
            self.expectation.inserts.forget()

    def shortcut(
        self, layout: Layout, read: Callable[..., Any] | None, streams: Sequence[int] | None
    ) -> Shortcut | None:
        expectation = self.expectation
        if expectation is None or expectation.copies or self.settings.values > 1:
            return None
        plan = expectation.inserts.plan(layout, bool(self.settings.values))
        return Shortcut(read, self, expectation, plan, streams)

    # The calls.

    def insert_ordinary(self, shortcut: Shortcut, record: Any, write: Callable[[], Any]) -> Any:
        """Return `write()` if a quick test accepts the record, and otherwise `DECLINED`, with nothing done."""
        checker = shortcut.expectation.inserts
        history = checker.thread.stored
        if record is None or shortcut.expectation is not self.expectation or history.era != checker.era:
            return DECLINED
        for accept in shortcut.plan.quick_tests:
            if isinstance(new := accept(record, history, shortcut.streams), History):
                for listener in LISTENERS:
                    listener(self, "insert", record)
                checker.thread.offered = new
                result = write()
                checker.commit(new)
                self.counters.count("insert")
                return result
        return DECLINED

    def insert(
        self,
        record: Any,
        layout: Layout,
        write: Callable[[Any], Any],
        adapters: frozenset[str] = UNSPLIT,
        *,
        write_rows: Callable[[list[Any]], Any] | None = None,
        streams: Sequence[int] | None = None,
        dropped: Callable[[], Any] = lambda: None,
    ) -> Any:
        """Check `record`, then return `write` of it, or of what the adapters made of it.

        The rows of a split batch go to `write_rows`, or to `write` one by one. `streams` numbers the envs in the
        record, where it holds only some. A dropped insert returns `dropped()`.
        """

        def write_all(records: list[Any], split: bool) -> Any:
            return write_rows(records) if split and write_rows else [write(step) for step in records][-1]

        if shortcut := self.shortcut(layout, None, streams):
            result = self.insert_ordinary(shortcut, record, functools.partial(write, record))
            if result is not DECLINED:
                return result
        if tf_graph.is_symbolic(record):
            return self._in_graph(record, layout, "insert", adapters, write_all)
        return self._pass_on(
            self._admit([record], layout, "insert", adapters, streams), "insert", write_all, dropped
        )

    def insert_steps(
        self,
        records: Sequence[Any],
        layout: Layout,
        write: Callable[[list[Any]], Any],
        dropped: Callable[[], Any] = lambda: None,
    ) -> Any:
        """One call that carries a list of records. If one is turned away, none is written."""
        admitted = self._admit(records, layout, "insert", UNSPLIT)
        return self._pass_on(admitted, "insert", lambda steps, _: write(steps), dropped)

    def sample(self, record: Any, layout: Layout, adapters: frozenset[str] = UNSPLIT) -> Any:
        """Check a sample, and return it or what the adapters made of it."""
        if tf_graph.is_symbolic(record):
            return self._in_graph(record, layout, "sample", adapters, lambda records, _: records[0])
        return self.sample_steps([record], layout, adapters)[0]

    def sample_steps(
        self, records: list[Any], layout: Layout, adapters: frozenset[str] = UNSPLIT
    ) -> list[Any]:
        """The same for one sample that is a list of records."""
        values = self.settings.values
        plan = self.expectation and self.expectation.samples.plan(layout, bool(values))
        if plan and values <= 1 and not LISTENERS and all(map(plan.engine.accepts, records)):
            self.counters.count("sample")
            return records
        admitted = self._admit(records, layout, "sample", adapters)
        return self._pass_on(admitted, "sample", lambda steps, _: steps, list)

    def check(self, record: Any, layout: Layout, direction: str = "insert") -> bool:
        """Check data that cannot be adapted and is no call of its own. False means that it is to be dropped."""
        expectation = self.expectation
        if expectation is None:
            return True
        checker = expectation.stored if direction == "insert" else expectation.samples
        plan = checker.plan(layout._replace(order=Order.NONE), bool(self.settings.values))
        (verdict,) = checker.offer(
            [record], plan, [expectation.mend(record, plan.engine, NO_ADAPTERS).report], [None]
        )
        return self.apply_policy(verdict.report, record, layout, direction)

    def accepts(self, record: Any, layout: Layout, values: bool = False) -> bool:
        """Whether the record has this layout. It counts and raises nothing."""
        return (
            self.expectation is not None
            and self.expectation.samples.plan(layout, values).engine.check(record).ok
        )

    def apply_policy(self, report: Report, record: Any, layout: Layout, direction: str = "insert") -> bool:
        """For faults that an interceptor found by itself. False means that the call is to be dropped."""
        return report is OK or self.policy.apply(report, record, layout, direction, self.expectation)

    def note_unchecked(self, reason: str, direction: str = "insert", paths: Sequence[Path] = ((),)) -> None:
        self.apply_policy(
            Report(unchecked=tuple((path, reason) for path in paths)), None, Layout(), direction
        )

    # The inside.

    def _admit(
        self,
        records: Sequence[Any],
        layout: Layout,
        direction: str,
        adapters: frozenset[str],
        streams: Sequence[int] | None = None,
    ) -> _Admitted | None:
        """Check, adapt and apply the policy. None means that the call is dropped."""
        for listener, record in itertools.product(LISTENERS, records):
            listener(self, direction, record)
        inserting = direction == "insert"
        expectation = self.expectation or (self._learn(records[0], layout) if inserting and records else None)
        if expectation is None:
            if records:
                self.note_unchecked("no spec was given, and none could be learned yet", direction)
            return _Admitted(list(records))
        checker, every = expectation.inserts if inserting else expectation.samples, self.settings.values
        plan = checker.plan(layout, every == 1 or (every > 1 and next(self._turns[direction]) % every == 0))
        if (
            plan.engine.values
            and len(records) > 1
            and not plan.roles
            and plan.engine.accepts_on_device(records)
        ):
            plan = checker.plan(layout, False)
        results = [
            expectation.mend(record, plan.engine, adapters & self.settings.adapt) for record in records
        ]
        rows = [row for result in results for row in result.records]
        changes = [change for result in results for change in result.changes]
        reports, histories, split = [result.report for result in results], [], any(r.split for r in results)
        if inserting:
            numbers = [(row,) if split else streams for row in range(len(rows))]
            verdicts = checker.offer(rows, plan, reports * len(rows) if split else reports, numbers)
            reports, histories = (
                [verdict.report for verdict in verdicts],
                [verdict.history for verdict in verdicts],
            )
            reports = [merge(reports)] if split else reports
        if inserting and expectation.reuse and expectation.copies:
            rows = list(map(expectation.reuse.copy_kept, rows))
            changes += [(f.path, "copy") for report in reports for f in report.violations if _is_reuse(f)]
            reports = list(map(_without_reuse, reports))
        for record, report in zip(records, reports, strict=True):
            if report is not OK and not self._apply(
                report, record, plan.engine, direction, expectation, adapters
            ):
                return None
        return _Admitted(rows, split, list(dict.fromkeys(changes)), expectation, histories)

    def _apply(
        self,
        report: Report,
        record: Any,
        engine: Engine,
        direction: str,
        expectation: Expectation,
        adapters: frozenset[str],
    ) -> bool:
        def find_remedy() -> frozenset[str]:
            if (
                report.ok
                or not adapters
                or any(fault.rule and not _is_reuse(fault) for fault in report.violations)
            ):
                return NO_ADAPTERS
            mended = mend(record, engine, adapters)
            used = {adapter for _, adapter in mended.changes} | {"copy" for f in report.violations if f.rule}
            return frozenset(used) - self.settings.adapt if mended.report.ok else NO_ADAPTERS

        return self.policy.apply(report, record, engine.layout, direction, expectation, find_remedy)

    def _pass_on(
        self,
        admitted: _Admitted | None,
        direction: str,
        use: Callable[[list[Any], bool], Any],
        dropped: Callable[[], Any],
    ) -> Any:
        if admitted is None:
            return dropped()
        result = use(admitted.records, admitted.split)
        if (expectation := admitted.expectation) is not None and admitted.histories:
            self.expectation = self.expectation or expectation  # only a stored insert teaches a spec
            expectation.inserts.commit(*admitted.histories)
            if expectation.reuse is not None and expectation.reuse.kept is None:
                expectation.reuse.learn_kept(admitted.records[-1])
        self.counters.count(direction)
        if admitted.changes:
            self.policy.note_adaptations(admitted.changes)
        return result

    def _in_graph(
        self,
        record: Any,
        layout: Layout,
        direction: str,
        adapters: frozenset[str],
        use: Callable[[list[Any], bool], Any],
    ) -> Any:
        """Check what tracing shows now, and the values each time that the graph runs."""
        if tf_graph.under_xla():  # no Python can run there: this one check of the structure is all
            admitted = self._admit([record], layout, direction, adapters)
            self.expectation = self.expectation or (admitted and admitted.expectation) or None
            return admitted and use(admitted.records, admitted.split)
        mended = Mended([record], OK, [])
        if (expectation := self.expectation) is not None:
            checker = expectation.inserts if direction == "insert" else expectation.samples
            engine = checker.plan(layout, bool(self.settings.values)).engine
            mended = expectation.mend(record, engine, adapters & self.settings.adapt)
            if not mended.report.ok and self.settings.on_violation == "raise":
                report = dataclasses.replace(mended.report, unchecked=())
                self._apply(report, record, engine, direction, expectation, adapters)

        def at_run_time(values: Any) -> bool:
            # The graph writes after this has returned, so nothing here can wait for the store.
            admitted = self._admit([values], layout, direction, adapters)
            return self._pass_on(admitted, direction, lambda *_: True, bool)

        verdict = tf_graph.gate(record, at_run_time)
        may_drop = self.settings.on_violation == "drop" and direction == "insert"
        if may_drop and not mended.report.ok:
            return verdict
        return tf_graph.when(
            verdict, lambda: use(tf_graph.after(verdict, mended.records), mended.split), may_drop
        )

    def _learn(self, record: Any, layout: Layout) -> Expectation | None:
        try:
            spec, opaque = learning.learn(record, layout)
        except ValueError:
            return None
        return Expectation(spec, "the first insert", opaque, self.settings, self._buffer)


def _is_reuse(fault: Violation) -> bool:
    return fault.rule == ReusedArray.name


def _without_reuse(report: Report) -> Report:
    faults = tuple(itertools.filterfalse(_is_reuse, report.violations))
    return report if faults == report.violations else dataclasses.replace(report, violations=faults)
