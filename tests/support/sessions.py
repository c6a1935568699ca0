"""Automatic guarding, in this process and in another."""

import contextlib
import subprocess
import sys

from specguard.guarding.library import libraries
from specguard.running.log_file import merged
from specguard.running.options import Switches, parse_class
from specguard.running.run_log import RunLog
from specguard.running.session import Session
from specguard.running.summary import buffers

RUN = [sys.executable, "-m", "specguard", "run"]


@contextlib.contextmanager
def guarding(*classes, spec=None, on_violation="raise", strict=False, discover=False, **switches):
    """Gives a list, which holds the summary's rows once the block has ended."""
    log, rows = RunLog(), []
    session = Session(
        log,
        libraries(),
        spec,
        on_violation,
        map(parse_class, classes),
        strict=strict,
        switches=Switches(discover, **switches),
    )
    session.start()
    try:
        yield rows
    finally:
        session.stop()
        rows += merged(log.close())


def finding(*classes, **options):
    """The same, with hand-written buffers looked for."""
    return guarding(*classes, discover=True, **options)


def counts(rows):
    return [(row.name, row.count("insert"), row.count("sample")) for row in buffers(rows)]


def completed(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=200, **options)
