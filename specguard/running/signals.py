"""Passing on the signals that are meant for the script, once each."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM")
#: Ctrl-C and job schedulers signal the whole process group, script included, whereas `kill` signals only the
#: supervisor. A handler cannot tell which. This third member of the group keeps the signals blocked, and so
#: can say whether one came to it too.
_WITNESS = """
import os, signal
while number := os.read(0, 1):
    came = number[0] in signal.sigpending()
    if came:
        signal.sigwait([number[0]])
    os.write(1, bytes([came]))
"""
#: Time for a sender to reach the other members of the group.
_GRACE = 0.05


@contextlib.contextmanager
def relayed(targets: list[subprocess.Popen[bytes]]) -> Iterator[None]:
    """Send this process's signals on to `targets`, unless they have had them already."""
    known = (getattr(signal, name) for name in _NAMES if hasattr(signal, name))
    # What is ignored, as under nohup, stays so, and the script inherits that.
    numbers = [number for number in known if signal.getsignal(number) is not signal.SIG_IGN]
    witness = _witness(numbers) if os.name == "posix" else None

    def relay(number: int, _: Any) -> None:
        if not targets:  # the script has not started, so nothing else would end
            raise SystemExit(128 + number)
        time.sleep(_GRACE)
        if witness is not None and not _came_to(witness, number):
            targets[0].send_signal(number)

    previous = {number: signal.signal(number, relay) for number in numbers}
    try:
        with witness or contextlib.nullcontext():
            yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _witness(numbers: list[int]) -> subprocess.Popen[bytes]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)  # which it inherits
    try:
        command = [sys.executable, "-I", "-S", "-c", _WITNESS]
        return subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _came_to(witness: Any, number: int) -> bool:
    try:
        witness.stdin.write(bytes([number]))
        return witness.stdout.read(1) == b"\1"
    except (OSError, ValueError):
        return False


def die_of(number: int) -> None:
    """End as the script did, so that a shell or a scheduler sees the same status."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # or this process's core would replace the script's
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    raise SystemExit(128 + number)
