"""The tour that `make demo` gives. Each part shows its commands, and then runs them.

Run it with: python examples/demo.py PART ...
The parts are run, audit, spec (needs torch), reverb (needs TensorFlow, TF-Agents and Reverb) and next.
"""

import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = {"python": [sys.executable], "specguard": [sys.executable, "-m", "specguard"]}


class Command(NamedTuple):
    line: str
    status: int = 0
    #: Frameworks log their start-up to standard error. It is then shown only if the command fails.
    noisy: bool = False


PARTS = {
    "run": (
        "An agent does not learn, and nothing says why",
        [
            Command("python examples/train.py"),
            Command("specguard run examples/train.py"),
            Command("python examples/train.py --fixed"),
        ],
    ),
    "audit": (
        "Two of a dataset's eight episodes are spoilt",
        [Command("specguard audit examples/demos", status=1)],
    ),
    "spec": (
        "A guard with a spec: float64 creeps into a torch replay memory",
        [Command("python examples/dtype_drift_torch.py", noisy=True)],
    ),
    "reverb": (
        "A guard on a library's buffer: a batched env writes into a real Reverb table",
        [Command("python examples/batched_env_reverb.py", noisy=True)],
    ),
}
NEXT = """\
Install specguard beside your own code, with `pip install .` in this folder. Then:

  specguard run YOUR_SCRIPT.py    guard the buffers that your script builds
  specguard audit YOUR_DATASET    check a dataset, and list its bad episodes
  pytest --specguard              guard the buffers that your tests build

The manual starts at docs/index.md, and `make docs` builds it as a site."""


def heading(title):
    print(f"\n{'#' * 80}\n# {title}\n{'#' * 80}", flush=True)


def show(command):
    print(f"\n$ {command.line}", flush=True)
    program, *arguments = shlex.split(command.line)
    errors = subprocess.PIPE if command.noisy else subprocess.STDOUT
    done = subprocess.run([*PROGRAMS[program], *arguments], cwd=ROOT, stderr=errors, text=True)
    if done.returncode != command.status:
        sys.exit(f"{done.stderr or ''}`{command.line}` ended with status {done.returncode}.")


def main(names):
    if not names or not set(names) <= {*PARTS, "next"}:
        sys.exit(__doc__)
    for name in names:
        if name == "next":
            heading("What to try next")
            print(f"\n{NEXT}")
        else:
            title, commands = PARTS[name]
            heading(title)
            for command in commands:
                show(command)


if __name__ == "__main__":
    main(sys.argv[1:])
