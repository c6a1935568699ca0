"""Reverb's three writers. With a spec, each step is checked as it is appended; each item, when it is created."""

from __future__ import annotations

import collections
import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from specguard.arrays import containers, describe
from specguard.checking.structure import missing
from specguard.conversion import as_spec
from specguard.guarding import Integration, Port, door
from specguard.integrations.reverb import signatures
from specguard.integrations.reverb.streams import Streams, ends_episode
from specguard.integrations.reverb.tables import Tables
from specguard.report import Path, Report
from specguard.spec import Field
from specguard.spec.editing import without_leading
from specguard.spec.field import children

_STEP = Port(view=signatures.without_empties, scalars=signatures.SCALARS, flexible=True)


class Writer(Integration):
    automatic = False  # a guarded client guards the writers that it makes

    def setup(self, buffer: Any) -> None:
        self.guard.refuse_drop(
            "a dropped step would leave a gap in its sequence. A TF-Agents observer can drop whole episodes"
        )
        self._tables: Tables | None = None
        self._streams: Streams | None = None
        #: The columns written to the step that is still open, if one is.
        self._open: set[Path] | None = None

    def connect(self, tables: Tables, make: Callable[[], Any], memory: int) -> None:
        """What the client knows: its server's tables, how to make another such writer, and how far back items reach."""
        self._tables, self._streams = tables, Streams(make, memory)

    @property
    def _checks_steps(self) -> bool:
        """With no spec, the signature says what is right, and only an item says which table it is for."""
        return self.guard.spec is not None or self._tables is None

    def _append(self, writer: Any, call: Any, data: Any, partial: bool, **options: Any) -> Any:
        if not self._checks_steps:
            return call(data, **options)
        spec, record, back = self.guard.spec, data, None
        if (
            spec is not None
            and spec.root.kind == "group"
            and isinstance(data, list | tuple)
            and not containers.kind(data)
        ):
            record, back, report = signatures.lined_up(
                data, signatures.spec_columns(spec._sized), spec._sized
            )
            self.guard.judge(report, data, _STEP)

        def write_rows(steps: list[Any], split: bool = True) -> Any:
            written = self._closing(steps[0], partial)
            streams = self._streams if self._streams and (split or self._streams.others) else None
            if streams is not None:
                streams.open(len(steps))
            first, *rest = steps if back is None else map(back, steps)
            result = call(first, **options)
            if streams is not None and spec is not None:
                for other, step in zip(streams.others, rest, strict=True):
                    other.append(step, **options)
                if not partial:
                    self._ended(
                        [writer, *streams.others], streams, [ends_episode(step, spec) for step in steps]
                    )
            self._open = written
            return result

        port = _STEP._replace(partial=partial or self._open is not None, splits=self._streams is not None)
        if port.partial and self.guard.learned is None and spec is None:
            return call(data, **options)  # a part of a step is nothing to learn from
        return self.guard.insert(record, port, lambda step: write_rows([step], False), write_rows=write_rows)

    def _ended(self, writers: list[Any], streams: Streams, ends: list[bool]) -> None:
        streams.advance(ends)

    def _closing(self, step: Any, partial: bool) -> set[Path] | None:
        """The columns of the open step after this append. Closing it with some still missing is a fault."""
        if not partial and self._open is None:
            return None
        self.guard.forget()  # the trajectory rules see only steps that come whole
        written = (self._open or set()) | {path for path, leaf in containers.leaves(step) if leaf is not None}
        if not partial and self.guard.spec is not None and self.guard.learned is None:
            absent = _unwritten(self.guard.spec._sized, (), written)
            if absent:
                self.guard.judge(Report(tuple(absent)), step, _STEP)
        return written if partial else None

    def _everywhere(self, name: str, call: Any, *args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        for other in self._streams.others if self._streams else ():
            getattr(other, name)(*args, **kwargs)
        return result

    @door
    def flush(self, writer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        return self._everywhere("flush", call, *args, **kwargs)

    @door
    def close(self, writer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        return self._everywhere("close", call, *args, **kwargs)

    @door
    def end_episode(self, writer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        self._open = None
        self.guard.forget()
        return self._everywhere("end_episode", call, *args, **kwargs)


def _unwritten(field: Field, path: Path, written: set[Path]) -> list[Any]:
    if field.optional or field.kind == "union":
        return []
    if field.kind == "array":
        return [] if path in written else [missing(field, path)]
    return [
        fault for key, child in children(field).items() for fault in _unwritten(child, (*path, key), written)
    ]


class TrajectoryWriter(Writer):
    targets = ("reverb.TrajectoryWriter",)

    @door
    def append(self, writer: Any, call: Any, data: Any, *, partial_step: bool = False) -> Any:
        return self._append(writer, call, data, partial_step, partial_step=partial_step)

    @door
    def configure(self, writer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        if self._streams is not None:
            self._streams.configuration.append(lambda other: other.configure(*args, **kwargs))
        return self._everywhere("configure", call, *args, **kwargs)

    @door
    def create_item(self, writer: Any, call: Any, table: str, priority: float, trajectory: Any) -> Any:
        import reverb
        import tree

        columns = tree.flatten(trajectory)
        usable = all(
            isinstance(c, reverb.TrajectoryColumn) and len(c) and not any(r.expired for r in c)
            for c in columns
        )
        if self._tables is None or not usable:  # Reverb has its own words for an item that is none
            return call(table, priority, trajectory)

        def write() -> Any:
            if self._streams is None or not self._streams.others:
                return call(table, priority, trajectory)
            return self._create_everywhere(writer, self._streams, call, table, priority, trajectory)

        return self._tables[table].insert_item(trajectory, write)

    @staticmethod
    def _create_everywhere(
        writer: Any, streams: Streams, call: Any, table: str, priority: float, item: Any
    ) -> None:
        """The item, which the user cut from the first env's history, cut likewise from each env's."""
        import reverb
        import tree

        places = {
            id(cell): (number, age)
            for number, history in enumerate(writer._column_history)
            for age, cell in enumerate(reversed(history._data_references))
        }
        ages = {
            places[id(cell)][1] - writer._last_step_is_open
            for column in tree.flatten(item)
            for cell in column
        }
        if streams.in_one_episode(0, ages):
            call(table, priority, item)
        for stream, other in enumerate(streams.others, 1):

            def twin(column: Any, other: Any = other) -> Any:
                spots = (places[id(cell)] for cell in column)
                cells = [other._column_history[number]._data_references[-1 - age] for number, age in spots]
                return reverb.TrajectoryColumn(cells, squeeze=column.is_squeezed)

            if streams.in_one_episode(stream, ages):
                other.create_item(table, priority, tree.map_structure(twin, item))


class LegacyWriter(Writer):
    targets = ("reverb.Writer",)

    def connect(self, tables: Tables, make: Callable[[], Any], memory: int) -> None:
        super().connect(tables, make, memory)
        #: The latest steps, each with the tables that it has been held against.
        self._recent: collections.deque[tuple[Any, set[str]]] = collections.deque(maxlen=memory)

    def _remember(self, step: Any) -> None:
        if self._tables is not None:  # with a spec, only the form is still to check, and that cannot change
            self._recent.append((step if self._checks_steps else copy.deepcopy(step), set()))

    @door
    def append(self, writer: Any, call: Any, data: Any) -> Any:
        def remembering(step: Any) -> None:
            call(step)
            self._remember(step)

        return self._append(writer, remembering, data, False)

    @door
    def append_sequence(self, writer: Any, call: Any, sequence: Any) -> Any:
        import tree

        def write(steps: Any) -> None:
            if self._streams is not None and self._streams.others:
                raise ValueError("append_sequence cannot follow a batch that was split over several streams")
            call(steps)
            for time in range(len(tree.flatten(steps)[0]) if self._tables is not None else 0):
                self._remember(tree.map_structure(lambda column, time=time: np.asarray(column)[time], steps))

        if not self._checks_steps:
            return write(sequence)
        return self.guard.insert(sequence, _STEP._replace(leading=("time",)), write)

    @door
    def create_item(self, writer: Any, call: Any, table: str, num_timesteps: int, priority: float) -> Any:
        if self._tables is not None and num_timesteps > 0:
            for step, held_against in list(self._recent)[-num_timesteps:]:
                if table not in held_against:
                    self._tables[table].holds_step(step)
                    held_against.add(table)
            if not self._checks_steps:
                self.guard.counters.count("insert")
        if self._streams is None or not self._streams.others:
            return call(table, num_timesteps, priority)
        for stream, create in enumerate([call, *(other.create_item for other in self._streams.others)]):
            if self._streams.in_one_episode(stream, range(num_timesteps)):
                create(table, num_timesteps, priority)
        return None


class StructuredWriter(Writer):
    """It makes items by itself, from patterns. With no spec, those tell what the signatures ask of a step."""

    targets = ("reverb.StructuredWriter",)
    _configs: Any = ()

    def expect(self, configs: Any) -> None:
        self._configs = list(configs)

    @property
    def _checks_steps(self) -> bool:
        return True

    @door
    def append(self, writer: Any, call: Any, data: Any, *, partial_step: bool = False) -> Any:
        if self.guard.spec is None and self._tables is not None:
            self._declare(self._tables, data)
        return self._append(writer, call, data, partial_step, partial_step=partial_step)

    def _declare(self, tables: Tables, data: Any) -> None:
        """Work back from the signatures, through the patterns, to the step's columns."""
        import tree

        known = {}
        for config in self._configs:
            for node, column in zip(config.flat, tables[config.table].columns(), strict=False):
                timed = node.HasField("start") and column.shape
                known[node.flat_source_index] = without_leading(column, 1) if timed else column
        fields = []
        for index, leaf in enumerate(tree.flatten(data)):
            array = describe(leaf if leaf is None else np.asarray(leaf))
            fields.append(known.get(index) or (array and Field(array.dtype, array.shape, optional=True)))
        if known and all(fields):
            self.guard.use(as_spec(tree.unflatten_as(data, fields)), "its tables' signatures")

    def _ended(self, writers: list[Any], streams: Streams, ends: list[bool]) -> None:
        for writer, ended in zip(writers, ends, strict=True):
            if ended:
                writer.end_episode()
