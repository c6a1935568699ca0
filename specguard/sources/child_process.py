"""Trying out native code in a child process, where damaged input can make it loop or crash at no cost."""

from __future__ import annotations

import faulthandler
import os
import signal
import warnings
from collections.abc import Iterable

from specguard.sources.base import SourceError

#: Processor time, so that a slow disk or a busy machine is not taken for a loop.
STEP_SECONDS = 5.0


def failure(steps: Iterable[object]) -> str | None:
    """Run the lazy `steps` in a fork, and say how that died. An exception is left for the real run to meet."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # the progress bar has a thread
            child = os.fork()
    except (AttributeError, OSError):  # as on Windows
        return None
    if not child:
        try:
            faulthandler.disable()
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            # The kernel itself ends the process, which no loop in C can put off.
            signal.signal(signal.SIGPROF, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_PROF, STEP_SECONDS)
            for _ in steps:
                signal.setitimer(signal.ITIMER_PROF, STEP_SECONDS)
        finally:
            os._exit(0)
    try:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except ChildProcessError:  # SIGCHLD is ignored, so the status is lost
        return None
    except BaseException:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        raise
    if status in (-signal.SIGKILL, -signal.SIGXCPU):
        raise SourceError(
            "the process that read it was killed, probably for lack of memory or processor time"
        )
    return None if not status else "never returns" if status == -signal.SIGPROF else "crashes"
