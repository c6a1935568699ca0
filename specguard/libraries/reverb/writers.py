"""What Reverb's writers share. With a spec, each step is checked as it is appended; each item, when it is created."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from specguard.arrays import containers
from specguard.checking.structure import missing
from specguard.guarding import Interceptor, Port, intercepts
from specguard.libraries.reverb.columns import SCALARS, likeliest_order, lined_up, without_empties
from specguard.libraries.reverb.servers import Tables
from specguard.libraries.reverb.streams import Streams, ends_episode, require_same_envs
from specguard.report import Path, Report
from specguard.spec import Field
from specguard.spec.field import children

STEP = Port(view=without_empties, scalars=SCALARS, flexible=True)
_NOTHING_TO_LEARN = Report(
    unchecked=(((), "no spec was given, and a part of a step is nothing to learn from"),)
)


class Writer(Interceptor):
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
        port = STEP._replace(partial=partial or self._open is not None, splits=self._streams is not None)
        if port.partial and self.guard.spec is None:
            self.guard.judge(_NOTHING_TO_LEARN, data, port)
            result = call(data, **options)
            self._open = set() if partial else None
            return result
        record, back = self._named(data, port)

        def write_rows(steps: list[Any]) -> Any:
            written = self._closing(steps[0], partial)
            first, *rest = map(back, steps)
            others = self._other_writers(len(steps))
            result = call(first, **options)
            for other, step in zip(others, rest, strict=True):
                other.append(step, **options)
            if others and self._streams is not None and (spec := self.guard.spec) is not None:
                ends = self._streams.advance([ends_episode(step, spec) for step in steps], partial)
                self._ended([each for each, ended in zip([writer, *others], ends, strict=True) if ended])
            self._open = written
            return result

        return self.guard.insert(record, port, lambda step: write_rows([step]), write_rows=write_rows)

    def _named(self, data: Any, port: Port) -> tuple[Any, Callable[[Any], Any]]:
        """A flat list under the spec's names, and the way back."""
        spec = self.guard.spec
        if (
            spec is None
            or spec.root.kind != "group"
            or not isinstance(data, list | tuple)
            or containers.kind(data)
        ):
            return data, lambda step: step
        record, back, report = lined_up(data, likeliest_order(data, self.guard, port), spec._sized)
        self.guard.judge(report, data, port)
        return record, back

    def _other_writers(self, envs: int) -> list[Any]:
        """The writers for the envs after the first."""
        if self._streams is None:
            return []
        require_same_envs(self.guard, self._streams.count, envs)
        self._streams.open(envs)
        return self._streams.others

    def _ended(self, writers: list[Any]) -> None:
        """Called with the writers of a split batch whose episodes have just ended."""

    def _closing(self, step: Any, partial: bool) -> set[Path] | None:
        """The columns of the open step after this append. Closing it with some still missing is a fault."""
        if not partial and self._open is None:
            return None
        self.guard.forget()  # the trajectory rules see only steps that come whole
        written = (self._open or set()) | {path for path, leaf in containers.leaves(step) if leaf is not None}
        if not partial and self.guard.spec is not None and self.guard.learned is None:
            absent = _unwritten(self.guard.spec._sized, (), written)
            if absent:
                self.guard.judge(Report(tuple(absent)), step, STEP)
        return written if partial else None

    def _everywhere(self, name: str, call: Any, *args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        for other in self._streams.others if self._streams else ():
            getattr(other, name)(*args, **kwargs)
        return result

    @intercepts
    def flush(self, writer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        return self._everywhere("flush", call, *args, **kwargs)

    @intercepts
    def close(self, writer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        return self._everywhere("close", call, *args, **kwargs)

    @intercepts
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
