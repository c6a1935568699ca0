"""One generated function for all that a guard does at an ordinary insert, and one for an ordinary sample.

They do just what `Guard.insert_ordinary` and `Guard.sample_steps` do. Between two passes of a network the processor's
caches are cold, so that the cost of a check is mostly that of the functions and objects which it touches.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from threading import get_ident
from typing import TYPE_CHECKING, Any

from specguard.checking import fast
from specguard.checking.plan import Plan
from specguard.checking.quick import QuickTest
from specguard.guarding.counters import Counters
from specguard.guarding.shortcuts import Argument, FromArguments, Fused, Shortcut

if TYPE_CHECKING:
    from specguard.guarding.guard import Guard


def fuse_insert(shortcut: Shortcut, call: Any, record: Any, listeners: Sequence[Any]) -> Fused | None:
    """For inserts like this one, which a quick test has accepted. None if they cannot be fused."""
    read, guard, checker = shortcut.read, shortcut.guard, shortcut.expectation.inserts
    if not isinstance(read, FromArguments) or guard.sample_rules.origin is not None:
        return None
    code = shortcut.plan.start_quick_test(record)
    local = code.constant(checker.thread)
    code.lines.append(f"history, streams = {local}.stored, {code.constant(shortcut.streams)}")
    code.require(
        f"{local}.offered is history",
        f"history[3] == {code.constant(checker)}.era",
        f"{code.constant(guard)}.expectation is {code.constant(shortcut.expectation)}",
    )
    passed = _unpack(code, read)
    parts, whole = _write_parts(code, read, call, record, passed)
    start = len(code.lines)
    try:
        code.read_record(parts)
        history = shortcut.plan.write_rules(code)
    except fast.Unsupported:
        return None
    if read.unless:
        code.require(f"not {code.constant(read.unless)}(record)")
    if any(re.search(r"\brecord\b", line) for line in (*code.lines[start:], history)):
        code.lines.insert(start, f"record = {whole}")
    code.require(guard.sample_rules.write_needs_nothing(code, whole))
    code.lines.append(f"history = {history}")
    arguments = (x if isinstance(place, int) else "" for place, x in passed.items())
    after = [
        *_write_telling(code, guard, listeners, "insert", whole),
        f"{local}.offered = history",
        f"result = method({', '.join(['buffer', *filter(None, arguments), *['**named'] * bool(read.keywords)])})",
        f"{code.constant(checker.commit)}(history)"
        if checker.watches_arrays
        else f"{local}.stored = {local}.offered = {code.constant(checker)}.latest = history",
        *_write_count(code, guard.counters, "insert", "thread"),
        "return (result,)",
    ]
    return code.compile("method, buffer, args, named, thread", None, after).accepts


def fuse_sample(
    guard: Guard, plan: Plan, record: Any, listeners: Sequence[Any]
) -> Callable[[Any], bool] | None:
    """For samples like this one, which the engine has accepted. The function says whether it has dealt with one."""
    if guard.sample_rules.origin is not None:
        return None
    code = plan.start_quick_test(record)
    code.require(f"{code.constant(guard)}.expectation is {code.constant(guard.expectation)}")
    try:
        code.read_record()
    except fast.Unsupported:
        return None
    code.require(guard.sample_rules.write_needs_nothing(code, "record"))
    count = _write_count(code, guard.counters, "sample", f"{code.constant(get_ident)}()")
    after = [*_write_telling(code, guard, listeners, "sample", "record"), *count, "return True"]
    return code.compile("record", None, after).accepts


def _write_telling(
    code: QuickTest, guard: Guard, listeners: Sequence[Any], direction: str, record: str
) -> list[str]:
    name = code.constant(listeners)
    return [
        f"if {name}:",
        f"    for listener in {name}: listener({code.constant(guard)}, '{direction}', {record})",
    ]


def _write_count(code: QuickTest, counters: Counters, direction: str, thread: str) -> list[str]:
    own = code.constant(counters)
    return [
        f"counts = {own}.by_thread.get({thread})",
        f"if counts and '{direction}' in counts and {own}.listener is None: counts['{direction}'] += 1",
        f"else: {own}.count('{direction}')",
    ]


def _unpack(code: QuickTest, read: FromArguments) -> dict[int | str, str]:
    """The variable of each argument, by its position or keyword."""
    passed: dict[int | str, str] = {at: f"a{at}" for at in range(read.positional)}
    code.lines.append(f"{fast.tuple_of(passed.values())} = args")
    code.require(f"len(named) == {len(read.keywords)}" if read.keywords else "not named")
    return passed | {key: code.let(f"named[{code.constant(key)}]") for key in sorted(read.keywords)}


def _write_parts(
    code: QuickTest, read: FromArguments, call: Any, record: Any, passed: dict[int | str, str]
) -> tuple[dict[str, str] | None, str]:
    """The variable of each key of the record, unless that is one argument; and the source of the whole record."""
    if isinstance(read.parts, Argument):
        return None, passed[read.parts.place]
    parts = {}
    for key, argument in read.parts.items():
        name = passed[argument.place]
        # The tests hold a later value to this one's type, dtype and shape, so it would not be converted either.
        is_converted = argument.convert is not None and record[key] is not argument.given_in(call)
        parts[key] = code.let(f"{code.constant(argument.convert)}({name})") if is_converted else name
    parts |= {key: code.constant(value) for key, value in read.defaults.items()}
    return parts, f"{{{', '.join(f'{code.constant(key)}: {name}' for key, name in parts.items())}}}"
