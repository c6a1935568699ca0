"""A guarded call that a framework is tracing, so that its values exist only when the program runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from specguard.adapting import Mended
from specguard.arrays import tf_graph
from specguard.checking import Layout
from specguard.report import OK

if TYPE_CHECKING:
    from specguard.guarding.guard import Guard


def is_traced(record: Any) -> bool:
    return tf_graph.is_symbolic(record)


def check_call(
    guard: Guard,
    record: Any,
    layout: Layout,
    direction: str,
    adapters: frozenset[str],
    use: Callable[..., Any],
) -> Any:
    """Check what tracing shows now, and the values each time that the graph runs."""
    if tf_graph.under_xla():  # no Python can run there: this one check of the structure is all
        return guard._check_call([record], layout, direction, adapters, use)
    mended = Mended([record], OK, [])
    if (expected := guard.expectation) is not None:
        engine = expected.engine(layout, direction == "insert", guard._values)
        mended = expected.mend(record, engine, adapters, direction == "insert")
        if not mended.report.ok and guard.settings.on_violation == "raise":
            report = dataclasses.replace(mended.report, unchecked=())
            guard._report(report, record, layout, direction, expected, adapters)
    # The graph writes after this has returned, so nothing here can wait for the store.
    verdict = tf_graph.gate(
        record, lambda x: guard._check_call([x], layout, direction, adapters, lambda *_: True, bool)
    )
    may_drop = guard.settings.on_violation == "drop" and direction == "insert"
    if may_drop and not mended.report.ok:
        return verdict
    records, split = mended.records, mended.split
    return tf_graph.when(verdict, lambda: use(tf_graph.after(verdict, records), split), may_drop)
