"""A priority that is NaN, infinite or negative. One is enough to spoil the sums that every sample is drawn from."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from specguard.arrays import Array, containers, describe, devices, tracing
from specguard.checking import Layout
from specguard.guarding import traced
from specguard.report import Report, Violation
from specguard.report.text import escape

if TYPE_CHECKING:
    from specguard.guarding.guard import Guard

NAME = "priorities"
Kind = Literal["nan", "infinite", "negative"]
#: Says whether a kind of value harms this buffer. It is asked only once such a value has come.
Harms = Callable[[Kind], bool]
#: The types that `0 <= priority < math.inf` can judge.
NUMBERS = (float, int, np.floating, np.integer)

_SPOILS = (
    "Samples are drawn in proportion to priority, so one such value spoils them all. "
    "Most often the learner has diverged.\n"
    "Fix: stop where the error first goes wrong, and look at the loss, the targets and the learning rate:\n"
    "  assert np.isfinite(td_errors).all()"
)
_SIGNED = (
    "This buffer does not take the absolute value itself, and a chance cannot be below zero.\n"
    "Fix: pass the size of the error:\n"
    "  priorities = abs(td_errors) + 1e-6"
)
_KINDS: dict[Kind, tuple[Callable[[Any], Any], str, str, str, str]] = {
    "nan": (np.isnan, "non_finite", "a finite number", "a priority that is NaN", _SPOILS),
    "infinite": (np.isinf, "non_finite", "a finite number", "an infinite priority", _SPOILS),
    "negative": (lambda x: x < 0, "bounds", "0 or more", "a negative priority", _SIGNED),
}


def proportional(kind: Kind) -> bool:
    """For a buffer that uses each priority as it comes."""
    return True


def of_errors(kind: Kind) -> bool:
    """For a buffer that takes the absolute value, or raises what is too low."""
    return kind != "negative"


def check(guard: Guard, name: str, given: Any, harms: Harms = proportional) -> bool:
    """Judge the argument `name` of a call that is yet to be made. False means that it is to be dropped."""
    if given is None or not guard.runs(NAME):
        return True
    guard.counters.cover_rule(NAME)
    faults = {fault.code: fault for values in _arrays(given) for fault in _faults(name, values, harms)}
    if not faults:
        return True
    title = f"{escape(guard.method)}() of {guard.policy.subject} was given a bad priority"
    return guard.apply_policy(Report(tuple(faults.values())), {name: given}, Layout(), title=title)


def checked(
    guard: Guard,
    name: str,
    given: Any,
    write: Callable[[], Any],
    harms: Harms = proportional,
    dropped: Callable[[], Any] = lambda: None,
    has_data: Callable[[], Any] = lambda: True,
) -> Any:
    """Return `write()`, or `dropped()` if the call is dropped. A traced program checks each time that it runs.

    It skips the runs in which `has_data()`, a traced boolean, is false.
    """
    if (tracer := tracing.of(given)) is None:
        return write() if check(guard, name, given, harms) else dropped()
    if not guard.runs(NAME) or not tracer.calls_back():
        return write()
    guard.counters.cover_rule(NAME)
    drops = guard.settings.on_violation == "drop"
    on_host = traced.guards_for_runs(guard, drops)
    verdict = tracer.gate(
        given,
        lambda values, run: check(on_host(run), name, values, harms),
        lambda: has_data() & (~((given >= 0) & (given < math.inf)).all() if describe(given) else True),
        drops,
    )
    return tracer.when(verdict, write, dropped if drops else None)


def _arrays(given: Any) -> Iterator[Any]:
    """The numbers in an argument of any form. An iterator is left unread, since the buffer needs it."""
    if type(given) in (list, tuple) and all(isinstance(item, NUMBERS) for item in given):
        given = np.array(given)
    for _, leaf in containers.leaves(given):
        if (array := describe(leaf)) is not None and not array.hidden:
            if (on := devices.reductions(array)) and _is_fine_on_device(array, on):
                continue
            values = np.asarray(array.numpy())
            if values.dtype.kind in "fi" and values.size:
                yield values


def _is_fine_on_device(array: Array, on: devices.Reductions) -> bool:
    x = on.plain(array.value)
    return "complex" in array.dtype or bool(on.fetch([((x >= 0) & (x < math.inf)).all()])[0])


def _faults(name: str, values: Any, harms: Harms) -> Iterator[Violation]:
    if values.min() >= 0 and values.max() < math.inf:
        return
    seen = np.zeros(values.shape, bool)
    for kind, (test, code, expected, problem, hint) in _KINDS.items():
        bad = test(values) & ~seen
        if bad.any() and harms(kind):
            seen |= bad
            index = tuple(np.argwhere(bad)[0].tolist())
            count = f" ({np.count_nonzero(bad):,} of {values.size:,} values)" if values.size > 1 else ""
            actual = f"{values[index]:g}{count}"
            yield Violation(code, (name,), expected, actual, hint, index or None, problem, NAME, None, True)
