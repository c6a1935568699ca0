from tests.support import rule_pages


@rule_pages.pages_for("torch")
def test_the_rule_reports_the_mistake_and_accepts_the_fix(page, tmp_path, monkeypatch):
    rule_pages.check(page, tmp_path, monkeypatch)
