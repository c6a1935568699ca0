"""Reading a table's signature."""

from __future__ import annotations

import inspect
import itertools
import os
from collections.abc import Iterable
from typing import Any, TypeGuard

from specguard.report.text import escape, quote, unknown

_DEFAULT_TIMEOUT = 15


def subject(table: str) -> str:
    return f"Reverb table {quote(table)}"


def _timeout() -> int:
    text = os.environ.get("SPECGUARD_REVERB_TIMEOUT", str(_DEFAULT_TIMEOUT))
    if not text.isdecimal() or int(text) < 1:  # Reverb takes whole seconds, and waits for ever at 0
        raise ValueError(f"SPECGUARD_REVERB_TIMEOUT is a whole number of seconds from 1, got {quote(text)}")
    return int(text)


def is_address(value: Any) -> TypeGuard[str]:
    """Only real text is connected to. A mock may pass for text under `isinstance`."""
    return issubclass(type(value), str) and bool(value)


def of_client(client: Any, table: str) -> Any:
    """The table's signature, as far as anything that stands in for a client can tell it."""
    if is_address(address := getattr(client, "server_address", None)):
        return fetch(address, table)
    if not inspect.isroutine(getattr(client, "server_info", None)):  # a mock would record the call
        return None
    try:
        tables = client.server_info(timeout=_timeout())
    except TypeError:  # a stand-in need not take a time limit, and without one the call might never return
        return None
    return getattr(tables.get(table), "signature", None)


def fetch(address: str, table: str) -> Any:
    """The table's signature, or None if it has none."""
    return info(address, table).signature


def info(address: str, table: str) -> Any:
    """The table's `TableInfo`. It changes nothing on the server."""
    from reverb import pybind, reverb_types

    seconds = _timeout()
    try:
        replies = pybind.Client(address).ServerInfo(seconds)
    except RuntimeError as error:
        raise ConnectionError(
            f"specguard could not read the signature of {subject(table)}: no answer from {escape(address)} "
            f"within {seconds} s. Start the server first, or raise SPECGUARD_REVERB_TIMEOUT."
        ) from error
    tables = {each.name: each for each in map(reverb_types.TableInfo.from_serialized_proto, replies)}
    if table not in tables:
        raise ValueError(f"{escape(address)}: {unknown('Reverb table', table, tables)}")
    return tables[table]


def has_open_rank(signature: Any) -> bool:
    import tree

    return any(leaf is not None and leaf.shape.rank is None for leaf in tree.flatten(signature))


def with_ranks(signature: Any, ranks: Iterable[int]) -> Any:
    """The signature with a rank, and open sizes, for each column that has none. `ranks` is in Reverb's order."""
    import tensorflow as tf
    import tree

    flat = [
        tf.TensorSpec([None] * rank, leaf.dtype) if has_open_rank(leaf) else leaf
        for leaf, rank in zip(
            tree.flatten(signature), itertools.chain(ranks, itertools.repeat(0)), strict=False
        )
    ]
    return tree.unflatten_as(signature, flat)
