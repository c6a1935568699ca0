"""Intercepting every call of a layer.

The hook goes on the framework's base class, not on the layers. Hooks on a layer would be copied into a
target network and saved with a checkpoint, and they turn off torch's fused transformer kernels, which changes
results.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from specguard.arrays import tf_graph
from specguard.watching.network import Network

#: Called with (call, layer, args, kwargs), and returns `call()`.
Around = Callable[[Callable[[], Any], Any, tuple[Any, ...], dict[str, Any]], Any]
_LOCK = threading.Lock()
#: For each base class, its own `__call__` and the active watchers, which threads may remove in any order.
_HOOKED: dict[type, tuple[Any, list[Around]]] = {}


@contextlib.contextmanager
def calls(network: Network, around: Around) -> Iterator[None]:
    base: Any = network.base
    with _LOCK:
        if base not in _HOOKED:
            _HOOKED[base] = (vars(base)["__call__"], [])
            base.__call__ = _hook(*_HOOKED[base], network.compiling)
        original, watchers = _HOOKED[base]
        watchers.append(around)
    try:
        yield
    finally:
        with _LOCK:
            watchers.remove(around)
            if not watchers:
                base.__call__ = original
                del _HOOKED[base]


def _hook(original: Any, watchers: list[Around], compiling: Callable[[], bool]) -> Any:
    @functools.wraps(original)
    def hook(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if compiling():
            return original(layer, *args, **kwargs)
        call = functools.partial(original, layer, *args, **kwargs)
        for around in tuple(watchers):
            call = functools.partial(around, call, layer, args, kwargs)
        return call()

    return tf_graph.unconverted(hook)
