"""Files that change under a scan, and limits of the machine."""

import contextlib
import os
import pickle
import resource
import subprocess
import sys

import numpy as np
import pytest

import specguard
from specguard.auditing import scan
from specguard.sources import Request, SourceError, open_source
from tests.support.commands import Checked, command

SPEC = "fields: {x: float32}"
#: Enough for several chunks.
X = np.zeros(200_000, np.float32)


@contextlib.contextmanager
def limited(kind, most):
    before, had_no_bytecode = resource.getrlimit(kind), sys.dont_write_bytecode
    sys.dont_write_bytecode = True  # or an import would leave a cut-off .pyc, which breaks later imports
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)
        sys.dont_write_bytecode = had_no_bytecode


@pytest.mark.parametrize("change", [lambda old: b"", lambda old: old[:-4] + b"\1" * 4, None])
@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.pkl", "."])
def test_a_file_that_changes_during_the_scan_is_no_pass_and_no_damage(tmp_path, name, change):
    np.save(tmp_path / "x.npy", X)
    if name != ".":
        np.savez(tmp_path / "x.npz", x=X)
        (tmp_path / "x.pkl").write_bytes(pickle.dumps({"x": X}))
    file = tmp_path / ("x.npy" if name == "." else name)
    old = file.read_bytes()
    os.utime(file, (0, 0))

    def rewrite(done, total):
        if done == 1 << 16:
            file.write_bytes(change(old)) if change else file.unlink()

    assert (
        "changed while it was read"
        in scan(str(tmp_path / name), Request(specguard.loads(SPEC)), rewrite).error
    )


def test_a_log_may_grow_in_a_folder_that_is_read(tmp_path):
    np.save(tmp_path / "x.npy", X)
    log = tmp_path / "log.txt"
    log.touch()
    assert scan(str(tmp_path), Request(specguard.loads(SPEC)), lambda done, _: log.write_text(str(done))).ok


def test_a_folder_may_hold_more_files_than_can_be_open(tmp_path):
    for number in range(300):
        np.save(tmp_path / f"f{number}.npy", np.zeros(2, np.float32))
    with limited(resource.RLIMIT_NOFILE, 200):
        status, out, _ = command("infer", tmp_path)
    assert (status, out.count("float32")) == (0, 300)


def test_running_out_of_open_files_is_named(tmp_path):
    np.save(tmp_path / "x.npy", X)
    with (
        pytest.raises(SourceError, match="ulimit -n"),
        open_source(str(tmp_path), Request()) as source,
        limited(resource.RLIMIT_NOFILE, 0),
    ):
        list(source.chunks)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_running_out_of_memory_is_named(tmp_path):
    (tmp_path / "x.pkl").write_bytes(pickle.dumps({"x": np.zeros(40 << 20, np.uint8)}))
    code = """
import resource, sys
from specguard.cli import main
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (20 << 20),) * 2)
main(["infer", sys.argv[1]])
"""
    done = subprocess.run([sys.executable, "-c", code, tmp_path / "x.pkl"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "more memory" in done.stderr


@pytest.mark.parametrize(
    ("locked", "source"), [("data/inner", "data"), ("data/inner/y.npy", "data"), ("data", "data/x.npy")]
)
def test_what_may_not_be_read_is_named_and_not_passed_over(tmp_path, monkeypatch, locked, source):
    (tmp_path / "data" / "inner").mkdir(parents=True)
    for name in ("x", "inner/y"):
        np.save(tmp_path / "data" / name, X[:3])
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    assert command("infer", source).status == 0
    os.chmod(locked, 0)
    user = os.geteuid()
    os.seteuid(user or 65534)  # root may read anything
    try:
        status, _, err = command("infer", source)
    finally:
        os.seteuid(user)
        os.chmod(locked, 0o755)
    assert status == 2 and "Permission denied" in err


@pytest.mark.parametrize("old", ["fields: {}\n", None])
def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path, old):
    np.savez(tmp_path / "wide.npz", **{f"f{n}": X[:2] for n in range(100)})
    (out := tmp_path / "out").mkdir()
    if old:
        (out / "spec.yaml").write_text(old)
    with limited(resource.RLIMIT_FSIZE, 500):
        status, _, err = command("infer", tmp_path / "wide.npz", "-o", out / "spec.yaml", "--force")
    assert (status, err.count("\n")) == (2, 1)
    assert [file.read_text() for file in out.iterdir()] == ([old] if old else [])


def test_a_replaced_file_keeps_its_mode_and_the_link_to_it(tmp_path):
    np.save(tmp_path / "x.npy", X[:3])
    real, link = tmp_path / "real.yaml", tmp_path / "link.yaml"
    real.touch(0o600)
    link.symlink_to(real)
    assert command("infer", tmp_path / "x.npy", "-o", link, "--force").status == 0
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o600
    assert Checked(tmp_path, real, tmp_path / "x.npy").outcome == 3


def test_a_record_that_does_not_fit_on_the_disk_leaves_nothing(tmp_path):
    memory = specguard.guard(list, specguard.loads(SPEC), insert="append", quarantine=str(tmp_path))()
    with limited(resource.RLIMIT_FSIZE, 500), pytest.raises(specguard.ValidationError, match="not be saved"):
        memory.append({"x": X})
    assert not list(tmp_path.iterdir())
