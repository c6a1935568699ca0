import json
import os
import pty
import runpy
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import specguard
from specguard.cli.hook import check_each
from tests.support.commands import FIXTURES, command, inferred

ROVER, GOOD, BAD = (FIXTURES / name for name in ("rover.yaml", "rover_good.npz", "rover_bad.npz"))


def test_with_no_source_the_fields_are_printed_and_nothing_counts_as_checked():
    status, out, _ = command("check", ROVER)
    assert status == 0
    assert "observation.angles   float32[7]       -3.2 to 3.2" in out
    assert "No data was checked" in out


def test_each_fault_comes_with_its_rows_and_its_fix():
    status, out, err = command("check", ROVER, GOOD, BAD)
    assert (status, err) == (1, "")
    assert "rover_good.npz matches rover.yaml: 200 rows checked" in out
    assert "got nan at index [17]\n      in 3 of 200 rows: row 17, row 18, row 90\n" in out
    assert out.count("Fix:") == 3


def test_one_cause_is_said_once_however_many_fields_show_it():
    out = command("check", ROVER, FIXTURES / "rover_batched.npz").out
    assert "5 fields have an extra leading axis of size 1 [batch_axis]" in out
    assert (out.count("Fix:"), out.count("in all 200 rows")) == (1, 1)


def test_json_is_one_object_even_when_a_source_is_unreadable(tmp_path):
    status, out, _ = command("check", ROVER, tmp_path / "absent", BAD, "--format", "json")
    document = json.loads(out)
    assert (status, document["ok"], len(document["errors"])) == (2, False, 1)
    fault = next(v for v in document["violations"] if v["code"] == "bounds")
    assert list(fault) == [
        "source",
        "code",
        "path",
        "expected",
        "actual",
        "hint",
        "index",
        "rule",
        "rows",
        "first",
    ]
    assert (fault["source"], fault["path"], fault["index"]) == (str(BAD), ["observation", "angles"], [140, 2])


def test_a_bad_spec_gets_status_2_with_its_file_and_line(tmp_path):
    (tmp_path / "spec.yaml").write_text("fields:\n  x: flaot32\n")
    for arguments in (("check", tmp_path / "spec.yaml", GOOD), ("diff", ROVER, tmp_path / "spec.yaml")):
        status, out, err = command(*arguments, "--format", "json")
        assert (status, json.loads(out)["ok"]) == (2, False)
        assert "spec.yaml:2" in err


@pytest.mark.parametrize(
    "option", [("--leading", "a b"), ("--timeout", "nan"), ("--sample", "-1"), ("--nope",)]
)
def test_wrong_usage_gets_status_2(option):
    assert command("check", ROVER, GOOD, *option).status == 2


def test_ctrl_c_is_not_mistaken_for_a_verdict(monkeypatch):
    monkeypatch.setattr(
        "specguard.cli.check_command.scan", lambda *_, **__: signal.raise_signal(signal.SIGINT)
    )
    # A shell starts its background jobs with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert command("check", ROVER, GOOD).status == 130
    finally:
        signal.signal(signal.SIGINT, inherited)


def test_the_specs_own_sources_are_relative_to_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "cartpole.npz matches cartpole.yaml" in command("check", FIXTURES / "cartpole.yaml").out


def test_control_characters_in_names_never_reach_the_terminal(tmp_path):
    name = "\x1b[2J[red]x\x07"
    np.savez(tmp_path / "a.npz", **{name: np.full(2, np.nan), name + "\n": 1})
    printed = command("check", ROVER, tmp_path / "a.npz").out + "".join(
        command("infer", tmp_path / "a.npz")[1:]
    )
    assert "\\x1b[2J[red]x\\x07" in printed
    assert not set(printed) & {"\x1b", "\x07"}


