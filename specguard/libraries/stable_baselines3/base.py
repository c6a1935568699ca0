"""What replay and rollout buffers share: their spaces, and checking a step and a batch."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from specguard.arrays import containers
from specguard.checking import Layout, Leading, Order
from specguard.guarding import Call, Guard, Interceptor
from specguard.libraries._spaces import strays
from specguard.libraries.stable_baselines3.spaces import Spaces
from specguard.spec import Field
from specguard.spec.editing import changed, map_fields

FLOAT32 = np.dtype("float32")
Views = Mapping[str, Callable[[Field], Field]]
_OPTIONAL = ("infos", "episode_start", "value", "log_prob")


class Buffer(Interceptor):
    #: The fields that a spec has to describe.
    required: ClassVar[tuple[str, ...]]
    #: The attributes of a sampled batch, by the name of their field.
    sampled: ClassVar[Mapping[str, str]]

    attributes: ClassVar[tuple[str, ...]] = ("n_envs", "observation_space", "action_space")
    empties = ("reset",)
    traced = False

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self.layouts: dict[Any, Layout] = {}
        self._columns = operator.attrgetter(*self.sampled.values())

    def setup(self, buffer: Any) -> None:
        self.read_spaces(buffer)
        self.guard.declare(
            self.spaces.declared(self.guard.settings.spec, self.required, self._extra), "the spaces"
        )

    def read_spaces(self, buffer: Any) -> None:
        self.spaces, spec = Spaces(buffer), self.guard.settings.spec
        own = set(inspect.signature(type(buffer).add).parameters) - {*self.required, *_OPTIONAL}
        #: A subclass's own parameters of `add`, as far as the spec describes them.
        self._extra = tuple(name for name in (spec.fields if spec else ()) if name in own)

    def layout(
        self, leading: Leading, views: Views, defaults: Mapping[str, Field], inserting: bool
    ) -> Layout:
        """A layout that sees only the fields of `views`. `defaults` are those that a spec need not declare."""

        def view(root: Field) -> Field:
            own = {**defaults, **(root.fields or {})}
            fields = {name: convert(own[name]) for name, convert in views.items() if name in own}
            fields |= {name: own[name] for name in self._extra if inserting}
            seen = Field(fields=fields, extra=root.extra, device=root.device)
            # A batch is on the buffer's device, wherever its steps were.
            return seen if inserting else map_fields(seen, lambda _, field: changed(field, device=None))

        assert self.guard.spec is not None
        doubts = None if self.guard.settings.spec else strays(view(self.guard.spec._sized), "obs", "next_obs")
        return Layout(leading, view, Order.live(inserting), doubts=doubts)

    def insert(self, call: Call, record: dict[str, Any], layout: Layout) -> Any:
        if self._extra:
            given = dict(zip(call.names, call.args, strict=False), **call.keywords)
            record |= {name: given[name] for name in self._extra if name in given}

        def write(new: dict[str, Any]) -> Any:
            return call.using(**{name: value for name, value in new.items() if value is not record[name]})

        return self.guard.insert(record, layout, write)

    def check_batch(self, batch: Any, layout: Layout) -> Any:
        try:
            record = dict(zip(self.sampled, self._columns(batch), strict=False))
        except AttributeError:
            reason = (
                "a batch of this subclass has a form of its own; name its methods with insert= and sample="
            )
            self.guard.policy.note_unchecked(reason)
            return batch
        new = self.guard.sample(record, layout)
        if new is record:
            return batch
        return containers.replace(batch, {(self.sampled[name],): value for name, value in new.items()})


def as_array(value: Any) -> Any:
    return np.array(value) if type(value) in (list, tuple) and all(map(np.isscalar, value)) else value


def as_stored_reward(reward: Any) -> Any:
    """Rewards are float32 from `DummyVecEnv`, and whatever the envs return from `SubprocVecEnv`."""
    reward = as_array(reward)
    if isinstance(reward, np.ndarray) and reward.dtype.kind in "fiub":
        with np.errstate(over="ignore"):
            return reward.astype(FLOAT32)
    return reward
