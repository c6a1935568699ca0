"""The fast path for the rules: one generated function that accepts an ordinary step and gives the next history.

It extends the engine's fast path and keeps its two promises. It can only accept, and its source holds no text of
the user's. Each rule adds its own tests through `QuickTest`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from specguard.arrays import containers
from specguard.checking import fast
from specguard.checking.history import History, LastSteps, Patched
from specguard.checking.layout import Layout
from specguard.checking.steps import END_FLAGS, FIRST, MID, Key, StepReader, Steps, role_arrays
from specguard.report import Path
from specguard.spec import Field

#: Given a record, the history and the numbers of the record's streams. False means: check it in full.
Accept = Callable[[Any, History, Sequence[int] | None], History | Literal[False]]
#: From this many bytes, comparing an array is clearly cheaper than copying it.
_LARGE = 4096


class QuickTest(fast.Writer):
    """Writes the function for records like one clean example. Methods that return text give source code."""

    def __init__(self, root: Field, example: Any, layout: Layout, values: bool) -> None:
        super().__init__(layout, values)
        self._conditions: list[str] | None = None
        self._bytes: dict[str, str] = {}
        #: For each column, the source of its NumPy array. Those of rewards are evaluated only at an episode's end.
        self._arrays: dict[Key, str] = {}
        self._rewards: dict[Key, str] = {}
        #: The variable that holds this step as `LastSteps`.
        self.step = ""
        #: What `streams` is set to, if anything, where the caller does not number them.
        self.usual_streams = ""
        self.example, self.root = example, root
        #: The example's steps, and for each of their columns the variable that holds its bytes.
        self.steps = Steps({}, (0, 0))
        self.now: dict[Key, str] = {}
        #: The same for the step before, if the record follows one.
        self.before: dict[Key, str] = {}
        self._last, self._others = "history[0]", "history[1]"

    def read_record(self, variables: Mapping[str, str] | None = None) -> None:
        """Write the engine's tests: of `record`, or of the `variables` that hold its values."""
        if variables is None:
            self.node(self.root, self.example, "record", ())
        else:
            self.node_from_variables(self.root, self.example, variables)
        if self.leaves_values_unread:
            raise fast.Unsupported

    def read_steps(self, roles: Mapping[str, Path], across_steps: bool) -> None:
        steps = StepReader(self.layout.leading).read(self.example, roles)
        arrays = dict(role_arrays(self.example, roles))
        if steps is None or steps.columns.keys() != arrays.keys() or (across_steps and steps.size[0] > 1):
            raise fast.Unsupported
        self.steps = steps
        for path in roles.values():
            self._allow_no_other_arrays(path)
        for (role, below), array in arrays.items():
            path = (*roles[role], *below)
            if role == "reward":
                self._rewards[role, below] = self._lazily_as_numpy(path)
                continue
            name = self._as_numpy(path)
            if across_steps and not self.has_fixed_shape(path) and array.shape:
                self.require(f"{name}.shape == {self.constant(array.shape)}")
            self._arrays[role, below] = name
        streams = range(self.steps.size[1])
        self.usual_streams, self.example_step = self.constant(streams), LastSteps.of(self.steps, streams)
        self.lines.append(f"streams = streams or {self.usual_streams}")
        self._columns = self.constant(self.example_step.columns)
        if across_steps:
            self._link()
        for key, name in self._arrays.items():
            self.now[key] = self._bytes_of_column(key, name)
        self.step = self.let(
            self.named_tuple(LastSteps, "streams", self._columns, fast.tuple_of(self.now.values()))
        )
        if across_steps:
            self._last = self.step

    def _bytes_of_column(self, key: Key, name: str) -> str:
        """A large observation is not copied if it is the last step's next one, whose bytes are at hand."""
        promised, column = ("next_observation", key[1]), self.steps.columns[key]
        if key[0] != "observation" or promised not in self.before or column.nbytes < _LARGE:
            return self.bytes_of(name)
        earlier, streams = self.before[promised], self.steps.size[1]
        fits = f"{name}.flags.c_contiguous and len({earlier}) == {name}.nbytes"
        if streams == 1:
            self._bytes[name] = self.let(
                f"{earlier} if {fits} and {earlier}.startswith({name}) else {name}.tobytes()"
            )
            return self._bytes[name]
        patched = f"{self.constant(Patched)}({earlier}, {name}, {streams})"
        return self.let(
            f"({earlier} if {earlier}.startswith({name}) else {patched}) if {fits} else {name}.tobytes()"
        )

    def bytes_of(self, name: str) -> str:
        """The variable with the bytes of a NumPy array or scalar. Several rules need them."""
        if name not in self._bytes:
            example = next((x for own, x in self.nodes.values() if own == name), None)
            is_flag = isinstance(example, bool | np.bool_)  # a scalar's `tobytes` makes an array first
            self._bytes[name] = self.let(f"b'\\1' if {name} else b'\\0'" if is_flag else f"{name}.tobytes()")
        return self._bytes[name]

    def known_bytes(self, name: str) -> str | None:
        return self._bytes.get(name)

    def has_fixed_shape(self, path: Path) -> bool:
        return path in self.fixed

    def rewards(self) -> str:
        return f"{{{', '.join(f'{self.constant(key)}: {name}' for key, name in self._rewards.items())}}}"

    def conditions(self, write: Callable[[], str]) -> tuple[list[str], str]:
        """What `write` requires, with no line written, and what it returns."""
        found = self._conditions = []
        try:
            return found, write()
        finally:
            self._conditions = None

    def require(self, *conditions: str) -> None:
        if self._conditions is None:
            super().require(*conditions)
        else:
            self._conditions += conditions

    def _link(self) -> None:
        if self.layout.follows:
            self.lines.append("last_streams, last_columns, last_data = history[0]")
            self.require("last_streams == streams", f"last_columns == {self._columns}")
            self.before = {key: f"last_data[{at}]" for at, key in enumerate(self._arrays)}
        else:
            self._others = "{}"

    def _allow_no_other_arrays(self, place: Path) -> None:
        """The spec may allow extra keys, and under a role those would be columns that the example lacks."""
        if place not in self.nodes and (value := self.value(place)) is not None:
            self.require(f"{value} is None")
        for path, name in self.mappings.items():
            if path[: len(place)] == place:
                self.require(f"len({name}) == {len(containers.keyed(self.nodes[path][1]) or ())}")

    def _lazily_as_numpy(self, path: Path) -> str:
        if path not in self.nodes:
            raise fast.Unsupported
        name, example = self.nodes[path]
        return self.views.get(path) or (f"{name}.numpy()" if hasattr(example, "numpy") else name)

    def _as_numpy(self, path: Path) -> str:
        if path not in self.nodes:
            raise fast.Unsupported
        name, example = self.nodes[path]
        if isinstance(example, np.ndarray | np.generic):
            return name
        if not isinstance(example, int | float):
            if path not in self.views:
                self.views[path] = self.let(f"{name}.numpy()")
            return self.views[path]
        if type(example) is bool:
            return name
        name = self.let(f"{self.constant(np.asarray)}({name})")
        if type(example) is int:  # a large one gets another dtype
            self.require(f"{name}.dtype == {self.constant(np.dtype(int))}")
        return name

    def value(self, path: Path) -> str | None:
        """What the record has at `path`, in the spec or not. None if no accepted record has anything there."""
        if path in self.nodes:
            return self.nodes[path][0]
        known = next(path[:size] for size in reversed(range(len(path))) if path[:size] in self.nodes)
        if known not in self.open_ended:
            return None
        if known == path[:-1] and known in self.mappings:
            return f"{self.mappings[known]}.get({self.constant(path[-1])})"
        return f"{self.constant(containers.get)}(record, {self.constant(path)})"

    def require_unset(self, *roles: str, before: bool = False) -> None:
        """Accept only if these flags are false in every stream, in this step or in the one `before`."""
        columns = self.before if before else self.now
        for key, name in columns.items():
            if key[0] in roles:
                zeros = self.constant(bytes(self.steps.columns[key].nbytes))
                self.require(f"({name} == {zeros} or not any({name}))")  # a batch may have any size

    def all_equal(self, role: str, value: int) -> str:
        """The bytes of a role that has `value` in every stream."""
        return self.constant(np.full_like(self.steps.columns[role, ()], value).tobytes())

    def require_same_episode(self) -> None:
        """Accept only if the step before ended no episode."""
        self.require_unset(*END_FLAGS, before=True)
        if types := self.before.get(("step_type", ())):
            self.require(
                f"{types} in ({self.all_equal('step_type', MID)}, {self.all_equal('step_type', FIRST)})"
            )
        if types := self.before.get(("next_step_type", ())):
            self.require(f"{types} == {self.all_equal('next_step_type', MID)}")

    def named_tuple(self, cls: type, *items: str) -> str:
        """A named tuple, built without the Python call that its constructor costs."""
        return f"{self.constant(tuple.__new__)}({self.constant(cls)}, {fast.tuple_of(items)})"

    def finish_alone(self, history: History) -> Callable[[Any], bool]:
        """The verdict alone, for records that each come straight after `history`."""
        return self.compile(f"record, history={self.constant(history)}, streams=None", "True").accepts

    def new_history(self, states: list[str]) -> str:
        return self.named_tuple(History, self._last, self._others, fast.tuple_of(states), "history[3]")
