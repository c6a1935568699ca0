"""Describing a buffer class to the conformance suite, and making a test class of that."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Set
from pathlib import Path
from types import MappingProxyType
from typing import Any

from specguard.report.text import escape, unknown
from specguard.spec import Field, Spec

_TRAITS = (
    "keys",
    "rows",
    "declares",
    "drop",
    "sample",
    "contents",
    "pickle",
    "save",
    "torch",
    "references",
    "compiled",
)
#: For a buffer that finds its layout, or refuses "drop", only when it makes a writer. Only Reverb's do.
_LATE = ("declares_late", "drop_late")


class Subject:
    """One buffer class, as `conformance_suite` drives it.

    Subclass it, and write its methods. The suite varies one field, the observation, and the subject supplies the rest.

    Attributes:
        leading: The sizes of the leading axes of one insert, such as `(2,)` for two envs.
        path: The keys that lead to the observation, in the record and in the spec.
        options: Keyword arguments for every call of `guard`.
        can: The words that are true of the buffer, which decide the checks that apply. The page "Extend specguard"
            has a table of them. By default they are "keys", "rows", "drop", "sample", "contents" and "pickle". The
            others are "declares", "save", "torch", "references" and "compiled".

    Example:
        >>> from specguard import Spec
        >>> from specguard.testing import Subject
        >>> class Lists(Subject):
        ...     can = {"keys", "rows", "drop", "pickle", "references"}
        ...     options = {"insert": "append"}
        ...     def cls(self): return list
        ...     def build(self, cls, obs): return cls()
        ...     def spec(self, obs): return Spec({"obs": obs, "reward": "float"})
        ...     def record(self, obs): return {"obs": obs, "reward": 0.5}
        ...     def insert(self, buffer, record): buffer.append(record)
        ...     def held(self, buffer): return [step["obs"] for step in buffer]
        >>> Lists().path
        ('obs',)
    """

    leading: tuple[int, ...] = ()
    path: tuple[str | int, ...] = ("obs",)
    options: Mapping[str, Any] = MappingProxyType({})
    can: Set[str] = frozenset({"keys", "pickle", "drop", "sample", "contents", "rows"})

    def cls(self) -> type:
        """Name the buffer.

        Returns:
            Its class, with no guard.
        """
        raise NotImplementedError

    def build(self, cls: Any, obs: Field) -> Any:
        """Build an empty buffer, with room for 20 inserts.

        Args:
            cls: The class to call, bare or guarded.
            obs: The field of the observations that it is to hold.

        Returns:
            The buffer.
        """
        raise NotImplementedError

    def spec(self, obs: Field) -> Spec:
        """Describe a whole step.

        Args:
            obs: The field to put at `path`.

        Returns:
            The spec.
        """
        raise NotImplementedError

    def record(self, obs: Any) -> Any:
        """Make the data of one correct insert.

        Args:
            obs: The NumPy array to put at `path`. It has the leading axes.

        Returns:
            The record.
        """
        raise NotImplementedError

    def insert(self, buffer: Any, record: Any) -> None:
        """Insert a record, as a program would.

        Args:
            buffer: One that `build` gave.
            record: It may have a fault, which must reach the buffer as it is.
        """
        raise NotImplementedError

    def held(self, buffer: Any) -> Any:
        """Read the stored observations, past the guard.

        Args:
            buffer: One that `build` gave.

        Returns:
            An array [steps, ...] or a list, oldest first.
        """
        raise NotImplementedError

    def sample(self, buffer: Any) -> Any:
        """Draw a sample. It is needed only with "sample" in `can`.

        Args:
            buffer: One that has had three inserts.

        Returns:
            The sample, in any form.
        """
        raise NotImplementedError

    def saved_and_loaded(self, buffer: Any, obs: Field, folder: Path) -> Any:
        """Save and load a buffer in the library's own way. It is needed only with "save" in `can`.

        Args:
            buffer: A guarded one, with steps in it.
            obs: The field of its observations.
            folder: An empty folder for the files.

        Returns:
            A guarded buffer with the same steps.
        """
        raise NotImplementedError

    def close(self) -> None:
        """Release what `build` has opened. It is called after each test."""


def conformance_suite(*subjects: Subject) -> type:
    """A pytest class with the checks that specguard's own libraries pass. Give it a name that begins with `Test`.

    They plant each kind of fault, and try each policy, the adapters, samples, pickles and guarding with no spec.

    Args:
        *subjects: One for each buffer class, or each way of inserting.

    Returns:
        The class. Each check runs for each subject that it applies to.

    Raises:
        TypeError: If there is no subject, or one is not an instance of `Subject`.
        ValueError: If a subject's `can` has an unknown word.
        ModuleNotFoundError: If pytest is not installed.

    Example:
        >>> from specguard.testing import Subject, conformance_suite
        >>> class MyBuffers(Subject):
        ...     ...  # as in the example of Subject
        >>> TestConformance = conformance_suite(MyBuffers())
        >>> hasattr(TestConformance, "test_samples_are_checked")
        True
    """
    if not subjects or not all(isinstance(subject, Subject) for subject in subjects):
        raise TypeError("conformance_suite takes instances of Subject, as in conformance_suite(MyBuffers())")
    for subject in subjects:
        for word in sorted(set(subject.can).difference(_TRAITS, _LATE)):
            raise ValueError(f"{escape(type(subject).__name__)}.can: {unknown('word', word, _TRAITS)}")
    import pytest

    if "specguard.testing.conformance" not in sys.modules:
        pytest.register_assert_rewrite("specguard.testing.conformance")
    from specguard.testing.conformance import make_class

    return make_class(subjects)
