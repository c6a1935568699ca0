"""What Reverb's writers share. With a spec, each step is checked as it is appended; each item, when it is created."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from specguard.adapting import ADAPTERS
from specguard.arrays import containers
from specguard.checking import Layout
from specguard.checking.structure import missing
from specguard.guarding import Call, Interceptor, intercepts
from specguard.guarding.guard import UNSPLIT
from specguard.libraries.reverb.columns import likeliest_order, lined_up
from specguard.libraries.reverb.item_spec import INSERTED_STEP
from specguard.libraries.reverb.servers import Tables
from specguard.libraries.reverb.streams import Streams, ends_episode, require_same_envs
from specguard.report import Path, Report
from specguard.spec import Field
from specguard.spec.field import children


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

    @intercepts
    def append(self, writer: Any, call: Call, data: Any) -> Any:
        if self._checks_steps and type(data) is dict and (self._streams is None or self._streams.count == 1):
            self.expect(call, INSERTED_STEP, self._if_whole)
        return self._append(
            writer, lambda step: call.using(data=step), data, call.keywords.get("partial_step", False)
        )

    def _if_whole(self, writer: Any, call: Call, data: Any) -> Any:
        return (
            data
            if type(data) is dict and self._open is None and not call.keywords.get("partial_step")
            else None
        )

    def _append(self, writer: Any, write: Callable[[Any], Any], step: Any, partial_step: bool = False) -> Any:
        if not self._checks_steps:
            return write(step)
        layout = INSERTED_STEP._replace(partial=partial_step or self._open is not None)
        if layout.partial and self.guard.spec is None:
            self.guard.policy.note_unchecked(
                "no spec was given, and a part of a step is nothing to learn from"
            )
            result = write(step)
            self._open = set() if partial_step else None
            return result
        record, back = self._named(step, layout)

        def write_rows(steps: list[Any]) -> Any:
            written = self._closing(steps[0], partial_step)
            first, *rest = map(back, steps)
            others = self._other_writers(len(steps))
            result = write(first)
            for other, step in zip(others, rest, strict=True):
                other.append(step, **({"partial_step": True} if partial_step else {}))
            if others and self._streams is not None and (spec := self.guard.spec) is not None:
                ends = self._streams.advance([ends_episode(step, spec) for step in steps], partial_step)
                self._ended([each for each, ended in zip([writer, *others], ends, strict=True) if ended])
            self._open = written
            return result

        adapters = UNSPLIT if self._streams is None else ADAPTERS
        return self.guard.insert(
            record, layout, lambda step: write_rows([step]), adapters, write_rows=write_rows
        )

    def _named(self, data: Any, layout: Layout) -> tuple[Any, Callable[[Any], Any]]:
        """A flat list under the spec's names, and the way back."""
        spec = self.guard.spec
        if (
            spec is None
            or spec.root.kind != "group"
            or not isinstance(data, list | tuple)
            or containers.kind(data)
        ):
            return data, lambda step: step
        record, back, report = lined_up(data, likeliest_order(data, self.guard, layout), spec._sized)
        self.guard.apply_policy(report, data, layout)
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
        if not partial and self.guard.spec is not None and not self.guard.is_learned:
            absent = _unwritten(self.guard.spec._sized, (), written)
            if absent:
                self.guard.apply_policy(Report(tuple(absent)), step, INSERTED_STEP)
        return written if partial else None

    @intercepts
    def flush(self, writer: Any, call: Call) -> Any:
        result = call()
        for other in self._streams.others if self._streams else ():
            call.on(other)
        return result

    close = flush

    @intercepts
    def end_episode(self, writer: Any, call: Call) -> Any:
        self._open = None
        self.guard.forget()
        return self.flush(writer, call)


def _unwritten(field: Field, path: Path, written: set[Path]) -> list[Any]:
    if field.optional or field.kind == "union":
        return []
    if field.kind == "array":
        return [] if path in written else [missing(field, path)]
    return [
        fault for key, child in children(field).items() for fault in _unwritten(child, (*path, key), written)
    ]
