import io
import os
import sys
import zipfile

import numpy as np
import pytest

from specguard.sources import tables
from tests.support.commands import FIXTURES, Checked, contents, inferred, statuses_when_damaged

SPEC = "fields: {obs: {dtype: float32, shape: [3], min: -5, max: 5}, action: int64}"


def arrays(*leading):
    return {"obs": np.zeros((*leading, 3), np.float32), "action": np.zeros(leading, np.int64)}


def as_npz(folder, data):
    np.savez(folder / "data.npz", **data)
    return folder / "data.npz"


def as_compressed(folder, data):
    np.savez_compressed(folder / "data.npz", **data)
    return folder / "data.npz"


def as_fortran(folder, data):
    return as_npz(folder, {name: np.asfortranarray(array) for name, array in data.items()})


def as_folder(folder, data):
    for name, array in data.items():
        (folder / "data" / name).parent.mkdir(exist_ok=True, parents=True)
        np.save(folder / "data" / f"{name}.npy", array)
    return folder / "data"


def as_structured(folder, data):
    leading = data["action"].shape
    rows = np.zeros(leading, [(name, x.dtype, x.shape[len(leading) :]) for name, x in data.items()])
    for name, array in data.items():
        rows[name] = array
    np.save(folder / "data.npy", rows)
    return folder / "data.npy"


@pytest.fixture(params=[as_npz, as_compressed, as_fortran, as_folder, as_structured])
def save(request):
    return request.param


@pytest.mark.parametrize("chunk_bytes", [1, 130, 1 << 20])
def test_faults_are_counted_once_per_field_however_the_rows_are_chunked(
    tmp_path, monkeypatch, save, chunk_bytes
):
    monkeypatch.setattr(tables, "CHUNK_BYTES", chunk_bytes)
    data = arrays(50)
    data["obs"][[7, 30, 49], 1:] = np.nan
    data["obs"][20:29, 2] = 9
    data["action"] = data["action"].astype(np.int32)
    source = save(tmp_path, data)
    before = contents(source)
    result = Checked(tmp_path, SPEC, source)
    assert (result.status, result.rows) == (1, 50)
    assert {key: (v["rows"], v["index"], v["actual"]) for key, v in result.faults.items()} == {
        ("non_finite", "obs"): (3, [7, 1], "nan"),
        ("bounds", "obs"): (9, [20, 2], "9.0"),
        ("dtype", "action"): (50, None, "int32"),
    }
    assert result.faults["bounds", "obs"]["first"] == [{"row": row} for row in range(20, 25)]
    assert contents(source) == before


@pytest.mark.parametrize("chunk_bytes", [50, 1 << 20])
def test_several_leading_axes_place_a_fault_on_each(tmp_path, monkeypatch, save, chunk_bytes):
    monkeypatch.setattr(tables, "CHUNK_BYTES", chunk_bytes)
    data = arrays(4, 9)
    data["obs"][2, 7, 0] = np.inf
    result = Checked(tmp_path, SPEC, save(tmp_path, data), "--leading", "batch,time")
    fault = result.faults["non_finite", "obs"]
    assert (result.rows, fault["index"], fault["first"]) == (36, [2, 7, 0], [{"row": 2, "time": 7}])


def test_an_inferred_spec_passes_its_source(tmp_path, save):
    spec = inferred(tmp_path, save(tmp_path, arrays(5)))
    assert {name: str(field) for name, field in spec.fields.items()} == {
        "obs": "float32[3]",
        "action": "int64",
    }


def test_damaged_copies_end_with_a_verdict_or_one_line(tmp_path, save):
    assert 2 in statuses_when_damaged(tmp_path, SPEC, save(tmp_path, arrays(6)))


def test_a_source_with_no_rows_is_not_a_pass(tmp_path, save):
    assert Checked(tmp_path, SPEC, save(tmp_path, arrays(0))).refused("no rows")


def test_the_format_is_told_from_the_content_and_not_the_name(tmp_path):
    assert Checked(tmp_path, SPEC, as_npz(tmp_path, arrays(5)).rename(tmp_path / "data.h5")).outcome == 5


