"""Fixing the global random states for a while, and putting them back."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Iterator

import numpy as np


@contextlib.contextmanager
def seeded() -> Iterator[None]:
    """Inside, Python, NumPy and torch draw the same numbers every time."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        random.seed(0)
        np.random.seed(0)
        if (torch := sys.modules.get("torch")) is not None:
            # Asking for a GPU's state would start CUDA in a program that has not used it.
            devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
            stack.enter_context(torch.random.fork_rng(devices))
            torch.default_generator.manual_seed(0)
        yield
