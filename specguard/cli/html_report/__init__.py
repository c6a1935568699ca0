"""`--report`: one HTML page with no script and no outside request."""

from specguard.cli.html_report.page import may_replace, render

__all__ = ["may_replace", "render"]
