"""`RolloutStorage`, for PPO and for distillation."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from specguard.arrays import containers
from specguard.arrays.devices import is_capturing
from specguard.checking import Layout
from specguard.guarding import Call, Interceptor, intercepts
from specguard.guarding.guard import NO_ADAPTERS
from specguard.libraries import _slots
from specguard.libraries._classes import overrides
from specguard.libraries._unwritten import check_full
from specguard.libraries.rsl_rl import transitions
from specguard.libraries.rsl_rl.overwriting import Overwriting
from specguard.libraries.rsl_rl.transitions import COMPUTED, HIDDEN, LATER
from specguard.report import Report
from specguard.report.text import escape
from specguard.spec.editing import changed, map_arrays
from specguard.spec.spelling import ALLOW_INF

_INSERTS = ("add_transition", "add_transitions")
_NOT_FULL = (
    "The other rows hold zeros, or the steps of an earlier rollout.\n"
    "Fix: add as many transitions as the storage was built for, before each update."
)
_HOW_COMPUTED = (
    "returns and advantages are computed from the rewards, the values and the critic's value of the last observation, "
    "which no insert brings. Normalising the advantages spreads one NaN to all of them."
)


class Rollout(Interceptor):
    attributes = ("num_envs", "num_transitions_per_env", "step", "observations")
    optional = _INSERTS  # older releases have the plural
    empties = ("clear",)

    def setup(self, buffer: Any) -> None:
        guard = self.guard
        guard.refuse_drop("advantages are summed over consecutive steps, and a rollout has to be full")
        self._read_arrays(buffer)
        self._leading = (buffer.num_envs,)
        self._overwriting = Overwriting(guard)
        guard.declare(self._slots.declared(LATER), _slots.NAME)
        _slots.leave_idle(guard, {"time_limit": "rsl_rl adds time-outs to the rewards, and stores no flag"})
        guard.sample_rules.cannot_trace("the whole rollout is checked, and not the batches cut from it")
        guard.policy.explain = _explain

    def _read_arrays(self, buffer: Any, step: dict[str, Any] | None = None) -> None:
        """Describe the storage, with the arrays that `step` is about to make it allocate."""
        arrays = transitions.arrays(buffer)
        coming = {name: _slots.field_of(step.get(name), 1) for name in LATER if step and name not in arrays}
        allocated = {name: _slots.field_of(array) for name, array in arrays.items()}
        stored = {name: field for name, field in (allocated | coming).items() if field}
        if params := stored.get("distribution_params"):  # the logit of a masked action is minus infinity
            stored["distribution_params"] = map_arrays(params, lambda x: changed(x, finite=ALLOW_INF))
        if getattr(self, "_slots", None) is None or stored != self._slots.stored:
            conventions = _slots.Conventions(
                reshaped=("rewards", "dones", "actions_log_prob"),
                # PPO adds the value at a time-out, and RND its bonus. Actions are stored before any clipping.
                unbounded=("actions", "privileged_actions", *(("rewards",) if "values" in stored else ())),
                is_guess=overrides(buffer, "rsl_rl", *_INSERTS),
            )
            self._slots: _slots.Slots = _slots.Slots(stored, self.guard.settings.spec, conventions)
        self._allocated = arrays.keys() & LATER
        self._names = [name for name in allocated if allocated[name] and name not in (*COMPUTED, *LATER)]

    def _record(self, buffer: Any, call: Call, transition: Any) -> dict[str, Any]:
        record = {name: getattr(transition, name, None) for name in self._names}
        if "values" in record and (params := getattr(transition, "distribution_params", None)) is not None:
            record["distribution_params"] = params
        if states := transitions.hidden_states(transition):
            record[HIDDEN] = states
        return record

    @intercepts
    def add_transition(self, buffer: Any, call: Call, transition: Any) -> Any:
        if is_capturing():
            self.guard.policy.note_unchecked("a CUDA graph stores its steps; they are checked when sampled")
            return call()
        record = self._record(buffer, call, transition)
        if not self._allocated >= record.keys() & LATER:
            self._read_arrays(buffer, record)
        record = {name: record[name] for name in record if name in self._slots.stored}
        record = self._slots.with_leading(record, self._leading)
        autograd = _slots.keeps_graphs(record)
        layout = self._slots.layout(record, self._leading, autograd=autograd)
        if self._overwriting.is_watching:
            self._overwriting.check(transition, record, layout)
        elif autograd:
            self.expect(call, layout, self._ordinary)

        def write(new: dict[str, Any]) -> Any:
            return call.using(transition=transitions.with_changes(transition, record, new))

        return self.guard.insert(record, layout, write)

    add_transitions = add_transition

    def _ordinary(self, buffer: Any, call: Call, transition: Any) -> dict[str, Any] | None:
        return None if is_capturing() else self._record(buffer, call, transition)

    @intercepts
    def mini_batch_generator(self, buffer: Any, call: Call) -> Iterator[Any]:
        return self._checked(buffer, call(), call.name)

    recurrent_mini_batch_generator = generator = mini_batch_generator

    def _checked(self, buffer: Any, batches: Any, method: str) -> Iterator[Any]:
        """Batches are only cut from the rollout. So that is checked once, which places a fault by step and env."""
        guard = self.guard
        for number, batch in enumerate(batches):
            if number or is_capturing():
                guard.counters.count("sample")
                yield batch
                continue
            guard.method = method
            if buffer.step:  # or else the program has filled the arrays itself
                check_full(guard, buffer.step, buffer.num_transitions_per_env, _NOT_FULL)
            if overrides(buffer, "rsl_rl", method):
                text = f"the rollout is checked, but not what this subclass's {escape(method)} makes of it"
                guard.counters.note(method, text)
            guard.sample(*self._stored(buffer, buffer.step or buffer.num_transitions_per_env), NO_ADAPTERS)
            yield batch

    def _stored(self, buffer: Any, steps: int) -> tuple[Any, Layout]:
        self._read_arrays(buffer)
        record = {name: x for name, x in transitions.arrays(buffer).items() if name in self._slots.stored}
        if steps < buffer.num_transitions_per_env:
            record = {name: _first_steps(array, steps) for name, array in record.items()}
        return record, self._slots.stored_layout(record, ("rows", buffer.num_envs))

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        if buffer.step:
            yield self._stored(buffer, buffer.step)


def _first_steps(array: Any, steps: int) -> Any:
    return containers.map_leaves(array, lambda _, leaf: leaf[:steps])


def _explain(direction: str, report: Report) -> str:
    is_computed = all(fault.path[:1] in [(name,) for name in COMPUTED] for fault in report.violations)
    return _HOW_COMPUTED if report.violations and is_computed else ""
