"""The guard of one buffer: check, write, and only then remember."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from specguard.adapting import ADAPTERS
from specguard.arrays.devices import Later
from specguard.checking import Layout
from specguard.expecting import Expectation, Options, learning
from specguard.expecting.contradiction import contradictions
from specguard.expecting.unlisted import find_nan
from specguard.guarding import traced
from specguard.guarding.backlog import Entry
from specguard.guarding.buffer_rules import SampleRules
from specguard.guarding.counters import Counters
from specguard.guarding.fusing import fuse_insert, fuse_sample
from specguard.guarding.policy import Late, Policy
from specguard.guarding.settings import Settings
from specguard.guarding.shortcuts import FromArguments, Shortcut
from specguard.report import OK, Path, Report, SpecError, warn
from specguard.spec import Spec
from specguard.spec.model import label

#: Called with (guard, "insert" or "sample", record) for each record that is about to be checked.
LISTENERS: list[Callable[[Guard, str, Any], None]] = []
#: Values for `adapters=`, beside `ADAPTERS`: for a method that cannot take a batch row by row, and for a record
#: that only mirrors the data, so that no change to it would reach the buffer.
UNSPLIT, NO_ADAPTERS = ADAPTERS - {"split"}, frozenset[str]()
#: What `insert_ordinary` returns for a record that needs the full check.
DECLINED = object()
#: A fused function is written at the 2nd ordinary call. Later calls that miss it, because they have another form, go
#: on counting, and it is written anew at each of the other counts.
_FUSE_AT = frozenset({2, 32, 1024, 32_768})
_MOST_SHORTCUTS = 16
_Names = frozenset[str]
_Streams = Sequence[int] | None
_Result = Callable[[], Any]


class Dropped(Exception):
    """Leaves the `write` of an insert that a later check has dropped, so that it does not count as stored."""


class Guard:
    """An interceptor hands each record here, with its layout and the function that writes it.

    Where a method takes `adapters`, they are those whose changes the call is able to pass on.
    """

    def __init__(self, settings: Settings, subject: str, counters: Counters | None = None) -> None:
        self.settings, self._values = settings, bool(settings.values)
        self._options = Options(settings.adapt, self._values, settings.levels, settings.deferred)
        self.counters = counters or Counters()
        self.policy = Policy(settings, self.counters, subject)
        self.sample_rules = SampleRules(settings, self.counters)
        #: The buffer's method that was called last.
        self.method = ""
        #: None until a spec is given, declared or learned.
        self.expectation: Expectation | None = None
        self._buffer: weakref.ref[Any] | None = None
        #: What the counters' coverage was last worked out from.
        self._covered: tuple[Expectation, Layout, object] | None = None
        #: What the layout's `review` has deferred during the current check.
        self._reviewed_later: list[Later[Report]] = []
        #: A layout, and the fused function for its ordinary samples.
        self._fused_sample: tuple[Layout | None, Any] = None, None
        #: The ordinary samples that no fused function has taken.
        self._unfused_samples = 0
        #: The shortcuts that can be fused, which are kept so that they are fused only once.
        self._shortcuts: dict[Hashable, Shortcut] = {}
        #: With `values=N`, the calls so far, of which every Nth has its values read.
        self._turns = {"insert": itertools.count(), "sample": itertools.count()}
        if settings.spec is not None:
            self.use(settings.spec, label(settings.spec))

    @property
    def spec(self) -> Spec | None:
        return self.expectation.spec if self.expectation else None

    @property
    def roles(self) -> dict[str, Path]:
        """The written roles, and the guessed ones that could be written down without making a fault of good data."""
        return self.expectation.inserts.trusted_roles() if self.expectation else {}

    @property
    def is_learned(self) -> bool:
        return self.expectation is not None and self.expectation.learned is not None

    def runs(self, rule: str, reads_values: bool = True) -> bool:
        """Whether the settings leave a rule on."""
        spec = self.settings.spec
        return (self._values or not reads_values) and (spec is None or spec.rules.get(rule, True))

    # What an interceptor tells its guard about the buffer.

    def use(self, spec: Spec, name: str, learned: frozenset[Path] | None = None) -> None:
        """Check against `spec` from now on. `name` is what messages call it."""
        self.expectation = Expectation(spec, name, learned, self._options, self._buffer)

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

    def shortcut(self, layout: Layout, read: Callable[..., Any] | None, streams: _Streams) -> Shortcut | None:
        """None if every insert needs the full check: no spec is known, arrays are copied, or `values=N`."""
        expectation = self.expectation
        if expectation is None or expectation.copies or self.settings.values > 1:
            return None
        plan = expectation.inserts.plan(layout, self._values)
        new = Shortcut(read, self, expectation, plan, streams)
        if not isinstance(read, FromArguments) or streams is not None:
            return new
        if len(self._shortcuts) >= _MOST_SHORTCUTS:
            self._shortcuts = {}
        return self._shortcuts.setdefault((expectation, plan, read.key), new)

    # The calls.

    def insert_ordinary(self, shortcut: Shortcut, record: Any, write: _Result) -> Any:
        """Return `write()` if a quick test accepts the record, and otherwise `DECLINED`, with nothing done."""
        expectation, plan, streams = shortcut.expectation, shortcut.plan, shortcut.streams
        checker = expectation.inserts
        thread = checker.thread
        history = thread.stored
        if record is None or expectation is not self.expectation or history[3] != checker.era:
            return DECLINED
        if thread.offered is not history:  # the record may follow the step that went unstored
            return DECLINED
        for accept in plan.quick_tests:
            if new := accept(record, history, streams):
                shortcut.uses += 1
                if shortcut.uses in _FUSE_AT:
                    shortcut.fused = fuse_insert(shortcut, write, record, LISTENERS)
                for listener in LISTENERS:
                    listener(self, "insert", record)
                thread.offered = new
                rules = self.sample_rules
                if not rules.active or (rules.needs_nothing and rules.needs_nothing(record)):
                    result = write()
                else:
                    result = rules.store(checker.spec, [record], plan.engine.layout, streams, write)
                checker.commit(new)
                self.counters.count("insert")
                return result
        return DECLINED

    def insert(
        self,
        record: Any,
        layout: Layout,
        write: Callable[[Any], Any],
        adapters: _Names = UNSPLIT,
        *,
        write_rows: Callable[[list[Any]], Any] | None = None,
        streams: _Streams = None,
        dropped: _Result = lambda: None,
    ) -> Any:
        """Check `record`, then return `write` of it, or of what the adapters made of it.

        The rows of a split batch go to `write_rows`, or to `write` one by one. `streams` numbers the envs in the
        record, where it holds only some. A dropped insert returns `dropped()`.
        """

        def write_all(records: list[Any], split: bool) -> Any:
            return write_rows(records) if split and write_rows else [write(step) for step in records][-1]

        if layout.review is None and (shortcut := self.shortcut(layout, None, streams)):
            result = self.insert_ordinary(shortcut, record, functools.partial(write, record))
            if result is not DECLINED:
                return result
        if traced.is_traced(record):
            return traced.check_call(self, record, layout, "insert", adapters, write_all)
        return self._check_call([record], layout, "insert", adapters, write_all, dropped, streams)

    def insert_steps(
        self,
        records: list[Any],
        layout: Layout,
        write: Callable[[list[Any]], Any],
        dropped: _Result = lambda: None,
    ) -> Any:
        """One call that carries a list of records. If one is turned away, none is written."""
        return self._check_call(records, layout, "insert", UNSPLIT, lambda steps, _: write(steps), dropped)

    def sample(self, record: Any, layout: Layout, adapters: _Names = UNSPLIT) -> Any:
        """Check a sample, and return it or what the adapters made of it."""
        like, deals_with = self._fused_sample
        if (layout is like or layout == like) and deals_with(record):
            return record
        if traced.is_traced(record):
            return traced.check_call(self, record, layout, "sample", adapters, lambda records, _: records[0])
        return self.sample_steps([record], layout, adapters)[0]

    def sample_steps(self, records: list[Any], layout: Layout, adapters: _Names = UNSPLIT) -> list[Any]:
        """The same for one sample that is a list of records."""
        if self.settings.deferred:
            self.counters.backlog.read()
        expectation = self.expectation if self.settings.values <= 1 else None
        if expectation and (plan := expectation.plan_that_accepts(records, layout)):
            for listener, record in itertools.product(LISTENERS, records):
                listener(self, "sample", record)
            self._unfused_samples += 1
            may_fuse = self._unfused_samples in _FUSE_AT and len(records) == 1 and not self.settings.deferred
            if may_fuse and (fused := fuse_sample(self, plan, records[0], LISTENERS)):
                self._fused_sample = layout, fused
            self.trace(records, layout)
            self.counters.count("sample")
            return records
        return self._check_call(records, layout, "sample", adapters, lambda steps, _: steps)

    def trace(self, records: list[Any], layout: Layout) -> None:
        """Compare a sample with what went in. `sample` does this by itself."""
        if self.sample_rules.active and (found := self.sample_rules.check(records, layout)):
            title = f"sample {self.counters.number('sample'):,} from {self.policy.subject} differs from what went in"
            self.apply_policy(Report(warnings=found), records[0], layout, "sample", title=title)

    def check(self, record: Any, layout: Layout, direction: str = "insert") -> bool:
        """Check data that cannot be adapted and is no call of its own. False means that it is to be dropped."""
        if self.expectation is None:
            return True
        report = self.expectation.check(record, layout, direction == "insert", self._values)
        return self.apply_policy(report, record, layout, direction)

    def check_on_device(self, later: Later[Report]) -> Report:
        """For a layout's `review`: its verdict from an accelerator, or `OK` if that is deferred like the others."""
        if not self.settings.deferred:
            return later.now()
        self._reviewed_later.append(later.then(self.settings.levels.apply))
        return OK

    def accepts(self, record: Any, layout: Layout, values: bool = False) -> bool:
        """Whether the record has this layout. It counts and raises nothing."""
        expected = self.expectation
        return (
            expected is not None and expected.engine(layout, False, values and self._values).check(record).ok
        )

    def apply_policy(
        self,
        report: Report,
        record: Any,
        layout: Layout,
        direction: str = "insert",
        written: bool = False,
        title: str = "",
    ) -> bool:
        """For faults that an interceptor found by itself. False means that the call is to be dropped.

        A finding that does not rest on the spec comes with a `title` of its own.
        """
        report = self.settings.levels.apply(report)
        return report is OK or self.policy.apply(
            report,
            record,
            layout,
            direction,
            None if title else self.expectation,
            written=written,
            title=title,
        )

    # The inside.

    def _check_call(
        self,
        records: list[Any],
        layout: Layout,
        direction: str,
        adapters: _Names,
        use: Callable[[list[Any], bool], Any],
        dropped: _Result = lambda: None,
        streams: _Streams = None,
    ) -> Any:
        """The full check of one call. If the policy lets it go on, return `use(records, whether they were split)`."""
        for listener, record in itertools.product(LISTENERS, records):
            listener(self, direction, record)
        inserting, every = direction == "insert", self.settings.values
        expectation = self.expectation or (self._learn(records[0], layout) if inserting and records else None)
        if expectation is None:
            for record in records if self._values else ():
                if not self.apply_policy(
                    Report(find_nan(record, None, layout.ignore).violations), record, layout, direction
                ):
                    return dropped()
            if records:
                self.policy.note_unchecked("no spec was given, and none could be learned yet")
            result = use(records, False)
            self.counters.count(direction)
            return result
        values = every == 1 or (every > 1 and next(self._turns[direction]) % every == 0)
        assessment = expectation.assess(records, layout, inserting, values, adapters, streams)
        later, self._reviewed_later = [*assessment.later, *self._reviewed_later], []
        for record, report in zip(records, assessment.reports, strict=True):
            if report is not OK and not self._report(
                report, record, layout, direction, expectation, adapters
            ):
                return dropped()
        write = functools.partial(use, assessment.records, assessment.split)
        if not inserting:
            self.trace(records, layout)
        if inserting and self.sample_rules.active:
            result = self.sample_rules.store(
                expectation.spec, assessment.records, layout, streams, write, assessment.split
            )
        else:
            result = write()
        following = expectation.commit(assessment, layout)
        if self.expectation in (None, expectation):  # only a stored insert teaches a spec
            self.expectation = following
        if inserting:
            self._cover(following, layout)
        self.counters.count(direction)
        if assessment.changes:
            self.policy.note_adaptations(assessment.changes)
        if later:
            self._defer(later, expectation, layout)
        return result

    def _defer(self, later: Sequence[Later[Report]], expectation: Expectation, layout: Layout) -> None:
        def apply(report: Report, number: int, may_raise: bool) -> None:
            self.policy.apply(report, None, layout, "insert", expectation, late=Late(number, may_raise))

        def review() -> None:
            current = self.expectation or expectation
            if (report := self.settings.levels.apply(current.inserts.catch_up(layout))) is not OK:
                apply(report, self.counters.number("insert") - 1, True)
            self._cover(current, layout)

        self.counters.backlog.add(Entry(self.counters.number("insert") - 1, later, apply, review))

    def _cover(self, expectation: Expectation, layout: Layout) -> None:
        if self._covered != (covered := (expectation, layout, expectation.inserts.outlook)):
            self._covered = covered
            self.counters.cover(expectation.coverage(layout))

    def _report(
        self,
        report: Report,
        record: Any,
        layout: Layout,
        direction: str,
        expected: Expectation,
        adapters: _Names,
    ) -> bool:
        engine = expected.engine(layout, direction == "insert", self._values)
        remedy = functools.partial(
            expected.find_remedy, report, record, engine, adapters, direction == "insert"
        )
        return self.policy.apply(report, record, engine.layout, direction, expected, remedy)

    def _learn(self, record: Any, layout: Layout) -> Expectation | None:
        try:
            spec, opaque = learning.learn(record, layout)
        except ValueError:
            return None
        return Expectation(spec, "the first insert", opaque, self._options, self._buffer)
