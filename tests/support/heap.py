"""Keeps the garbage collector from walking over the frameworks again and again."""

import gc

import pytest


@pytest.fixture(autouse=True, scope="module")
def frozen_heap():
    """Hides from the collector all that exists before a file's first test, and nothing that its tests make.

    Once the frameworks are imported, a collection takes a third of a second. So does each search for a buffer's
    owner, which a guard makes at every fault.
    """
    gc.collect()
    gc.freeze()
