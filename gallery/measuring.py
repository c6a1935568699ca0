"""Running both forms of a program, and noting what specguard said."""

from __future__ import annotations

import contextlib
import logging
import logging.handlers
import random
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

import specguard
from gallery.catalog import Program
from gallery.run import Run


class BrokenProgram(Exception):
    """The faulty form has no fault, or the twin has one."""


@dataclass(frozen=True)
class Result:
    program: Program
    #: The env steps taken when the program's own rule spoke, and what it said. None for a miss.
    found_after: int | None
    message: str
    #: The other rules and codes that spoke of the faulty form before that.
    others: tuple[str, ...]
    #: Each warning, log line and error of the twin.
    disturbances: tuple[str, ...]


def measure(program: Program, seed: int = 0) -> Result:
    verify(program, seed, faulty=True)
    return Result(program, *_find_fault(program, seed), _disturb_twin(program, seed))


def verify(program: Program, seed: int, faulty: bool) -> None:
    """Run one form with no guard. Raises `BrokenProgram` unless it is as faulty as it claims."""
    with _fresh_start(seed):
        _confirm(program, faulty, program.body(Run(faulty, seed, None)))


def _confirm(program: Program, faulty: bool, shows: bool) -> None:
    if shows != faulty:
        raise BrokenProgram(
            f"{program.name}: {'the fault does not show' if faulty else 'the twin is faulty'}"
        )


def _find_fault(program: Program, seed: int) -> tuple[int | None, str, tuple[str, ...]]:
    """Under `strict`, a warning is an error that carries its report. Another cause is ignored in a further run."""
    others: list[str] = []
    while True:
        run = Run(True, seed, {"strict": True, "ignore": others})
        try:
            with _fresh_start(seed):
                program.body(run)
        except specguard.ValidationError as error:
            causes = [fault.rule or fault.code for fault in error.report.violations]
            if any(fault.rule == program.rule for fault in error.report.violations):
                return run.steps, str(error), tuple(others)
            if new := [cause for cause in dict.fromkeys(causes) if cause not in others]:
                others = [*others, *new]
                continue
        return None, "", tuple(others)


def _disturb_twin(program: Program, seed: int) -> tuple[str, ...]:
    """The twin runs under a guard's default options."""
    errors = []
    with _fresh_start(seed) as said:
        try:
            shows = program.body(Run(False, seed, {}))
        except Exception as error:
            errors.append(f"{type(error).__name__}: {error}")
    if errors or shows:
        verify(program, seed, faulty=False)  # so it is the guard that is to blame
    return (*said, *(errors or (["The guard changed the data."] if shows else [])))


@contextlib.contextmanager
def _fresh_start(seed: int) -> Iterator[list[str]]:
    """Seed everything. Gives a list that in the end holds what specguard warned of and logged."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    said: list[str] = []
    logger, log = logging.getLogger("specguard"), logging.handlers.BufferingHandler(10_000)
    logger.addHandler(log)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        try:
            yield said
        finally:
            logger.removeHandler(log)
            said += [str(item.message) for item in seen if issubclass(item.category, specguard.SpecWarning)]
            said += [record.getMessage() for record in log.buffer]
