"""`watch`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

from specguard.report.text import escape
from specguard.watching import interception
from specguard.watching.keras_layers import KerasNetwork
from specguard.watching.network import Network
from specguard.watching.torch_layers import TorchNetwork
from specguard.watching.watcher import Watcher

_T = TypeVar("_T")


def watch(network: _T) -> contextlib.AbstractContextManager[_T]:
    """Inside the `with` block, raise `ValidationError` at the first layer of `network` that goes wrong.

    That is a layer whose output is not finite, or whose input and weights are on different devices.
    `network` is a torch module, or a Keras model or layer.
    """
    return _watching(_recognised(network))


def _recognised(root: Any) -> Network:
    # Keras first: on its torch backend, a layer is a torch module too.
    for kind in (KerasNetwork, TorchNetwork):
        for base in type(root).__mro__:
            if base.__name__ == kind.base_name and base.__module__.partition(".")[0] in kind.packages:
                return kind(root, base)
    got = f"the class {root.__name__}" if isinstance(root, type) else type(root).__name__
    raise TypeError(f"watch takes a torch module, or a Keras model or layer; got {escape(got)}")


@contextlib.contextmanager
def _watching(network: Network) -> Iterator[Any]:
    with network.uncompiled(), interception.calls(network, Watcher(network).around):
        yield network.root
