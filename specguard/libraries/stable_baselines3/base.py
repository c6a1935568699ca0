"""What replay and rollout buffers share: binding the arguments of `add`, and checking a batch."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from specguard.arrays import containers
from specguard.checking import Leading
from specguard.guarding import Guard, Interceptor, Port, intercepts
from specguard.libraries._spaces import strays
from specguard.libraries.stable_baselines3.spaces import Spaces
from specguard.report import Report
from specguard.spec import Field
from specguard.spec.editing import changed, map_fields

FLOAT32 = np.dtype("float32")
Views = Mapping[str, Callable[[Field], Field]]


class Buffer(Interceptor):
    #: The parameters of the library's `add`, and those of them that a spec has to describe.
    parameters: ClassVar[tuple[str, ...]]
    required: ClassVar[tuple[str, ...]]
    #: The attributes of a sampled batch, by the name of their field.
    sampled: ClassVar[Mapping[str, str]]

    traced = False

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard)
        self.ports: dict[Any, Port] = {}
        self._columns = operator.attrgetter(*self.sampled.values())

    def setup(self, buffer: Any) -> None:
        self.read(buffer)
        declared = self.spaces.declared(self.guard.settings.spec, self.required, self._extra)
        self.guard.declare(declared, "the spaces")

    def read(self, buffer: Any) -> None:
        self.spaces = Spaces(buffer)
        own = list(inspect.signature(type(buffer).add).parameters.values())[1:]
        named = tuple(p.name for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
        # A subclass may rename the parameters, reorder them, add some, or pass them on as *args.
        self._names = named if set(self.required) <= set(named) else self.parameters
        self._usual = len(self.parameters) if self._names == self.parameters else -1
        spec = self.guard.settings.spec
        self._extra = tuple(n for n in named if n not in self.parameters and spec and n in spec.fields)

    def port(self, leading: Leading, views: Views, defaults: Mapping[str, Field], inserting: bool) -> Port:
        """A port that sees only the fields of `views`. `defaults` are those that a spec need not declare."""

        def view(root: Field) -> Field:
            own = {**defaults, **(root.fields or {})}
            fields = {name: convert(own[name]) for name, convert in views.items() if name in own}
            fields |= {name: own[name] for name in self._extra if inserting}
            seen = Field(fields=fields, extra=root.extra, device=root.device)
            # A batch is on the buffer's device, wherever its steps were.
            return seen if inserting else map_fields(seen, lambda _, field: changed(field, device=None))

        assert self.guard.spec is not None
        doubts = None if self.guard.settings.spec else strays(view(self.guard.spec._sized), "obs", "next_obs")
        return Port(leading, view, doubts=doubts)

    @intercepts
    def add(self, buffer: Any, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) == self._usual and not kwargs:
            record, port = self.step(buffer, *args)
            if self.guard.clears(record, port):  # the usual case, spared the calls that adapting needs
                result = call(*args)
                self.guard.counters.count("insert")
                return result
        else:
            given = dict(zip(self._names, args, strict=False), **kwargs)
            if not all(name in given for name in self.parameters if name != "infos"):
                result = call(*args, **kwargs)
                self._unchecked("add", "insert")
                return result
            record, port = self.step(buffer, *map(given.get, self.parameters))
            record |= {name: given[name] for name in self._extra if name in given}

        def write(new: dict[str, Any]) -> Any:
            if new is record:
                return call(*args, **kwargs)
            changes = {name: value for name, value in new.items() if value is not record[name]}
            head = [changes.get(name, arg) for name, arg in zip(self._names, args, strict=False)]
            return call(*head, *args[len(head) :], **{k: changes.get(k, arg) for k, arg in kwargs.items()})

        return self.guard.insert(record, port, write)

    def step(self, *args: Any, **kwargs: Any) -> tuple[dict[str, Any], Port]:
        """The record of one call of `add`, and its port."""
        raise NotImplementedError

    def checked(self, batch: Any, port: Port) -> Any:
        try:
            record = dict(zip(self.sampled, self._columns(batch), strict=False))
        except AttributeError:
            self._unchecked("a batch", "sample")
            return batch
        new = self.guard.sample(record, port)
        if new is record:
            return batch
        return containers.replace(batch, {(self.sampled[name],): value for name, value in new.items()})

    def _unchecked(self, what: str, direction: str) -> None:
        reason = f"{what} of this subclass has a form of its own; name its methods with insert= and sample="
        self.guard.judge(Report(unchecked=(((), reason),)), None, Port(), direction)


def as_array(value: Any) -> Any:
    return np.array(value) if type(value) in (list, tuple) and all(map(np.isscalar, value)) else value


def as_stored_reward(reward: Any) -> Any:
    """Rewards are float32 from `DummyVecEnv`, and whatever the envs return from `SubprocVecEnv`."""
    reward = as_array(reward)
    if isinstance(reward, np.ndarray) and reward.dtype.kind in "fiub":
        with np.errstate(over="ignore"):
            return reward.astype(FLOAT32)
    return reward
