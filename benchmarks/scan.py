"""How `specguard check` scales with the size of a source: `python benchmarks/scan.py [--megabytes 400 4000]`.

For each format and size it writes a file, then times a scan and a plain read of the same arrays, each in a
process of its own, after its imports and with the page cache equally warm. It needs h5py, Linux, and disk for the
largest size. The exit status is 1 if a target is missed.
"""

import argparse
import importlib
import json
import pathlib
import subprocess
import sys
import tempfile
import threading
import time
import zipfile

import h5py
import numpy as np

import specguard
from specguard.auditing import scan
from specguard.guarding.library import libraries, library
from specguard.sources import Request

FORMATS = ("npz", "hdf5", "hdf5-chunked", "memmap")
#: The targets: speed against a plain read, memory that is not mapped pages, and time per byte across sizes.
LEAST_SPEED, MOST_MEGABYTES, MOST_GROWTH = 0.5, 500, 1.5
#: Every float is checked, which is the costly case. Pixels with no bounds need no look at all.
SPEC = """
fields:
  obs: {dtype: float32, shape: [256], min: -10, max: 10}
  next_obs: {dtype: float32, shape: [256], min: -10, max: 10}
  action: {dtype: float32, shape: [8], min: -1, max: 1}
  reward: float32
  done: bool
"""
BLOCK = 4000


def block():
    random = np.random.default_rng(0)
    states = random.uniform(-5, 5, (BLOCK + 1, 256)).astype(np.float32)
    return {
        "obs": states[:-1],
        "next_obs": states[1:],
        "action": random.uniform(-1, 1, (BLOCK, 8)).astype(np.float32),
        "reward": random.normal(size=BLOCK).astype(np.float32),
        "done": np.arange(BLOCK) == BLOCK - 1,
    }


def write_npy(stream, part, repeats):
    header = {**np.lib.format.header_data_from_array_1_0(part), "shape": (BLOCK * repeats, *part.shape[1:])}
    np.lib.format.write_array_header_1_0(stream, header)
    for _ in range(repeats):
        stream.write(part.tobytes())


def write(kind, path, megabytes):
    """Write block by block, so that the file may be larger than memory. Gives its size in megabytes."""
    parts = block()
    size = sum(part.nbytes for part in parts.values()) / 1e6
    repeats = max(round(megabytes / size), 1)
    if kind == "npz":
        with zipfile.ZipFile(path, "w") as archive:
            for name, part in parts.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                    write_npy(stream, part, repeats)
    elif kind.startswith("hdf5"):
        with h5py.File(path, "w") as file:
            for name, part in parts.items():
                shape, chunks = (BLOCK * repeats, *part.shape[1:]), kind == "hdf5-chunked" or None
                dataset = file.create_dataset(name, shape, part.dtype, chunks=chunks)
                for start in range(0, len(dataset), BLOCK):
                    dataset[start : start + BLOCK] = part
    else:
        path.mkdir()
        for name, part in parts.items():
            with (path / f"{name}.npy").open("wb") as stream:
                write_npy(stream, part, repeats)
    return size * repeats


def only_read(kind, path):
    """Bring every value into memory, a block at a time. That is faster than loading whole arrays."""
    if kind == "npz":
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                with archive.open(name) as stream:
                    while stream.read(4 << 20):
                        pass
        return
    arrays = h5py.File(path).values() if kind != "memmap" else (np.load(f, "r") for f in path.iterdir())
    for array in arrays:
        rows = array.chunks[0] if kind == "hdf5-chunked" else BLOCK
        for start in range(0, len(array), rows):
            np.require(array[start : start + rows], requirements="O")


def anonymous_megabytes():
    status = pathlib.Path("/proc/self/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024 / 1e6


def import_what_a_scan_may_need():
    """Imports are not timed, and a scan puts these off until it needs them."""
    for name in ("numpy.ma", "concurrent.futures.thread", "concurrent.futures.process"):
        importlib.import_module(name)
    for name in libraries():
        library(name)


def measure(job, kind, path):
    """Runs in the child process."""
    import_what_a_scan_may_need()
    spec, peak = specguard.loads(SPEC), [anonymous_megabytes()]

    def watch():
        while True:
            time.sleep(0.02)
            peak[0] = max(peak[0], anonymous_megabytes())

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    if job == "read":
        only_read(kind, pathlib.Path(path))
    elif not (audit := scan(path, Request(spec))).ok:
        sys.exit(f"the scan failed: {audit}")
    print(json.dumps([time.perf_counter() - start, peak[0]]))


def timed(job, kind, path):
    arguments = [sys.executable, __file__, "--measure", job, kind, str(path)]
    return json.loads(subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=int, nargs="+", default=[400, 4000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--repeats", type=int, default=3, help="the best time of this many counts")
    parser.add_argument("--folder", help="where to write the data; the system's temporary folder by default")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        return measure(*options.measure)
    print("format           MB   read s   scan s  scan MB/s  speed vs read  s/MB vs first  peak anonymous MB")
    met = True
    for kind in options.formats:
        first = None
        for megabytes in options.megabytes:
            with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                path = pathlib.Path(folder) / "data"
                size = write(kind, path, megabytes)
                runs = [
                    (timed("read", kind, path), timed("scan", kind, path)) for _ in range(options.repeats)
                ]
            read, scanned = (min(run[n][0] for run in runs) for n in (0, 1))
            peak = max(run[1][1] for run in runs)
            first = first or scanned / size
            speed, growth = read / scanned, scanned / size / first
            met &= speed >= LEAST_SPEED and peak < MOST_MEGABYTES and growth <= MOST_GROWTH
            print(
                f"{kind:12} {size:6.0f} {read:8.2f} {scanned:8.2f} {size / scanned:10.0f} "
                f"{speed:14.2f} {growth:14.2f} {peak:18.0f}",
                flush=True,
            )
    targets = f"speed at least {LEAST_SPEED}, s/MB within {MOST_GROWTH}, under {MOST_MEGABYTES} MB"
    print(f"Targets ({targets}): {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
