import json
import os
import pickle
import shutil
import sys

import numcodecs
import numpy as np
import pytest
import zarr
from zarr import codecs

import specguard
from specguard.sources import zarr_files, zarr_store
from specguard.sources.base import Request
from tests.support.commands import Checked, inferred, statuses_when_damaged
from tests.support.episodes import SPEC, episode, episodes_read, findings

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::FutureWarning")
ENDS = (8, 20, 24, 40)


def store(tmp_path, version=2, ends=ENDS, arrays=None, **options):
    root = zarr.open_group(path := tmp_path / "set.zarr", mode="w", zarr_format=version)
    for name, values in (arrays or episode(0, 40)).items():
        name = name if ends is None else f"data/{name}"
        root.create_array(name, data=values, **{"chunks": (4, *values.shape[1:]), **options})
    if ends is not None:
        root.create_array("meta/episode_ends", data=np.array(ends))
    return path


def edit(file, **keys):
    file.write_text(json.dumps(json.loads(file.read_text()) | keys))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("zipped", [None, "at the root", "in a folder"])
@pytest.mark.parametrize(("ends", "place"), [(ENDS, {"episode": 2, "step": 1}), (None, {"row": 21})])
def test_a_fault_is_placed(tmp_path, version, zipped, ends, place):
    (arrays := episode(0, 40))["actions"][21, 1] = np.nan
    source = store(tmp_path, version, ends, arrays)
    if zipped:
        folders = (source, ".") if zipped == "at the root" else (tmp_path, "set.zarr")
        source = shutil.make_archive(tmp_path / "packed", "zip", *folders)
    result = Checked(tmp_path, SPEC, source)
    assert (result.rows, [fault["first"] for fault in result.faults.values()]) == (40, [[place]])


def test_jobs_share_a_zipped_store(tmp_path):
    rows = 240_000
    arrays = {"x": np.random.default_rng(0).normal(size=(rows, 2))}
    source = store(tmp_path, 2, range(10, rows + 1, 10), arrays, chunks=(500, 2))
    report = specguard.audit(shutil.make_archive(tmp_path / "packed", "zip", source), jobs=2)
    assert (report.ok, report.rows) == (True, rows)


COMPRESSORS = [numcodecs.Blosc(), numcodecs.Zstd(), numcodecs.LZ4(), numcodecs.Zlib(), numcodecs.GZip()]
COMPRESSORS += [numcodecs.BZ2(), numcodecs.LZMA()]
FORMS = [
    *((2, "f4", {"compressors": codec}) for codec in (None, *COMPRESSORS)),
    (2, ">i4", {"order": "F", "fill_value": 7}),
    (2, "f8", {"fill_value": np.nan, "chunk_key_encoding": {"name": "v2", "separator": "/"}}),
    (2, "i8", {"filters": [numcodecs.Delta("i8", "i2"), numcodecs.Shuffle(2), numcodecs.CRC32()]}),
    (2, "f4", {"filters": [numcodecs.FixedScaleOffset(1, 10, "f4", "i8")]}),
    (2, "f8", {"filters": [numcodecs.Quantize(2, "f8", "f4"), numcodecs.AsType("f2", "f4")]}),
    (2, "f4", {"filters": [numcodecs.BitRound(5)]}),
    (2, "bool", {"filters": [numcodecs.PackBits()]}),
    *((version, dtype, {}) for version in (2, 3) for dtype in ("u1", "f2", "c8", "bool", "U3", "S3")),
    (3, "f4", {"compressors": [codecs.BloscCodec(), codecs.Crc32cCodec()], "fill_value": -np.inf}),
    (3, "f4", {"compressors": codecs.GzipCodec(), "filters": codecs.TransposeCodec(order=(1, 2, 0))}),
    (3, "i2", {"serializer": codecs.BytesCodec(endian="big"), "chunk_key_encoding": {"name": "v2"}}),
    (3, "f4", {"shards": (8, 4, 6), "fill_value": 3}),
    (3, "f4", {"shards": {"shape": (12, 6, 3), "index_location": "start"}}),
]


