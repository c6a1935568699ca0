"""`checked`: the arguments and the result of a function, held to specs."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import logging
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from specguard.arrays import containers, describe, tf_graph, tracing
from specguard.checking import Engine, Layout, hints, screen
from specguard.conversion import as_spec
from specguard.report import OK, Path, Report, ValidationError, Violation
from specguard.report.results import unchecked_by_reason
from specguard.report.text import escape, listing, unknown
from specguard.spec import Field, Spec
from specguard.spec.editing import arrays_in, at, changed, has_each, map_arrays, unbounded
from specguard.spec.field import KEYS, as_field, walk
from specguard.spec.spelling import under
from specguard.validation import Validator

_F = TypeVar("_F", bound=Callable[..., Any])
_LOG = logging.getLogger("specguard")
_LAYOUT = Layout(autograd=False)
_RESULT = "returns"
_Sizes = dict[str, int]


def checked(
    parameters: Mapping[str, Any] | None = None, /, *, returns: Any = None, **named: Any
) -> Callable[[_F], _F]:
    """Make a decorator that checks a function's arguments before each call, and its result after it.

    A fault makes the call raise `ValidationError`. An axis name stands for one size throughout a call.

    Args:
        parameters: Specs by parameter name, for a parameter that is itself called `returns`.
        returns: The spec of the result, in any of the forms below. By default the result is not checked.
        **named: The spec of each parameter to check. It is a short form such as `"float32[n, 2]"`, a
            `Field`, anything that `as_spec` takes, a `Validator` (which brings its leading axes), or a
            tuple or dict of these. None leaves that part unchecked.

    Returns:
        A decorator for a function or a method, which may be `async`.

    Raises:
        TypeError: What is decorated is no function, lacks a parameter that was named, or is a generator
            and was given `returns`.
        SpecError: One of the specs cannot be read.

    Example:
        >>> @specguard.checked(action="float32[n, 2]", returns="float32[n]")
        ... def log_prob(action):
        ...     return -0.5 * (action**2).sum(-1, keepdims=True)
        >>> log_prob(np.zeros((64, 2), np.float32))
        Traceback (most recent call last):
        specguard.ValidationError: the result of log_prob() does not match its spec
          1 field has the wrong shape [shape]
            returns   expected float32[64]   got float32[64, 1]
        ...
    """
    if not isinstance(parameters, Mapping | None):
        raise TypeError('checked takes specs by parameter name, as in @checked(x="float32[n]")')
    forms = {**(parameters or {}), **named}

    def decorate(function: Any) -> Any:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(decorate(function.__func__))
        if isinstance(function, type) or not callable(function):
            raise TypeError("checked decorates a function or a method")
        return _wrap(function, _Contract(function, forms, returns))

    return decorate


def _wrap(function: Any, contract: _Contract) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        record = contract.bind(args, kwargs)
        if record is None:
            return function(*args, **kwargs)  # to raise its own TypeError
        if tracing.is_active():
            own = tf_graph.converted(function) if tf_graph.tracing() else function
            return contract.while_tracing(record, lambda: own(*args, **kwargs))
        before, after = contract.before, contract.after
        compiler = getattr(sys.modules.get("torch"), "compiler", None)
        if compiler is not None and compiler.is_compiling():  # the checks run between the graphs
            before, after = compiler.disable(before), compiler.disable(after)
        sizes = before(record)
        return after(function(*args, **kwargs), sizes)

    async def wait(*args: Any, **kwargs: Any) -> Any:
        record = contract.bind(args, kwargs)
        sizes = {} if record is None else contract.before(record)
        return contract.after(await function(*args, **kwargs), sizes)

    wrapper = wait if inspect.iscoroutinefunction(function) else call
    return tf_graph.unconverted(functools.wraps(function)(wrapper))


class _Side:
    """The arguments, or the result, as one record."""

    def __init__(self, forms: Mapping[str, Any], optional: frozenset[str] = frozenset()) -> None:
        self._skipped: list[Path] = []
        fields = {name: self._field(form, (name,)) for name, form in forms.items()}
        self.root = Field(
            fields={k: changed(f, optional=True) if k in optional else f for k, f in fields.items()}
        )
        self.engine = Engine(Spec(self.root), _LAYOUT)
        self._named = [(p, f.shape) for p, f in walk(self.root) if any(isinstance(d, str) for d in f.shape)]
        self._keys_vary = has_each(self.root)
        self.names = {dim for _, shape in self._named for dim in shape if isinstance(dim, str)}

    def _field(self, form: Any, path: Path) -> Field:
        with under(path[-1]):
            if form is None:
                self._skipped.append(path)
                return Field(fields={})
            if isinstance(form, Validator):
                return _with_leading_axes(form)
            if type(form) in (tuple, list):
                return Field(items=[self._field(item, (*path, i)) for i, item in enumerate(form)])
            if type(form) is dict and "fields" not in form:
                if form.keys() <= set(KEYS) and form.keys() & {"dtype", "items", "one_of"}:
                    return as_field(form)
                return Field(fields={key: self._field(item, (*path, key)) for key, item in form.items()})
            if isinstance(form, str) and os.path.splitext(form)[1].lower() not in (".yaml", ".yml", ".json"):
                return as_field(form)
        return as_spec(form)._sized

    def without_skipped(self, record: Any) -> Any:
        """The record without the parts that were given no spec."""
        if not self._skipped:
            return record
        return containers.replace(
            record, {p: None for p in self._skipped if containers.get(record, p) is not None}
        )

    def sizes(self, record: Any) -> _Sizes:
        """The size that each axis name has in this record."""
        sizes: _Sizes = {}
        named = [(p, f.shape) for p, f in arrays_in(self.root, record)] if self._keys_vary else self._named
        for path, pattern in named:
            shape = _shape(record, path)
            if shape is not None and len(shape) == len(pattern):
                for dim, size in zip(pattern, shape, strict=True):
                    if isinstance(dim, str) and size is not None:
                        sizes.setdefault(dim, size)
        return sizes


class _Contract:
    def __init__(self, function: Any, forms: Mapping[str, Any], returns: Any) -> None:
        self._name = escape(getattr(function, "__qualname__", type(function).__name__)).split("<locals>.")[-1]
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters
        for name in forms:
            if name not in parameters:
                raise TypeError(f"{self._name}(): {unknown('parameter', name, parameters)}")
        if returns is not None and (
            inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        ):
            raise TypeError(f"{self._name}() is a generator, so returns= has no result to check")
        self._places = [(at, p) for at, p in enumerate(parameters.values()) if p.name in forms]
        self._arguments = _Side(forms, frozenset(n for n in forms if parameters[n].default is None))
        self._result = None if returns is None else _Side({_RESULT: returns})
        self._shares = self._result is not None and bool(self._result.names & self._arguments.names)
        self._said: set[str] = set()

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any] | None:
        """The checked arguments by name; None if one is missing. `Signature.bind` is too slow for this."""
        record: dict[str, Any] = {}
        for position, parameter in self._places:
            name, kind = parameter.name, parameter.kind
            if kind is parameter.VAR_POSITIONAL:
                record[name] = args[position:]
            elif kind is parameter.VAR_KEYWORD:
                record[name] = {k: v for k, v in kwargs.items() if k not in self._signature.parameters}
            elif position < len(args) and kind is not parameter.KEYWORD_ONLY:
                record[name] = args[position]
            else:
                record[name] = kwargs.get(name, parameter.default)
                if record[name] is parameter.empty:
                    return None
        return self._arguments.without_skipped(record)

    def before(self, record: Any) -> _Sizes:
        """Check the arguments. Their sizes are read now, since the function may change them in place."""
        report = self._arguments.engine.check(record)
        if report is not OK:
            title = f"the arguments of {self._name}() do not match their specs"
            self._raise_or_log(report, self._arguments, record, {}, title, "The function was not called.")
        return self._arguments.sizes(record) if self._shares else {}

    def after(self, result: Any, sizes: _Sizes) -> Any:
        """The result is a record of its own: a function may well hand it back on another device."""
        side = self._result
        if side is None:
            return result
        record = side.without_skipped({_RESULT: result})
        report = side.engine.check(record)
        if not report.ok or (sizes and any(sizes.get(n, s) != s for n, s in side.sizes(record).items())):
            report = Engine(Spec(side.root, dims=sizes), _LAYOUT).explain(record)
        if report is not OK:
            bound = listing(f"{name} = {size}" for name, size in sizes.items() if name in side.names)
            notes = [f"The arguments set {bound}."] if bound else []
            if _RESULT in self._signature.parameters and _RESULT not in (self._arguments.root.fields or ()):
                notes.append(
                    'returns= describes the result. For the parameter, write checked({"returns": ...}).'
                )
            title = f"the result of {self._name}() does not match its spec"
            self._raise_or_log(report, side, record, sizes, title, "\n".join(notes))
        return result

    def while_tracing(self, record: Any, call: Callable[[], Any]) -> Any:
        """Check what tracing shows now; and the values and unknown sizes each time that the program runs."""
        sizes, side = self.before(record), self._result
        if (first := tracing.checked_later(record)) is not None:
            verdict = first.require(
                record, self.before, lambda: screen.suspect_values(first, self._arguments.engine, record)
            )
            result = first.when(verdict, call, None)
        else:
            result = call()
        self.after(result, sizes)
        if side is not None and (last := tracing.checked_later(result)) is not None:
            last.require(
                (record if self._shares else {}, result),
                lambda values: self.after(values[1], self._arguments.sizes(values[0])),
                lambda: screen.suspect_values(last, side.engine, side.without_skipped({_RESULT: result})),
            )
        return result

    def _raise_or_log(
        self, report: Report, side: _Side, record: Any, sizes: _Sizes, title: str, note: str
    ) -> None:
        if not report.ok:
            sizes = {**side.sizes(record), **sizes}
            faults = {_as_shape_fault(fault, side.root, record, sizes): None for fault in report.violations}
            raise ValidationError(dataclasses.replace(report, violations=tuple(faults)), title, note)
        if tracing.checked_later(record) is not None:
            return
        for reason, names in unchecked_by_reason(report).items():
            if reason not in self._said:
                self._said.add(reason)
                _LOG.warning("specguard: not checked for %s() (%s): %s", self._name, reason, names)


def _with_leading_axes(validator: Validator) -> Field:
    root = validator.spec._sized
    if not validator.values:
        root = map_arrays(unbounded(root), lambda array: changed(array, finite=False))
    return map_arrays(root, lambda array: changed(array, shape=(*validator.leading, *array.shape)))


def _shape(record: Any, path: Path) -> tuple[int | None, ...] | None:
    array = describe(record.get(path[0]) if len(path) == 1 else containers.get(record, path))
    return None if array is None else array.shape


def _as_shape_fault(fault: Violation, root: Field, record: Any, sizes: _Sizes) -> Violation:
    """A call has no leading axes, so an axis too many is a fault of shape, and often a broadcast hazard."""
    field, got = at(root, fault.path), _shape(record, fault.path)
    if (
        fault.code not in ("batch_axis", "shape")
        or field is None
        or got is None
        or len(got) == len(field.shape)
    ):
        return fault
    wanted: list[Any] = [sizes.get(dim, dim) if isinstance(dim, str) else dim for dim in field.shape]
    expected = str(changed(field, shape=tuple(wanted)))
    if [dim for dim in wanted if isinstance(dim, int) and dim != 1] == [size for size in got if size != 1]:
        wanted = [dim if isinstance(dim, int) else 1 for dim in wanted]  # the open sizes must all be 1
    hint = hints.shape(wanted, got, batched=bool(wanted))
    return dataclasses.replace(fault, code="shape", expected=expected, hint=hint, problem="the wrong shape")