def test_the_module_runs_with_a_progress_bar_on_a_terminal_and_imports_no_framework(tmp_path):
    shutil.copy(BAD, tmp_path / "[red]é.npz")
    terminal, device = pty.openpty()
    script = (
        "import atexit, sys, runpy; atexit.register(lambda: print(*sys.modules));"
        "runpy.run_module('specguard', run_name='__main__')"
    )
    environment = {**os.environ, "TERM": "xterm", "PYTHONIOENCODING": "utf-8"}
    arguments = [sys.executable, "-c", script, "check", ROVER, "[red]é.npz"]
    done = subprocess.run(
        arguments, stdout=subprocess.PIPE, stderr=device, cwd=tmp_path, env=environment, timeout=120
    )
    drawn = os.read(terminal, 1 << 16).decode(errors="replace")
    os.close(device), os.close(terminal)
    assert done.returncode == 1
    assert "[red]é.npz" in drawn
    assert "200/200" in drawn
    assert not set(done.stdout.decode().split()) & {"torch", "tensorflow", "h5py", "jax"}


def test_infer_gives_structure_only_unless_asked(tmp_path):
    plain, rich = inferred(tmp_path, GOOD), inferred(tmp_path, GOOD, "--bounds", "--roles")
    assert (plain.fields["action"].max, dict(plain.roles)) == (None, {})
    assert (rich.fields["action"].max, rich.roles["step_type"]) == (3, ("step_type",))


def test_infer_points_out_nan_and_does_not_allow_it():
    status, out, err = command("infer", BAD)
    assert (status, specguard.loads(out).fields["reward"].finite) == (0, True)
    assert "NaN or infinity in reward" in err


def test_infer_overwrites_a_file_only_with_force_and_never_its_source(tmp_path):
    output, source = tmp_path / "spec.yaml", shutil.copy(GOOD, tmp_path)
    output.write_text("mine")
    assert (command("infer", source, "-o", output).status, output.read_text()) == (2, "mine")
    assert command("infer", source, "-o", source, "--force").status == 2
    assert command("infer", source, "-o", output, "--force").status == 0
    assert command("check", output, source).status == 0


def test_diff_fails_only_on_a_breaking_change():
    status, out, _ = command("diff", ROVER, FIXTURES / "rover_v2.yaml")
    assert (status, [line.split()[0] for line in out.splitlines()]) == (1, ["safe", "breaking", "breaking"])
    status, out, _ = command("diff", ROVER, ROVER, "--format", "json")
    assert (status, json.loads(out)) == (0, {"ok": True, "breaking": False, "changes": []})


def test_the_hook_checks_every_spec_and_gives_the_worst_status(tmp_path, capsys):
    (tmp_path / "spec.yaml").write_text("fields: 3")
    assert check_each([str(ROVER), str(FIXTURES / "cartpole.yaml")]) == 0
    assert check_each([str(tmp_path / "spec.yaml"), str(ROVER)]) == 2
    assert capsys.readouterr().out.count("rover.yaml is a valid spec") == 2
    assert "entry: python -m specguard.cli.hook" in (FIXTURES.parent / ".pre-commit-hooks.yaml").read_text()


def test_the_fixtures_are_what_their_script_makes():
    for name, make in runpy.run_path(str(FIXTURES / "make.py"))["FILES"].items():
        with np.load(FIXTURES / name) as saved:
            np.testing.assert_equal(dict(saved), make())


def test_infer_points_out_a_byte_order_that_no_spec_allows(tmp_path):
    np.savez(tmp_path / "data.npz", x=np.zeros(3, np.dtype("f4").newbyteorder()), y=np.zeros(3))
    status, _, err = command("infer", tmp_path / "data.npz")
    assert (status, err.count("\n")) == (0, 1)
    assert "x is big-endian float32" in err


def test_json_has_the_same_keys_when_the_spec_is_bad(tmp_path):
    good, bad = (command("check", spec, GOOD, "--format", "json") for spec in (ROVER, tmp_path / "absent"))
    assert json.loads(bad.out).keys() == json.loads(good.out).keys()


def test_a_closed_pipe_is_not_taken_for_a_violation():
    reading, writing = os.pipe()
    os.close(reading)
    arguments = [sys.executable, "-m", "specguard", "check", ROVER, GOOD]
    result = subprocess.run(arguments, stdout=writing, stderr=subprocess.PIPE, timeout=60)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_output_to_a_full_disk_gives_one_line_and_status_2():
    with open("/dev/full", "w") as full:
        arguments = [sys.executable, "-m", "specguard", "audit", FIXTURES / "cartpole.npz"]
        done = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "error: cannot write the output: No space left on device\n")
