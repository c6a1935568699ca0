"""A table of a running Reverb server, at `reverb://HOST:PORT/TABLE`."""

from __future__ import annotations

import math
import queue
import re
import socket
import threading
from collections.abc import Iterator
from typing import Any

from specguard.checking import Layout, Order
from specguard.libraries.reverb.items import ItemReader, require_module
from specguard.report.text import escape, listing, plural, quote, unknown
from specguard.sources import conventions
from specguard.sources.base import Chunk, Request, Source, SourceError

_ADDRESS = re.compile(r"reverb://((?:[\w.-]+|\[[0-9a-fA-F:]+\]):[0-9]{1,5})(?:/(.*))?", re.DOTALL)


def read(location: str, request: Request) -> Source | None:
    if not location.startswith("reverb://"):
        return None
    match = _ADDRESS.fullmatch(location)
    if match is None:
        raise SourceError("a Reverb address is written reverb://HOST:PORT/TABLE")
    _require_listener(match[1], request.timeout)
    client = require_module("reverb").Client(match[1])
    info = _table(client, match[1], match[2] or request.table, request.timeout)
    skipped: dict[str, str] = {}
    reader = ItemReader(info.signature, request, skipped)
    spec = request.spec and conventions.arrays_only(request.spec)
    if not request.sample:
        empty = not info.current_size
        if info.signature is None:
            advice = ", and it is empty" if empty else "; pass --sample N to check its items"
            raise SourceError(f"the table has no signature to compare{advice}")
        reason = "the table is empty" if empty else "only the signature was compared; --sample N reads items"
        skipped["values" if empty else plural(info.current_size, "item")] = reason
        chunks = [reader.signature_chunk()]
        return Source(
            "Reverb table", spec, 0, chunks, skipped=skipped, declared=reader.declared(), empty=empty
        )
    count = _samples(info, request)
    source = Source("Reverb table", spec, count, (), Layout(order=Order.STORED), skipped)

    def sampled() -> Iterator[Chunk]:
        steps, keys = 0, set[int]()
        for number, sample in enumerate(_drawn(client, info.name, count, request.timeout)):
            is_new = sample.info.key not in keys
            keys.add(sample.info.key)
            skipped["items that were not drawn"] = _coverage(info, number + 1, len(keys))
            if not is_new:
                continue
            chunk = reader.chunk(sample.data, {"sample": number})
            steps += chunk.rows
            source.rows = steps * count // (number + 1)  # an estimate, until the last item
            yield chunk
        source.rows = steps
        if info.signature is not None:
            yield reader.signature_chunk()

    source.chunks = sampled()
    return source


def _coverage(info: Any, samples: int, items: int) -> str:
    text = f"{plural(samples, 'sample')} gave {items:,} of {plural(info.current_size, 'item')}"
    if items < min(samples, info.current_size) and info.sampler_options.is_deterministic:
        return f"{text}, since the table's sampler repeats its choice; check a checkpoint to read them all"
    return text


def _require_listener(address: str, timeout: float) -> None:
    """Loading TensorFlow can take longer than the time limit, so a dead server is found out before that."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout).close()
    except (OSError, OverflowError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise SourceError(f"no Reverb server answered at {address}: {escape(reason)}") from None


def _table(client: Any, address: str, name: str | None, timeout: float) -> Any:
    seconds = max(math.floor(timeout), 1)  # Reverb takes whole seconds, and 0 waits for ever
    try:
        tables = client.server_info(timeout=seconds)
    except Exception:
        raise SourceError(f"no Reverb server answered at {address} within {seconds} s") from None
    if not name and len(tables) != 1:
        raise SourceError(f"name one of the server's tables after the address: {listing(tables)}")
    if name and name not in tables:
        raise SourceError(unknown("table", name, tables))
    return tables[name or next(iter(tables))]


def _samples(info: Any, request: Request) -> int:
    """How many items can be drawn without waiting for a writer."""
    if not info.current_size:
        raise SourceError(f"the table {quote(info.name)} is empty, so there is nothing to sample")
    if info.max_times_sampled and not request.consume:
        raise SourceError(
            f"sampling removes items from the table {quote(info.name)} (max_times_sampled is "
            f"{info.max_times_sampled}); pass --consume to allow that, or check a checkpoint"
        )
    least = info.rate_limiter_info.min_size_to_sample
    if info.current_size < least:
        raise SourceError(
            f"the table has {plural(info.current_size, 'item')}, and allows no sample below {least}"
        )
    if info.max_times_sampled:
        return min(request.sample, info.current_size - max(least, 1) + 1)
    return request.sample


def _drawn(client: Any, table: str, count: int, timeout: float) -> Iterator[Any]:
    """`Client.sample` takes no time limit and cannot be interrupted, so it waits in a thread of its own."""
    samples = client.sample(table, count, emit_timesteps=False)
    results: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def draw() -> None:
        try:
            results.put(next(samples))
        except Exception as error:
            results.put(error)

    for number in range(count):
        threading.Thread(target=draw, daemon=True).start()
        try:
            result = results.get(timeout=timeout)
        except queue.Empty:
            raise SourceError(
                f"sample {number + 1} of {count} did not come within {timeout:g} s: "
                "the table's rate limiter holds it back, or the server has stopped"
            ) from None
        if isinstance(result, Exception):
            raise SourceError(f"sampling failed: {escape(str(result)[:200])}")
        yield result
