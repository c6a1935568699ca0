"""What a checker has prepared for one layout: the engine, the rules that run, and the quick tests."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from specguard.checking import fast
from specguard.checking.engine import Engine
from specguard.checking.eventful import Eventful
from specguard.checking.history import History
from specguard.checking.layout import Layout
from specguard.checking.quick import Accept, QuickTest
from specguard.checking.rules import Rule
from specguard.spec import Spec

_MOST_ATTEMPTS = 8


class Plan:
    """What is checked in the records of one layout."""

    def __init__(self, spec: Spec, layout: Layout, values: bool, rules: Sequence[Rule]) -> None:
        self.engine = Engine(layout.apply_view(spec), layout, values)
        #: The rules that run, by their position among the checker's.
        self.rules = {at: rule for at, rule in enumerate(rules) if rule.runs_on(layout, values)}
        self.across_steps = any(rule.across_steps for rule in self.rules.values())
        needed = {role for rule in self.rules.values() for role in rule.needs}
        unread = {"action", "first", "timestamp", "step_index"} | (
            set() if "observation" in needed else {"observation", "next_observation", "reward"}
        )
        self.roles = {role: path for role, path in spec.roles.items() if needed and role not in unread}
        #: One generated function for each form of record that the engine's fast path knows.
        self.quick_tests: tuple[Accept, ...] = ()
        #: The same with no history, if the caller has said that each record `is_alone`.
        self.is_alone = False
        self.tests_alone: tuple[Callable[[Any], bool], ...] = ()
        self._start = History(None, {}, tuple(rule.start for rule in rules), 0)
        self._forms, self._attempts, self._rule_count = set[Any](), 0, len(rules)

    def learn(self, record: Any) -> None:
        """Add a quick test for records like this clean one, if the engine has a form that has none yet."""
        engine = self.engine
        if len(self._forms) >= len(engine.forms) or self._attempts >= _MOST_ATTEMPTS:
            return
        self._attempts += 1
        try:
            code = self.start_quick_test(record)
            code.read_record()
            generated = code.compile("record, history, streams", self.write_rules(code))
        except fast.Unsupported:
            return
        if generated.form not in self._forms:
            self._forms.add(generated.form)
            self.quick_tests += (generated.accepts,)
            self.tests_alone += (code.finish_alone(self._start),) if self.is_alone else ()

    def start_quick_test(self, example: Any) -> QuickTest:
        return QuickTest(self.engine.spec._sized, example, self.engine.layout, self.engine.values)

    def write_rules(self, code: QuickTest) -> str:
        """Add the rules' tests to those of the engine. Returns the source of the history that follows."""
        if self.roles:
            code.read_steps(self.roles, self.across_steps)
        states = [f"s{at}" for at in range(self._rule_count)]
        code.lines.append(f"{fast.tuple_of(states)} = history[2]")
        self._write_rules_on_steps(code)
        for at, rule in self.rules.items():
            if not rule.needs:
                states[at] = rule.write_quick_test(code, states[at])
        return code.new_history(states)

    def _write_rules_on_steps(self, code: QuickTest) -> None:
        """The rules' own quick tests pass in mid-episode. Otherwise they judge the streams that are not."""
        rules = {at: rule for at, rule in self.rules.items() if rule.needs}
        if not rules:
            return
        written = [
            code.conditions(functools.partial(rule.write_quick_test, code, f"s{at}"))
            for at, rule in rules.items()
        ]
        ordinary = " and ".join(dict.fromkeys(test for tests, _ in written for test in tests)) or "True"
        code.lines.append(f"if {ordinary}:")
        code.lines += [f"    s{at} = {state}" for at, (_, state) in zip(rules, written, strict=True)]
        if self.across_steps and not code.before:
            code.lines.append("else: return False")
            return
        judge = code.constant(Eventful(rules, code.root, code.layout, code.example_step, self.across_steps))
        states = fast.tuple_of(f"s{at}" for at in rules)
        code.lines += [
            f"elif not (new := {judge}({code.step}, {code.rewards()}, history)): return False",
            f"else: {states} = new",
        ]
