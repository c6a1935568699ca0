import os

from tests.support.heap import frozen_heap  # noqa: F401

# Tianshou has Numba compile its helpers, and optimising them takes far longer than the tests run them.
os.environ.setdefault("NUMBA_OPT", "0")
