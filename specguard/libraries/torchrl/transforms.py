"""A buffer's transforms, which stand between the caller and the storage in both directions."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from specguard.libraries._classes import is_a
from specguard.libraries.torchrl.records import is_tensordict, path_of
from specguard.report import Path

_LOCK = threading.Lock()


def changes_samples(buffer: Any) -> bool:
    """Whether a sample may differ from the stored rows in any way."""
    collate = getattr(buffer._collate_fn, "__module__", None) or ""
    return len(buffer._transform) > 0 or collate.partition(".")[0] not in ("torchrl", "tensordict")


def members(transform: Any) -> list[Any]:
    """The single transforms in one that may be composed of others, or None."""
    if is_a(transform, "Compose"):
        return [inner for member in transform.transforms for inner in members(member)]
    return [] if transform is None else [transform]


def rebuilt_keys(transform: Any) -> list[Path]:
    """The next states that are copied from the following row, with NaN by design where a slice has none."""
    rebuilders = (member for member in members(transform) if is_a(member, "NextStateReconstructor"))
    return [("next", *path_of(key)) for member in rebuilders for key in member.keys]


def changes_inserts(transform: Any) -> bool:
    if is_a(transform, "Compose"):
        return any(map(changes_inserts, transform.transforms))
    inverse = type(transform)._inv_call.__qualname__
    if inverse == "Transform._inv_call":
        return bool(transform.in_keys_inv)
    return inverse != "_CallableTransform._inv_call"


def inverted(buffer: Any, data: Any, method: str) -> Any:
    """What the buffer's method of that name would store for `data`. None if a transform holds it back."""
    from tensordict.nn.utils import _set_dispatch_td_nn_modules

    # An interrupt may have kept `already_inverted` from tidying up.
    getattr(vars(buffer._transform).get("inv"), "threads", set()).discard(threading.get_ident())
    with _set_dispatch_td_nn_modules(is_tensordict(data)):
        if method != "add" or not is_tensordict(data) or is_a(buffer, "TensorDictReplayBuffer"):
            return buffer._transform.inv(data)
        result = buffer._transform.inv(data.unsqueeze(-1))
        return None if result is None else result.squeeze(-1)


class _Inverse:
    """Stands in for a transform's `inv`, and does nothing in the threads that have already applied it."""

    def __init__(self, transform: Any) -> None:
        self.transform, self.threads = transform, set[int]()

    def __call__(self, data: Any) -> Any:
        done = threading.get_ident() in self.threads
        return data if done else type(self.transform).inv(self.transform, data)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Inverse, (self.transform,)


@contextlib.contextmanager
def already_inverted(transform: Any) -> Iterator[None]:
    """Keep the buffer from applying the inverse a second time.

    TorchRL has no method between the transform and the write that a subclass could stand in front of. The
    transform cannot be taken off meanwhile either, since other threads sample through it.
    """
    thread = threading.get_ident()
    with _LOCK:
        inverse = vars(transform).setdefault("inv", _Inverse(transform))
        inverse.threads.add(thread)
    try:
        yield
    finally:
        with _LOCK:
            inverse.threads.discard(thread)
            if not inverse.threads:
                del vars(transform)["inv"]
