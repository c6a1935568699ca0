"""What `make demo` and `make test` do on a machine that cannot have Reverb, or lacks a Python."""

import platform
import sys
from pathlib import Path

from tools import environments


def test_on_another_platform_the_tensorflow_half_is_left_out_in_plain_words(monkeypatch, capsys):
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    assert environments.main("tf", "-c", "raise SystemExit(1)") == 0
    assert "LEFT OUT: TensorFlow, TF-Agents and Reverb" in capsys.readouterr().out


def test_the_next_environment_stands_in_for_one_that_cannot_exist(monkeypatch, capsys):
    built = []
    monkeypatch.setattr(environments, "find_python", lambda versions: "3.11" if "3.11" in versions else None)
    monkeypatch.setattr(environments, "build", lambda name, _: built.append(name) or Path(sys.executable))
    assert environments.main("py313,torch,docs", "-c", "raise SystemExit(3)") == 3
    assert built == ["torch"]
    assert "LEFT OUT: Python 3.13" in capsys.readouterr().out


def test_only_a_missing_python_or_wheel_excuses_an_environment(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    assert "needs Python 3.11 or 3.10" in environments.obstacle("tf", None)
    assert environments.obstacle("tf", "python3.11") is None
    assert environments.obstacle("torch", None) is None
