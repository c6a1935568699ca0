import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import specguard
from tests.support.commands import Checked, statuses_when_damaged
from tests.support.episodes import SPEC, episode, episodes_read


def table(numbers, ids=None, nan=3):
    """With a NaN at step 2 of the episode `nan`."""
    tables = []
    for at, number in enumerate(numbers):
        arrays = episode(number, 6) | {"terminated": np.arange(6) == 5}
        if number == nan:
            arrays["rewards"][2] = np.nan
        arrays |= {"episode_id": np.full(6, ids[at])} if ids else {}
        tables.append(pa.table({name: list(x) if x.ndim > 1 else x for name, x in arrays.items()}))
    return pa.concat_tables(tables)


def saved(tmp_path, tables, name="episode_{}.parquet"):
    (folder := tmp_path / "demos").mkdir()
    for number, own in enumerate(tables):
        if name.endswith(".parquet"):
            pq.write_table(own, folder / name.format(number))
        else:
            with pa.ipc.new_file(str(folder / name.format(number)), own.schema) as writer:
                writer.write_table(own)
    return folder


WHOLE = table(range(12), range(12))
LAYOUTS = {
    "no ids": ([table([n]) for n in range(12)], 3),
    "id 0 in each": ([table([n], [0]) for n in range(12)], 3),
    "an id in each": ([table([n], [100 + n]) for n in range(12)], 103),
    "cut within episodes": ([WHOLE.slice(start, 20) for start in range(0, 72, 20)], 3),
    "counted afresh": ([table([n, n + 1], [0, 1]) for n in range(0, 12, 2)], "episode_1.{}/1"),
}


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
@pytest.mark.parametrize(("tables", "bad"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_folder_or_a_pattern_is_one_dataset(tmp_path, suffix, tables, bad):
    folder, bad = (
        saved(tmp_path, tables, "episode_{}." + suffix),
        bad if type(bad) is int else bad.format(suffix),
    )
    assert [length for _, length in episodes_read(folder)] == [6] * 12
    for source in (folder, folder / f"*.{suffix}"):
        result = specguard.audit(source).to_dict()
        assert [fault["first"] for fault in result["violations"]] == [[{"episode": bad, "step": 2}]]
        assert result["warnings"] == []


@pytest.mark.parametrize("name", ["train-0000{}-of-00004.parquet", "part.{}.parquet"])
def test_shards_with_no_ids_are_one_table(tmp_path, name):
    folder = saved(tmp_path, [table(range(12)).slice(start, 20) for start in range(0, 72, 20)], name)
    result = specguard.audit(folder).to_dict()
    assert [fault["first"] for fault in result["violations"]] == [[{"row": 20, "episode": 3, "step": 2}]]
    assert (result["warnings"], result["sources"][0]["episodes"]) == ([], 12)
    pq.write_table(table([0]).drop_columns("rewards"), folder / name.format(2))
    assert Checked(tmp_path, SPEC, folder).refused("differ in name or type")


@pytest.mark.parametrize("has_ids", [False, True])
@pytest.mark.parametrize("harm", ["cut", "another form"])
def test_a_bad_file_is_a_fault_of_its_episode_even_if_it_comes_first(tmp_path, has_ids, harm):
    tables = [table([n], [n] if has_ids else None, nan=None) for n in range(6)]
    file = saved(tmp_path, tables) / "episode_0.parquet"
    if harm == "cut":
        file.write_bytes(file.read_bytes()[:-20])
    else:
        pq.write_table(tables[0].drop_columns("rewards"), file)
    report = specguard.audit(file.parent)
    assert (report.ok, report.bad_episodes) == (False, [0])


def test_a_file_with_no_rows_gets_a_note_and_one_array_file_beside_them_is_left_out(tmp_path):
    folder = saved(tmp_path, [table([0]), table([1]).slice(0, 0), table([2])])
    np.savez(folder / "stats.npz", mean=np.zeros(3))
    report = specguard.audit(folder)
    assert (report.ok, report.rows, [note.problem for note in report.notes]) == (
        True,
        12,
        ["an empty episode"],
    )
    assert "stats.npz" in str(report)


def test_damaged_files_end_with_a_verdict(tmp_path):
    folder = saved(tmp_path, [table([n], [n]) for n in range(3)])
    assert statuses_when_damaged(tmp_path, SPEC, folder) <= {0, 1, 2}


def test_a_folder_for_each_episode_as_pyarrow_partitions_a_table(tmp_path):
    pyarrow.dataset.write_dataset(
        WHOLE, tmp_path / "set", format="parquet", partitioning=["episode_id"], partitioning_flavor="hive"
    )
    result = specguard.audit(tmp_path / "set/*/*.parquet").to_dict()
    assert [fault["first"] for fault in result["violations"]] == [[{"episode": 3, "step": 2}]]
