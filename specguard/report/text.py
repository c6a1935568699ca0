"""Small pieces of wording that every message shares."""

from __future__ import annotations

from collections.abc import Iterable

Path = tuple[str | int, ...]


def escape(text: object) -> str:
    """Spell out control characters, so that users' text cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def quote(text: object, limit: int = 60) -> str:
    shown = str(text)
    return f"'{escape(shown[:limit])}{'...' if len(shown) > limit else ''}'"


def error_line(error: BaseException) -> str:
    """An exception's class and message, on one line and cut to a length that a message can quote."""
    return escape(f"{type(error).__name__}: {error}"[:200])


def first_line_of(error: BaseException) -> str:
    """An exception's class and the first line of its message, not yet escaped."""
    return f"{type(error).__name__}: {error}".partition("\n")[0]


def dotted(path: Path) -> str:
    """A field's path as messages and counters show it."""
    if not path:
        return "(record)"
    return ".".join(quote(key, 200) if key == "" or "." in str(key) else escape(key) for key in path)


def brackets(shape: Iterable[object]) -> str:
    return "[" + ", ".join("?" if size is None else escape(size) for size in shape) + "]"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def listing(names: Iterable[object], limit: int = 8) -> str:
    shown = [escape(name) for name in names]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit} more" if len(shown) > limit else "")


def nearest(word: object, known: Iterable[str]) -> str | None:
    """The known name that `word` is most likely a slip for."""
    import difflib

    lowered = {name.lower()[:100]: name for name in known}
    text = str(word).lower()[:100]
    close = difflib.get_close_matches(text, lowered, n=1, cutoff=0.65)
    close = close or [name for name in lowered if len(text) > 2 and name.startswith(text)]
    return lowered[close[0]] if close else None


def unknown(what: str, word: object, known: Iterable[str]) -> str:
    """The sentence for a name that is not one of `known`."""
    names = list(known)
    close = nearest(word, names)
    advice = f"Did you mean {quote(close)}?" if close else f"Known: {listing(names, 20)}."
    return f"unknown {what} {quote(word)}. {advice}"
