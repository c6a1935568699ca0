"""`Client` and `TFClient`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from specguard.guarding import Interceptor, intercepts
from specguard.guarding.objects import guard_object
from specguard.guarding.subclass import prepared
from specguard.libraries.reverb.servers import Tables
from specguard.libraries.reverb.writers import Writer
from specguard.report.text import escape


class Connected(Interceptor):
    def setup(self, buffer: Any) -> None:
        self.guard.policy.subject = f"Reverb server {escape(buffer.server_address)}"
        self.tables = Tables(buffer.server_address, self.guard)

    def _insert(self, data: Any, names: list[Any], write: Callable[[Any], Any]) -> Any:
        first, *others = (self.tables[name] for name in names)
        return first.insert_step(data, write, others)


class Client(Connected):
    targets = ("reverb.Client",)

    @intercepts
    def insert(self, client: Any, call: Any, data: Any, priorities: Any) -> Any:
        if not priorities:
            return call(data, priorities)
        return self._insert(data, list(priorities), lambda step: call(step, priorities))

    @intercepts
    def writer(self, client: Any, call: Any, max_sequence_length: int, *args: Any, **kwargs: Any) -> Any:
        return self._writer(
            functools.partial(call, max_sequence_length, *args, **kwargs), max_sequence_length
        )

    @intercepts
    def trajectory_writer(self, client: Any, call: Any, num_keep_alive_refs: int, **kwargs: Any) -> Any:
        return self._writer(functools.partial(call, num_keep_alive_refs, **kwargs), num_keep_alive_refs)

    @intercepts
    def structured_writer(self, client: Any, call: Any, configs: Any) -> Any:
        writer = self._writer(functools.partial(call, configs), 1)
        prepared(writer).expect(configs)  # type: ignore[attr-defined]
        return writer

    def _writer(self, make: Callable[[], Any], memory: int) -> Any:
        guard = self.guard.child(self.guard.policy.subject)
        writer = guard_object(make(), guard.settings, guard)
        integration = prepared(writer)
        assert isinstance(integration, Writer)
        integration.connect(self.tables, make, memory)
        return writer

    @intercepts
    def sample(self, client: Any, call: Any, table: str, *args: Any, **kwargs: Any) -> Iterator[Any]:
        checker = self.tables[table]
        for sample in call(table, *args, **kwargs):
            steps = sample if isinstance(sample, list) else [sample]
            checked = (
                checker.sample([step.data for step in steps], timesteps=steps is sample) if steps else []
            )
            new = [step._replace(data=data) for step, data in zip(steps, checked, strict=True)]
            yield new if steps is sample else new[0]


class TFClient(Connected):
    targets = ("reverb.TFClient",)

    @intercepts
    def insert(
        self, client: Any, call: Any, data: Any, tables: Any, priorities: Any, name: Any = None
    ) -> Any:
        return self._insert(data, _names(tables), lambda step: call(step, tables, priorities, name))

    @intercepts
    def sample(self, client: Any, call: Any, table: Any, *args: Any, **kwargs: Any) -> Any:
        sample = call(table, *args, **kwargs)
        return sample._replace(data=self.tables[_names(table)[0]].sample([sample.data], timesteps=True)[0])


def _names(tables: Any) -> list[Any]:
    import numpy as np
    import tensorflow as tf

    known = tf.get_static_value(tables)
    names = [] if known is None else np.ravel(known).tolist()
    return [name.decode() if isinstance(name, bytes) else name for name in names] or [None]
