"""One true line for whatever goes wrong in reading: the machine, a damaged file, or a gap in a reader."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator

from specguard.report.text import error_line, escape
from specguard.sources.base import SourceError

NO_MEMORY = "reading it takes more memory than there is"
#: Errors of the system that say nothing about a file's content. A false offset gives others, such as EINVAL.
_OF_THE_MACHINE = {
    errno.EMFILE: "; raise the limit with ulimit -n",
    **dict.fromkeys((errno.ENFILE, errno.EACCES, errno.EPERM, errno.EIO, errno.ENOSPC, errno.ESTALE), ""),
}
#: Only these prove damage. Any other error may come from a sound file that a reader does not expect.
_OF_DAMAGE = (EOFError, zipfile.BadZipFile, zlib.error, struct.error, json.JSONDecodeError)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turn any error into a `SourceError`."""
    try:
        yield
    except Exception as error:  # on input that they do not expect, parsers raise nearly anything
        if limit := _limit_behind(error):
            raise SourceError(limit) from None
        if isinstance(error, SourceError):
            raise
        raise SourceError(_describe(error)) from None


def _limit_behind(error: BaseException | None) -> str | None:
    """The limit of the machine that led to `error`, also where a reader has taken it for damage."""
    while error is not None:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
            return NO_MEMORY
        if isinstance(error, OSError) and error.errno is not None and error.errno in _OF_THE_MACHINE:
            name = f": {escape(error.filename)}" if error.filename else ""
            return os.strerror(error.errno) + name + _OF_THE_MACHINE[error.errno]
        error = error.__context__
    return None


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.strerror}: {escape(error.filename)}"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    cause = error_line(error)
    if isinstance(error, _OF_DAMAGE):
        return f"it is damaged or cut short ({cause})"
    return (
        f"specguard cannot read its contents ({cause}); "
        "if the program that wrote it can load it, its layout is one that specguard does not know"
    )
