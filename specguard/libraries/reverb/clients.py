"""`Client` and `TFClient`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from specguard.guarding import Call, Interceptor, intercepts
from specguard.guarding.attachment import prepare
from specguard.guarding.buffer_rules.priorities import NUMBERS
from specguard.guarding.objects import guard_object
from specguard.libraries.reverb.servers import SHARED, Tables
from specguard.libraries.reverb.writers import Writer
from specguard.report import OK
from specguard.report.text import escape


class Connected(Interceptor):
    attributes = ("server_address",)

    def setup(self, buffer: Any) -> None:
        self.guard.policy.subject = f"Reverb server {escape(buffer.server_address)}"
        self.tables = Tables(buffer.server_address, self.guard)
        self.guard.sample_rules.cannot_trace(SHARED)

    def _insert(self, call: Call, data: Any, names: list[Any]) -> Any:
        first, *others = (self.tables[name] for name in names)
        return first.insert_step(data, lambda step: call.using(data=step), others)


class Client(Connected):
    @intercepts
    def insert(self, client: Any, call: Call, data: Any, priorities: Any) -> Any:
        if not priorities:
            return call()
        names = list(priorities)
        if not all(self.tables.priorities.passes(self.guard, [name], priorities[name]) for name in names):
            return None
        if len(names) == 1 and (usual := self.tables[names[0]].takes_as_is(data)) is not None:
            guard, layout, signature = usual

            def read(client: Any, call: Call, data: Any, priorities: Any) -> Any:
                alike = type(data) is dict and list(priorities or ()) == names
                priority = priorities[names[0]] if alike else None
                alike = isinstance(priority, NUMBERS) and bool(0 <= priority < math.inf)
                return data if alike and (signature is None or signature.check(data) is OK) else None

            self.expect(call, layout, read, guard=guard)
        return self._insert(call, data, names)

    @intercepts
    def mutate_priorities(self, client: Any, call: Call, table: str, updates: Any = None) -> Any:
        given = list(updates.values()) if isinstance(updates, Mapping) else None
        return call() if self.tables.priorities.passes(self.guard, [table], given) else None

    @intercepts
    def writer(self, client: Any, call: Call, steps_kept: int) -> Any:
        return self._writer(call, steps_kept)

    trajectory_writer = writer

    @intercepts
    def structured_writer(self, client: Any, call: Call, configs: Any) -> Any:
        writer = self._writer(call, 1)
        prepare(writer).configs = list(configs)  # type: ignore[attr-defined]
        return writer

    def _writer(self, make: Callable[[], Any], memory: int) -> Any:
        guard = self.guard.child(self.guard.policy.subject)
        writer = guard_object(make(), guard.settings, guard)
        interceptor = prepare(writer)
        assert isinstance(interceptor, Writer)
        interceptor.connect(self.tables, make, memory)
        return writer

    @intercepts
    def sample(self, client: Any, call: Call, table: str) -> Iterator[Any]:
        checker = self.tables[table]
        for sample in call():
            steps = sample if isinstance(sample, list) else [sample]
            checked = (
                checker.sample([step.data for step in steps], timesteps=steps is sample) if steps else []
            )
            new = [step._replace(data=data) for step, data in zip(steps, checked, strict=True)]
            yield new if steps is sample else new[0]


class TFClient(Connected):
    @intercepts
    def insert(self, client: Any, call: Call, data: Any, tables: Any, priorities: Any) -> Any:
        names = _names(tables)
        return self.tables.priorities.checked(
            self.guard, names, priorities, lambda: self._insert(call, data, names)
        )

    @intercepts
    def update_priorities(self, client: Any, call: Call, table: Any, keys: Any, priorities: Any) -> Any:
        return self.tables.priorities.checked(self.guard, _names(table), priorities, call)

    @intercepts
    def sample(self, client: Any, call: Call, table: Any) -> Any:
        sample = call()
        return sample._replace(data=self.tables[_names(table)[0]].sample([sample.data], timesteps=True)[0])


def _names(tables: Any) -> list[Any]:
    import numpy as np
    import tensorflow as tf

    known = tf.get_static_value(tables)
    names = [] if known is None else np.ravel(known).tolist()
    return [name.decode() if isinstance(name, bytes) else name for name in names] or [None]
