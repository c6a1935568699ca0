"""Builds the virtual environments under .venvs/ from the pins in requirements/. The Makefile calls it.

    python3 tools/environments.py NAME[,NAME ...] [ARGUMENT ...]

builds environment NAME if it is missing or out of date, then runs its Python with the arguments. Where an
environment cannot exist on this machine, it says what is left out and succeeds. Any other failure fails.
Of several names, the first that can exist is used. Several environments may be built at the same time.
"""

from __future__ import annotations

import contextlib
import fcntl
import glob
import hashlib
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
#: name: (requirements file, the Python versions that its pins have wheels for, best first)
ENVIRONMENTS = {
    "torch": ("torch.txt", ("3.11", "3.12", "3.13")),
    "tf": ("tf.txt", ("3.11", "3.10")),
    "prioritized": ("prioritized.txt", ("3.11", "3.12", "3.13")),
    "oldest": ("oldest.txt", ("3.11", "3.12")),
    "oldest-tianshou": ("oldest-tianshou.txt", ("3.11", "3.12")),
    "oldest-isaac": ("oldest-isaac.txt", ("3.11", "3.12")),
    "datasets": ("datasets.txt", ("3.11", "3.12", "3.13")),
    "docs": ("docs.txt", ("3.11", "3.12", "3.13")),
    "py310": ("core-oldest.txt", ("3.10",)),
    "py313": ("core.txt", ("3.13",)),
}
BUILT_FROM = ("pyproject.toml", "setup.py", "specguard/arrays/_compiled.c")
VENVS = ROOT / ".venvs"
#: It takes about half the time of the pip that comes with Python 3.11.
PIP = "pip==26.3.1"


def find_python(versions: tuple[str, ...]) -> str | None:
    pyenv = os.environ.get("PYENV_ROOT", os.path.expanduser("~/.pyenv"))
    uv = os.path.expanduser("~/.local/share/uv/python")
    for version in versions:
        managed = glob.glob(f"{pyenv}/versions/{version}.*/bin/python")
        managed += glob.glob(f"{uv}/cpython-{version}.*/bin/python3")
        probe = f"import ensurepip, sys; assert sys.version.startswith('{version}.')"
        for candidate in filter(None, [shutil.which(f"python{version}"), sys.executable, *managed]):
            if subprocess.run([candidate, "-c", probe], capture_output=True).returncode == 0:
                return candidate
    return None


def obstacle(name: str, python: str | None) -> str | None:
    """Why an optional environment cannot exist here, if it cannot."""
    wanted = " or ".join(ENVIRONMENTS[name][1])
    if name == "tf" and (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "TensorFlow, TF-Agents and Reverb, because Reverb has wheels for Linux x86_64 only"
    if name == "tf" and python is None:
        return f"TensorFlow, TF-Agents and Reverb, because Reverb needs Python {wanted}, and neither is installed"
    if name.startswith("py") and python is None:
        return f"Python {wanted}, which is not installed"
    return None


def variables(python: Path) -> dict[str, str]:
    """The environment variables to run `python` with.

    pip is told to compile nothing, since most files are never imported. So Python must be free to keep the bytecode
    of those that are, or each process would compile torch again.
    """
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return {**kept, "PATH": f"{python.parent}{os.pathsep}{os.environ.get('PATH', '')}"}


@contextlib.contextmanager
def lock(name: str) -> Iterator[None]:
    """Waits until no other process holds the lock of this name."""
    VENVS.mkdir(exist_ok=True)
    with open(VENVS / f"{name}.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def install(installer: Path, own: Path, *arguments: str | Path) -> None:
    """Install into the environment of the Python `own`, with the pip of the Python `installer`."""
    target = [] if installer == own else ["--python", own]
    command = [installer, "-m", "pip", *target, "install", "--quiet", "--no-compile", *arguments]
    done = subprocess.run(
        command, env=variables(own), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode:
        sys.exit(f"{done.stdout}\nCould not build .venvs/{own.parents[1].name}.")


def is_built(folder: Path, inputs: bytes) -> bool:
    stamp = folder / "built"
    return stamp.exists() and stamp.read_text() == _digest(inputs)


def mark_built(folder: Path, inputs: bytes) -> None:
    (folder / "built").write_text(_digest(inputs))


def _digest(inputs: bytes) -> str:
    return hashlib.sha256(inputs + os.fsencode(ROOT)).hexdigest()


def build_installer(python: str) -> Path:
    """One environment with pip alone, which fills all the others."""
    folder = VENVS / "pip"
    own = folder / "bin" / "python"
    with lock("pip"):
        if not (own.exists() and is_built(folder, PIP.encode())):
            subprocess.run([python, "-m", "venv", "--clear", folder], check=True)
            install(own, own, PIP)
            mark_built(folder, PIP.encode())
    return own


def build(name: str, python: str) -> Path:
    folder, pins = VENVS / name, ROOT / "requirements" / ENVIRONMENTS[name][0]
    alone = [path for path in [pins.with_stem(f"{pins.stem}-alone")] if path.exists()]
    included = [pins.with_name(line[3:]) for line in pins.read_text().splitlines() if line.startswith("-r ")]
    files = (pins, *included, *alone, *(ROOT / file for file in BUILT_FROM))
    inputs, own = b"".join(path.read_bytes() for path in files), folder / "bin" / "python"
    with lock(name):
        if not is_built(folder, inputs):
            print(f"Building .venvs/{name} from requirements/{pins.name}.", flush=True)
            installer = build_installer(python)
            if not own.exists():
                subprocess.run([python, "-m", "venv", "--clear", "--without-pip", folder], check=True)
            with lock("checkout"):  # the metadata and the compiled module are written there
                install(installer, own, "-c", pins, "-e", ROOT)
            install(installer, own, "-r", pins, PIP)
            for path in alone:
                install(installer, own, "--no-deps", "-r", path)
            mark_built(folder, inputs)
    return own


def main(names: str, *arguments: str) -> int:
    for name in names.split(","):
        python = find_python(ENVIRONMENTS[name][1])
        if (reason := obstacle(name, python)) is None:
            break
        print(f"LEFT OUT: {reason}.", flush=True)
    else:
        return 0
    if python is None:
        sys.exit(f"The {name} environment needs Python {' or '.join(ENVIRONMENTS[name][1])}, with venv.")
    own = build(name, python)
    return subprocess.call([own, *arguments], cwd=ROOT, env=variables(own)) if arguments else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
