import pytest

from tests.support.heap import frozen_heap  # noqa: F401
from tests.support.reverb_server import time_limit


@pytest.fixture(autouse=True)
def _time_limit():
    with time_limit():
        yield
