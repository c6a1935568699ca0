"""YAML or JSON text as plain dicts, lists and strings, with line numbers and within limits.

Scalars stay text, apart from null: only the spec knows whether `on` is a name or a flag. Working from the
parser's events means that no tag is ever constructed, and that a limit stops the parse where it is passed.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from specguard.report import Path, SpecError
from specguard.report.text import escape, quote
from specguard.spec.field import MAX_FIELDS, MAX_LEVELS, TOO_DEEP, TOO_MANY

_MAX_NESTING = 2 * MAX_LEVELS + 36  # two per level of fields, then the axes of a bound
_MAX_VALUES = 600_000  # more than 1 MiB of text can hold without aliases
_JSON_STRING = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?')
_LONG_TEXT = 20_000
_CORE_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}


class Node(NamedTuple):
    value: Any
    line: int
    #: The node under each key or position, with the line of its key.
    inside: dict[Any, Node]
    #: How many values and fields it holds once aliases are expanded.
    values: int
    fields: int

    def line_of(self, key: Path) -> int:
        return self.inside[key[0]].line_of(key[1:]) if key and key[0] in self.inside else self.line


def parse(text: str) -> Node:
    if text.lstrip().startswith("{") and _is_json(text):
        text = _json_as_yaml(text)
    try:
        # The C parser finds quickly that a long text is over a limit. Its syntax errors are left to the
        # Python parser to confirm.
        if len(text) > _LONG_TEXT:
            with contextlib.suppress(YAMLError):
                return _Builder(YAML(typ="safe").parse(text)).document()
        return _Builder(YAML(typ="safe", pure=True).parse(text)).document()
    except SpecError:
        raise
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise SpecError(_explained(error, text, mark.line), line=mark.line + 1) from None
    except Exception as error:  # ruamel also raises plain errors, as for an escape past U+10FFFF
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise SpecError(f"not valid YAML: {escape(str(error).splitlines()[:1])[2:-2]}", line=line) from None


def _json_as_yaml(text: str) -> str:
    """The same lines, less what JSON allows and YAML does not: tabs, unprintable characters, long keys."""

    def string(match: re.Match[str]) -> str:
        token, colon = match[1], match[2] or ""
        token = token if token.isprintable() else json.dumps(json.loads(token))
        explicit = colon and (len(token) > 500 or "\n" in colon)
        return ("? " if explicit else "") + token + colon

    return _JSON_STRING.sub(string, text).replace("\t", " ")


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _explained(error: MarkedYAMLError, text: str, line: int) -> str:
    source = "".join(text.split("\n")[line : line + 1])
    if re.match(r" *\t", source):
        return "the line is indented with a tab; YAML needs spaces"
    if source.lstrip().startswith("```"):
        return "the line is a Markdown fence; remove it"
    problem = f"not valid YAML: {escape(error.problem or error.context)}"
    if "flow" in (error.context or "") and re.search(r"\w\[", source):
        problem += '. Inside { } or [ ], put a short form in quotes: "float32[3]"'
    return problem


class _Builder:
    def __init__(self, stream: Iterator[Any]) -> None:
        self._stream = stream
        self._anchors: dict[str, Node] = {}
        self._values = self._fields = 0

    def document(self) -> Node:
        next(self._stream)
        if isinstance(next(self._stream), events.StreamEndEvent):
            raise SpecError("the spec is empty; it needs a `fields` key", line=1)
        root = self._node(next(self._stream), "field", 0)
        if root.value in (None, ""):
            raise SpecError("the spec is empty; it needs a `fields` key", line=1)
        for event in self._stream:
            if isinstance(event, events.NodeEvent) and getattr(event, "value", True):
                raise SpecError("a spec file holds one YAML document", line=event.start_mark.line + 1)
        return root

    def _node(self, event: Any, place: str, depth: int) -> Node:
        """`place` is "field", "children" (a collection of fields) or "other"."""
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise SpecError(
                    f"the alias {quote(event.anchor)} has no complete anchor before it", line=line
                )
            node = self._anchors[event.anchor]
            self._count(node.values, node.fields, line)
            return node
        if event.tag is not None and str(event.tag) not in _CORE_TAGS:
            raise SpecError(f"a spec takes no YAML tags, got {quote(event.tag)}", line=line)
        if depth > _MAX_NESTING:
            raise SpecError(TOO_DEEP, line=line)
        before = self._values, self._fields
        self._count(1, 0, line)
        inside: dict[Any, Node] = {}
        value: Any
        if isinstance(event, events.ScalarEvent):
            null = not event.style and event.value in ("~", "null", "Null", "NULL")
            value = None if null else _text(event)
        elif isinstance(event, events.SequenceStartEvent):
            while not isinstance(item := next(self._stream), events.SequenceEndEvent):
                inside[len(inside)] = self._child(item, place, None, depth)
            value = [node.value for node in inside.values()]
        else:
            inside = self._mapping(place, depth, event.flow_style)
            value = {key: node.value for key, node in inside.items()}
        node = Node(value, line, inside, self._values - before[0], self._fields - before[1])
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _child(self, event: Any, place: str, key: str | None, depth: int) -> Node:
        if place == "children":
            self._count(0, 1, event.start_mark.line + 1)
            return self._node(event, "field", depth + 1)
        holds_fields = place == "field" and key in ("fields", "items", "one_of")
        return self._node(event, "children" if holds_fields else "other", depth + 1)

    def _mapping(self, place: str, depth: int, flow: bool) -> dict[Any, Node]:
        inside: dict[Any, Node] = {}
        merged: dict[Any, Node] = {}
        while not isinstance(event := next(self._stream), events.MappingEndEvent):
            line = event.start_mark.line + 1
            if not isinstance(event, events.ScalarEvent):
                raise SpecError("a key must be text", line=line)
            key = _text(event)
            if key == "<<" and not event.style:
                merged = {**self._merged(self._node(next(self._stream), place, depth + 1), line), **merged}
                continue
            node = self._child(next(self._stream), place, key, depth)._replace(line=line)
            last = next(reversed(inside), None)
            if flow and node.value == "" and last is not None and _is_open(inside[last].value):
                # Inside { }, YAML cuts `shape: (84, 84)` at the comma and takes the rest for keys.
                inside[last] = inside[last]._replace(value=f"{inside[last].value},{key}")
            elif key in inside:
                raise SpecError(
                    f"duplicate key {quote(key)}, first on line {inside[key].line}", (key,), line=line
                )
            else:
                inside[key] = node
        return {**merged, **inside}

    @staticmethod
    def _merged(node: Node, line: int) -> dict[Any, Node]:
        sources = list(node.inside.values()) if isinstance(node.value, list) else [node]
        if not all(isinstance(source.value, dict) for source in sources):
            raise SpecError("`<<` merges a mapping, or a list of mappings", line=line)
        return {key: child for source in reversed(sources) for key, child in source.inside.items()}

    def _count(self, values: int, fields: int, line: int) -> None:
        self._values += values
        self._fields += fields
        if self._fields > MAX_FIELDS:
            raise SpecError(TOO_MANY, line=line)
        if self._values > _MAX_VALUES:
            raise SpecError(f"aliases expand the spec to more than {_MAX_VALUES:,} values", line=line)


def _is_open(value: Any) -> bool:
    return isinstance(value, str) and "(" in value and ")" not in value and len(value) < 1000


def _text(event: Any) -> str:
    if event.style != '"':
        return event.value
    # JSON writes a character past U+FFFF as two escapes.
    return event.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
