"""`specguard audit` beside a plain read and lerobot-doctor: `python -m benchmarks.audit [--episodes 1000 10000]`.

Each is timed by the clock in a process of its own, after its imports, with the page cache equally warm. Then both
tools are shown the same planted faults. The exit status is 1 if a target is missed.
"""

import argparse
import contextlib
import io
import json
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import time

import h5py
import lerobot_doctor.cli
import pyarrow.parquet as pq

from benchmarks import robot_data, scan
from specguard import audit

FORMATS = ("lerobot-v3.0", "lerobot-v2.1", "robomimic")
#: The targets: speed against the read, megabytes, time per episode across sizes, two jobs, and against lerobot-doctor.
LEAST_SPEED, MOST_MEGABYTES, MOST_GROWTH, LEAST_GAIN, LEAST_LEAD = 0.5, 500, 1.5, 1.6, 5
DOCTORS_CHECKS = (
    "metadata,temporal,actions,statistics,episodes,consistency,training,anomalies,portability,per_episode"
)


def only_read(path):
    if path.is_dir():
        for file in sorted(path.glob("data/*/*.parquet")):
            pq.ParquetFile(file).read(use_threads=False)
    else:
        with h5py.File(path) as file:
            for group in file["data"].values():
                for name in ("obs/joints", "actions", "rewards", "dones"):
                    group[name][()]


def doctor(path):
    """Its warnings and failures, with every check but that of the videos."""
    out = io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.suppress(SystemExit):
        lerobot_doctor.cli.main(["check", str(path), "--json", "--checks", DOCTORS_CHECKS])
    if not out.getvalue():
        return ["it stops with an error"]
    checks = json.loads(out.getvalue())["checks"]
    return [m["message"] for check in checks for m in check["messages"] if m["severity"] != "PASS"]


def clean_audit(path, jobs):
    if (report := audit(path, frames=0, jobs=jobs)).violations or report.warnings:
        sys.exit(f"the data is sound, but:\n{report}")


WORK = {
    "read": only_read,
    "one job": lambda path: clean_audit(path, 1),
    "two jobs": lambda path: clean_audit(path, 2),
    "doctor": doctor,
}


def measure(work, path):
    """Runs in the child process."""
    scan.import_what_a_scan_may_need()
    start = time.perf_counter()
    WORK[work](pathlib.Path(path))
    peak = int(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    print(json.dumps([time.perf_counter() - start, peak]))


def timed(work, path, repeats):
    arguments = [sys.executable, "-m", "benchmarks.audit", "--measure", work, str(path)]
    return min(json.loads(subprocess.check_output(arguments)) for _ in range(repeats))


def compare_speed(kind, sizes, repeats, most_for_doctor):
    met, first = True, None
    for count in sizes:
        with tempfile.TemporaryDirectory() as folder:
            path, episodes = pathlib.Path(folder, "data"), list(map(robot_data.episode, range(count)))
            if kind == "robomimic":
                robot_data.write_robomimic(path, episodes)
            else:
                robot_data.write_lerobot(path, episodes, kind.removeprefix("lerobot-"))
            (read, _), (one, peak), (two, _) = (timed(work, path, repeats) for work in list(WORK)[:3])
            lead = timed("doctor", path, 1)[0] / one if path.is_dir() and count <= most_for_doctor else None
        first = first or one / count
        growth = one / count / first
        met &= read / one >= LEAST_SPEED and peak < MOST_MEGABYTES and growth <= MOST_GROWTH
        met &= one / two >= LEAST_GAIN and (lead is None or lead >= LEAST_LEAD)
        figures = f"{read:7.2f} {one:8.2f} {read / one:8.2f} {growth:7.2f} {peak:8.0f} {one / two:9.2f}"
        print(f"{kind:13} {count:8,} {figures} {'-' if lead is None else f'{lead:.1f}':>10}", flush=True)
    return met


def compare_findings():
    """lerobot-doctor's findings count if it does not also give them, but for their numbers, on the sound data."""

    def findings(in_the_data=None, in_the_files=None):
        with tempfile.TemporaryDirectory() as folder:
            path, episodes = pathlib.Path(folder, "data"), list(map(robot_data.episode, range(20)))
            if in_the_data:
                in_the_data(episodes)
            robot_data.write_lerobot(path, episodes)
            if in_the_files:
                in_the_files(path)
            return audit(path), {re.sub(r"[\d.]+|\[.*\]", "", message): message for message in doctor(path)}

    report, usual = findings()
    print(f"\nsound data: {len(report.findings)} findings; lerobot-doctor has {len(usual)}")
    planted = [(name, plant, None) for name, plant in robot_data.IN_THE_DATA.items()]
    for name, *plants in planted + [(name, None, plant) for name, plant in robot_data.IN_THE_FILES.items()]:
        report, theirs = findings(*plants)
        causes = dict.fromkeys(
            finding.rule or finding.code for finding in report.violations + report.warnings
        )
        bad = f"; bad episodes {report.bad_episodes[:3]}" if report.bad_episodes else ""
        print(f"{name}\n  specguard:      {', '.join(causes) or 'nothing'}{bad}")
        print(
            f"  lerobot-doctor: {next((text for key, text in theirs.items() if key not in usual), 'nothing')[:100]}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--episodes", type=int, nargs="+", default=[1_000, 10_000])
    parser.add_argument("--formats", nargs="*", choices=FORMATS, default=FORMATS)
    parser.add_argument("--repeats", type=int, default=3, help="the best time of this many counts")
    parser.add_argument(
        "--doctor-up-to", type=int, default=10_000, help="it takes minutes for 10,000 episodes"
    )
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    if options.measure:
        return measure(*options.measure)
    print("format        episodes  read s  audit s  vs read  growth  peak MB  two jobs  vs doctor")
    met = [
        compare_speed(kind, options.episodes, options.repeats, options.doctor_up_to)
        for kind in options.formats
    ]
    targets = f"{LEAST_SPEED}, {MOST_GROWTH}, {MOST_MEGABYTES} MB, {LEAST_GAIN} and {LEAST_LEAD}"
    print(f"Targets ({targets}): {'met' if all(met) else 'MISSED'}")
    compare_findings()
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
