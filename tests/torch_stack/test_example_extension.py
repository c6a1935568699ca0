"""examples/specguard-cpprb, installed as a user would install it."""

import ast
import importlib
import os
import shutil
import sys

import pytest

from tests.support.docs import ROOT
from tests.support.sessions import completed

EXAMPLE = ROOT / "examples" / "specguard-cpprb"
PUBLIC = ("specguard", "specguard.extend", "specguard.testing")


def test_it_installs_and_passes_its_own_tests(tmp_path):
    source, site = (
        shutil.copytree(EXAMPLE, tmp_path / "source"),
        tmp_path / "site",
    )  # a build leaves files behind
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    installed = completed(sys.executable, "-m", "pip", "install", *options, source)
    assert installed.returncode == 0, installed.stderr
    shutil.rmtree(source / "specguard_cpprb")
    env = {**os.environ, "PYTHONPATH": f"{ROOT}{os.pathsep}{site}"}
    tested = completed(sys.executable, "-m", "pytest", "-q", cwd=source, env=env)
    assert tested.returncode == 0, tested.stdout + tested.stderr


@pytest.mark.parametrize("file", sorted(EXAMPLE.rglob("*.py")), ids=lambda file: file.name)
def test_it_uses_only_public_names(file):
    tree = ast.parse(file.read_text(encoding="utf-8"))
    used, own = [], {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            assert all(each.name == "specguard" for each in node.names if each.name.startswith("specguard."))
        elif isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "specguard":
            used += [(node.module, each.name) for each in node.names]
        elif isinstance(node, ast.Attribute):
            assert not node.attr.startswith("_") or node.attr in own
            used += [("specguard", node.attr)] if ast.unparse(node.value) == "specguard" else []
    assert all(module in PUBLIC and name in importlib.import_module(module).__all__ for module, name in used)
