"""What a command line says about which objects to guard."""

from __future__ import annotations

from typing import NamedTuple

from specguard.report.text import quote


class Switches(NamedTuple):
    #: Whether to look for hand-written buffers, and whether to guard Gymnasium's and PettingZoo's envs.
    discover: bool = True
    envs: bool = False
    trace_samples: bool = False
    deferred: bool = False


class Named(NamedTuple):
    """A hand-written class and its methods, as `--class` names them."""

    #: "__main__" for a class of the script itself.
    module: str
    name: str
    insert: str
    sample: str | None

    def __str__(self) -> str:
        return self.name if self.module == "__main__" else f"{self.module}.{self.name}"

    def as_option(self) -> str:
        return f"{self}:{self.insert}" + (f",{self.sample}" if self.sample else "")


def parse_class(text: str) -> Named:
    place, _, methods = text.partition(":")
    modules, names = place.strip().split("."), [name.strip() for name in methods.split(",")]
    if len(names) > 2 or not all(word.isidentifier() for word in (*modules, *names)):
        raise ValueError(
            f"expected a class and its methods, such as memory.Memory:push,sample; got {quote(text, 200)}"
        )
    return Named(".".join(modules[:-1]) or "__main__", modules[-1], names[0], names[1] if names[1:] else None)
