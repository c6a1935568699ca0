"""The parent process of `specguard run`. It outlives the script, and writes the summary."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from specguard import registry
from specguard.checking import Levels
from specguard.guarding.library import libraries
from specguard.report.text import escape
from specguard.running import learned_specs, log_file, signals, summary
from specguard.running.options import Named, Switches
from specguard.spec import Spec, dumps
from specguard.spec.model import label

_PACKAGE = Path(__file__).parents[1]
#: It binds no name, since its namespace becomes the script's, and no user's file can shadow its imports.
_BOOT = (
    "exec('import sys; path, loaded = sys.path[:], set(sys.modules); "
    "sys.path[:] = [*filter(None, path), sys.argv[1]]; "
    "from specguard.running.script import main; main(path, loaded)', {})"
)
_FRAMES_SHOWN = 6
_NONE_SEEN = "  For a hand-written buffer, name its class and methods: --class module.Memory:push,sample"


def run(
    script: str,
    arguments: Sequence[str],
    module: bool,
    spec: Spec | None,
    warn: bool,
    classes: list[Named],
    levels: Levels,
    switches: Switches,
    write_spec: str | None,
) -> NoReturn:
    with tempfile.TemporaryDirectory(prefix="specguard-", ignore_cleanup_errors=True) as folder:
        plan = {
            "folder": folder,
            "root": str(_PACKAGE.parent),
            "module": module,
            "libraries": sorted(libraries()),
            "entry_points": registry.load(),
            "outside": sorted(registry.interceptors()),
            "spec": None if spec is None else _copied(spec, Path(folder)),
            "on_violation": "warn" if warn else "raise",
            "levels": levels._asdict(),
            "classes": classes,
            "switches": switches,
            "write_spec": write_spec is not None,
        }
        command = [sys.executable, *_flags(), "-c", _BOOT, str(_PACKAGE.parent), json.dumps(plan)]
        started: list[subprocess.Popen[bytes]] = []
        with signals.relayed(started):
            started.append(subprocess.Popen([*command, script, *arguments], close_fds=False))
            status = started[0].wait()
            lines = list(_report(Path(folder), started[0].pid, status))
            if write_spec is not None:
                lines.append(f"specguard: {learned_specs.write(Path(folder), write_spec)}")
            # With no standard error to write to, the exit status must still be passed on.
            with contextlib.suppress(OSError, AttributeError):
                sys.stderr.write("\n".join(["", *lines, ""]))
                sys.stderr.flush()
    if status < 0:
        signals.die_of(-status)
    raise SystemExit(status)


def _copied(spec: Spec, folder: Path) -> str:
    """Each process reads the spec at its first buffer. By then the user's file may be edited, or a spent pipe."""
    file = folder / "spec" / os.path.basename(label(spec))
    file.parent.mkdir()
    file.write_text(dumps(spec), encoding="utf-8")
    return str(file)


def _flags() -> list[str]:
    """The interpreter's own options, as multiprocessing passes them on."""
    flags: list[str] = vars(subprocess)["_args_from_interpreter_flags"]()
    return [*flags, "-u"] if getattr(sys.__stdout__, "write_through", False) else flags


def _report(folder: Path, pid: int, status: int) -> Iterator[str]:
    files = {file.stem: list(log_file.read_rows(str(file))) for file in sorted(folder.glob("*.log"))}
    missed = list(summary.near_misses(log_file.merged([row for rows in files.values() for row in rows])))
    own = summary.buffers(files.pop(str(pid), []))
    others = log_file.merged([row for rows in files.values() for row in summary.buffers(rows)])
    # Windows has no signals: there a crash is an exit status in the range of NTSTATUS errors.
    crashed = (status < 0 and -status != signal.SIGINT) or status >= 0xC0000000
    # Each buffer has last calls of its own, so after a crash none is merged with another.
    own = [kept for row in own for kept in log_file.merged([row])] if crashed else log_file.merged(own)
    if crashed:
        yield f"specguard: the process was killed by {_cause(status)}"
        yield from _stack(folder / "stack")
    yield f"specguard: {summary.heading(own or others)}"
    yield from summary.table(own, last_calls=crashed)
    yield from summary.table(others, where="in a child process")
    yield from missed
    if not (own or others or missed):
        yield _NONE_SEEN
    if crashed and (own or others):
        yield summary.verdict([*own, *others])


def _cause(status: int) -> str:
    if status > 0:
        return f"exception {status:#x}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    meaning = "often the kernel, when memory runs out" if name == "SIGKILL" else signal.strsignal(-status)
    return f"{name} ({meaning})"


def _stack(file: Path) -> Iterator[str]:
    """What `faulthandler` wrote as the process died."""
    lines = file.read_text("utf-8", "replace").splitlines() if file.exists() else []
    ours = (f'  File "{_PACKAGE}{os.sep}', '  File "<string>"')
    frames = [line for line in lines if line.startswith("  File ") and not line.startswith(ours)]
    if frames:
        yield "  Its Python stack, most recent call first:"
        yield from (f"  {escape(frame)}" for frame in frames[:_FRAMES_SHOWN])
