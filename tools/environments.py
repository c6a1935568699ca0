"""Builds the virtual environments under .venvs/ from the pins in requirements/. The Makefile calls it.

    python3 tools/environments.py NAME [ARGUMENT ...]

builds environment NAME if it is missing or out of date, then runs its Python with the arguments. Where an
environment cannot exist on this machine, it says what is left out and succeeds. Any other failure fails.
"""

from __future__ import annotations

import glob
import hashlib
import os
import platform
import shutil
import subprocess
import sys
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
    "py310": ("core.txt", ("3.10",)),
    "py313": ("core.txt", ("3.13",)),
}
BUILT_FROM = ("pyproject.toml", "setup.py", "specguard/arrays/_compiled.c")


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
        return f"the core tests on Python {wanted}, which is not installed"
    return None


def build(name: str, python: str) -> Path:
    folder, pins = ROOT / ".venvs" / name, ROOT / "requirements" / ENVIRONMENTS[name][0]
    alone = [path for path in [pins.with_stem(f"{pins.stem}-alone")] if path.exists()]
    inputs = b"".join(
        path.read_bytes() for path in (pins, *alone, *(ROOT / file for file in BUILT_FROM))
    ) + os.fsencode(ROOT)
    stamp, wanted, own = folder / "built", hashlib.sha256(inputs).hexdigest(), folder / "bin" / "python"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Building .venvs/{name} from requirements/{pins.name}; this takes a few minutes.", flush=True)
        if not own.exists():
            subprocess.run([python, "-m", "venv", "--clear", folder], check=True)
        for arguments in (["-r", pins, "-e", ROOT], *(["--no-deps", "-r", path] for path in alone)):
            command = [own, "-m", "pip", "install", "--quiet", *arguments]
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            if done.returncode:
                sys.exit(f"{done.stdout}\nCould not build .venvs/{name}.")
        stamp.write_text(wanted)
    return own


def main(name: str, *arguments: str) -> int:
    python = find_python(ENVIRONMENTS[name][1])
    if (reason := obstacle(name, python)) is not None:
        print(f"LEFT OUT: {reason}.")
        return 0
    if python is None:
        sys.exit(f"The {name} environment needs Python {' or '.join(ENVIRONMENTS[name][1])}, with venv.")
    own = build(name, python)
    path = f"{own.parent}{os.pathsep}{os.environ.get('PATH', '')}"
    return subprocess.call([own, *arguments], cwd=ROOT, env={**os.environ, "PATH": path}) if arguments else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