def test_columns_of_different_lengths_are_a_batch_fault_with_the_files_own_sizes(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_BYTES", 64)
    result = Checked(tmp_path, SPEC, as_npz(tmp_path, {**arrays(20), "action": np.zeros(19, np.int64)}))
    assert [(*key, v["expected"], v["actual"]) for key, v in result.faults.items()] == [
        ("batch_axis", "action", "int64[20]", "int64[19]")
    ]


def test_a_single_step_needs_leading_none(tmp_path):
    source = as_npz(tmp_path, arrays())
    assert "--leading" in Checked(tmp_path, SPEC, source).faults["batch_axis", "obs"]["hint"]
    assert Checked(tmp_path, SPEC, source, "--leading", "none").outcome == 1


@pytest.mark.parametrize("mark", ["/", "."])
def test_flat_names_fill_groups_tuples_and_unions_and_empty_groups_are_not_missed(tmp_path, mark):
    spec = """
    fields:
      a: {fields: {b.c: float64, none: {fields: {}}}}
      x/y: float64
      memory: {items: [float64, {fields: {}}, "float64[2]"]}
      command: {one_of: {move: float64, wait: {fields: {}}}}
      info: {fields: {}, extra: allow}
    """
    names = [f"a{mark}b.c", "x/y", f"memory{mark}0", f"command{mark}move", f"info{mark}lives"]
    data = {**dict.fromkeys(names, np.zeros(4)), f"memory{mark}2": np.zeros((4, 2))}
    result = Checked(tmp_path, spec, as_npz(tmp_path, data))
    assert (result.outcome, result.skipped) == (4, {"info.lives": "not in the spec"})


def test_a_name_that_is_also_the_start_of_another_keeps_both(tmp_path):
    assert set(inferred(tmp_path, as_npz(tmp_path, {"a": np.zeros(3), "a/b": np.zeros(3)})).fields) == {
        "a",
        "a/b",
    }


def test_a_misspelt_member_is_missing_and_unexpected_and_metadata_is_skipped(tmp_path):
    data = {"obs": arrays(4)["obs"], "actoin": arrays(4)["action"], "seed": 7}
    result = Checked(tmp_path, SPEC, as_npz(tmp_path, data))
    assert set(result.faults) == {("missing_field", "action"), ("unexpected_field", "actoin")}
    assert result.skipped == {"seed": "not one value per row"}


def test_a_bare_array_fits_a_spec_that_is_one_array(tmp_path):
    np.save(tmp_path / "frames.npy", np.zeros((4, 2), np.uint8))
    assert Checked(tmp_path, "dtype: uint8[2]", tmp_path / "frames.npy").outcome == 4


def test_a_device_in_the_spec_is_reported_as_not_checked(tmp_path):
    result = Checked(tmp_path, "device: cuda\n" + SPEC, as_npz(tmp_path, arrays(4)))
    assert (result.outcome, list(result.skipped)) == (4, ["devices"])


@pytest.mark.parametrize(
    ("scalars", "rows"),
    [
        ({"size": 6, "ptr": 6}, 6),
        ({"full": False, "pos": 6}, 6),
        ({"size": 6}, 10),
        ({"size": 6, "ptr": 2}, 10),
    ],
)
def test_a_saved_write_position_limits_the_rows_only_with_a_size_that_agrees(tmp_path, scalars, rows):
    assert Checked(tmp_path, SPEC, as_npz(tmp_path, {**arrays(10), **scalars})).outcome == rows


def ragged(*cells):
    column = np.empty(len(cells), object)
    column[:] = cells
    return column


def test_an_object_array_is_a_dtype_fault_unless_the_field_varies_in_length(tmp_path):
    source = as_npz(tmp_path, {"lidar": ragged(np.zeros(2), np.zeros(5), np.full(1, np.nan))})
    assert set(Checked(tmp_path, "fields: {lidar: float64}", source).faults) == {("dtype", "lidar")}
    result = Checked(tmp_path, "fields: {lidar: 'float64[points]'}", source)
    assert [(*key, v["first"]) for key, v in result.faults.items()] == [("non_finite", "lidar", [{"row": 2}])]


def test_text_passes_as_an_object_array_until_a_cell_is_not_text(tmp_path):
    spec = "fields: {task: string}"
    assert Checked(tmp_path, spec, as_npz(tmp_path, {"task": ragged("a", "b")})).outcome == 2
    assert set(Checked(tmp_path, spec, as_npz(tmp_path, {"task": ragged("a", None)})).faults) == {
        ("dtype", "task")
    }


def test_an_object_array_never_runs_its_code(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert Checked(tmp_path, SPEC, as_npz(tmp_path, {"obs": ragged(MakesFolder())})).refused("mkdir")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("zipped", [False, True])
def test_a_header_that_claims_more_than_the_file_holds_is_refused(tmp_path, zipped):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        stream, {"descr": "<f4", "fortran_order": False, "shape": (10**13, 3)}
    )
    source = tmp_path / "obs"
    source.write_bytes(stream.getvalue() + bytes(24))
    if zipped:
        with zipfile.ZipFile(source, "w") as archive:
            archive.writestr("obs.npy", stream.getvalue() + bytes(24))
    assert Checked(tmp_path, SPEC, source).refused("header claims [10000000000000, 3]")


def test_a_changed_byte_in_an_archive_fails_its_checksum(tmp_path):
    source = as_npz(tmp_path, arrays(5000))
    content = bytearray(source.read_bytes())
    content[30_000] = 1
    source.write_bytes(content)
    assert Checked(tmp_path, SPEC, source).refused("CRC")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"obs,action\n1,2\n", "not a file that specguard reads"),
        ((FIXTURES / "rover_good.npz").read_bytes()[:-40], "cut short"),
        (b"version https://git-lfs.example/spec/v1\n", "git lfs pull"),
        (b"\x1f\x8b\x08", "gzip"),
    ],
    ids=["empty", "foreign", "truncated", "pointer", "gzip"],
)
def test_a_file_that_is_no_source_gets_one_line_with_the_cause(tmp_path, content, cause):
    (tmp_path / "data.npz").write_bytes(content)
    assert Checked(tmp_path, SPEC, tmp_path / "data.npz").refused(cause)


