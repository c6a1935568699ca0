"""The child process of `specguard run`: start a session, then become the script, as `python` would."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import json
import os
import signal
import sys

from specguard.report.text import escape
from specguard.running import launching, processes, tracebacks

_PR_SET_PDEATHSIG = 1


def main(path: list[str], loaded: set[str]) -> None:
    """`path` and `loaded` are `sys.path` and the names in `sys.modules` as Python started."""
    plan = json.loads(sys.argv[2])
    del sys.argv[:3]
    _die_with_parent()
    if not faulthandler.is_enabled():
        stack = os.open(os.path.join(plan["folder"], "stack"), os.O_WRONLY | os.O_CREAT)
        faulthandler.enable(stack, all_threads=False)
        if hasattr(os, "register_at_fork"):  # a worker's crash is not the script's
            os.register_at_fork(after_in_child=faulthandler.disable)
    log, session = processes.join(plan)
    sys.path[:] = path

    @atexit.register
    def name_the_missing() -> None:
        for named in session.missing():
            log.not_guarded(escape(named), "", "the program defined no such class")

    try:
        try:
            launching.launch(plan["module"], session.named, session.watch_named, loaded)
        except SystemExit as end:
            if end.code not in (None, 0):
                raise
        # A deferred fault in the last inserts fails the run. A program that guards nothing never imports this.
        if backlog := sys.modules.get("specguard.guarding.backlog"):
            backlog.read_or_raise()
    except BaseException:
        tracebacks.hide_own_frames()
        raise  # Python itself then reports it, and sets the exit status


def _die_with_parent() -> None:
    """A supervisor that is killed outright cannot pass that on, and must leave no training run behind."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
