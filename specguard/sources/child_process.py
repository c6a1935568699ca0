"""Trying out native code in a child process, where a loop or a crash on damaged input does no harm."""

from __future__ import annotations

import faulthandler
import gc
import os
import pickle
import signal
import warnings
from collections.abc import Iterable
from typing import BinaryIO, NoReturn, TypeVar

from specguard.sources.base import SourceError

#: Processor time, so that a slow disk or a busy machine is not taken for a loop.
STEP_SECONDS = 5.0
Result = TypeVar("Result")


def failure(steps: Iterable[object]) -> str | None:
    """Run the lazy `steps` in a fork, and say how that died. An exception is left for the real run to meet."""
    return outcome(None for _ in steps)[0]


def outcome(steps: Iterable[Result | None]) -> tuple[str | None, list[Result] | None]:
    """As `failure`, and what the steps gave other than None, if the fork came to their end."""
    reading, writing = os.pipe()
    with open(reading, "rb") as answers:
        with open(writing, "wb") as answer:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", DeprecationWarning)  # the progress bar has a thread
                    child = os.fork()
            except (AttributeError, OSError):  # as on Windows
                return None, None
            if not child:
                _work(steps, answer)
        try:
            data = answers.read()
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except ChildProcessError:  # SIGCHLD is ignored, so the status is lost
            return None, None
        except BaseException:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            raise
    if status in (-signal.SIGKILL, -signal.SIGXCPU):
        raise SourceError(
            "the process that read it was killed, probably for lack of memory or processor time"
        )
    if status:
        return "never returns" if status == -signal.SIGPROF else "crashes", None
    return None, pickle.loads(data) if data else None  # written by `_work`, not by the file


def _work(steps: Iterable[object], answer: BinaryIO) -> NoReturn:
    try:
        faulthandler.disable()
        gc.freeze()  # a collection would have the kernel copy every page of the parent's objects
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        # The kernel itself ends the process, which no loop in C can put off.
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, STEP_SECONDS)
        results = []
        for result in steps:
            results += [] if result is None else [result]
            signal.setitimer(signal.ITIMER_PROF, STEP_SECONDS)
        signal.setitimer(signal.ITIMER_PROF, 0)
        answer.write(pickle.dumps(results, pickle.HIGHEST_PROTOCOL))
        answer.flush()
    finally:
        os._exit(0)
