import itertools
import os
import signal
import time

import pytest

from specguard.sources import SourceError, child_process


def test_a_step_that_loops_or_kills_the_process_is_named(monkeypatch):
    monkeypatch.setattr(child_process, "STEP_SECONDS", 0.1)
    assert child_process.failure(map(all, [itertools.repeat(1)])) == "never returns"
    assert child_process.failure(os.kill(os.getpid(), signal.SIGTERM) for _ in "x") == "crashes"


def test_a_process_that_the_system_kills_is_no_proof_of_damage():
    with pytest.raises(SourceError, match="lack of memory"):
        child_process.failure(os.kill(os.getpid(), signal.SIGKILL) for _ in "x")


def test_waiting_and_exceptions_are_no_failure(monkeypatch):
    monkeypatch.setattr(child_process, "STEP_SECONDS", 0.1)
    assert child_process.failure(map(time.sleep, [0.3])) is None
    assert child_process.failure(map(int, ["x"])) is None
