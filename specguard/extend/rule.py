"""The public `Rule`, and the `Steps` that it is shown."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from specguard.report.text import unknown


class Rule:
    """A mistake that shows in many steps. Subclass it, write `check`, and `register` the subclass.

    A rule sees copies of the steps now and then, so it adds nothing to an ordinary insert. The roles may have been
    guessed from the fields' names, so it can only warn or note. `strict` makes its warnings faults.

    Attributes:
        name: "prefix.rule", in lower case. The prefix is your package's or your project's own; specguard's rules have
            none. It is the name in `ignore`, in a spec's `rules:`, in the coverage and in `Violation.rule`.
        needs: The roles that `check` reads, such as "action". The rule is idle where one is missing.
        problem: The cause in a few words, to follow "the field has".
        hint: Why it matters, and the fix.
        across_steps: Whether it compares a step with the one before. It is then idle where steps are not in order.
        min_steps: The fewest steps, over all envs, that `check` is to be shown.

    Example:
        >>> import numpy as np, specguard
        >>> from specguard.extend import Rule, register
        >>> @register
        ... class HugeTimestamp(Rule):
        ...     name = "example.huge_timestamp"
        ...     needs = ["timestamp"]
        ...     problem = "a time that is not in seconds"
        ...     def check(self, steps):
        ...         steps.warn("timestamp", steps["timestamp"] > 1e12, expected="seconds", actual="more than 1e12")
        >>> data = {"timestamp": np.array([1.7e12, 1.8e12])}
        >>> report = specguard.check(data, specguard.Spec({"timestamp": "float64"}), leading="time")
        >>> report.warnings[0].rule
        'example.huge_timestamp'
    """

    name: ClassVar[str]
    needs: ClassVar[Sequence[str]]
    problem: ClassVar[str]
    hint: ClassVar[str] = ""
    across_steps: ClassVar[bool] = False
    min_steps: ClassVar[int] = 1

    def check(self, steps: Steps) -> None:
        """Look at some steps, and call `steps.warn` or `steps.note` for what is wrong with them.

        It is called on a new instance each time, and may be shown a step more than once. If it raises, the program
        goes on, and the rule is reported as not checked.

        Args:
            steps: The arrays of the roles that the rule needs.
        """
        raise NotImplementedError


class Remark(NamedTuple):
    """One call of `Steps.warn` or `Steps.note`."""

    role: str
    where: NDArray[np.bool_]
    expected: str
    actual: str
    is_note: bool


class Steps(Mapping[str, Any]):
    """The steps that a `Rule` is shown: for each role that it needs, a read-only NumPy array [time, env, ...].

    After the first two axes comes the field's own shape. Data of one env has an env axis of size 1. A role whose field
    is a group gives a dict of such arrays, nested as the group is. specguard builds it; a rule only receives it.

    Example:
        >>> import numpy as np, specguard
        >>> from specguard.extend import Rule, register
        >>> @register
        ... class Rewind(Rule):
        ...     name, needs, problem, across_steps = "example.rewind", ["step_index"], "a step back", True
        ...     def check(self, steps):
        ...         index = steps["step_index"]
        ...         falls = steps.follows & (index < np.roll(index, 1, axis=0))
        ...         steps.warn("step_index", falls, expected="a rise", actual="a fall")
        >>> data = {"step_index": np.array([1, 2, 3, 2, 3])}
        >>> print(specguard.check(data, specguard.Spec({"step_index": "int64"}), leading="time").warnings[0])
        step_index: expected a rise, got a fall at index [3] [trajectory]
    """

    _arrays: Mapping[str, Any]
    _follows: NDArray[np.bool_]
    _remarks: list[Remark]

    def __getitem__(self, role: str) -> Any:
        if role not in self._arrays:
            raise KeyError(f"{role} is not among the rule's needs")
        return self._arrays[role]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    @property
    def follows(self) -> NDArray[np.bool_]:
        """[time, env]: whether each step comes straight after the one before it, in the same episode.

        It is False at the first step, after an episode's end or a gap, and wherever the order is not known.
        """
        return self._follows

    def warn(self, role: str, where: ArrayLike, *, expected: str, actual: str) -> None:
        """Report the signature of a mistake, which a correct program seldom has. A guard warns once for each field.

        Args:
            role: The role whose field is at fault.
            where: Booleans [time, env] that mark the steps, or one boolean for all. A step counts if anything in
                further axes is marked. If no step is marked, nothing is reported.
            expected: A few words to follow "expected".
            actual: A few words to follow "got".

        Raises:
            ValueError: If the rule does not need `role`, or `where` is not of that form.
        """
        self._remark(role, where, expected, actual, is_note=False)

    def note(self, role: str, where: ArrayLike, *, expected: str, actual: str) -> None:
        """Report what is true and usually harmless. A note is never a Python warning, nor a fault.

        Args:
            role, where, expected, actual: As for `warn`.

        Raises:
            ValueError: As for `warn`.
        """
        self._remark(role, where, expected, actual, is_note=True)

    def _remark(self, role: str, where: ArrayLike, expected: str, actual: str, is_note: bool) -> None:
        if role not in self._arrays:
            raise ValueError(unknown("role", role, self._arrays))
        marks, size = np.asarray(where), self._follows.shape
        if marks.dtype != bool or (marks.ndim and marks.shape[:2] != size):
            raise ValueError(f"where is booleans of shape {list(size)}, got {marks.dtype}{list(marks.shape)}")
        steps = np.broadcast_to(marks.any(axis=tuple(range(2, marks.ndim))), size)
        self._remarks.append(Remark(role, steps, str(expected), str(actual), is_note))


def run_rule(cls: type[Rule], arrays: Mapping[str, Any], follows: NDArray[np.bool_]) -> list[Remark]:
    steps = Steps()
    steps._arrays, steps._follows, steps._remarks = arrays, follows, []
    if cls().check(steps) is not None:  # type: ignore[func-returns-value]
        raise TypeError("check() returns and yields nothing; it reports with steps.warn()")
    return steps._remarks
