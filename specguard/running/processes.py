"""The session of `specguard run`, in the script's process and in the workers that it starts."""

from __future__ import annotations

import atexit
import functools
import os
import sys
from typing import Any

from specguard import registry
from specguard.running.imports import ImportWatch
from specguard.running.learned_specs import LearnedSpecs
from specguard.running.options import Named, Switches
from specguard.running.run_log import RunLog
from specguard.running.session import Session

#: A new interpreter runs this before it has the script's `sys.path`.
_JOIN = """
import sys
loaded = set(sys.modules)
sys.path.append(plan["root"])
from specguard.running.launching import forget_shadowed
from specguard.running.processes import join
sys.path.pop()
join(plan)
forget_shadowed(folders, loaded)
"""


def join(plan: dict[str, Any]) -> tuple[RunLog, Session]:
    """Guard this process for the rest of its life, and write its log where the supervisor will look."""
    registry.inherit(plan["entry_points"])
    log = RunLog(plan["folder"])
    spec = plan["spec"] and _SpecFile(plan)
    classes = [Named(*named) for named in plan["classes"]]
    session = Session(
        log,
        plan["libraries"],
        spec,
        plan["on_violation"],
        classes,
        switches=Switches(*plan["switches"]),
        outside=plan["outside"],
        **plan["levels"],
    )
    if plan["write_spec"]:
        specs = LearnedSpecs(plan["folder"])
        session.on_insert = specs.count_insert
        atexit.register(specs.save_all)
    session.start()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=log.restart)
    ImportWatch("multiprocessing.spawn".__eq__, lambda _, module: _invite_workers(module, plan)).start()
    return log, session


class _SpecFile:
    """The path of the supervisor's copy of the spec. A worker that outlives that copy writes its own."""

    def __init__(self, plan: dict[str, Any]) -> None:
        if "spec_content" not in plan:  # new interpreters get it with the plan
            with open(plan["spec"], "rb") as file:
                plan["spec_content"] = file.read()
        self._path: str = plan["spec"]
        self._content = plan["spec_content"]

    def __fspath__(self) -> str:
        if not os.path.exists(self._path):
            import tempfile

            self._folder = tempfile.TemporaryDirectory(prefix="specguard-", ignore_cleanup_errors=True)
            self._path = os.path.join(self._folder.name, os.path.basename(self._path))
            with open(self._path, "wb") as file:
                file.write(self._content)
        return self._path


class _Invitation:
    """Unpickling it joins the session."""

    def __init__(self, plan: dict[str, Any]) -> None:
        self._plan = plan

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (_JOIN, {"plan": self._plan, "folders": sys.path[:1]})


def _invite_workers(spawn: Any, plan: dict[str, Any]) -> None:
    """A spawned worker first unpickles this data, and ignores the keys that it does not know."""
    prepare = spawn.get_preparation_data

    @functools.wraps(prepare)
    def with_invitation(name: str) -> dict[str, Any]:
        return {**prepare(name), "specguard": _Invitation(plan)}

    spawn.get_preparation_data = with_invitation
