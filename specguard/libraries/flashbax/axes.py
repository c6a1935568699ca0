"""The leading axes that a buffer's `add` takes. All buffers are of one type, so only the function tells."""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

from specguard.checking import Layout, Order
from specguard.guarding.fields import layers

_ADDS = {"add": False, "prioritised_add": False, "add_fn": True}


class Axes(NamedTuple):
    #: Whether the steps are stored as single items, in one row, and not as a sequence for each env.
    of_items: bool
    has_batch: bool
    has_time: bool

    def layout(self, envs: int, steps: int) -> Layout:
        """For a state with a row for each of `envs`, and a call that brings so many `steps` for each."""
        if self.of_items and self.has_batch and self.has_time:  # programs put the two in either order
            return Layout(("batch", "sequence"))
        batch = ("batch" if self.of_items else envs,) if self.has_batch else ()
        # A call with a sequence may well hold a whole episode, which follows nothing.
        return Layout((*batch, *(("time",) if self.has_time else ())), order=Order.LIVE, follows=steps == 1)


def of_add(add: Any) -> Axes | None:
    """None for a function that is not flashbax's own, nor a wrapper that says what it wraps, as `jit` does."""
    added = []
    for layer in layers(add):
        if not (inspect.isfunction(layer) and is_flashbax(layer.__globals__)):
            continue
        name = layer.__code__.co_name
        if name == "wrapper":  # from `add_dim_to_args`
            added.append(inspect.getclosurevars(layer).nonlocals["axis"])
        elif name in _ADDS:
            left = ["batch", "time"]
            for axis in reversed(added):
                del left[axis]
            return Axes(_ADDS[name], "batch" in left, "time" in left)
    return None


def is_flashbax(names: dict[str, Any]) -> bool:
    """Whether these are the globals of one of flashbax's modules."""
    return str(names.get("__name__")).startswith("flashbax.")
