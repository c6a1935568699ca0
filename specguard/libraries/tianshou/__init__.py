"""Tianshou's replay buffers: single, vector, prioritised, cached and HER."""

from specguard.guarding import Library
from specguard.libraries.tianshou import buffers, saved

LIBRARY = Library(
    {"ReplayBuffer": buffers.Buffer}, {"hdf5": saved.read, "pickle": saved.read_pickle}, oldest="1.2"
)
