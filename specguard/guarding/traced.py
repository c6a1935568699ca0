"""A guarded call that a framework is tracing, so that its values exist only when the program runs."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from specguard.adapting import Mended
from specguard.arrays import containers, describe, dtypes, tracing
from specguard.arrays.callbacks import Run, Tracing
from specguard.checking import Layout, Order, screen
from specguard.expecting import Expectation
from specguard.expecting.unlisted import is_info
from specguard.guarding.policy import Policy
from specguard.report import OK, Report
from specguard.spec.editing import at

if TYPE_CHECKING:
    from specguard.guarding.guard import Guard

_COUNTED_ONCE = (
    "a call under a JAX transform counts once, when it is traced. Its values are checked on every run"
)
_IDLE = "the steps stay inside a compiled program"


class Extras(NamedTuple):
    """What a library whose buffer is a value, as in JAX, can add to a traced call."""

    #: The call's result if the insert is dropped. Without it, bad values can only warn.
    dropped: Callable[[], Any] | None = None
    #: A line for the message, with {} for a traced number; and that number.
    place: tuple[str, Any] = ("", None)
    #: A traced boolean, false where the record holds no data.
    has_data: Any = True
    #: False for all but the last record of one call.
    counts: bool = True


def is_traced(record: Any) -> bool:
    return tracing.of(record) is not None


def check_call(
    guard: Guard,
    record: Any,
    layout: Layout,
    direction: str,
    adapters: frozenset[str],
    use: Callable[[list[Any], bool], Any],
    extras: Extras | None = None,
) -> Any:
    """Check what tracing shows now, and the values each time that the program runs."""
    extras, inserting = extras or Extras(), direction == "insert"
    tracer = tracing.of(record)
    assert tracer is not None
    if not tracer.calls_back():  # this one check of the structure is all
        return guard._check_call([record], layout, direction, adapters, use)
    # A program that screens shows the host only some of its calls, so each is judged alone.
    alone = tracer.screens
    if alone:
        layout = layout._replace(order=Order.NONE)
        _announce(guard, record, layout, direction)
    expected, mended = guard.expectation, Mended([record], OK, [])
    action = guard.settings.on_violation
    if expected is not None:
        engine = expected.engine(layout, inserting, guard._values)
        mended = expected.mend(record, engine, adapters, inserting)
        report = dataclasses.replace(mended.report, unchecked=())
        says_now = alone or (not report.ok and action == "raise")
        if says_now and not guard._report(report, record, layout, direction, expected, adapters):
            return extras.dropped and extras.dropped()
    dropped = None
    if action == "drop" and inserting:
        dropped = extras.dropped if alone else lambda: None
    on_host = guards_for_runs(guard, dropped is not None or not inserting)

    line, number = extras.place  # the program keeps `judge`, which must hold no traced value

    def judge(values: Any, run: Run) -> bool:
        if not alone:  # the program writes after this has returned, so nothing here can wait for the store
            return bool(guard._check_call([values[0]], layout, direction, adapters, lambda *_: True, bool))
        own = on_host(run.noting(line.format(values[1])))
        return _judge_alone(own, expected, values[0], layout, direction, adapters)

    def suspect() -> Any:
        if expected is None or not guard._values:
            return False
        flag = screen.any_of(
            _suspect(guard, tracer, expected, record, row, layout, inserting) for row in rows
        )
        return flag is not False and flag & extras.has_data

    rows = mended.records
    verdict = tracer.gate((record, number), judge, suspect, dropped is not None)
    if dropped is not None and not mended.report.ok:
        return verdict
    result = tracer.when(verdict, lambda: use(tracer.after(verdict, rows), mended.split), dropped)
    if alone and extras.counts:
        _count(guard, mended, layout, direction)
    return result


def guards_for_runs(guard: Guard, can_drop: bool = True) -> Callable[[Run], Guard]:
    """For each run, a guard as this one is now, whose messages say where the data was."""
    traced = copy.copy(guard)

    def for_run(run: Run) -> Guard:
        own, action = copy.copy(traced), traced.settings.on_violation
        if (action == "raise" and not run.can_stop) or (action == "drop" and not can_drop):
            own.settings = dataclasses.replace(own.settings, on_violation="warn")
        own.policy = Policy(own.settings, own.counters, traced.policy.subject)
        own.policy.in_callback = True
        own.policy.explain = lambda *about: run.noting(traced.policy.explain(*about)).note
        return own

    return for_run


def _announce(guard: Guard, record: Any, layout: Layout, direction: str) -> None:
    from specguard.guarding.guard import LISTENERS

    for listener in LISTENERS:
        listener(guard, direction, record)
    if guard.expectation is None and direction == "insert":
        guard.expectation = guard._learn(record, layout)
    if guard.expectation is None:
        guard.policy.note_unchecked("no spec was given, and none could be learned yet")


def _count(guard: Guard, mended: Mended, layout: Layout, direction: str) -> None:
    guard.counters.count(direction)
    guard.counters.note("traced", _COUNTED_ONCE if guard._values else _COUNTED_ONCE.partition(".")[0])
    if mended.changes:
        guard.policy.note_adaptations(mended.changes)
    if direction == "insert" and (expected := guard.expectation) is not None:
        coverage, plan = expected.coverage(layout), expected.inserts.plan(layout, guard._values)
        running = tuple(rule.name for rule in plan.rules.values() if rule.name in screen.RULES)
        idle = dict.fromkeys((*coverage.rules, *coverage.idle), _IDLE) if guard._values else coverage.idle
        idle = {name: why for name, why in idle.items() if name not in running}
        guard.counters.cover(dataclasses.replace(coverage, rules=running, idle=idle))
        guard._covered = None
        guard.forget()


def _suspect(
    guard: Guard,
    tracer: Tracing,
    expected: Expectation,
    original: Any,
    record: Any,
    layout: Layout,
    inserting: bool,
) -> Any:
    plan = (expected.inserts if inserting else expected.samples).plan(layout, True)
    flags = [screen.suspect(tracer, plan, record, guard.settings.levels, original)]
    # What a learned spec does not describe is searched for NaN.
    for path, leaf in containers.leaves(record) if inserting and expected.learned is not None else ():
        array, of_info = describe(leaf), any(is_info(path[: end + 1]) for end in range(len(path)))
        if array and array.dtype in dtypes.FLOAT_MAX and not of_info and at(expected.spec.root, path) is None:
            flags.append(tracer.numpy.isnan(leaf).any())
    return screen.any_of(flags)


def _judge_alone(
    guard: Guard,
    expected: Expectation | None,
    record: Any,
    layout: Layout,
    direction: str,
    adapters: frozenset[str],
) -> bool:
    assert expected is not None
    inserting = direction == "insert"
    engine = expected.engine(layout, inserting, True)
    mended = expected.mend(record, engine, adapters, inserting)
    report: Report = mended.report
    if report.ok and not mended.split:
        report = expected.check(mended.records[0], layout, inserting, True)
    # Clean calls are not counted, so this one has no number.
    call = f"{'an insert into' if inserting else 'a sample from'} {guard.policy.subject}"
    verb = "may not match" if report.ok else "does not match"
    finding = "has a fault" if expected.learned is not None and not report.ok else f"{verb} {expected.name}"
    remedy = functools.partial(expected.find_remedy, report, record, engine, adapters, inserting)
    known = expected if expected.learned is None else None
    return guard.policy.apply(
        report, record, engine.layout, direction, known, remedy, title=f"{call} {finding}"
    )
