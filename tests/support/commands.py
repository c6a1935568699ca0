"""Running the `specguard` command in this process, and damaging the files that it reads."""

import contextlib
import io
import json
import pathlib
import random
from typing import NamedTuple

import specguard
from specguard.cli import main

FIXTURES = pathlib.Path(__file__).parents[2] / "fixtures"


class Result(NamedTuple):
    status: int
    out: str
    err: str


def command(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments], prog_name="specguard")
        except SystemExit as stop:
            return Result(stop.code, out.getvalue(), err.getvalue())


class Checked:
    """`specguard check --format json` on one source. `faults` maps (code, dotted path) to each violation."""

    def __init__(self, folder, spec, source, *options):
        if not isinstance(spec, pathlib.Path):
            text = specguard.dumps(spec) if isinstance(spec, specguard.Spec) else spec
            spec = folder / "checked.yaml"
            spec.write_text(text, encoding="utf-8")
        self.status, out, self.err = command("check", spec, source, "--format", "json", *options)
        document = json.loads(out)
        self.faults = {(v["code"], ".".join(map(str, v["path"]))): v for v in document["violations"]}
        assert document["sources"], self.err
        self.warnings = document["warnings"]
        self.rows = document["sources"][0]["rows"]
        self.skipped = {skip["what"]: skip["reason"] for skip in document["sources"][0]["skipped"]}

    @property
    def outcome(self):
        """The rows checked if nothing at all was found, and otherwise what was."""
        return (
            self.rows if (self.status, self.warnings) == (0, []) else (self.faults, self.warnings, self.err)
        )

    def refused(self, cause):
        assert (self.status, self.err.count("\n")) == (2, 1), (self.faults, self.err)
        return cause in self.err or print(self.err)


def inferred(folder, source, *options):
    """The spec that `specguard infer` gives, after making sure that the source passes it."""
    status, out, err = command("infer", source, *options)
    assert status == 0, err
    shared = [option for option in options if option not in ("--bounds", "--roles")]
    result = Checked(folder, out, source, *shared)
    assert result.status == 0, result.outcome
    return specguard.loads(out)


def contents(path):
    return {
        file: file.read_bytes() for file in ([path] if path.is_file() else path.rglob("*")) if file.is_file()
    }


def statuses_when_damaged(folder, spec, source, rounds=60):
    """Check copies with bytes changed, cut or added. Each must end with a verdict or a one-line error."""
    chance, originals, statuses = random.Random(0), contents(source), set()
    spec_file = folder / "fuzzed.yaml"
    spec_file.write_text(specguard.dumps(spec) if isinstance(spec, specguard.Spec) else spec)
    files = sorted(file for file, content in originals.items() if content)
    for _ in range(rounds):
        file = chance.choice(files)
        data = bytearray(originals[file])
        # Headers lie at either end.
        near = chance.randrange(min(len(data), 256))
        at = chance.choice([near, len(data) - 1 - near, chance.randrange(len(data))])
        match chance.randrange(5):
            case 0:
                del data[at:]
            case 1:
                data[at : at + 4] = chance.choice([b"\xff\xff\xff\x7f", b"\0\0\0\0", b"9999"])
            case 2:
                data[at:at] = chance.randbytes(3)
            case _:
                data[at] ^= 1 << chance.randrange(8)
        file.write_bytes(data)
        result = Checked(folder, spec_file, source)
        assert result.err.count("\n") == (result.status == 2), result.err
        statuses.add(result.status)
        file.write_bytes(originals[file])
    return statuses
