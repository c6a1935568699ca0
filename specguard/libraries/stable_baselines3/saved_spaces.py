"""Gymnasium spaces out of a pickle, as plain objects that answer what specguard asks of a space."""

from __future__ import annotations

from typing import Any

from specguard.sources import pickles

_TELLING = {"Dict": "spaces", "Box": "low", "MultiDiscrete": "nvec", "Discrete": "n"}


class _Space:
    bounded_below: Any
    bounded_above: Any

    def is_bounded(self) -> bool:
        return bool(self.bounded_below.all() and self.bounded_above.all())


def rebuilt(stub: pickles.Stub) -> Any:
    saved = {name: pickles.unwrapped(value) for name, value in stub.attributes.items()}
    # By its attributes and not its name, which may be that of a subclass.
    kind = next((kind for kind, name in _TELLING.items() if name in saved), "Space")
    if kind == "Discrete" and saved["_shape"]:
        kind = "MultiBinary"
    # Spaces are recognised by the name and the package of their class.
    space = type(kind, (_Space,), {"__module__": "gymnasium.spaces"})()
    vars(space).update(saved)
    if kind == "Dict":
        space.spaces = {key: rebuilt(inner) for key, inner in saved["spaces"].items()}
    else:
        space.shape = tuple(int(pickles.unwrapped(size)) for size in saved["_shape"])
        space.dtype = pickles.dtype_of(saved["dtype"])
    return space
