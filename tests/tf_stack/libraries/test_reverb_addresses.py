"""When the guard connects to read a signature. Reverb's connection is patched, so nothing is dialled."""

from unittest import mock

import numpy as np
import pytest
import reverb
from reverb import pybind
from tf_agents.replay_buffers import ReverbAddEpisodeObserver, ReverbAddTrajectoryObserver

import specguard
from specguard import ValidationError
from specguard.running.options import Switches
from specguard.running.run_log import RunLog
from specguard.running.session import Session
from tests.support.subjects.tensorflow import step


@pytest.fixture(autouse=True)
def connect():
    with mock.patch.object(pybind, "Client") as connect:
        connect.return_value.ServerInfo.side_effect = RuntimeError("no answer")
        yield connect


@pytest.mark.parametrize("cls", [ReverbAddEpisodeObserver, ReverbAddTrajectoryObserver])
@pytest.mark.parametrize(
    "address", [mock.MagicMock(), mock.MagicMock(spec=str), 8000, None, ""], ids=range(5)
)
def test_an_observer_on_a_mock_client_is_guarded_with_no_connection(connect, cls, address):
    client = mock.MagicMock(server_address=address)
    observer = specguard.guard(cls(client, "table", 5))
    observer(step(np.ones(3, "f")))
    with pytest.raises(ValidationError, match="non_finite"):
        observer(step(np.full(3, np.nan, "f")))
    assert not connect.called and not client.server_info.called


def test_a_client_whose_address_is_a_mock_makes_no_second_connection(connect):
    client = specguard.guard(reverb.Client(mock.MagicMock()))
    client.insert({"reward": 1.0}, {"table": 1.0})
    assert (connect.call_count, specguard.stats(client).inserts) == (1, 1)


def test_text_is_an_address(connect):
    with pytest.raises(ConnectionError):
        specguard.guard(ReverbAddEpisodeObserver(mock.MagicMock(server_address="localhost:0"), "table", 5))
    connect.assert_called_once_with("localhost:0")


@pytest.mark.parametrize("answer", [RuntimeError("no answer"), [[]]], ids=["late server", "unknown table"])
def test_a_guard_that_the_program_did_not_ask_for_goes_on_without_the_signature(connect, answer):
    connect.return_value.ServerInfo.side_effect = answer
    session = Session(RunLog(), ["reverb"], None, "raise", [], switches=Switches())
    session.start()
    try:
        client = reverb.Client("localhost:0")
        client.insert({"reward": 1.0}, {"table": 1.0})
        with pytest.raises(ValidationError, match="non_finite"):
            client.insert({"reward": np.nan}, {"table": 1.0})
        assert (specguard.stats(client).inserts, specguard.stats(client).unchecked) == (1, 1)
    finally:
        session.stop()
