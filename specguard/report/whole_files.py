"""Writing a file whole or not at all, so that a full disk destroys nothing."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from typing import BinaryIO

#: These name a stream that is already open, even where that stream goes to a file.
_STREAMS = ("/dev/std", "/dev/fd/", "/proc/")


@contextlib.contextmanager
def write_whole(path: str, overwrite: bool = True) -> Iterator[BinaryIO]:
    """A stream whose content takes the name `path` once all of it is on disk. Raises `OSError`."""
    exists = os.path.exists(path)
    if os.path.abspath(path).startswith(_STREAMS) or (exists and not os.path.isfile(path)):
        with open(path, "wb" if overwrite else "xb") as stream:
            yield stream
        return
    if exists and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    target = os.path.realpath(path)  # a symbolic link stays one
    part = os.path.join(os.path.dirname(target), f".specguard-{uuid.uuid4().hex[:12]}.part")
    try:
        with open(part, "xb") as stream:
            if exists:
                with contextlib.suppress(OSError):  # some file systems have no modes
                    shutil.copymode(target, part)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())  # a network file system may report a full disk only now
        if not overwrite:
            open(path, "xb").close()
        os.replace(part, target)
    finally:
        with contextlib.suppress(OSError):
            os.remove(part)
