"""Calling a buffer's insert and sample methods, whichever of the usual forms they have."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sized
from typing import Any, cast

from specguard.checking import Layout
from specguard.guarding import Guard
from specguard.guarding.settings import settings_of
from specguard.libraries.custom import samples
from specguard.report.text import escape, listing
from specguard.spec import Spec

__tracebackhide__ = __unittest = True

_USUAL_NAMES = {"insert": ("push", "add", "append", "insert", "store"), "sample": ("sample",)}
_RARER_NAMES = {"insert": ("put", "remember"), "sample": ()}
_MOST_SAMPLED = 32
_Parameter = inspect.Parameter


def is_torchrl(buffer: Any) -> bool:
    return any(base.__module__.startswith("torchrl.") for base in type(buffer).__mro__)


class Driver:
    def __init__(self, buffer: Any, spec: Spec, insert: Any, sample: Any) -> None:
        self._buffer, self._spec = buffer, spec
        self._insert, self._sample = self._method("insert", insert), self._method("sample", sample)
        self._insert_parameters = None if callable(insert) else _parameters(self._insert)
        parameters = _parameters(sample)[1:] if callable(sample) else _parameters(self._sample)  # type: ignore[index]
        self._takes_count = parameters is None or any(p.kind <= p.VAR_POSITIONAL for p in parameters)

    def _method(self, role: str, given: Any) -> Callable[..., Any]:
        if callable(given):
            return lambda *args: given(self._buffer, *args)
        guarded = [name for name, _ in getattr(settings_of(type(self._buffer)), role, ())]
        names = (given,) if given else (*_USUAL_NAMES[role], *guarded, *_RARER_NAMES[role])
        for name in names:
            if callable(method := getattr(self._buffer, name, None)):
                return method
        raise TypeError(
            f"{escape(type(self._buffer).__name__)} has no method named {listing(names)}; "
            f"pass {role}= with the method's name, or with a function"
        )

    def insert(self, step: Any) -> None:
        parameters = self._insert_parameters
        if parameters is None or not isinstance(step, dict):
            self._insert(step)
        elif is_torchrl(self._buffer):
            from tensordict import TensorDict

            self._insert(TensorDict(step, []))
        elif step.keys() <= {p.name for p in parameters if p.kind is not p.POSITIONAL_ONLY} or [
            p.kind for p in parameters
        ] == [_Parameter.VAR_KEYWORD]:
            self._insert(**step)
        elif [p.kind < p.VAR_POSITIONAL for p in parameters if p.default is p.empty][:2] == [True]:
            self._insert(step)
        else:
            self._insert(*step.values())

    def sample(self, inserted: int) -> list[tuple[Any, Layout]]:
        """One sample, as records with their leading axes."""
        held = len(self._buffer) if isinstance(self._buffer, Sized) else 1
        count = max(1, min(held, inserted, _MOST_SAMPLED))
        collector = _Collector(self._spec)
        result = self._sample(count) if self._takes_count else self._sample()
        result = samples.checked(cast(Guard, collector), result, ("batch",))
        if isinstance(result, Iterator):  # a generator's batches are read as they are asked for
            next(result, None)
        return collector.records


class _Collector:
    """Takes a guard's place, so that a sample is read in just the forms that a guard reads."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.records: list[tuple[Any, Layout]] = []

    def sample(self, record: Any, layout: Layout) -> Any:
        return self.sample_steps([record], layout)[0]

    def sample_steps(self, records: list[Any], layout: Layout) -> list[Any]:
        self.records += [(record, layout) for record in records if record is not None]
        return records


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter] | None:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # built-in methods such as deque.append
        return None
