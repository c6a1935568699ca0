"""Runs the examples in the docstrings of the public names.

Each public function, class and method has a docstring in Google's style. It describes every argument, what is
returned and the errors, and ends with an `Example:` in doctest's form. An example runs in an empty folder, with
`np` and `specguard` imported. `...` is a wildcard, and blank lines are left out. One that imports a framework
runs in the torch environment.
"""

import doctest
import re
import sys

import numpy as np
import pytest

import specguard
from tools import api_page

_IN_EVERY_ENVIRONMENT = {*sys.stdlib_module_names, "numpy", "specguard", "hypothesis", "pytest"}


def stack_of(entry):
    imported = re.findall(r">>> (?:from|import) (\w+)", entry.sections.get("Example", ""))
    return "core" if set(imported) <= _IN_EVERY_ENVIRONMENT else "torch"


def entries_for(*stacks, with_example=False):
    entries = [entry for entry in api_page.entries() if stack_of(entry) in stacks]
    entries = [entry for entry in entries if "Example" in entry.sections or not with_example]
    return pytest.mark.parametrize("entry", entries, ids=[entry.name for entry in entries])


def run(entry, folder, monkeypatch):
    monkeypatch.chdir(folder)
    names = {"np": np, "specguard": specguard, "__name__": "example"}
    test = doctest.DocTestParser().get_doctest(entry.sections["Example"], names, entry.name, None, 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    output = []
    results = runner.run(test, out=output.append)
    assert results.attempted and not results.failed, "".join(output)
