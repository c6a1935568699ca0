"""The guard of a buffer that nobody named. If it fails, that call and all later ones are made as they would be bare."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable, Iterator
from threading import get_ident
from typing import Any

from specguard.checking import Layout, Leading
from specguard.expecting.unlisted import find_nan
from specguard.guarding import Call, Guard
from specguard.guarding.counters import Counters
from specguard.guarding.guard import DECLINED
from specguard.guarding.settings import Settings
from specguard.libraries.custom import first_insert, methods, priorities, samples
from specguard.libraries.custom.arguments import Binder, Binding
from specguard.report import Report, SpecWarning, ValidationError

#: What a guard raises on purpose: under `strict`, or where the program has made warnings errors.
_FINDINGS = (ValidationError, SpecWarning)
#: The most fields that a batch is taken to have, where they come one by one from an iterator.
_MOST_FIELDS = 32
_ONLY_NAN = "its samples are only searched for NaN"
_Function = Callable[..., Any]


class _Write:
    """The program's own call. It is made as the program wrote it, whatever the guard passes, and only once."""

    done, result = False, None
    error: Exception | None = None

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call = call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not self.done:
            self.done = True
            try:
                self.result = self._call()
            except Exception as error:
                self.error = error
                raise
        return self.result


class _Method:
    """One insert method. Each learns a spec of its own, since `add` and `add_episode` may take different things."""

    def __init__(self, name: str, function: _Function, guard: Guard) -> None:
        self.binder, self.interceptor = Binder(function), methods.Custom(guard)
        self.interceptor.drains = False
        self.call: Any = type("Call", (Call,), {"name": name, "names": self.binder.positional, "places": {}})
        self.leading: Leading = ()
        #: With an env axis, its size.
        self.envs: int | None = None

    def bind(self, buffer: Any, call: Call) -> Binding:
        guard = self.interceptor.guard
        root = None if guard.spec is None else guard.spec._sized
        return Binding(self.binder, buffer, call, root, guard.settings.spec is None)

    def record(self, buffer: Any, call: Call) -> Any:
        """The call's step, or the first of its steps. None if the arguments do not fit the method."""
        binding = self.bind(buffer, call)
        if not binding.fits:
            return None
        listed = binding.as_steps(self.leading == first_insert.ROWS)
        return binding.as_step().record if listed is None else listed[0][:1]

    def insert(self, buffer: Any, call: Call) -> None:
        __tracebackhide__ = True
        interceptor = self.interceptor
        interceptor.guard.method = call.name
        shortcut = interceptor.shortcuts.get(call.name)
        if (
            shortcut
            and shortcut.fused
            and shortcut.fused(call.func, buffer, call.args, call.keywords, get_ident())
        ):
            return
        record = shortcut.read(buffer, call) if shortcut and shortcut.read else None
        if self.envs is not None:
            rows = first_insert.rows(self.record(buffer, call) if record is None else record)
            if rows not in (None, self.envs):  # so they are no envs, or not always the same ones
                self.leading, self.envs, shortcut = first_insert.ROWS, None, None
                interceptor.forget_routes()
                interceptor.guard.counters.note((call.name, "rows"), first_insert.varying(call.name))
        if shortcut is None or shortcut.guard.insert_ordinary(shortcut, record, call) is DECLINED:
            methods.insert(self.binder, self.leading, interceptor, buffer, call)


