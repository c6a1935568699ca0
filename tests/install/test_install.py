"""specguard as a stranger gets it: in a clean environment outside the checkout, with the core dependencies alone."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """
import importlib.resources, importlib.util, numpy, specguard
assert "site-packages" in specguard.__file__
assert not any(importlib.util.find_spec(name) for name in ("torch", "h5py", "pytest", "hypothesis"))
assert all((importlib.resources.files("specguard") / name).is_file() for name in ("py.typed", "spec.schema.json"))
memory = specguard.guard(list, specguard.Spec({"obs": "float32[2]"}), insert="append")()
memory.append({"obs": numpy.zeros(2, "f")})
try:
    memory.append({"obs": numpy.zeros(2)})
except specguard.ValidationError as error:
    print(len(memory), error.report.violations[0].code)
"""


def run(*command, cwd, status=0):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def working_tree(folder):
    """A copy, since a build writes beside the sources, which other tests are reading."""
    built = shutil.ignore_patterns("__pycache__", "*.so")
    shutil.copytree(ROOT / "specguard", folder / "specguard", ignore=built)
    for name in ("pyproject.toml", "setup.py", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def wheel(folder):
    """Built from the source archive, which must therefore hold all that the build needs."""
    run(sys.executable, "-m", "build", "--outdir", folder, working_tree(folder / "tree"), cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the working tree, so that this also works in an unpacked archive."""
    repository = working_tree(folder / "repository")
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (("init", "-q"), ("add", "."), ("commit", "-qm", "The working tree")):
        run("git", *identity, *arguments, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize(("source", "has_compiler"), [(wheel, True), (git_url, True), (git_url, False)])
def test_it_checks_a_file_and_guards_a_buffer(source, has_compiler, tmp_path, monkeypatch):
    monkeypatch.delenv("SPECGUARD_PURE_PYTHON", raising=False)
    if not has_compiler:
        monkeypatch.setenv("CC", str(tmp_path / "no-such-compiler"))
    programs = tmp_path / "env" / "bin"
    run(sys.executable, "-m", "venv", "--without-pip", programs.parent, cwd=tmp_path)
    pip = (sys.executable, "-m", "pip", "--python", programs / "python")
    run(*pip, "install", "--quiet", "--no-compile", source(tmp_path), cwd=tmp_path)
    fixtures = shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")
    run(programs / "specguard", "check", "rover.yaml", "rover_good.npz", cwd=fixtures)
    bad = ("check", "rover.yaml", "rover_batched.npz", "--report", "out.html")
    assert "batch_axis" in run(programs / "specguard", *bad, cwd=fixtures, status=1)
    assert "<style" in (fixtures / "out.html").read_text()
    assert run(programs / "python", "-c", PROGRAM, cwd=fixtures) == "1 dtype\n"
    assert (
        "with the compiled module" in run(programs / "specguard", "--version", cwd=tmp_path)
    ) == has_compiler
