import itertools
import os
import signal
import time

from specguard.sources import trial


def test_a_step_that_loops_or_kills_the_process_is_named(monkeypatch):
    monkeypatch.setattr(trial, "STEP_SECONDS", 0.1)
    assert trial.failure(map(all, [itertools.repeat(1)])) == "never returns"
    assert trial.failure(os.kill(os.getpid(), signal.SIGKILL) for _ in "x") == "crashes"


def test_waiting_and_exceptions_are_no_failure(monkeypatch):
    monkeypatch.setattr(trial, "STEP_SECONDS", 0.1)
    assert trial.failure(map(time.sleep, [0.3])) is None
    assert trial.failure(map(int, ["x"])) is None
