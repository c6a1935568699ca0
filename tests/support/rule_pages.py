"""Holds a page in docs/rules/ to its word: the rule reports the faulty code, and has nothing to say of the fix.

Such a page has a Python block with the mistake, a text block with the message, and a diff block with the fix.
The code leaves a guarded `buffer` or a `report` behind. docs.py checks the message.
"""

import warnings

import pytest

import specguard
from tests.support import docs

PAGES = [page for page in docs.PAGES if page.parent.name == "rules" and page.stem != "index"]


def pages_for(stack):
    pages = [page for page in PAGES if next(docs.blocks(page)).stack == stack]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def check(page, folder, monkeypatch):
    code, message, fix = docs.blocks(page)
    assert (code.language, message.language, fix.language) == ("python", "text", "diff")
    rule = page.stem

    namespace = docs.start_in(folder / "faulty", monkeypatch)
    assert _rules_that_report(code.text, namespace) == {rule}

    namespace = docs.start_in(folder / "fixed", monkeypatch)
    assert _rules_that_report(apply_diff(fix.text, code.text), namespace) == set()
    verdict = namespace["report"] if "report" in namespace else specguard.stats(namespace["buffer"])
    assert rule in verdict.coverage.rules, "the fix is quiet only because the rule no longer runs"


def apply_diff(diff, code):
    lines = diff.splitlines(keepends=True)
    assert all(line[0] in " +-" for line in lines), diff
    old, new = ("".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
    assert code.count(f"\n{old}") == 1, f"the diff must fit the code in one place:\n{diff}"
    return code.replace(f"\n{old}", f"\n{new}")


def _rules_that_report(code, namespace):
    """The rules behind every fault and warning. One that no rule has found counts as None."""
    reports = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            docs.execute(code, namespace, shown="")
        except specguard.ValidationError as error:
            reports.append(error.report)
    reports += [namespace["report"]] if "report" in namespace else []
    rules = {finding.rule for report in reports for finding in (*report.violations, *report.warnings)}
    return rules | {_rule_to_ignore(str(warning.message)) for warning in caught}


def _rule_to_ignore(message):
    _, found, text = message.partition('To silence this, pass ignore=["')
    return text.partition('"')[0].partition(":")[0] if found else None
