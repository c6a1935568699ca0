"""What the call stack says about the call that is running."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection
from types import FrameType

from specguard.report.text import escape

#: How the names of the modules begin that a guarded call passes through.
GUARD_MODULES = ("specguard.guarding.", "specguard.libraries.")


def is_called_from(modules: tuple[str, ...], frame: FrameType | None) -> bool:
    """Whether `frame`, or one of its callers, is in a module whose name begins in one of these ways."""
    while frame is not None and not str(frame.f_globals.get("__name__")).startswith(modules):
        frame = frame.f_back
    return frame is not None


def own_line(libraries: Collection[str]) -> str:
    """The program's own line that is running, such as "train.py:12". It is empty if there is none."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        file, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).partition(".")[0]
        foreign = package in ("specguard", *libraries) or package in sys.stdlib_module_names
        if not (foreign or "-packages" in file or file.startswith("<")):
            return f"{escape(os.path.basename(file))}:{frame.f_lineno}"
        frame = frame.f_back
    return ""