class FoundBuffer:
    """It keeps no reference to its buffer, and hands the program only what the buffer's own methods return."""

    def __init__(self, settings: Settings, subject: str, failed: Callable[[Exception], None]) -> None:
        self._settings = (
            settings if settings.levels.strict else dataclasses.replace(settings, on_violation="warn")
        )
        self._subject, self._failed = subject, failed
        self.counters = Counters()
        self._methods: dict[_Function, _Method] = {}
        #: The guard of the first insert method, which also checks the samples. None once it has failed.
        self._guard: Guard | None = None
        #: The threads that are inside one of the buffer's methods.
        self._inside: set[int] = set()

    def is_new(self, function: _Function) -> bool:
        """Whether `add_method` has yet to see this insert method."""
        return function not in self._methods and self._guard is not None and get_ident() not in self._inside

    def add_method(
        self, name: str, function: _Function, buffer: Any, args: Any, kwargs: Any, is_holder: bool
    ) -> str:
        """Read the first call of an insert method. Returns why it does not bring a step, or "" if it does."""
        method = _Method(name, function, Guard(self._settings, self._subject, self.counters))
        call, spec = method.call(function, *args, **kwargs), self._settings.spec
        # A written spec describes one step, so a list of them has a leading axis.
        if spec is not None and spec.root.fields and method.bind(buffer, call).is_list_of_steps():
            method.leading = first_insert.ROWS
        record = method.record(buffer, call)
        if doubt := first_insert.doubt(record, 1 if is_holder else 2):
            return doubt
        if not method.leading and (leading := first_insert.leading_axes(record, name, spec)):
            method.leading = leading
            rows = first_insert.rows(record)
            method.envs = rows if method.leading == first_insert.ENVS else None
            method.interceptor.fills_one_row = first_insert.has_env_axis(buffer, method.envs)
            method.interceptor.ignored = first_insert.unbatched_infos(record)
            self.counters.note((name, "axis"), first_insert.remark(name, method.leading, rows))
        self._methods[function] = method
        self._guard = self._guard or method.interceptor.guard
        return ""

    def insert(self, function: _Function, buffer: Any, args: Any, kwargs: Any) -> Any:
        __tracebackhide__ = True
        method, thread = self._methods.get(function), get_ident()
        if method is None or thread in self._inside:
            return function(buffer, *args, **kwargs)
        write = _Write(functools.partial(function, buffer, *args, **kwargs))
        try:
            self._inside.add(thread)
            method.insert(buffer, method.call(write, *args, **kwargs))
        except Exception as error:
            if error is write.error or isinstance(error, _FINDINGS):
                raise
            self._fail(error)
        finally:
            self._inside.discard(thread)
        if write.error is not None:
            raise write.error
        return write()

    def sample(self, name: str, call: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        thread = get_ident()
        if self._guard is None or thread in self._inside:
            return call()
        try:
            self._inside.add(thread)
            result = call()
        finally:
            self._inside.discard(thread)
        if type(result) is types.GeneratorType and result.gi_code.co_name != "<genexpr>":
            return self._batches(name, result)
        if type(result) in (types.GeneratorType, zip, map):
            return self._fields(name, result)
        self._check_sample(name, result)
        return result

    def check_priorities(
        self, name: str, parameter: priorities.Parameter, buffer: Any, args: Any, kwargs: Any
    ) -> None:
        """Check the arguments of a method such as `update_priorities`, which the caller then calls."""
        __tracebackhide__ = True
        if (guard := self._guard) is None or get_ident() in self._inside:
            return
        guard.method, call = name, Call(getattr(buffer, name), *args, **kwargs)
        vars(call)["name"] = name
        try:
            priorities.passes(guard, buffer, call, parameter)
        except _FINDINGS:
            raise
        except Exception as error:
            self._fail(error)

    def emptied(self) -> None:
        # An insert that calls its own `reset` is in the middle of a stream.
        if get_ident() not in self._inside:
            for method in list(self._methods.values()):
                method.interceptor.guard.forget()

    def _batches(self, name: str, batches: Any) -> Iterator[Any]:
        sent = None
        try:
            while True:
                try:
                    batch = batches.send(sent)
                except StopIteration as end:
                    return end.value
                self._check_sample(name, batch)
                sent = yield batch
        finally:
            batches.close()

    def _fields(self, name: str, fields: Iterator[Any]) -> Iterator[Any]:
        """`zip(*steps)` gives one batch, field by field. It is checked once the program has taken them all."""
        taken: list[Any] = []
        for field in fields:
            taken += [field] * (len(taken) <= _MOST_FIELDS)
            yield field
        if len(taken) <= _MOST_FIELDS:
            self._check_sample(name, tuple(taken))

    def _check_sample(self, name: str, batch: Any) -> None:
        __tracebackhide__ = True
        if (guard := self._guard) is None or batch is None:
            return
        guard.method = name
        try:
            if guard.is_learned and len(self._methods) == 1 and not isinstance(batch, Iterator):
                samples.checked(guard, batch, ("batch",))
            else:  # the method may have converted what a written spec describes, or mixed several methods' steps
                self.counters.backlog.read()
                for method in list(self._methods.values()):
                    method.interceptor.guard.sample_rules.cannot_trace(_ONLY_NAN)
                    method.interceptor.guard.sample_rules.cannot_find_zeros(_ONLY_NAN)
                guard.apply_policy(Report(find_nan(batch, None).violations), batch, Layout(), "sample")
                self.counters.count("sample")
        except _FINDINGS:
            raise
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self._guard, self._methods = None, {}
        self._failed(error)
