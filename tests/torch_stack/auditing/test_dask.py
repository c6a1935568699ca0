"""`--dask`, on a real cluster of two worker processes on this machine."""

import os
import signal
import socket

import distributed
import numpy as np
import pytest

from specguard.auditing import scanning
from tests.support.commands import command
from tests.support.recordings import as_folder, audited, episode, recorded


class KillOnce(distributed.WorkerPlugin):
    """Kills the first worker that starts on its second task."""

    def __init__(self, marker):
        self.marker, self.started = marker, 0

    def transition(self, key, start, finish, **more):
        self.started += finish == "executing"
        if self.started == 2 and not self.marker.exists():
            self.marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture
def cluster():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster


def test_a_cluster_that_loses_a_worker_gives_the_result_of_one_process(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "_SHARE_ROWS", 1)
    monkeypatch.chdir(tmp_path)
    episodes = [episode(seed, 8) for seed in range(700)]
    episodes[600]["action"][2] = np.nan
    as_folder(tmp_path / "demos", episodes)
    with distributed.Client(cluster, set_as_default=False) as client:
        client.register_plugin(KillOnce(tmp_path / "killed"))
    result = audited("demos", "--dask", cluster.scheduler_address, "--timeout", 60, "--report", "shared.html")
    assert result[1]["errors"] == []
    assert result == audited("demos", "--report", "alone.html") and result[1]["sources"][0][
        "bad_episodes"
    ] == [600]
    assert (tmp_path / "shared.html").read_text() == (tmp_path / "alone.html").read_text()
    assert (tmp_path / "killed").exists()


def test_a_scheduler_that_does_not_answer_gives_one_line_and_status_2(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        status, _, err = command(
            "audit", as_folder(tmp_path / "demos", recorded(2)), "--dask", address, "--timeout", 1
        )
    assert (status, err.count("\n")) == (2, 1) and "cannot be used" in err
