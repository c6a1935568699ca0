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
    """Mend data so that it fits a spec, where that needs no guess and loses no value.

    Args:
        data: One step, or a batch of steps. It is never changed.
        spec: A `Spec`, or anything that `as_spec` takes, such as the path of a spec file.
        leading: The axes in front of each field's own shape, as in `check`.
        allow: The names of all the adapters to use. By default they are `"axes"` (add or remove axes of size
            1), `"cast"` (convert the dtype, which may round a float), `"detach"` and `"device"`. The adapters
            `"transpose"`, `"reshape"`, `"clip"` and `"drop_extra"` act only when they are named.

    Returns:
        Data that fits, in the same kinds of container and the same framework. It may share memory with
        `data`, and is `data` itself if that fits already.

    Raises:
        ValidationError: The data has a fault that the adapters cannot mend.
        SpecError: The spec cannot be read.
        ValueError: An adapter is unknown, or `leading` is no list of axes.

    Example:
        >>> spec = specguard.Spec({"obs": "float32[3]"})
        >>> specguard.adapt({"obs": np.zeros((1, 3), np.float64)}, spec)
        {'obs': array([0., 0., 0.], dtype=float32)}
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
        # Tracing could not see the values. So each run adapts the real ones too, and may refuse them.
        verdict = later.require(
            data, adapted, lambda: screen.suspect(later, validator._plan, result, original=data)
        )
        return later.after(verdict, result)
    return result
