"""Running the pieces of a scan elsewhere: in local processes, or on a Dask cluster. Both are executors."""

from __future__ import annotations

import concurrent.futures
import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from specguard import registry
from specguard.report.text import error_line, escape
from specguard.sources.base import SourceError, require

Result = TypeVar("Result")


class Jobs(NamedTuple):
    processes: int = 1
    #: The address of a Dask scheduler, whose workers have specguard and see the files at the same paths.
    dask: str | None = None
    #: In seconds, for the scheduler to answer and to have a worker.
    timeout: float = 10.0

    @property
    def are_one(self) -> bool:
        return self.processes == 1 and self.dask is None

    def place(self, location: str) -> str:
        """The location as a worker can open it. Those of a cluster have another working directory."""
        return os.path.abspath(location) if self.dask and "://" not in location else location

    def map(self, function: Callable[..., Result], tasks: Sequence[tuple[Any, ...]]) -> Iterator[Result]:
        """The result of each task, in order. What goes wrong with the workers is a `SourceError`."""
        with (
            _cluster(self.dask, self.timeout)
            if self.dask
            else _processes(min(self.processes, len(tasks))) as executor
        ):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # the progress bar has a thread
                futures = [executor.submit(function, *task) for task in tasks]
            try:
                while futures:
                    yield futures[0].result()
                    del futures[0]
            except (SourceError, BrokenPipeError):
                raise
            except Exception as error:  # a worker was lost for good, or has no specguard
                raise SourceError(f"a worker failed ({error_line(error)})") from None
            finally:
                for future in futures:
                    future.cancel()


@contextlib.contextmanager
def _processes(count: int) -> Iterator[concurrent.futures.Executor]:
    """A fork starts at once, finds the source open, and does not run the caller's script again."""
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    others = set(multiprocessing.active_children())
    pool = concurrent.futures.ProcessPoolExecutor(count, context, _start_worker, (registry.load(),))
    try:
        yield pool
    except BaseException:
        for child in set(multiprocessing.active_children()) - others:
            child.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(entry_points: list[registry.EntryPoint]) -> None:
    registry.inherit(entry_points)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()  # a collection would have the kernel copy every page of the parent's objects


@contextlib.contextmanager
def _cluster(address: str, timeout: float) -> Iterator[concurrent.futures.Executor]:
    distributed = require("distributed", "dask", "on a Dask cluster")
    with contextlib.ExitStack() as stack:
        try:
            client = stack.enter_context(distributed.Client(address, timeout=timeout, set_as_default=False))
            client.wait_for_workers(1, timeout=timeout)
        except (OSError, ValueError, TimeoutError, distributed.TimeoutError) as error:
            raise SourceError(
                f"the Dask cluster at {escape(address)} cannot be used ({error_line(error)})"
            ) from None
        yield client.get_executor(pure=False)
