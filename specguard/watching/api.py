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
    """Find the first layer of a network that goes wrong.

    Inside the `with` block, a layer raises `ValidationError` if its output holds NaN or infinity, or if its
    input and weights are on different devices. A `-inf` that serves as a mask is allowed. Every layer's
    values are read, so use this to debug, and not for a whole run.

    Args:
        network: A torch module, or a Keras model or layer.

    Returns:
        A context manager, which gives `network`.

    Raises:
        TypeError: `network` is none of these.

    Example:
        >>> import torch
        >>> network = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 2))
        >>> network[1].weight.data[0, 0] = torch.nan
        >>> with specguard.watch(network):
        ...     network(torch.ones(16, 4))
        Traceback (most recent call last):
        specguard.ValidationError: layer '1' (Linear) of Sequential is the first whose output is not finite
        ...
          Its weights were not finite: weight held NaN.
        ...
    """
    return _watching(_network_of(network))


def _network_of(root: Any) -> Network:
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
