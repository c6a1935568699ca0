"""The list of programs, and how to pick from it."""

from __future__ import annotations

import fnmatch
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gallery.run import Run

#: Each has a file of programs in `gallery.programs`.
RULES = (
    "continuity",
    "auto_reset",
    "filler_steps",
    "time_limit",
    "same_seed",
    "episode_bounds",
    "done_flags",
    "dead_field",
    "reused_array",
    "shared_memory",
    "unwritten_rows",
    "capacity",
    "priorities",
    "sample_origin",
)
#: Runs one form, and says whether the mistake shows in the data. It works that out with no help from specguard.
Body = Callable[[Run], bool]


@dataclass(frozen=True)
class Program:
    #: The rule that should find the fault, which is also the name of the program's file.
    rule: str
    body: Body
    #: Why no check of the data could tell the twin from the fault, where that is so.
    lookalike: str = ""

    @property
    def name(self) -> str:
        return f"{self.rule}.{self.body.__name__}"


def program(lookalike: str = "") -> Callable[[Body], Program]:
    """Make a function a program of the gallery."""
    return lambda body: Program(body.__module__.rpartition(".")[2], body, lookalike)


def select(patterns: Sequence[str] = ()) -> list[Program]:
    """The programs whose names contain one of the patterns, which may have wildcards. With none, all of them."""
    modules = [importlib.import_module(f"gallery.programs.{rule}") for rule in RULES]
    everything = [item for module in modules for item in vars(module).values() if isinstance(item, Program)]
    chosen: set[Program] = set()
    for pattern in patterns or ["*"]:
        exact = [item for item in everything if item.name == pattern]
        matches = exact or [item for item in everything if fnmatch.fnmatchcase(item.name, f"*{pattern}*")]
        if not matches:
            raise LookupError(f"no program matches {pattern!r}")
        chosen.update(matches)
    return [item for item in everything if item in chosen]
