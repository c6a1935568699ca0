"""The three observers that write trajectories to Reverb."""

from __future__ import annotations

from typing import Any

import numpy as np

from specguard.arrays import containers, describe
from specguard.guarding import Integration, Port, door
from specguard.guarding.subclass import unguarded
from specguard.integrations.reverb import signatures
from specguard.integrations.tf_agents import declared
from specguard.report import Path
from specguard.trajectory.steps import LAST

_STEP = Port(view=signatures.without_empties, scalars=signatures.SCALARS, splits=True)


class Observer(Integration):
    targets = ("tf_agents.ReverbAddEpisodeObserver", "tf_agents.ReverbAddTrajectoryObserver")

    def setup(self, buffer: Any) -> None:
        tables = list(buffer._table_names)
        self.guard.policy.subject = " and ".join(map(signatures.subject, tables))
        #: A bare observer for each env after the first, once a batch has been split.
        self._others: list[Any] = []
        #: The streams whose episode has lost a step, and is passed over until it ends.
        self._broken: set[int] = set()
        self._whole_episodes = hasattr(buffer, "_max_sequence_length")
        self._orders: list[list[Path]] = []
        self._ordered_type: type | None = None
        address = getattr(buffer.py_client, "server_address", None)
        for table in tables if address else ():
            signature = signatures.fetch(str(address), table)
            if signature is not None:
                length = None if self._whole_episodes else buffer._sequence_length
                self.guard.declare(
                    declared.of_signature(signature, signatures.subject(table), length), "the signature"
                )
                self._orders.append(signatures.columns(signature))

    @door
    def on_call(self, observer: Any, call: Any, trajectory: Any) -> Any:
        if self._broken and not self._others:
            self.guard.counters.count("rejected insert")
            self._broken -= _last_rows(trajectory)
            return None

        def write_rows(steps: list[Any]) -> None:
            if not self._in_order(steps[0]):
                return dropped()
            while len(self._others) < len(steps) - 1:
                self._others.append(_twin(observer))
            for stream, (write, step) in enumerate(zip([call, *self._others], steps, strict=False)):
                if stream not in self._broken:
                    write(step)
                elif _last_rows(step):
                    self._broken.remove(stream)
            return None

        def dropped() -> None:
            for each in (observer, *self._others):
                each.reset(write_cached_steps=False)
                if self._whole_episodes:
                    each._writer_has_data = False  # reset leaves it set, and would later write an empty item
            if self._whole_episodes:
                self._broken = set(range(len(self._others) + 1)) - _last_rows(trajectory)

        return self.guard.insert(
            trajectory, _STEP, lambda step: write_rows([step]), None, dropped, write_rows
        )

    def _in_order(self, step: Any) -> bool:
        if step.__class__ is self._ordered_type:
            return True
        reports = [signatures.misordered(signatures.columns(step), order) for order in self._orders]
        if all(report.ok for report in reports):
            self._ordered_type = step.__class__
        return all(self.guard.judge(report, step, _STEP) for report in reports)

    def _everywhere(self, name: str, call: Any, *args: Any, **kwargs: Any) -> Any:
        for other in self._others:
            getattr(other, name)(*args, **kwargs)
        return call(*args, **kwargs)

    @door
    def reset(self, observer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        self._broken.clear()
        self.guard.forget()
        return self._everywhere("reset", call, *args, **kwargs)

    @door
    def close(self, observer: Any, call: Any) -> Any:
        self._broken.clear()
        self.guard.forget()
        return self._everywhere("close", call)

    @door
    def open(self, observer: Any, call: Any) -> Any:
        return self._everywhere("open", call)

    @door
    def flush(self, observer: Any, call: Any) -> Any:
        return self._everywhere("flush", call)

    @door
    def update_priority(self, observer: Any, call: Any, priority: Any) -> Any:
        return self._everywhere("update_priority", call, priority)


def _twin(observer: Any) -> Any:
    """A bare observer with the same settings, and a writer of its own."""
    twin: Any = object.__new__(unguarded(type(observer)))
    fresh = {
        "_writer": None,
        "_cached_steps": 0,
        "_overflow_episode": False,
        "_writer_has_data": False,
        "_last_trajectory": None,
    }
    vars(twin).update({name: fresh.get(name, value) for name, value in vars(observer).items()})
    twin.open()
    return twin


def _last_rows(trajectory: Any) -> set[int]:
    """The rows that end an episode, as far as a step that may be faulty shows them."""
    types = describe(containers.get(trajectory, ("step_type",)))
    return set() if types is None else set(np.flatnonzero(types.numpy() == LAST).tolist())
