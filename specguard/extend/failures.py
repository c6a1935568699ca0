"""One line about an error in an extension's code."""

from __future__ import annotations

import os
import traceback

from specguard.report.text import escape, first_line_of


def describe_failure(culprit: str, error: BaseException) -> str:
    return f"{escape(culprit)} failed: {describe_error(error)}"


def describe_error(error: BaseException) -> str:
    """The error, and the first line outside specguard that it passed through."""
    text = first_line_of(error)[:200]
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not str(frame.f_globals.get("__name__")).startswith("specguard."):
            return escape(f"{text}, at {os.path.basename(frame.f_code.co_filename)}:{line}")
    return escape(text)
