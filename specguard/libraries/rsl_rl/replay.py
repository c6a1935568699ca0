"""`ReplayBuffer`, which SAC fills and samples, perhaps inside CUDA graphs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from specguard.arrays.devices import is_capturing
from specguard.checking import Layout, Order
from specguard.guarding import Call, Interceptor, intercepts
from specguard.guarding.guard import NO_ADAPTERS
from specguard.libraries.rsl_rl import transitions
from specguard.libraries.rsl_rl.overwriting import Overwriting
from specguard.spec import Field
from specguard.spec.editing import changed, map_arrays, on_any_device

_FIELDS = ("observations", "actions", "rewards", "next_observations", "dones", "terminated")
_SAMPLED = tuple(name for name in _FIELDS if name != "dones")


def _windows(root: Field) -> Field:
    """A sample has a reward for each step of its window."""
    fields = {name: field for name, field in (root.fields or {}).items() if name in _SAMPLED}
    if "rewards" in fields:
        fields["rewards"] = map_arrays(fields["rewards"], lambda x: changed(x, shape=(None, *x.shape)))
    return on_any_device(Field(fields=fields, extra=root.extra))


_SAMPLE = Layout(("batch",), _windows)


class Replay(Interceptor):
    attributes = ("num_envs", "num_slots", "num_steps", "step", *_FIELDS)
    empties = ("clear",)

    def setup(self, buffer: Any) -> None:
        self.guard.refuse_drop("a sample's window runs over consecutive steps")
        self.guard.sample_rules.cannot_trace("its samples are windows of several steps")
        self._layout = Layout((buffer.num_envs,), order=Order.LIVE, autograd=False)
        self._overwriting = Overwriting(self.guard)
        #: Whether the step that the next `advance` counts has been checked.
        self._is_checked = False

    def _record(self, buffer: Any, call: Call, transition: Any) -> dict[str, Any] | None:
        capturing = is_capturing()
        self._is_checked = call.name == "write_transition" and not capturing
        return None if capturing else {name: getattr(transition, name, None) for name in _FIELDS}

    @intercepts
    def add_transition(self, buffer: Any, call: Call, transition: Any) -> Any:
        record = self._record(buffer, call, transition)
        if record is None:
            return call()
        if self._overwriting.is_watching:
            self._overwriting.check(transition, record, self._layout)
        else:
            self.expect(call, self._layout, self._record)

        def write(new: dict[str, Any]) -> Any:
            return call.using(transition=transitions.with_changes(transition, record, new))

        return self.guard.insert(record, self._layout, write)

    write_transition = add_transition

    @intercepts
    def advance(self, buffer: Any, call: Call) -> Any:
        """A replayed CUDA graph runs no Python, so the step that it wrote is checked where it lies."""
        is_checked, self._is_checked = self._is_checked, False
        if is_checked or buffer.observations is None or is_capturing():
            return call()
        record = {name: getattr(buffer, name)[buffer.step] for name in _FIELDS}
        try:
            self.guard.policy.comes_late = True
            return self.guard.insert(
                record, self._layout._replace(view=on_any_device), lambda _: call(), NO_ADAPTERS
            )
        finally:
            self.guard.policy.comes_late = False

    @intercepts
    def sample(self, buffer: Any, call: Call) -> Any:
        batch = call()
        if is_capturing():
            self.guard.counters.note("graph", "the samples that a CUDA graph draws are not checked")
            return batch
        if not all(hasattr(batch, name) for name in _SAMPLED):
            self.guard.policy.note_unchecked("a batch of this subclass has a form of its own")
            return batch
        record = {name: getattr(batch, name) for name in _SAMPLED}
        new = self.guard.sample(record, _SAMPLE)
        return transitions.with_changes(batch, record, new)

    def contents(self, buffer: Any) -> Iterator[tuple[Any, Layout]]:
        if buffer.num_steps:
            slots = buffer.latest_indices(buffer.num_steps)
            record = {name: getattr(buffer, name)[slots] for name in _FIELDS}
            yield record, Layout(("time", buffer.num_envs), on_any_device, Order.STORED)
