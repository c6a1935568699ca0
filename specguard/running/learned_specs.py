"""`--write-spec`: each process saves its guards' specs as they grow, and the supervisor picks one at the end."""

from __future__ import annotations

import collections
import contextlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from specguard.report.text import escape, plural

if TYPE_CHECKING:
    from specguard.guarding import Guard
    from specguard.spec import Field, Spec

_MOST_GUARDS = 256


class LearnedSpecs:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        #: For each guard: its number, its count of inserts, and whether it is an env's.
        self._guards: dict[Guard, list[int]] = {}

    def count_insert(self, guard: Guard) -> None:
        """Count an insert. Saving at each power of two costs little, and leaves a spec behind a crash."""
        if guard not in self._guards and len(self._guards) < _MOST_GUARDS:
            self._guards[guard] = [len(self._guards), 0, _is_of_env(guard)]
        if (state := self._guards.get(guard)) is not None:
            state[1] += 1
            if state[1].bit_count() == 1:
                self._save(guard)

    def save_all(self) -> None:
        for guard in list(self._guards):
            self._save(guard)

    def _save(self, guard: Guard) -> None:
        from specguard.spec import dumps

        number, inserts, is_env = self._guards[guard]
        file = Path(self._folder, f"{os.getpid()}-{number}.spec")
        with contextlib.suppress(Exception):  # bookkeeping must never fail a call
            if guard.spec is not None:
                saved = [guard.policy.subject, dumps(_as_written(guard, guard.spec)), inserts, is_env]
                file.with_suffix(".part").write_text(json.dumps(saved), encoding="utf-8")
                file.with_suffix(".part").replace(file)


def _is_of_env(guard: Guard) -> bool:
    from specguard.guarding.attachment import guarded_objects
    from specguard.libraries._envs import EnvInterceptor

    return any(each.guard is guard and isinstance(each, EnvInterceptor) for _, each in guarded_objects())


def _as_written(guard: Guard, spec: Spec) -> Spec:
    """The guard's spec with its roles. It allows the keys that a learned spec leaves out."""
    from specguard.expecting.learning import UNSEEN
    from specguard.spec import Spec
    from specguard.spec.editing import at, changed, map_fields

    left_out = set((guard.expectation and guard.expectation.learned) or ())

    def allow(path: tuple[Any, ...], field: Field) -> Field | None:
        if guard.is_learned and field == UNSEEN:
            left_out.add(path)
            return None
        is_open = field.kind == "group" and any(place[:-1] == path for place in left_out)
        return changed(field, extra="allow") if is_open else field

    root = map_fields(spec.root, allow)
    roles = {role: path for role, path in guard.roles.items() if at(root, path) is not None}
    return Spec(root, name=spec.name or guard.policy.subject, dims=spec.dims, roles=roles, rules=spec.rules)


def write(folder: Path, target: str) -> str:
    """Write the spec that the most inserts had, a buffer's before any env's. Returns a line for the summary."""
    totals: collections.Counter[tuple[bool, str, str]] = collections.Counter()
    for file in sorted(folder.glob("*.spec")):
        name, text, inserts, is_env = json.loads(file.read_text(encoding="utf-8"))
        totals[is_env, name, text] += inserts
    if not totals:
        return f"did not write {escape(target)}: no insert showed a spec"
    _, name, text = min(totals, key=lambda key: (key[0], -totals[key]))
    try:
        Path(target).write_text(text, encoding="utf-8")
    except OSError as error:
        return f"cannot write {escape(target)}: {error.strerror}. The spec of {name} is\n{text.rstrip()}"
    others = f", and left out {plural(len(totals) - 1, 'other spec')}" if len(totals) > 1 else ""
    return f"wrote the spec of {name} to {escape(target)}{others}"
