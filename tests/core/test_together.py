"""How `make test` reports the targets that it runs side by side."""

import pytest

from tools import together

MAKEFILE = """
good:
\t@echo "...."; echo "4 passed, 1 warning in 61.20s (0:01:01)"
bad:
\t@echo "a traceback" >&2; echo "FAILED tests/test_a.py::test_b"; echo "1 failed, 2 passed in 0.50s"; exit 1
"""


@pytest.fixture(autouse=True)
def _beside_a_makefile(tmp_path, monkeypatch):
    (tmp_path / "Makefile").write_text(MAKEFILE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MAKEFLAGS", raising=False)


@pytest.mark.parametrize(("targets", "status"), [("good good", 0), ("good bad", 1), ("absent good", 1)])
def test_any_failure_fails_the_whole(targets, status):
    assert together.main("2", *targets.split()) == status


def test_targets_run_after_a_failure_and_the_output_ends_with_each_summary_line(capsys):
    together.main("1", "bad", "good")
    output, _, summary = capsys.readouterr().out.partition("\nSummary\n")
    assert "a traceback\n" in output
    assert [line.partition(" after ")[0] for line in summary.splitlines()] == [
        "== make bad: FAILED",
        "FAILED tests/test_a.py::test_b",
        "1 failed, 2 passed in 0.50s",
        "== make good: ok",
        "4 passed, 1 warning in 61.20s (0:01:01)",
    ]
