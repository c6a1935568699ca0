"""Installed packages are found by their entry points, in processes of their own."""

import inspect
import os
import sys
import textwrap

import pytest

from tests.support import shelves
from tests.support.docs import ROOT
from tests.support.sessions import RUN, completed

EXTENSION = """
from specguard.extend import Layout, Library, Rule

class Shelves(Library):
    classes = ["shelves.ReplayShelf"]
    def on_add(self, buffer, method, step):
        return self.check_insert(step, Layout(ordered=True), method)

class Paid(Rule):
    name, needs, problem = "lab.paid", ["reward"], "a payment"
    def check(self, steps):
        steps.warn("reward", steps["reward"] > 0, expected="none", actual="some")

class Twin(Paid):
    pass
"""
ENTRY_POINTS = """
[specguard.extensions]
absent = absent_module:Rule
exits = exits:Rule
no_class = os:getcwd
paid = lab:Paid
shelves = lab:Shelves
twin = lab:Twin
"""
PROGRAM = """
import sys
from shelves import ReplayShelf

def train(shelf):
    for _ in range(20):
        shelf.add({"obs": 0.5, "reward": 1.0})
"""


@pytest.fixture
def run(tmp_path):
    site = tmp_path / "site"
    files = {
        "shelves.py": inspect.getsource(shelves),
        "lab.py": EXTENSION,
        "exits.py": "raise SystemExit(3)",
        "lab-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: lab\nVersion: 1.0\n",
        "lab-1.0.dist-info/entry_points.txt": ENTRY_POINTS,
    }
    for name, text in files.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)

    def run(start, code):
        (script := tmp_path / "test_train.py").write_text(PROGRAM + textwrap.dedent(code))
        env = {**os.environ, "PYTHONPATH": f"{ROOT}{os.pathsep}{site}"}
        done = completed(*start, script, env=env, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def assert_each_broken_one_is_named_once(output):
    names = [line.split()[3] for line in output.splitlines() if "is left out" in line]
    assert names == ["absent", "exits", "no_class", "twin"]
    assert "lab.Paid already has the name 'lab.paid'" in output


def test_they_load_at_the_first_guard_and_a_broken_one_harms_no_other(run):
    code = """
    import specguard, specguard.extend, specguard.testing
    assert "lab" not in sys.modules and "pytest" not in sys.modules
    train(specguard.guard(ReplayShelf()))
    train(specguard.guard(ReplayShelf)())
    """
    output = run([sys.executable], code)
    assert_each_broken_one_is_named_once(output)
    assert "1 field has a payment" in output


def test_specguard_run_uses_them_in_the_script_and_in_its_workers(run):
    code = """
    if __name__ == "__main__":
        assert "lab" not in sys.modules and "numpy" not in sys.modules
        train(ReplayShelf())
        import multiprocessing
        worker = multiprocessing.get_context("spawn").Process(target=train, args=(ReplayShelf(),))
        worker.start()
        worker.join()
    """
    output = run(RUN, code)
    assert_each_broken_one_is_named_once(output)
    assert output.count(": 20 inserts") == 2 and output.count("1 field has a payment") == 2


def test_the_pytest_plugin_uses_them(run):
    code = """
    def test_training():
        train(ReplayShelf())
    """
    output = run([sys.executable, "-m", "pytest", "--specguard"], code)
    assert "guarded 1 buffer in 1 test" in output and "1 field has a payment" in output


def test_with_no_extension_the_slow_search_is_not_imported():
    code = "import sys, specguard; specguard.check(1.0, specguard.Spec('float')); print(*sys.modules)"
    loaded = completed(sys.executable, "-c", code).stdout.split()
    assert "specguard.registry" in loaded and not {"importlib.metadata", "specguard.extend"} & set(loaded)
