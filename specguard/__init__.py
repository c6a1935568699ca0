"""Check what goes into and comes out of replay buffers against one trajectory spec."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from specguard.adapting import adapt
    from specguard.auditing.api import audit
    from specguard.comparison import diff
    from specguard.contracts import checked
    from specguard.conversion import as_spec, export
    from specguard.guarding import Stats
    from specguard.guarding.api import guard, stats
    from specguard.inference import infer
    from specguard.report import Report, SpecError, SpecWarning, ValidationError, Violation
    from specguard.spec import Field, Spec, dumps, load, loads
    from specguard.validation import Validator, check, validate
    from specguard.watching import watch

__version__ = "0.1.0"

__all__ = [
    "Field",
    "Report",
    "Spec",
    "SpecError",
    "SpecWarning",
    "Stats",
    "ValidationError",
    "Validator",
    "Violation",
    "adapt",
    "as_spec",
    "audit",
    "check",
    "checked",
    "diff",
    "dumps",
    "export",
    "guard",
    "infer",
    "load",
    "loads",
    "stats",
    "validate",
    "watch",
]

# Names load on first use: pytest imports this package in every run, and must not pay for NumPy.
_HOMES = {
    "adapting": ("adapt",),
    "auditing.api": ("audit",),
    "comparison": ("diff",),
    "contracts": ("checked",),
    "conversion": ("as_spec", "export"),
    "guarding.api": ("Stats", "guard", "stats"),
    "inference": ("infer",),
    "report": ("Report", "SpecError", "SpecWarning", "ValidationError", "Violation"),
    "spec": ("Field", "Spec", "dumps", "load", "loads"),
    "validation": ("Validator", "check", "validate"),
    "watching": ("watch",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("extend", "strategies", "testing"):
            return importlib.import_module(f"specguard.{name}")
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"specguard.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'specguard' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
