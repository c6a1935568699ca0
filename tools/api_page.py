"""Writes docs/api.md from the docstrings of specguard's public names.

    python tools/api_page.py

The docstrings are in Google's style. tests/support/docstrings.py says what each must hold.
"""

from __future__ import annotations

import dataclasses
import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

PAGE = Path(__file__).resolve().parent.parent / "docs" / "api.md"
MODULES = ("specguard", "specguard.testing", "specguard.strategies", "specguard.extend")
#: The sections that a docstring may have, and their headings on the page.
SECTIONS = {
    "Args": "Arguments",
    "Attributes": "Attributes",
    "Returns": "Returns",
    "Yields": "Yields",
    "Raises": "Raises",
    "Example": "Example",
}
_USED_IN_SUBCLASSES = ("Library", "Rule", "Steps", "Subject")
_WIDTH = 100
_OPENING = """\
<!-- Written by tools/api_page.py. To change it, edit the docstrings and run that. -->
<!-- fmt: off -->

# Python API

This page lists every public name. Each example starts with these imports, and `...` in its output
stands for text that is left out.

```pycon
>>> import numpy as np
>>> import specguard
```"""


class Entry(NamedTuple):
    """A public function, class or method."""

    module: str
    name: str
    value: Any

    @property
    def needs_example(self) -> bool:
        """A method that only a subclass writes or calls cannot be run alone. Its class has the example."""
        owner, dot, _ = self.name.partition(".")
        return not (dot and owner in _USED_IN_SUBCLASSES)

    @property
    def heading(self) -> str:
        """Anchors are in lower case, so without the word `Stats` and `stats` would share one."""
        return f"class `{self.name}`" if inspect.isclass(self.value) else f"`{self.name}`"

    @property
    def anchor(self) -> str:
        return re.sub(r"[`.]", "", self.heading).replace(" ", "-").lower()

    @property
    def sections(self) -> dict[str, str]:
        """The text of each section of the docstring. What comes before the first is under ""."""
        opening, *rest = re.split(r"^(\w+):\n(?= )", inspect.cleandoc(self.value.__doc__ or ""), flags=re.M)
        named = zip(["", *rest[::2]], [opening, *rest[1::2]], strict=True)
        return {title: textwrap.dedent(text).strip() for title, text in named}

    def items(self, section: str) -> list[tuple[str, str]]:
        """The `name: text` items of a section, each with its text on one line."""
        found = re.findall(r"^(\S[^:\n]*): (.*(?:\n .*)*)", self.sections.get(section, ""), re.M)
        return [(name, " ".join(text.split())) for name, text in found]

    @property
    def attributes(self) -> list[tuple[str, str]]:
        """Those that the docstring lists, and then the properties."""
        properties = [(name, member) for name, member in _members(self.value) if isinstance(member, property)]
        return self.items("Attributes") + [
            (name, " ".join((p.__doc__ or "").split())) for name, p in properties
        ]

    @property
    def signature(self) -> inspect.Signature | None:
        """As a caller writes it. None for a class that has no constructor of specguard's."""
        function = self.value.__init__ if inspect.isclass(self.value) else self.value
        if inspect.isclass(self.value) and issubclass(self.value, tuple):
            function = self.value
        elif not inspect.isfunction(function):
            return None
        parameters = inspect.signature(function).parameters.values()
        given = [p for at, p in enumerate(parameters) if at or p.name not in ("self", "cls")]
        public = [p for p in given if not p.name.startswith("_")]
        return inspect.Signature([p.replace(annotation=p.empty) for p in public])


def entries() -> Iterator[Entry]:
    """Each module's functions, then its classes, each followed by its methods."""
    for name in MODULES:
        module = importlib.import_module(name)
        for own in sorted(module.__all__, key=lambda own: (inspect.isclass(getattr(module, own)), own)):
            yield Entry(name, own, value := getattr(module, own))
            for method, _ in _members(value):
                if inspect.isroutine(getattr(value, method)):
                    yield Entry(name, f"{own}.{method}", getattr(value, method))


def _members(value: Any) -> list[tuple[str, Any]]:
    members = vars(value).items() if inspect.isclass(value) else ()
    return [(name, member) for name, member in members if not name.startswith("_")]


def page() -> str:
    blocks, everything = [_OPENING], list(entries())
    for module in MODULES:
        own = [entry for entry in everything if entry.module == module]
        summary = (importlib.import_module(module).__doc__ or "").partition("\n\n")[0]
        blocks += [f"## `{module}`", summary.strip(), _index(own)]
        blocks += [block for entry in own for block in _described(entry)]
    return "\n\n".join(blocks) + "\n"


def _index(own: list[Entry]) -> str:
    rows = [
        f"| [`{entry.name}`](#{entry.anchor}) | {entry.sections[''].splitlines()[0]} |"
        for entry in own
        if "." not in entry.name
    ]
    return "\n".join(["| Name | In short |", "|---|---|", *rows])


def _described(entry: Entry) -> Iterator[str]:
    sections = entry.sections
    yield f"{'####' if '.' in entry.name else '###'} {entry.heading}"
    # A dataclass with no `Args` is a result, which users read and do not build.
    if entry.signature is not None and ("Args" in sections or not dataclasses.is_dataclass(entry.value)):
        yield f"```py\n{_call(entry)}\n```"
    yield sections[""]
    for section, heading in SECTIONS.items():
        items = entry.attributes if section == "Attributes" else entry.items(section)
        if section == "Example" and section in sections:
            yield f"**{heading}**\n\n```pycon\n{sections[section]}\n```"
        elif section in ("Returns", "Yields") and section in sections:
            yield f"**{heading}**\n\n{sections[section]}"
        elif items:
            yield f"**{heading}**\n\n" + "\n".join(_bullet(name, text) for name, text in items)


def _call(entry: Entry) -> str:
    name = entry.name if "." in entry.name else f"{entry.module}.{entry.name}"
    return _filled(name + str(entry.signature).replace("'", '"'), "    ")


def _bullet(name: str, text: str) -> str:
    return _filled(f"- `{name}`: {text}", "  ")


def _filled(text: str, indent: str) -> str:
    """In lines of the page's width, with no break inside a code span."""
    glued = re.sub(r"`[^`]*`", lambda span: span[0].replace(" ", "\0"), text)
    lines = textwrap.fill(
        glued, _WIDTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )
    return lines.replace("\0", " ")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
