"""A real Reverb server for one test, and a time limit on everything that talks to it."""

import contextlib
import faulthandler
import sys

import reverb

#: Seconds. Most Reverb calls take no timeout and cannot be interrupted, so a test that overruns ends its process.
LIMIT = 240
TIMEOUT_MS = 20_000


def table(name="table", signature=None, max_size=1000, max_times_sampled=0, sampler=None):
    return reverb.Table(
        name,
        sampler=sampler or reverb.selectors.Uniform(),
        remover=reverb.selectors.Fifo(),
        max_size=max_size,
        rate_limiter=reverb.rate_limiters.MinSize(1),
        max_times_sampled=max_times_sampled,
        signature=signature,
    )


@contextlib.contextmanager
def time_limit():
    faulthandler.dump_traceback_later(LIMIT, exit=True, file=sys.__stderr__)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


@contextlib.contextmanager
def serving(*tables, **options):
    """Yields the address. Every test in tests/tf_stack runs under `time_limit`."""
    server = reverb.Server(list(tables), **options)
    try:
        yield f"localhost:{server.port}"
    finally:
        server.stop()


def size(address, name="table"):
    return reverb.Client(address).server_info(timeout=20)[name].current_size
