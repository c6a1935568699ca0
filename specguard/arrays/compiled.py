"""The optional compiled module, `_compiled.c`. Every verdict is the same without it."""

from __future__ import annotations

import importlib
import os
from typing import Any

import numpy as np

SWITCH = "SPECGUARD_PURE_PYTHON"


def _load() -> tuple[Any, str]:
    if os.environ.get(SWITCH, "0") not in ("", "0"):
        return None, f"in pure Python, as {SWITCH} is set"
    # It reads NumPy's structs, which a later major version is free to change.
    if not np.__version__.startswith(("1.", "2.")):
        return None, "in pure Python, as the compiled module does not know this NumPy"
    try:
        return importlib.import_module("specguard.arrays._compiled"), "with the compiled module"
    except ImportError:
        return None, "in pure Python, as the compiled module was not built"


#: The module or None, and a few words on that for `--version`.
MODULE, STATUS = _load()
