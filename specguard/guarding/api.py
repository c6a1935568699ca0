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
    """Check everything that goes into and comes out of a replay buffer.

    Each insert is checked before the buffer sees it, and each sample before your code does. With the
    default `on_violation`, a faulty insert or sample raises `ValidationError`, and the insert is not stored.

    Args:
        buffer: A buffer, or its class. For a class that specguard does not know, also pass `insert`.
        spec: A `Spec`, or anything that `as_spec` takes. By default the buffer's own description of its
            data, or else what the first insert looks like.
        on_violation: What a fault does. `"raise"` raises. `"warn"` gives a `SpecWarning` and stores the
            data anyway. `"drop"` warns and skips the insert.
        adapt: True, or a list of adapters' names, to mend data where that is possible. See `adapt`.
        values: Whether to read values, which finds NaN and broken bounds. A number N reads them on every
            Nth call. With `"deferred"`, no insert waits for an accelerator, and a bad value there is
            reported up to 100 inserts after it was stored. Shapes and dtypes are always checked.
        quarantine: A folder in which to save the first 10 faulty records, for `specguard check` to read.
        insert: For a class of your own, the methods that store data: a name, a list of names, or a mapping
            of names to leading axes, such as `{"extend": ("time",)}`. By default each takes one step.
        sample: The methods that give data, in the same forms. By default each gives one batch axis.
        strict: Whether warnings count as faults.
        ignore: Findings to silence. Each is a code or a rule's name, with or without a field, as in
            `"continuity"` or `"dtype:action"`.
        trace_samples: Whether to check that each sampled row was once inserted. This takes a few bytes of
            memory for each stored step.

    Returns:
        For a class, a subclass with the same constructor. For an object, the object to use from now on:
        `buffer` itself, or a shallow copy if it is of a built-in type or a class with `__slots__`.

    Raises:
        TypeError: specguard does not know the class and no method is named, a named method does not
            exist, or an option has the wrong type.
        ValueError: An option has an unknown value, or `values="deferred"` is combined with `"drop"` or
            the `"clip"` adapter.
        SpecError: The spec cannot be read, or the buffer's own description contradicts it.

    Example:
        >>> class Memory(list):
        ...     def push(self, obs, reward):
        ...         self.append((obs, reward))
        >>> memory = specguard.guard(Memory(), insert="push")
        >>> memory.push(np.zeros(4), 1.0)
        >>> memory.push(np.zeros(4), np.nan)
        Traceback (most recent call last):
        specguard.ValidationError: insert 2 into Memory ...
          1 field has NaN or infinity [non_finite]
            reward ...
        >>> len(memory)
        1
    """
    settings = options.parse(
        spec, on_violation, adapt, values, quarantine, insert, sample, strict, ignore, trace_samples
    )
    if isinstance(buffer, type):
        return stored.guarded_class(buffer, settings)  # type: ignore[return-value]
    return guard_object(buffer, settings)


def stats(buffer: Any) -> Stats:
    """Say what a buffer's guard has counted so far, in this process.

    Args:
        buffer: An object that `guard` returned, or an instance of a class that it returned.

    Returns:
        A `Stats` snapshot, which later calls do not change.

    Raises:
        TypeError: `buffer` is not guarded.
        ValidationError: The guard has `values="deferred"`, and one of the checks that were still waiting
            found a fault.

    Example:
        >>> steps = specguard.guard([], specguard.Spec({"reward": "float32"}), insert="append")
        >>> steps.append({"reward": 1.0})
        >>> print(specguard.stats(steps))
        1 insert, 0 samples, 0 rejected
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