def test_a_missing_path_an_empty_folder_and_a_pipe_are_named(tmp_path):
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("absent", "no such file"), ("empty", "folder is empty"), ("pipe", "a pipe or")):
        assert Checked(tmp_path, SPEC, tmp_path / name).refused(cause)


def test_a_missing_extra_gets_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    (tmp_path / "data").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(100))
    assert Checked(tmp_path, SPEC, tmp_path / "data").refused('pip install ".[hdf5]"')


def test_a_dict_that_numpy_pickled_is_read_as_its_arrays(tmp_path):
    data = arrays(4)
    data["obs"][2, 0] = 9
    np.save(tmp_path / "data.npy", {**data, "action": [0, 1, 0, 1], "env": "rover"})
    result = Checked(tmp_path, SPEC, tmp_path / "data.npy")
    assert [(*key, v["first"]) for key, v in result.faults.items()] == [("bounds", "obs", [{"row": 2}])]
    source = as_npz(tmp_path, {"step": {"inner": data}})
    assert set(inferred(tmp_path, source).fields["step"].fields["inner"].fields) == {"obs", "action"}


def test_arrays_appended_to_an_npy_file_are_listed_as_not_checked(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.save(file, np.zeros(2, np.float32))
        np.save(file, np.full(2, np.nan, np.float32))
    assert list(Checked(tmp_path, "fields: {x: float32}", tmp_path / "x.npy").skipped) == [
        "136 bytes of x.npy"
    ]


def test_a_file_with_nothing_that_the_spec_describes_is_no_pass(tmp_path):
    spec = "{extra: allow, fields: {x: {dtype: float32, optional: true}}}"
    assert Checked(tmp_path, spec, as_npz(tmp_path, arrays(4))).refused("nothing was checked")


def test_a_file_with_no_rows_has_no_faults_in_its_rows(tmp_path):
    result = Checked(tmp_path, "fields: {obs: 'float64[3]', action: int64}", as_npz(tmp_path, arrays(0)))
    assert result.refused("no rows")
    assert not result.faults


@pytest.mark.filterwarnings("ignore:Stored array in format")
@pytest.mark.parametrize(
    "names", [["\u03b8", "\u00e9"], [f"joint_{n}" for n in range(600)]], ids=["utf8", "long"]
)
def test_a_header_may_be_in_utf8_or_long(tmp_path, names):
    np.save(tmp_path / "data.npy", np.zeros(4, [(name, "f4") for name in names]))
    assert list(inferred(tmp_path, tmp_path / "data.npy").fields) == names
