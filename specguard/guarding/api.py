"""`guard` and `stats`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeVar

from specguard.arrays import tf_graph
from specguard.checking import Layout
from specguard.guarding import settings as options
from specguard.guarding import stored
from specguard.guarding.attachment import attached, connect
from specguard.guarding.counters import Stats
from specguard.guarding.fields import interceptor_of
from specguard.guarding.guard import Guard
from specguard.guarding.library import find
from specguard.guarding.objects import guard_object
from specguard.guarding.settings import settings_of
from specguard.report.text import escape
from specguard.spec import Spec

_T = TypeVar("_T")
_Methods = str | Sequence[str] | Mapping[str, Any] | None


@tf_graph.unconverted
def guard(
    buffer: _T,
    spec: Any = None,
    *,
    on_violation: Literal["raise", "warn", "drop"] = "raise",
    adapt: bool | Sequence[str] = False,
    values: bool | int | Literal["deferred"] = True,
    quarantine: str | os.PathLike[str] | None = None,
    insert: _Methods = None,
    sample: _Methods = None,
    strict: bool = False,
    ignore: str | Sequence[str] = (),
    trace_samples: bool = False,
) -> _T:
    """Check everything that goes into and comes out of a buffer.

    A class gives a subclass with the same constructor. An object gives the object to use from now on.

    Args:
        spec: a `Spec`, a path or a library's own spec. By default the buffer's own layout, or else what the
            first insert shows.
        on_violation: "raise"; "warn", which writes anyway; or "drop", which skips the insert.
        adapt: True, or a list of adapters, to mend what can be mended.
        values: False to read no values, or N to read them on every Nth call. With "deferred", no insert waits
            for an accelerator: a bad value there is reported up to 100 inserts after it was stored.
        quarantine: a folder in which to save the first few offending records.
        insert, sample: for a class of your own, the methods that carry data: a name, a list of names, or a
            mapping of names to their leading axes.
        strict: whether warnings are faults.
        ignore: causes to silence, each a code or a rule's name and perhaps a field, as in "dtype:action".
        trace_samples: whether to check that each sampled row went in, at a few bytes for each stored step.
    """
    settings = options.parse(
        spec, on_violation, adapt, values, quarantine, insert, sample, strict, ignore, trace_samples
    )
    if isinstance(buffer, type):
        return stored.guarded_class(buffer, settings)  # type: ignore[return-value]
    return guard_object(buffer, settings)


def stats(buffer: Any) -> Stats:
    """What the guard of `buffer` has counted so far, in this process.

    With `values="deferred"`, it first reads the waiting verdicts, and so may raise `ValidationError`.
    """
    has_guarded_class = not isinstance(buffer, type) and settings_of(type(buffer)) is not None
    interceptor = (attached(buffer) or connect(buffer)) if has_guarded_class else interceptor_of(buffer)
    if interceptor is None:
        raise TypeError(
            f"this {escape(type(buffer).__name__)} is not guarded; pass an object that specguard.guard gave or built"
        )
    counters = interceptor.guard.counters
    counters.backlog.read()
    return counters.snapshot()


def contents(buffer: Any, spec: Spec) -> Iterator[tuple[Any, Layout]]:
    """What a guarded or bare buffer holds, oldest first, each record with its layout."""
    cls, own = type(buffer), settings_of(type(buffer)) or options.Settings()
    settings = options.Settings(spec, insert=own.insert, sample=own.sample)
    kind = find(cls, settings) or find(cls, options.Settings(insert=(("", ()),)))
    assert kind is not None
    return kind(Guard(settings, escape(cls.__name__))).contents(buffer)
