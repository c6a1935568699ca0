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
from specguard.guarding.shortcuts import Argument, FromArguments
from specguard.libraries._nans import check_for_nan
from specguard.libraries._spaces import strays
from specguard.libraries.stable_baselines3.spaces import Spaces
from specguard.libraries.stable_baselines3.storing import OBSERVATIONS, Storing, is_only_rounded
from specguard.libraries.stable_baselines3.subclasses import overrides, without_padding
from specguard.report import Violation
from specguard.spec import Field
from specguard.spec.editing import changed, map_fields

FLOAT32 = np.dtype("float32")
Views = Mapping[str, Callable[[Field], Field]]
Converters = dict[str, Callable[[Any], Any] | None]
_OPTIONAL = ("infos", "episode_start", "value", "log_prob")
#: The faults that need no knowledge of how a subclass stores its steps.
_CERTAIN = ("non_finite", "aliasing", "trajectory")
_OWN_BATCH = "a batch of this subclass has a form of its own; name its methods with insert= and sample="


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
        #: The layout and the form of the call that the shortcut of `add` is for.
        self._expected: Any = None
        self._storings: dict[Layout, Storing] = {}
        self._columns = operator.attrgetter(*self.sampled.values())

    def setup(self, buffer: Any) -> None:
        self.read_spaces(buffer)
        self.converters = self.find_converters()
        self.watch_samples(buffer, lambda own: own.pos or own.full)
        self.guard.declare(
            self.spaces.declared(self.guard.settings.spec, self.required, self._extra), "the spaces"
        )

    def find_converters(self) -> Converters:
        """For each argument of `add`, in order, what gives it the form that the buffer stores."""
        raise NotImplementedError

    def read_spaces(self, buffer: Any) -> None:
        self.spaces, spec = Spaces(buffer), self.guard.settings.spec
        own = set(list(inspect.signature(type(buffer).add).parameters)[1:]) - {*self.required, *_OPTIONAL}
        #: A subclass's own parameters of `add`, as far as the spec describes them.
        self._extra = tuple(name for name in (spec.fields if spec else ()) if name in own)
        #: Whether `add` can take more than the library's arguments.
        self._takes_more = bool(own)
        #: With no spec, the spaces are only a guess at what the user's own methods take and give.
        self._own_add = spec is None and overrides(buffer, "add")
        self._own_batches = spec is None and overrides(buffer, "sample", "get", "_get_samples")

    def layout(
        self, leading: Leading, views: Views, defaults: Mapping[str, Field], inserting: bool, **more: Any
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
        if self.guard.settings.spec:
            return Layout(leading, view, Order.live(inserting), **more)
        root, guessed = view(self.guard.spec._sized), inserting and self._own_add
        is_stray = strays(root, *OBSERVATIONS)

        def doubts(fault: Violation, record: Any) -> bool:
            if guessed:
                return fault.code not in _CERTAIN
            return is_stray(fault, record) or (inserting and is_only_rounded(root, fault, record))

        layout = Layout(leading, view, Order.live(inserting), doubts=doubts, **more)
        if inserting and self.guard.settings.adapt.isdisjoint(("axes", "cast")):
            self._storings[layout] = Storing(root, self.spaces.envs, self.spaces.narrowed)
        return layout

    def record_of(self, *step: Any) -> dict[str, Any]:
        """The record of the arguments of `add`."""
        pairs = zip(self.converters.items(), step, strict=True)
        return {name: convert(value) if convert else value for (name, convert), value in pairs}

    def expect_same_call(self, call: Call, layout: Layout) -> None:
        """Let later calls of `add` that are like this one take a shortcut."""
        form, known = (layout, len(call.args), frozenset(call.keywords)), self.shortcuts.get(call.name)
        if known is not None and known.expectation is self.guard.expectation and form == self._expected:
            return
        self._expected = form
        if not self._takes_more:
            places = {name: at if at < len(call.args) else word for name, (at, word) in call.places.items()}
            parts = {name: Argument(places[name], convert) for name, convert in self.converters.items()}
            self.expect(call, layout, FromArguments(len(call.args), frozenset(call.keywords), parts))

    def as_stored(self, record: dict[str, Any], layout: Layout) -> dict[str, Any]:
        storing = self._storings.get(layout)
        return record if storing is None else storing.convert(record)

    def insert(self, call: Call, record: dict[str, Any], layout: Layout) -> Any:
        if self._takes_more:
            given = dict(zip(call.names, call.args, strict=False), **call.keywords)
            record |= {name: given[name] for name in self._extra if name in given}
            read = {*record, "info", "infos", *(keyword for _, keyword in call.places.values())}
            if not check_for_nan(self.guard, {name: given[name] for name in given if name not in read}):
                return None

        def write(new: dict[str, Any]) -> Any:
            return call.using(**{name: value for name, value in new.items() if value is not record[name]})

        return self.guard.insert(record, layout, write)

    def check_batch(self, batch: Any, layout: Layout) -> Any:
        try:
            record = dict(zip(self.sampled, self._columns(batch), strict=False))
        except AttributeError:
            return self._pass_on(batch)
        if hasattr(batch, "lstm_states"):
            record = without_padding(record, batch)
        if self._own_batches and not self.guard.accepts(record, layout, values=True):
            return self._pass_on(batch)
        new = self.guard.sample(record, layout)
        if new is record:
            return batch
        return containers.replace(batch, {(self.sampled[name],): value for name, value in new.items()})

    def _pass_on(self, batch: Any) -> Any:
        check_for_nan(self.guard, batch, "sample")
        self.guard.sample_rules.cannot_trace("its batches have a form of their own")
        self.guard.policy.note_unchecked(_OWN_BATCH)
        return batch


def as_array(value: Any) -> Any:
    return np.array(value) if type(value) in (list, tuple) and all(map(np.isscalar, value)) else value


def as_stored_reward(reward: Any) -> Any:
    """Rewards are float32 from `DummyVecEnv`, and whatever the envs return from `SubprocVecEnv`."""
    if getattr(reward, "dtype", None) is FLOAT32:
        return reward
    reward = as_array(reward)
    if isinstance(reward, np.ndarray) and reward.dtype.kind in "fiub":
        with np.errstate(over="ignore"):
            return reward.astype(FLOAT32)
    return reward
