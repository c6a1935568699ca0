"""Runs Makefile targets side by side. `make test` calls it.

    python3 tools/together.py HOW_MANY_AT_ONCE TARGET [TARGET ...]

Targets start in the order given, and all of them run even if one fails. Each one's output is printed in one piece
when it ends, and a summary of them all comes last. `make -j` does neither on the make that macOS has.
"""

from __future__ import annotations

import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple

#: What the summary repeats: pytest's closing line, the tests that failed, and what this machine cannot run.
_WORTH_REPEATING = re.compile(r"^(?:\d+ \w+.* in \d+\.\d+s.*|(?:FAILED|ERROR|LEFT OUT:) .*)$", re.M)


class Result(NamedTuple):
    target: str
    status: int
    output: str
    seconds: float


def make(target: str) -> Result:
    start = time.monotonic()
    # A file, because a pipe stays open for as long as any process that a test left behind.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        command = ["make", "--no-print-directory", target]
        status = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        log.seek(0)
        return Result(target, status, log.read(), time.monotonic() - start)


def heading(result: Result) -> str:
    return f"== make {result.target}: {'FAILED' if result.status else 'ok'} after {result.seconds:.0f} s"


def main(at_once: str, *targets: str) -> int:
    print(f"Running {', '.join(targets)}. Each prints its output when it ends.", flush=True)
    pool = ThreadPoolExecutor(int(at_once))
    try:
        runs = [pool.submit(make, target) for target in targets]
        for run in as_completed(runs):
            print(f"\n{heading(run.result())}\n{run.result().output}", end="", flush=True)
    except KeyboardInterrupt:  # the running targets got it too
        return 130
    finally:
        pool.shutdown(cancel_futures=True)
    results = [run.result() for run in runs]
    print("\nSummary")
    for result in results:
        print(heading(result), *_WORTH_REPEATING.findall(result.output), sep="\n")
    return int(any(result.status for result in results))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