@pytest.mark.parametrize(("version", "dtype", "options"), FORMS)
def test_values_are_read_as_the_library_reads_them(tmp_path, version, dtype, options):
    array = zarr.create_array(
        tmp_path / "x", shape=(23, 5, 4), chunks=(4, 2, 3), dtype=dtype, zarr_format=version, **options
    )
    array[:14] = np.random.default_rng(0).integers(0, 100, (14, 5, 4)).astype(dtype)
    ((_, own),) = zarr_store._arrays(zarr_files.in_folder(tmp_path / "x"), Request(), {})
    for key in [(), (slice(3, 9),), (slice(9, 30),), (slice(5, 6), slice(1, 4)), (slice(4, 4),)]:
        np.testing.assert_array_equal(own.column.read(key), array[(*key, ...)])


@pytest.mark.parametrize("version", [2, 3])
def test_text_scalars_and_empty_arrays_are_sound(tmp_path, version):
    root = zarr.open_group(source := store(tmp_path, version, None))
    root.create_array("task", shape=(40,), chunks=(16,), dtype=str)[:20] = "lift"
    root.create_array("seed", data=np.array(3))
    root.create_array("nothing", shape=(0, 3), dtype="f4")
    assert str(inferred(tmp_path, source).fields["task"]) == "string"


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("where", ["filters", "compressor", "format 3", "in a shard"])
def test_a_pickle_codec_is_not_run(tmp_path, where):
    source = store(tmp_path, 2 if where in ("filters", "compressor") else 3, compressors=None)
    array, named = source / "data/rewards", [{"name": "numcodecs.pickle"}]
    if where == "filters":
        edit(array / ".zarray", filters=[{"id": "pickle"}], dtype="|O")
    elif where == "compressor":
        edit(array / ".zarray", compressor={"id": "pickle"})
    else:
        shard = {"chunk_shape": [4], "codecs": named, "index_codecs": []}
        sharded = [{"name": "sharding_indexed", "configuration": shard}]
        edit(array / "zarr.json", codecs=named if where == "format 3" else sharded)
    for chunk in array.rglob("0"):
        chunk.write_bytes(pickle.dumps(Trap(str(tmp_path / "ran"))))
    assert Checked(tmp_path, SPEC, source).refused("the codec 'pickle'")
    assert not (tmp_path / "ran").exists()


def test_an_image_codec_leaves_its_array_unchecked_unless_the_spec_has_it(tmp_path):
    source = store(tmp_path, arrays=episode(0, 40) | {"camera": np.ones((40, 4, 4, 3), np.uint8)})
    edit(source / "data/camera/.zarray", compressor={"id": "imagecodecs_jpegxl"})
    result = Checked(tmp_path, SPEC, source)
    assert (result.outcome, list(result.skipped)) == (40, ["data.camera"])
    assert Checked(tmp_path, "fields: {camera: 'uint8[4, 4, 3]'}", source).refused("imagecodecs_jpegxl")


@pytest.mark.parametrize("codec", COMPRESSORS, ids=lambda codec: codec.codec_id)
@pytest.mark.parametrize("harm", ["cut", "inflated"])
def test_a_bad_chunk_is_a_fault_of_its_episode(tmp_path, codec, harm):
    source = store(tmp_path, compressors=codec)
    chunk = source / "data/actions/3.0"
    chunk.write_bytes(chunk.read_bytes()[:-6] if harm == "cut" else codec.encode(bytes(1 << 20)))
    result = Checked(tmp_path, SPEC, source)
    assert (result.rows, [fault["episodes"] for fault in result.faults.values()]) == (28, [[1]])
    assert harm == "cut" or "more than its shape holds" in result.faults["structure", ""]["actual"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"shape": [10**14, 2]}, "far more than the store holds"),
        ({"shape": [10**7, 2], "chunks": [1, 1]}, "far more than the store holds"),
        ({"chunks": [10**9, 2]}, "larger than 1 GiB"),
        ({"chunks": [-1, 2]}, "no valid shape"),
        ({"filters": [{"id": "astype", "encode_dtype": "O", "decode_dtype": "f4"}]}, "no number"),
        ({"dtype": "|O"}, "disagree"),
        ({"dtype": "nonsense\x1b"}, "not as zarr writes it"),
    ],
)
def test_false_metadata_is_refused(tmp_path, keys, cause):
    edit((source := store(tmp_path)) / "data/actions/.zarray", **keys)
    assert Checked(tmp_path, SPEC, source).refused(cause)


