"""The pre-commit hook: `specguard check` on each of several specs."""

from __future__ import annotations

import sys

from specguard.cli.check_command import check


def check_each(files: list[str]) -> int:
    """The worst exit status."""
    worst = 0
    for file in files:
        try:
            check.main(["--", file], prog_name="specguard check")
        except SystemExit as stop:
            worst = max(worst, int(stop.code or 0))
    return worst


if __name__ == "__main__":
    sys.exit(check_each(sys.argv[1:]))
