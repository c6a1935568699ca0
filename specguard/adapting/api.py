"""`adapt`: mending one record outside any guard."""

from __future__ import annotations

from typing import Any

from specguard.adapting.mending import mend
from specguard.adapting.names import DEFAULT, parse_adapters
from specguard.arrays import tf_graph, tracing
from specguard.checking import screen
from specguard.report import ValidationError
from specguard.spec.model import label
from specguard.validation import cached_validator


@tf_graph.unconverted
def adapt(data: Any, spec: Any, leading: Any = (), allow: Any = None) -> Any:
    """Data that conforms to `spec`, or `ValidationError`.

    `data` is not changed, and comes back as it is if it conforms.
    `allow` lists the adapters to use; by default, those of `adapt=True`.
    """
    validator = cached_validator(spec, leading, True)
    allowed = (DEFAULT if allow is None else parse_adapters(allow)) - {"split"}
    # `cast` makes an array of a list. One with rows of different sizes can only stay as it is.
    strict = validator._checker.plan(validator._layout._replace(lists="cast" not in allowed)).engine

    def adapted(record: Any) -> Any:
        mended = mend(record, strict, allowed)
        if not mended.report.ok and (other := mend(record, validator._engine, allowed)).report.ok:
            mended = other
        report = (
            validator._apply_rules(mended.records[0], mended.report) if mended.report.ok else mended.report
        )
        if not report.ok:
            raise ValidationError(report, f"the data cannot be adapted to {label(validator.spec)}")
        return mended.records[0]

    result = adapted(data)
    if (later := tracing.checked_later(data)) is not None:
        # The program adapts on trust. A run repeats it on the real values, which may be refused.
        verdict = later.require(
            data, adapted, lambda: screen.suspect(later, validator._plan, result, original=data)
        )
        return later.after(verdict, result)
    return result
