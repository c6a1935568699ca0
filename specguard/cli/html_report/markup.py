"""Text and numbers as the page shows them, and the room that each kind of content may take."""

from __future__ import annotations

import html
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from specguard.report.text import escape, plural
from specguard.sources.base import Place

Item = TypeVar("Item")
#: In bytes, for all sources together. What is left of the page's limit is for headings and styles.
_ROOM = {
    "findings": 500_000,
    "plots": 500_000,
    "remarks": 200_000,
    "bad episodes": 700_000,
    "episodes": 700_000,
    "map": 300_000,
    "frames": 1_000_000,
    "fields": 400_000,
    "dimensions": 300_000,
}


def tag(name: str, text: str, kind: str = "") -> str:
    """The only way in which text reaches the page."""
    attribute = f' class="{kind}"' if kind else ""
    return f"<{name}{attribute}>{html.escape(text, quote=False)}</{name}>"


def number(value: float, digits: int = 4) -> str:
    is_whole = math.isfinite(value) and value == round(value) and abs(value) < 1e9
    return f"{value + 0.0:,.0f}" if is_whole else f"{value:.{digits}g}"


def ends(low: float, high: float) -> tuple[str, str]:
    """Both, with enough digits to tell them apart."""
    digits = next((n for n in range(4, 18) if number(low, n) != number(high, n)), 4)
    return number(low, digits), number(high, digits)


def span(low: float, high: float) -> str:
    return number(low) if low == high else " to ".join(ends(low, high))


def place(where: Place) -> str:
    return ", ".join(f"{escape(axis)} {escape(at)}" for axis, at in where.items())


def size(markup: str) -> int:
    return len(markup.encode(errors="replace")) + 1


def left_out(count: int, noun: str) -> str:
    return tag("p", f"Not shown, to keep the page small: {plural(count, noun)}.", "soft") if count else ""


class Room:
    """What is left for each kind of content."""

    def __init__(self) -> None:
        self.left = dict(_ROOM)

    def takes(self, kind: str, markup: str) -> bool:
        """Use up room for it, if there is enough."""
        fits = size(markup) <= self.left[kind]
        self.left[kind] -= size(markup) if fits else 0
        return fits

    def fill(self, kind: str, items: Sequence[Item], show: Callable[[Item], str]) -> tuple[str, int]:
        """The markup of the first items, as many as there is room for, and how many are left out."""
        shown = []
        for item in items:
            if not self.takes(kind, markup := show(item)):
                break
            shown.append(markup)
        return "\n".join(shown), len(items) - len(shown)


def headings(names: Iterable[str]) -> str:
    return f"<tr>{''.join(tag('th', name) for name in names)}</tr>"
