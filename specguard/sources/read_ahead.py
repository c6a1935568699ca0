"""Reading the next chunk of a file while the one before is checked. Both mostly run without Python's lock."""

from __future__ import annotations

import concurrent.futures
import itertools
from collections.abc import Callable, Iterator
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")
#: Many readers want only the first chunks, and a short file is not worth a thread.
_FIRST = 2


def mapped(read: Callable[[Key], Value], keys: Iterator[Key]) -> Iterator[Value]:
    """`map(read, keys)`, one ahead. No two reads overlap, and none goes on once the iterator is closed."""
    yield from map(read, itertools.islice(keys, _FIRST))
    if not (following := list(itertools.islice(keys, 1))):
        return
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(int).result()
        except RuntimeError:  # no thread can be started
            yield from map(read, itertools.chain(following, keys))
            return
        coming = thread.submit(read, following[0])
        for key in keys:
            value, coming = coming.result(), thread.submit(read, key)
            yield value
        yield coming.result()
