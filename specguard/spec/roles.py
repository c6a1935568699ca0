"""The roles that fields usually have, by their names and their order. The whole project uses this one table."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from specguard.report import Path
from specguard.spec.editing import at
from specguard.spec.field import ANY, Field, children
from specguard.spec.model import may_play

Roles = dict[str, Path]
_OBSERVATIONS = "observation obs state s o ob obses obss old_state prev_state prev_obs last_obs last_state"
#: From the name of an observation to that of its successor.
_SUCCESSORS = (
    "next.{} next_{} {}_next next{} new_{} {}_new {}_prime {}prime {}_ {}2 {}_2 {}1 {}_1 {}_tp1 n_{} n{} {}p"
)
#: For each role its names, the likeliest first. A dot stands for a group. Each name also stands for its plural.
NAMES = {
    role: tuple(names.split())
    for role, names in {
        "observation": _OBSERVATIONS,
        "next_observation": "next_obs obs_next next_observation next_state new_obs new_state next.observation",
        "action": "action act a u ac",
        "reward": "next.reward reward rew r rwd",
        "terminated": "next.terminated terminated terminal termination is_terminal is_terminated term dw",
        "truncated": "next.truncated truncated timeout time_out truncation is_truncated trunc",
        "done": "next.done done is_done is_last d",
        "discount": "discount",
        "step_type": "step_type",
        "next_step_type": "next_step_type",
        "episode_id": "episode_id eps_id collector.traj_id episode_index traj_id trajectory_id",
        "first": "is_first first episode_start is_init",
        "timestamp": "timestamp",
        "step_index": "step_index frame_index step_count",
    }.items()
}
#: What a name may end in without changing its meaning: the time step, a plural, or the container.
_ENDINGS = re.compile(r"(_t|_tm1|_0|(?<=[a-z])0|_batch|_buf|_buffer|_memory|_list|_n)$")
_USUAL_ORDER = ("observation", "action", "reward", "next_observation")


def by_name(root: Field) -> Roles:
    """The roles of the fields that have a usual name."""
    fields, roles = dict(_named_fields(root)), Roles()
    if pair := _observation_pair(fields):
        roles["observation"], roles["next_observation"] = pair
    stems = _by_stem(fields)
    for role, names in NAMES.items():
        spellings = (spelling for name in names for spelling in (name, f"{name}s"))
        for path, field in filter(None, map(stems.get, spellings)):
            if role not in roles and path not in roles.values() and may_play(role, field):
                roles[role] = path
    if "observation.state" in children(root):  # LeRobot's name for it, in a file that has no groups
        roles.setdefault("observation", ("observation.state",))
    return {role: roles[role] for role in NAMES if role in roles}


def completed(root: Field, written: Mapping[str, Path]) -> Roles:
    """The `written` roles, then those that the names give, then those that the order gives."""
    roles = {role: path for role, path in written.items() if may_play(role, at(root, path))}
    guessed = by_name(root)
    if roles.get("observation", guessed.get("observation")) != guessed.get("observation"):
        guessed.pop("next_observation", None)
    roles |= {
        role: path for role, path in guessed.items() if role not in roles and path not in roles.values()
    }
    roles |= _by_order(root, roles)
    return roles or _of_inner_step(root)


def _of_inner_step(root: Field) -> Roles:
    """The roles of a whole step that comes beside something else, as in `add(error, transition)`."""
    groups = [(key, field) for key, field in _named(root).items() if children(field)]
    if len(groups) != 1 or "next_observation" not in (inner := completed(groups[0][1], {})):
        return {}
    return {role: (groups[0][0], *path) for role, path in inner.items()}


def _by_order(root: Field, known: Roles) -> Roles:
    """More roles, for a step that begins (s, a, r, s'). The `known` ones must agree with that order."""
    fields = _named(root)
    usual: Roles = {role: (key,) for role, key in zip(_USUAL_ORDER, fields, strict=False)}
    if not 4 <= len(fields) <= 7 or any(known.get(role, path) != path for role, path in usual.items()):
        return {}
    more = {role: path for role, path in usual.items() if role not in known}
    observation, _, reward, successor = list(fields.values())[:4]
    if (
        not is_alike(observation, successor)
        or reward.kind != "array"
        or set(more.values()) & set(known.values())
    ):
        return {}
    # Where the others have telling names, a fourth field such as `value` or `goal` is not meant as a successor.
    is_named = "observation" in known and not re.search(
        r"^\d+$|next|new|succ|after", str(usual["next_observation"][0])
    )
    return {role: path for role, path in more.items() if not (is_named and role == "next_observation")}


def is_alike(a: Field, b: Field) -> bool:
    """Whether two fields have the same keys and shapes."""
    inside, other = children(a), children(b)
    same_keys = a.shape == b.shape and inside.keys() == other.keys()
    return same_keys and all(is_alike(inside[key], other[key]) for key in inside)


_Fields = dict[str, tuple[Path, Field]]


def _named_fields(root: Field) -> Iterator[tuple[str, tuple[Path, Field]]]:
    """The fields at the top and one level down, by their dotted names in lower case."""
    for key, field in _named(root).items():
        yield _lower(key), ((key,), field)
        for inner, child in _named(field).items():
            yield f"{_lower(key)}.{_lower(inner)}", ((key, inner), child)


def _named(field: Field) -> dict[Any, Field]:
    """A role has one path, so it cannot lie under an `each`."""
    return {key: child for key, child in children(field).items() if key is not ANY}


def _lower(key: str | int) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(key)).lower()


def _by_stem(fields: _Fields) -> _Fields:
    return {_ENDINGS.sub("", name): found for name, found in reversed(fields.items())} | fields


@functools.cache
def _usual_pairs() -> tuple[tuple[str, str], ...]:
    usual = [spelling for name in NAMES["observation"] for spelling in (name, f"{name}s")]
    pairs = [(name, form.format(name)) for name in usual for form in _SUCCESSORS.split()]
    # The earlier of the two may be the one with a prefix or a suffix, as in `prev_obs` and `obs`.
    for name in usual:
        pairs += [(f"{before}_{name}", name) for before in ("prev", "previous", "old", "last")]
        pairs += [(f"{name}_tm1", f"{name}_t"), (f"{name}1", f"{name}2")]
    return tuple(pairs)


def _observation_pair(fields: _Fields) -> tuple[Path, Path] | None:
    """An observation and its successor: `obs` and `next_obs`, `s` and `s2`, or any `pixels` and `next.pixels`."""
    pairs = list(_usual_pairs())
    taken = {
        f"{name}{end}"
        for role in NAMES
        if "observation" not in role
        for name in NAMES[role]
        for end in ("", "s")
    }
    others = [name for name in fields if name not in taken and "observation" in name]
    others += [name for name in fields if "pixels" in name or "image" in name]
    pairs += [(name, form.format(name)) for name in others for form in ("next.{}", "next_{}")]
    for known in (fields, _by_stem(fields)):
        for first, second in pairs:
            if first in known and second in known and known[first][0] != known[second][0]:
                return known[first][0], known[second][0]
    return None
