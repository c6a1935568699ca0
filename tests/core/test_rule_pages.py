import re

from specguard.auditing import rules as source_rules
from specguard.checking import rules as step_rules
from specguard.spec.model import RULES
from tests.support import docs, rule_pages


def test_every_rule_has_a_page_and_a_row_in_the_index():
    names = {*RULES, *(rule.name for rule in (*step_rules.ALL, *source_rules.ALL))}
    index = (docs.ROOT / "docs" / "rules" / "index.md").read_text(encoding="utf-8")
    assert {page.stem for page in rule_pages.PAGES} == names
    assert set(re.findall(r"^\| \[`(\w+)`\]\(\1\.md\)", index, re.M)) == names


@rule_pages.pages_for("core")
def test_the_rule_reports_the_mistake_and_accepts_the_fix(page, tmp_path, monkeypatch):
    rule_pages.check(page, tmp_path, monkeypatch)
