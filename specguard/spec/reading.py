"""From a file or text to a `Spec`."""

from __future__ import annotations

import codecs
import os
import re

from specguard.report import SpecError
from specguard.spec.model import Spec, from_document

MAX_BYTES = 1 << 20
_TOO_LONG = "the spec is longer than 1 MiB"
#: A line up to its first value: the indent, a dash, and an unquoted key with its colon.
_LINE_START = re.compile(r"^[ \xa0]*(?:-[ \xa0]+)?(?:[\w.$/-]+:[ \xa0]+)?")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def load(path: str | os.PathLike[str]) -> Spec:
    r"""Read a spec from a YAML or JSON file.

    Args:
        path: The file. Messages call the spec by this file's name.

    Returns:
        A `Spec`.

    Raises:
        SpecError: The file cannot be read, or has a mistake. The error gives the line.
        TypeError: `path` is no path.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("cart.yaml").write_text("fields:\n  obs: float32[4]")
        >>> specguard.load("cart.yaml").fields["obs"].shape
        (4,)
    """
    file = os.fsdecode(path)
    try:
        with open(file, "rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or "not a usable path"
        advice = "; to read a spec from text, use specguard.loads" if "\n" in file else ""
        raise SpecError(f"cannot read the spec: {reason}{advice}", file=file[:200]) from None
    return _read(content, file)


def loads(text: str | bytes) -> Spec:
    """Read a spec from YAML or JSON text.

    Args:
        text: What a spec file would hold, as `str` or `bytes`.

    Returns:
        A `Spec`.

    Raises:
        SpecError: The text has a mistake. The error gives the line.
        TypeError: `text` is neither `str` nor `bytes`.

    Example:
        >>> specguard.loads("fields: {reward: {dtype: float32, min: 0}}").fields["reward"].min
        0
    """
    if not isinstance(text, str | bytes):
        raise TypeError(f"loads takes text, got {type(text).__name__}; for a path, use specguard.load")
    return _read(text, None)


def _read(content: str | bytes, file: str | None) -> Spec:
    from specguard.spec import yaml_tree  # ruamel is slow to import, and specs built in code never need it

    tree = None
    try:
        if len(content if isinstance(content, bytes) else content.encode("utf-8", "replace")) > MAX_BYTES:
            raise SpecError(_TOO_LONG, line=1)
        text = _decoded(content) if isinstance(content, bytes) else content
        tree = yaml_tree.parse(_tidied(text))
        return from_document(tree.value, file)
    except SpecError as error:
        line = error.line if tree is None else tree.line_of(error.key)
        raise SpecError(error.problem, error.key, file, line) from None


def _decoded(content: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in content[:2]:  # UTF-16 with no mark
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise SpecError(f"the file is not {encoding.upper()} text; save it as UTF-8", line=line) from None


def _tidied(text: str) -> str:
    """Without what editors add unseen: a byte order mark, CR line ends, tabs that end a line, and the
    non-breaking spaces that a web page puts in place of an indent or after a colon.
    """
    lines = re.split(r"\r\n?|\n", text.lstrip("\ufeff"))
    if "\xa0" in text:
        lines = [_LINE_START.sub(lambda match: match[0].replace("\xa0", " "), line) for line in lines]
    return "\n".join(line.rstrip(" \t") for line in lines)
