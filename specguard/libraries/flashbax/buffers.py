"""flashbax's buffers: records of pure functions, which take a state and return the next.

Stored pickles name `Buffer` and `Queue`.
"""

from __future__ import annotations

import functools
import math
import sys
import weakref
from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from specguard.arrays import containers, tracing
from specguard.checking import Layout
from specguard.guarding import Guard, traced
from specguard.guarding.buffer_rules import priorities
from specguard.guarding.fields import FieldInterceptor, interceptor_of, layers
from specguard.guarding.guard import UNSPLIT
from specguard.libraries.flashbax import axes as add_axes
from specguard.libraries.flashbax import reviews, states
from specguard.report import Path

_Function = Callable[..., Any]
_FOREIGN = (
    "specguard cannot tell which axes the add of this {} takes, since it is not flashbax's own function.\n"
    "Fix: guard the buffer as flashbax made it, and replace its functions afterwards."
)
_BATCHED = "the function was given to vmap or pmap before the buffer was guarded; guard it first"
_EMPTY = "a sample was drawn before enough was added, so it holds rows that were never written"
_MOST_FORMS = 64


class _StateGuard(NamedTuple):
    """One buffer may serve states of several forms. Each has a guard of its own, and all count together."""

    guard: Guard
    #: The paths of what holds no numbers.
    ignore: frozenset[Path]


