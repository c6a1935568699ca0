"""Records that a guard put aside with `quarantine=DIR`: one file, or the folder."""

from __future__ import annotations

import pathlib
from collections.abc import Iterator
from typing import Any

from specguard.guarding import quarantine
from specguard.report import Violation
from specguard.report.text import escape, quote
from specguard.sources.base import Chunk, Request, Source, SourceError

#: Faults that saved values cannot show again, and so are reported as the guard recorded them.
_AS_RECORDED = {
    "device": "been on the wrong device",
    "autograd": "been inserted with its autograd graph",
    "aliasing": "shared its memory",
    "trajectory": "broken a trajectory rule",
}


def find(path: pathlib.Path) -> Any:
    files = sorted(path.glob("*.npz")) if path.is_dir() else [path]
    return files if any(file.is_file() and quarantine.is_quarantined(file) for file in files) else None


def read(files: Any, request: Request) -> Source:
    records = [file for file in files if quarantine.is_quarantined(file)]
    skipped = {file.name: "no whole quarantined record" for file in files if file not in records}
    return Source("quarantined records", request.spec, len(records), _chunks(records), skipped=skipped)


def _chunks(files: list[pathlib.Path]) -> Iterator[Chunk]:
    for file in files:
        try:
            saved = quarantine.load(file)
        except ValueError as error:
            raise SourceError(f"{quote(file.name)}: {escape(error)}") from None
        recorded = tuple(_violation(entry) for entry in saved.violations if entry["code"] in _AS_RECORDED)
        yield Chunk(saved.record, within={"file": file.name}, layout=saved.layout, recorded=recorded)


def _violation(entry: dict[str, Any]) -> Violation:
    return Violation(
        entry["code"],
        tuple(key if type(key) is int else str(key) for key in entry["path"]),
        escape(entry["expected"]),
        escape(entry["actual"]),
        "\n".join(map(escape, entry["hint"].split("\n"))),
        None if entry["index"] is None else tuple(map(int, entry["index"])),
        f"{_AS_RECORDED[entry['code']]}, as the guard recorded",
        None if entry.get("rule") is None else escape(entry["rule"]),
    )
