"""What a scan found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specguard.report import Path, Violation
from specguard.report.results import Coverage
from specguard.sources.base import Place
from specguard.sources.profiles import Profile

#: Rows that a fault lists by name.
FIRST_FEW = 5
#: The rows of a source are divided into this many stretches, to show where its faults lie.
STRETCHES = 240


@dataclass
class Tally:
    """One fault of one field, over all rows."""

    #: As the first row with the fault shows it.
    violation: Violation
    rows: int = 0
    first: list[Place] = field(default_factory=list)
    #: Whether each stretch of the source, in reading order, has the fault.
    stretches: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(STRETCHES, bool))

    def to_dict(self) -> dict[str, Any]:
        return {**self.violation.to_dict(), "rows": self.rows, "first": self.first}


@dataclass
class Audit:
    """The outcome for one source."""

    source: str
    kind: str | None = None
    rows: int = 0
    violations: list[Tally] = field(default_factory=list)
    warnings: list[Tally] = field(default_factory=list)
    notes: list[Tally] = field(default_factory=list)
    #: Those that `ignore` has silenced.
    ignored: list[Tally] = field(default_factory=list)
    coverage: Coverage | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    #: Why the source could not be read, or not to its end.
    error: str | None = None
    profiles: dict[Path, Profile] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return self.error is None and not self.violations
