"""`python -m gallery [PATTERN ...]`"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import torch

from gallery.catalog import select
from gallery.measuring import measure
from gallery.summary import details, disturbed, summary


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m gallery", description="Run faulty programs and their twins.")
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="part of a name; may have wildcards")
    parser.add_argument("--list", action="store_true", help="name the programs and run none")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-v", "--verbose", action="store_true", help="show each message")
    options = parser.parse_args(arguments)
    try:
        programs = select(options.patterns)
    except LookupError as error:
        parser.error(str(error))
    if options.list:
        print(*(program.name for program in programs), sep="\n")
        return 0
    results = []
    for program in programs:
        results.append(measure(program, options.seed))
        if options.verbose:
            print(*details(results[-1]), "", sep="\n", flush=True)
    print(*summary(results), sep="\n")
    return 1 if disturbed(results) else 0


if __name__ == "__main__":
    torch.set_num_threads(1)
    os.environ.setdefault("RL_LOGGING_LEVEL", "WARNING")  # TorchRL's
    sys.exit(main())
