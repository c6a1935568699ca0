import os

import pytest
from hypothesis import HealthCheck, settings

from specguard import registry

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("OMP_NUM_THREADS", "1")

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=60, derandomize=True, **_COMMON)
settings.register_profile("long", max_examples=1500, derandomize=False, print_blob=True, **_COMMON)
settings.load_profile(os.environ.get("SPECGUARD_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _forget_what_a_test_registers():
    """`specguard.extend.register` holds for the whole process, and the examples in the docs call it too."""
    registry.load()
    before = [(table, dict(table)) for table in (registry.INTERCEPTORS, registry.RULES)]
    yield
    for table, entries in before:
        table.clear()
        table.update(entries)
