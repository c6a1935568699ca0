"""Telling a source's format from its content."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import os
import pathlib
import zipfile
from collections.abc import Generator, Iterable, Iterator

from specguard.report.text import plural
from specguard.sources import (
    datasets,
    episode_files,
    files,
    hdf5,
    hdf5_arrays,
    hdf5_formats,
    lerobot,
    minari_dataset,
    npy,
    npz,
    python_objects,
    quarantined,
    rlds,
    safetensors_file,
    torch_file,
    unread,
    zarr_files,
    zarr_store,
)
from specguard.sources.arrow import files as arrow_files
from specguard.sources.arrow import plain as arrow_plain
from specguard.sources.base import Chunk, Request, Source, SourceError, read_by_library
from specguard.sources.failures import NO_MEMORY, explained
from specguard.sources.pickles import load, unwrapped

_FORMATS = "npz, npy, pt, pickle, safetensors, HDF5, Parquet or Arrow"


@contextlib.contextmanager
def open_source(location: str, request: Request) -> Iterator[Source]:
    """The source at a path or a `reverb://` address. Whatever goes wrong in reading is a `SourceError`."""
    require_unchanged = files.change_detector(location)
    try:
        with contextlib.ExitStack() as resources:
            with explained():
                source = _open(location, dataclasses.replace(request, resources=resources))
            source.chunks = resources.enter_context(contextlib.closing(explaining(source.chunks)))
            yield source
    except MemoryError:
        raise SourceError(NO_MEMORY) from None
    except SourceError:
        require_unchanged()  # a file that is half written looks damaged
        raise
    require_unchanged()


def explaining(chunks: Iterable[Chunk]) -> Generator[Chunk, None, None]:
    with explained():
        yield from chunks


def _open(location: str, request: Request) -> Source:
    if "://" in location and (source := read_by_library("address", location, request)):
        return source
    path = pathlib.Path(location)
    if not os.path.exists(location) and glob.escape(location) != location:
        return _matches(location, request)
    if not location or not os.path.exists(location):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
            os.stat(location)  # raises if a folder above it is locked
        raise SourceError("there is no such file or folder")
    if path.is_dir():
        return _folder(path, request)
    if not path.is_file():
        raise SourceError("it is a pipe or a device; save it to a file first")
    return _file(path, request)


def _matches(pattern: str, request: Request) -> Source:
    paths = glob.glob(pattern, recursive=True)
    if not paths:
        raise SourceError("there is no such file or folder, and none matches it as a pattern")
    if not any(map(episode_files.is_episode, paths)):
        raise SourceError(
            "it matches no .npz, HDF5, Parquet or Arrow file; to check what it matches, name each of them"
        )
    return episode_files.read(paths, request)


def _folder(path: pathlib.Path, request: Request) -> Source:
    # Asking the libraries imports them all, which takes longer than scanning a small dataset.
    if lerobot.find(path) is not None:
        return lerobot.read(path, request)
    names = os.listdir(path)
    if names and all(name.endswith(".npy") for name in names):
        return npy.read_folder(path, request)
    if source := read_by_library("folder", path, request):
        return source
    for reader in (minari_dataset, quarantined):
        if (found := reader.find(path)) is not None:
            return reader.read(found, request)
    if any(path.glob("*.npy")) or any(path.glob("*/*.npy")):
        return npy.read_folder(path, request)
    if store := zarr_files.in_folder(path):
        return zarr_store.read(store, request)
    paths = [os.path.join(path, name) for name in names]
    if any(map(episode_files.is_episode, paths)) and not rlds.is_dataset(path):
        return episode_files.read(paths, request)
    if (version := rlds.find(path)) is not None:
        return rlds.read(version, request)
    if not paths:
        raise SourceError("the folder is empty")
    raise SourceError(
        "the folder holds no .npy, .npz, HDF5, Parquet or Arrow files, and no dataset or saved buffer that "
        "specguard knows; to check the files in it, name each of them"
    )


def _file(path: pathlib.Path, request: Request) -> Source:
    with path.open("rb") as file:
        head = file.read(16)
    if not head:
        raise SourceError("the file is empty")
    if head.startswith(npy.MAGIC):
        return npy.read_file(path, request)
    if arrow_files.matches(head):
        return arrow_plain.read(path, request)
    if safetensors_file.matches(head):
        return safetensors_file.read(path, request)
    if head.startswith((b"PK\3\4", b"PK\5\6")):
        return _archive(path, request)
    if hdf5.matches(path):
        return _hdf5(path, request)
    if head.startswith(torch_file.OLD_MAGIC):
        raise SourceError("it is in the format of torch before 1.6; load it and torch.save it again")
    if head[:2] in (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"):
        return _pickle(path, request)
    if head.startswith(files.LFS_POINTER):
        raise SourceError("it is a Git LFS pointer and not the data; run git lfs pull")
    if head.startswith(b"\x1f\x8b"):
        raise SourceError("it is compressed with gzip; unpack it first")
    raise SourceError(f"it is not a file that specguard reads ({_FORMATS})")


def _pickle(path: pathlib.Path, request: Request) -> Source:
    file = files.StoredFile(path)
    with file.opened(buffering=-1) as stream:
        saved, used = load(stream), stream.tell()
    value = unwrapped(saved)
    source = read_by_library("pickle", value, request) or python_objects.read(
        "pickle", value, unwrapped, request
    )
    if left := file.size - used:
        why = "they follow the file's first pickle"
        unread.require_most(
            used, {plural(left, "byte"): left}, why, "save all the steps with one pickle.dump"
        )
        source.skipped[plural(left, "byte")] = why
    return source


def _archive(path: pathlib.Path, request: Request) -> Source:
    try:
        archive = request.resources.enter_context(zipfile.ZipFile(path))
    except zipfile.BadZipFile:
        raise SourceError("the archive is cut short or damaged: its list of members is unreadable") from None
    if torch_file.matches(archive):
        return torch_file.read(path, archive, request)
    if "policy.pth" in archive.namelist():
        raise SourceError("it is a Stable-Baselines3 model, which holds no buffer; use save_replay_buffer")
    if (records := quarantined.find(path)) is not None:
        return quarantined.read(records, request)
    if store := zarr_files.in_archive(path, archive):
        return zarr_store.read(store, request)
    return npz.read(archive, request)


def _hdf5(path: pathlib.Path, request: Request) -> Source:
    if path.name == minari_dataset.DATA and (folder := minari_dataset.find(path.parent)) is not None:
        return minari_dataset.read(folder, request)
    if not hdf5_formats.describes_the_file(request) and (dataset := hdf5_formats.find(path, request)):
        return datasets.source(dataset, request)
    file = hdf5.opened(path, request)
    return read_by_library("hdf5", file, request) or hdf5_arrays.read(file, request)