class Buffer(FieldInterceptor):
    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self._by_form: dict[Hashable, _StateGuard] = {}
        #: The write position of the state that the last insert returned.
        self._last: Callable[[], Any] = lambda: None
        self._axes = functools.lru_cache(maxsize=1)(add_axes.of_add)

    @classmethod
    def is_finished(cls, buffer: Any) -> bool:
        """A flat or an item buffer is made of a trajectory buffer, by `replace`."""
        frame: FrameType | None = sys._getframe()
        while frame is not None and not add_axes.is_flashbax(frame.f_globals):
            frame = frame.f_back
        caller = frame.f_back if frame and frame.f_code.co_name.endswith("trajectory_buffer") else None
        if caller is not None and add_axes.is_flashbax(caller.f_globals):
            return False
        return interceptor_of(buffer) is None and add_axes.of_add(getattr(buffer, "add", None)) is not None

    def guarded_fields(self, buffer: Any) -> list[str]:
        axes = add_axes.of_add(buffer.add)
        if axes is None:
            raise TypeError(_FOREIGN.format(self.guard.policy.subject))
        if not axes.of_items:
            self.guard.refuse_drop("a dropped step would leave a gap in the sequences that it samples")
        if self.guard.settings.trace_samples:
            self.guard.counters.cover_rule("sample_origin", "a flashbax buffer keeps no state of its own")
        others = [
            name for name in ("init", "sample", "set_priorities") if _is_own(getattr(buffer, name, None))
        ]
        for name in sorted({"sample", "set_priorities"} & vars(buffer).keys() - set(others)):
            self.guard.policy.note_unchecked(f"its {name} is not flashbax's own function")
        return ["add", *others]

    def on_init(self, init: _Function, *args: Any, **kwargs: Any) -> Any:
        state = init(*args, **kwargs)
        if not state.is_full.ndim:
            self._guard_for(state)
        return state

    def on_add(self, add: _Function, state: Any, batch: Any) -> Any:
        if (known := self._guard_for(state)) is None:
            return add(state, batch)
        guard, axes = known.guard, self._axes(add)
        assert axes is not None and guard.spec is not None
        sizes = iter((*states.size(batch, axes.has_batch + axes.has_time), 1, 1))
        envs, steps = (next(sizes) if has else 1 for has in (axes.has_batch, axes.has_time))
        layout = axes.layout(states.size(state.experience)[0], steps)._replace(ignore=known.ignore)
        record = batch
        if guard.settings.spec is None and not guard.settings.adapt:
            record = states.as_stored(batch, guard.spec.root, not layout.leading)

        def write(new: Any) -> Any:
            return add(state, batch if new is record else new)

        position = self._position(state)
        if (tracer := tracing.of(record)) is None:
            if self._last() is not position:  # the program has gone back, or on to another state
                guard.forget()
            result = guard.insert(record, layout, write, dropped=lambda: state)
            self._last = weakref.ref(self._position(result))
            return result
        extras = traced.Extras(lambda: state, ("The state's write position was {}.", position))
        result = traced.check_call(
            guard, record, layout, "insert", UNSPLIT, lambda rows, _: write(*rows), extras
        )
        if hasattr(state, "current_index") and result is not state:
            reviews.schedule(guard, tracer, axes, known.ignore, state, result, (envs, steps))
        return result

    def on_sample(self, sample: _Function, state: Any, *args: Any, **kwargs: Any) -> Any:
        result = sample(state, *args, **kwargs)
        if (known := self._guard_for(state)) is None:
            return result
        if type(result.experience).__name__ == "ExperiencePair" != type(state.experience).__name__:
            return self._check_sample(known, result, [("first",), ("second",)], state, 2)
        sizes = states.leading_sizes(result.experience, state.experience)
        return self._check_sample(known, result, [()], state, math.prod(sizes[1:]))

    def on_set_priorities(self, set_them: _Function, state: Any, indices: Any, priorities: Any) -> Any:
        return _checked_priorities(
            self.guard, priorities, lambda: set_them(state, indices, priorities), state
        )

    def contents(self, buffer: Any) -> NoReturn:
        raise TypeError("a flashbax buffer holds no steps; they are in the experience of its state")

    def _position(self, state: Any) -> Any:
        return state.current_index

    def _has_enough(self, state: Any, steps: int) -> Any:
        """Whether a sample of so many steps comes from rows that were written."""
        return state.is_full | (state.current_index >= steps)

    def _check_sample(
        self, known: _StateGuard, sample: Any, places: list[Path], state: Any, steps: int
    ) -> Any:
        """`places` are those of the records in the sample's experience."""
        guard = known.guard
        has_data = not guard.settings.values or self._has_enough(state, steps)
        records = [containers.get(sample.experience, place) for place in places]
        rank = len(states.leading_sizes(records[0], state.experience))
        layout = Layout(("batch", "time")[:rank], ignore=known.ignore)
        if traced.is_traced(records):
            new: list[Any] = []
            for record in records:
                extras = traced.Extras(has_data=has_data, counts=len(new) == len(records) - 1)
                new += traced.check_call(
                    guard, record, layout, "sample", UNSPLIT, lambda rows, _: rows, extras
                )
        elif has_data:
            new = guard.sample_steps(records, layout)
        else:  # programs do this for the shapes
            guard.counters.note("empty", _EMPTY)
            return sample
        changes = zip(places, records, new, strict=True)
        return containers.replace(
            sample, {("experience", *place): b for place, a, b in changes if a is not b}
        )

    def _guard_for(self, state: Any) -> _StateGuard | None:
        """The guard for states like this one. None for a batch of states or another object, left unchecked."""
        if not hasattr(state, "experience") or not hasattr(state, "is_full"):
            return None
        if state.is_full.ndim:
            self.guard.policy.note_unchecked(_BATCHED)
            return None
        if (known := self._by_form.get(form := states.form(state.experience))) is None:
            try:
                spec, ignore = states.describe_step(state.experience)
            except ValueError:
                self.guard.policy.note_unchecked("no spec can describe its experience")
                return None
            guard = self.guard.child(self.guard.policy.subject) if self._by_form else self.guard
            given = guard.settings.spec is not None
            guard.declare(spec if given else states.without_a_spec(spec), "the example given to init()")
            known = _StateGuard(guard, ignore)
            if len(self._by_form) < _MOST_FORMS:
                self._by_form[form] = known
        known.guard.method = self.guard.method
        return known


class Queue(Buffer):
    def on_sample(self, sample: _Function, state: Any, *args: Any, **kwargs: Any) -> Any:
        rest, result = sample(state, *args, **kwargs)
        if (known := self._guard_for(state)) is not None:
            result = self._check_sample(known, result, [()], state, states.size(result.experience)[1])
        return rest, result

    def _position(self, state: Any) -> Any:
        return state.write_index

    def _has_enough(self, state: Any, steps: int) -> Any:
        waiting = (state.write_index - state.read_index) % states.size(state.experience)[1]
        return state.is_full | (waiting >= steps)


def _checked_priorities(guard: Guard, given: Any, write: Callable[[], Any], state: Any) -> Any:
    """Under `vmap`, `cond(can_sample, learn, ...)` learns from an empty buffer too, and discards the result."""

    def has_data() -> Any:
        return (state.is_full | (state.sum_tree_state.nodes[..., 0] != 0)).any()

    return priorities.checked(guard, "priorities", given, write, dropped=lambda: state, has_data=has_data)


def _is_own(function: Any) -> bool:
    return any(add_axes.is_flashbax(getattr(layer, "__globals__", {})) for layer in layers(function))
