"""Runs the examples in README.md and docs/.

A page's blocks run in order, in one folder and one namespace. A block with `title="name"` is written to that
file. Python blocks are executed, and a text block straight after one must appear in what it printed or raised.
In a console block, each `$` line is run, and the lines below it must appear in its output. `...` is a wildcard.
A `$` line that ends in `# exits with N` must have that status.
`<!-- stack: torch -->` or `tf` says which environment the blocks after it need.
The diff blocks on the rules' pages are run by rule_pages.py.
"""

import contextlib
import io
import linecache
import re
import shlex
import shutil
import subprocess
import sys
import types
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_PIECE = re.compile(r'^<!-- stack: (\w+) -->|^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', re.M | re.S)
_PROGRAMS = {"specguard": ["-m", "specguard"], "pytest": ["-m", "pytest"], "python": []}


class Block(NamedTuple):
    stack: str
    language: str
    title: str | None
    text: str


def blocks(page):
    stack = "core"
    for match in _PIECE.finditer(page.read_text(encoding="utf-8")):
        if match[1]:
            stack = match[1]
        else:
            yield Block(stack, *match.groups()[1:])


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/").removesuffix(".md")


def pages_for(stack):
    def runs(block):
        return block.stack == stack and block.language in ("python", "console") and not block.title

    pages = [page for page in PAGES if any(map(runs, blocks(page)))]
    return pytest.mark.parametrize("page", pages, ids=name_of)


def run(page, stack, folder, monkeypatch):
    """Run the page's blocks for one stack, and return how many there were."""
    namespace = start_in(folder, monkeypatch)
    found, count = list(blocks(page)), 0
    for block, following in zip(found, [*found[1:], None], strict=True):
        if block.title:
            Path(block.title).write_text(block.text, encoding="utf-8")
        elif block.stack in ("core", stack) and block.language == "python":
            shown = (
                following.text if following and following.language == "text" and not following.title else ""
            )
            assert_shows(execute(block.text, namespace, shown), shown)
            count += 1
        elif block.stack == stack and block.language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.text, re.M):
                assert_shows(_command(command, shown), shown)
            count += 1
    return count


def start_in(folder, monkeypatch):
    """Make the folder look like a clone, go there, and return a new module's namespace."""
    for name in ("fixtures", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    monkeypatch.chdir(folder)
    module = types.ModuleType("docs_example")
    module.__file__ = str(folder / "example.py")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return vars(module)


def execute(code, namespace, shown):
    """What the code prints. Warnings and an error are part of that if `shown` names their class."""
    # A guard reads the source of a hand-written class, so the code must be in a file, as a reader's is.
    file, output = Path(namespace["__file__"]), io.StringIO()
    earlier = file.read_text(encoding="utf-8") if file.exists() else ""
    file.write_text(earlier + code, encoding="utf-8")
    linecache.checkcache(str(file))
    code = "\n" * earlier.count("\n") + code
    with contextlib.redirect_stdout(output), warnings.catch_warnings():
        if "SpecWarning" in shown:
            warnings.simplefilter("always")
            warnings.showwarning = lambda message, category, *_: print(f"{category.__name__}: {message}")
        try:
            exec(compile(code, str(file), "exec", dont_inherit=True), namespace)
        except Exception as error:
            if type(error).__name__ not in shown:
                raise
            print(f"{type(error).__name__}: {error}")
    return output.getvalue()


def _command(line, shown):
    program, *arguments = shlex.split(line, comments=True)
    command = [sys.executable, *_PROGRAMS[program], *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=230)
    if status := re.search(r"# exits with (\d+)$", line):
        assert done.returncode == int(status[1]), done.stdout
    else:
        assert shown.strip() or done.returncode == 0, done.stdout
    return done.stdout


def assert_shows(output, shown):
    output, start = " ".join(output.split()), 0
    for line in shown.splitlines():
        for piece in line.split("..."):
            wanted = " ".join(piece.split())
            start = output.find(wanted, start)
            assert start >= 0, f"the docs show {line!r}, but the output was:\n{output}"
            start += len(wanted)
