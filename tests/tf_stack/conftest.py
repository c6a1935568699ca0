import pytest

from tests.support.reverb_server import time_limit


@pytest.fixture(autouse=True)
def _time_limit():
    with time_limit():
        yield
