"""The traceback of an uncaught error, as it would read without specguard."""

from __future__ import annotations

import sys
from types import TracebackType
from typing import Any

from specguard.report.errors import INTERCEPTS, OWN_FRAMES


def hide_own_frames() -> None:
    """Have the error on its way out reported by the script's own hook, with the script's own frames."""
    report = sys.excepthook

    def hook(kind: Any, error: BaseException, traceback: TracebackType | None) -> None:
        sys.excepthook = report
        while traceback is not None and not _is_own(traceback):  # the line that started this process
            traceback = traceback.tb_next
        remove_own_frames(error.with_traceback(traceback), set())
        report(kind, error, error.__traceback__)

    sys.excepthook = hook


def remove_own_frames(error: BaseException | None, seen: set[int]) -> None:
    """Take specguard's frames out of the tracebacks of `error` and its causes."""
    if error is None or id(error) in seen:
        return
    seen.add(id(error))
    kept: list[TracebackType] = []
    traceback = error.__traceback__
    while traceback is not None:
        if not _is_own(traceback):
            kept.append(traceback)
        else:  # Python hides the import machinery only where nothing interrupts it
            while kept and kept[-1].tb_frame.f_code.co_filename.startswith("<frozen importlib"):
                kept.pop()
        traceback = traceback.tb_next
    for old in reversed(kept):
        traceback = TracebackType(traceback, old.tb_frame, old.tb_lasti, old.tb_lineno)
    error.with_traceback(traceback)
    for linked in (error.__cause__, error.__context__):
        remove_own_frames(linked, seen)


def _is_own(traceback: TracebackType) -> bool:
    frame = traceback.tb_frame
    return str(frame.f_globals.get("__name__")).startswith(OWN_FRAMES) or frame.f_code in INTERCEPTS