@pytest.mark.parametrize("ends", [ENDS, None])
@pytest.mark.parametrize(("chunks", "file"), [((4, 2), "5.0"), ((4, 1), "5.1")])
def test_a_lost_chunk_warns(tmp_path, ends, chunks, file):
    source = store(tmp_path, ends=ends, arrays={"actions": episode(0, 40)["actions"]}, chunks=chunks)
    (source / ("data" if ends else "") / "actions" / file).unlink()
    lost = specguard.audit(source).to_dict()["warnings"][0]
    assert (lost["rule"], lost["path"], lost["rows"]) == ("unwritten_rows", ["actions"], 4)
    assert lost["first"][0] == ({"episode": 2, "step": 0} if ends else {"row": 20})


def test_chunks_that_rightly_hold_only_zeros_get_a_note_at_most(tmp_path):
    arrays = episode(0, 40) | {"rewards": np.zeros(40, np.float32), "label": np.arange(40) // 8}
    arrays["actions"][19:24] = 0
    source = store(tmp_path, arrays=arrays)
    notes = findings(source, "notes")
    assert (notes["structure", "actions"], ("structure", "rewards") in notes) == ([2], False)
    assert findings(source, "warnings") == {}


@pytest.mark.parametrize(("size", "is_refused"), [(10, False), (10_000, True)])
def test_more_outside_data_than_in_it_is_no_pass(tmp_path, size, is_refused):
    zarr.open_group(source := store(tmp_path)).create_array("images/top", data=np.ones(size))
    assert ("not under data" in Checked(tmp_path, SPEC, source).err) == is_refused
    assert Checked(tmp_path, "extra: allow\n" + SPEC, source).outcome == 40


@pytest.mark.parametrize(
    ("ends", "faults", "warnings"),
    [
        ((8, 20), {}, {("trajectory", ""): [2]}),
        ((8, 20, 50), {("structure", ""): [2]}, {}),
        ((8, 4, 40), {("structure", ""): [1]}, {}),
    ],
)
def test_ends_that_disagree_with_the_rows_are_reported_and_all_rows_are_read(
    tmp_path, ends, faults, warnings
):
    source = store(tmp_path, ends=ends)
    assert (findings(source), findings(source, "warnings")) == (faults, warnings)
    assert sum(length for _, length in episodes_read(source)) == 40


@pytest.mark.parametrize(("rows", "episodes"), [(30, [3]), (44, [])])
def test_an_array_of_another_length_is_a_fault(tmp_path, rows, episodes):
    source = store(tmp_path, arrays=episode(0, 40) | {"rewards": episode(0, rows)["rewards"]})
    assert findings(source) == {("batch_axis", "rewards"): episodes}


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    source = store(tmp_path)
    monkeypatch.setitem(sys.modules, "numcodecs", None)
    assert Checked(tmp_path, SPEC, source).refused('pip install ".[zarr]"')


@pytest.mark.parametrize(("version", "options"), [(2, {}), (3, {}), (3, {"shards": "auto"})])
def test_damage_ends_with_a_verdict_or_one_line(tmp_path, version, options):
    assert {1, 2} <= statuses_when_damaged(tmp_path, SPEC, store(tmp_path, version, **options), 100)
