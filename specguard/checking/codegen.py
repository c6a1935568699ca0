"""Writing one function that can only accept, line by line, and compiling it.

Any exception in its tests gives False. Its source holds nothing but specguard's own text and counters: keys, dtypes
and bounds reach it as constants.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np


class Generated(NamedTuple):
    accepts: Callable[..., Any]
    #: Equal for two functions that accept the same records.
    form: Any
    source: str


class Unsupported(Exception):
    """The record holds something that is left to the full check."""


def tuple_of(expressions: Iterable[str]) -> str:
    return f"({''.join(f'{expression}, ' for expression in expressions)})"


class FunctionWriter:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self._variables = 0
        #: The variables that are first assigned in a loop, which may not run. They start as None.
        self._unset: list[str] = []

    def compile(self, parameters: str, result: str | None, after: Iterable[str] = ()) -> Generated:
        """With no `result`, it goes on to the lines `after`, whose errors reach the caller."""
        tests = [
            *(f"{size} = None" for size in self._unset),
            *self.lines,
            *[f"return {result}"] * bool(result),
        ]
        body = ["try:", *(f"    {line}" for line in tests), "except Exception:", "    return False", *after]
        source = f"def accepts({parameters}):\n" + "".join(f"    {line}\n" for line in body)
        namespace = {"__name__": __name__, **self.constants}
        exec(_compiled(source), namespace)
        plain = (
            c for c in self.constants.values() if isinstance(c, type | np.dtype | str | frozenset | tuple)
        )
        return Generated(namespace["accepts"], (source, tuple(map(repr, plain))), source)

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def let(self, expression: str) -> str:
        self._variables += 1
        self.lines.append(f"v{self._variables} = {expression}")
        return f"v{self._variables}"

    def same_type(self, example: Any, name: str) -> str:
        return f"type({name}) is {self.constant(type(example))}"

    def require(self, *conditions: str) -> None:
        line = f"if not ({' and '.join(conditions)}): return False"
        if line not in self.lines[-20:]:  # rules ask for some of the same things
            self.lines.append(line)


@functools.lru_cache(maxsize=64)
def _compiled(source: str) -> types.CodeType:
    """Each share of a scan asks for the same code again."""
    return compile(source, "<specguard fast path>", "exec")
