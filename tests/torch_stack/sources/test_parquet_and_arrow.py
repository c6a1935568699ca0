import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from specguard.sources.arrow import files, grouping
from tests.support.commands import FIXTURES, Checked, command, inferred, statuses_when_damaged

SPEC = "fields: {obs: 'float32[2]', reward: float64, episode_id: {dtype: [int64, string], optional: true}}"


@pytest.fixture(params=["parquet", "file", "stream"])
def write(request, tmp_path):
    def write(**columns):
        table, path = pa.table(columns), tmp_path / "rows"
        if request.param == "parquet":
            pq.write_table(table, path, row_group_size=25)
        else:
            with getattr(pa.ipc, f"new_{request.param}")(str(path), table.schema) as writer:
                writer.write_table(table, max_chunksize=25)
        return path

    return write


@pytest.fixture(params=[20, 1000])
def batch_rows(request, monkeypatch):
    monkeypatch.setattr(files, "_BATCH_ROWS", request.param)


def steps(row=None, value=None):
    """Sixty steps, with `value` as the observation of one."""
    chance = np.random.default_rng(0)
    obs = chance.random((60, 2)).tolist()
    if row is not None:
        obs[row] = value
    return {"obs": pa.array(obs, pa.list_(pa.float32())), "reward": chance.random(60)}


def places(result):
    return {key: fault["first"] for key, fault in result.faults.items()}


BAD_CELLS = pytest.mark.parametrize(
    ("value", "code"),
    [([np.inf, 0], "non_finite"), (None, "missing_field"), ([0, None], "missing_field"), ([0] * 3, "shape")],
)


@BAD_CELLS
def test_a_table_places_a_bad_cell_by_row(tmp_path, write, batch_rows, value, code):
    result = Checked(tmp_path, SPEC, write(**steps(40, value)))
    assert (result.rows, places(result)) == (60, {(code, "obs"): [{"row": 40}]})


@BAD_CELLS
def test_a_column_of_ids_places_it_by_episode(tmp_path, write, batch_rows, value, code):
    ids = np.repeat([7, 3, 9], [5, 47, 8])
    result = Checked(tmp_path, SPEC, write(**steps(40, value), episode_id=ids))
    assert (result.rows, places(result)) == (60, {(code, "obs"): [{"episode": 3, "step": 35}]})


def test_ids_may_be_text(tmp_path, write, batch_rows):
    ids = pa.array(["b"] * 30 + ["a"] * 30).dictionary_encode()
    result = Checked(tmp_path, SPEC, write(**steps(40, None), episode_id=ids))
    assert places(result) == {("missing_field", "obs"): [{"episode": "a", "step": 10}]}


@pytest.mark.parametrize(("ids", "why"), [([0, 1] * 30, "do not lie together"), ([None] + [0] * 59, "no id")])
def test_ids_that_do_not_group_the_rows_leave_a_table(tmp_path, write, ids, why):
    result = Checked(tmp_path, SPEC, write(**steps(40, None), episode_id=ids))
    assert result.faults["missing_field", "obs"]["first"] == [{"row": 40}]
    assert why in result.skipped["episodes by 'episode_id'"]


def test_continuity_is_checked_across_batches(tmp_path, write, batch_rows):
    obs = np.random.default_rng(0).random((61, 3))
    spec = """
    fields: {obs: "float64[3]", next_obs: "float64[3]", done: bool}
    roles: {observation: obs, next_observation: next_obs, done: done}
    """
    rest = {"next_obs": obs[1:].tolist(), "done": [False] * 60}
    assert Checked(tmp_path, spec, write(obs=obs[:-1].tolist(), **rest)).outcome == 60
    obs[20] = 0.5
    broken = Checked(tmp_path, spec, write(obs=obs[:-1].tolist(), **rest))
    assert [found["rule"] for found in (*broken.warnings, *broken.faults.values())] == ["continuity"]


def test_a_null_in_an_optional_field_is_listed_as_not_checked(tmp_path, write):
    spec = SPEC.replace("'float32[2]'", "{dtype: 'float32[2]', optional: true}")
    result = Checked(tmp_path, spec, write(**steps(40, None)))
    assert (result.outcome, list(result.skipped)) == (60, ["nulls in obs"])


def test_a_column_of_nothing_but_nulls_is_missing(tmp_path, write):
    result = Checked(tmp_path, SPEC, write(**steps() | {"reward": pa.nulls(60, pa.float64())}))
    assert (list(result.faults), "only nulls" in result.skipped["reward"]) == (
        [("missing_field", "reward")],
        True,
    )


def test_lists_of_any_length_are_checked_only_where_the_spec_has_them(tmp_path, write):
    points = [[1.0] * (n % 4) for n in range(60)]
    points[1] = [np.nan]
    source = write(**steps(), points=points)
    result = Checked(tmp_path, SPEC, source)
    assert (result.outcome, result.skipped) == (60, {"points": "its lists differ in length"})
    result = Checked(tmp_path, SPEC.replace("{", "{points: {dtype: float64, shape: [null]}, ", 1), source)
    assert places(result) == {("non_finite", "points"): [{"row": 1}]}


def test_with_no_spec_the_one_odd_list_is_blamed(write):
    status, out, _ = command("audit", write(**steps(0, [1.0])))
    assert (status, "in 1 of 60 rows: row 0" in out) == (1, True)


def test_arrows_types_become_fields(tmp_path, write):
    cube = np.random.default_rng(0).random((6, 2, 3), np.float32)
    source = write(
        tensor=pa.FixedShapeTensorArray.from_numpy_ndarray(cube),
        nested=pa.array(cube.tolist(), pa.large_list(pa.list_(pa.float32(), 3))),
        info=[{"lives": n, "name": "a" * n} for n in range(6)],
        when=pa.array(range(6), pa.timestamp("ms")),
        raw=[b"x"] * 6,
        table=pa.array([[("a", 1)]] * 6, pa.map_(pa.string(), pa.int8())),
    )
    spec = inferred(tmp_path, source)
    assert {name: str(field) for name, field in spec.fields.items()} == {
        "tensor": "float32[2, 3]",
        "nested": "float32[2, 3]",
        "info": "a group with lives, name",
        "when": "int64",
    }
    assert list(Checked(tmp_path, spec, source).skipped) == ["raw", "table"]


def test_leading_axes_may_reach_into_the_lists(tmp_path, write):
    result = Checked(
        tmp_path, "fields: {obs: float32}", write(obs=steps(30, [0, np.nan])["obs"]), "--leading", "time,env"
    )
    assert (result.rows, places(result)) == (120, {("non_finite", "obs"): [{"row": 30, "env": 1}]})


def test_one_data_file_of_lerobot_is_read_with_its_pictures():
    status, out, _ = command("audit", FIXTURES / "lerobot_v30_nan/data/chunk-000/file-000.parquet")
    assert (status, "episode 1 step 4" in out, "Decoded: 12" in out) == (1, True, True)


def test_what_cannot_be_checked_is_refused(tmp_path, write, monkeypatch):
    assert Checked(tmp_path, SPEC, write(reward=pa.array([], pa.float64()))).refused("no rows")
    assert Checked(tmp_path, SPEC, write(raw=[b"x"])).refused("can be read as an array")
    assert Checked(tmp_path, "{fields: {}, extra: allow}", write(**steps())).refused("nothing was checked")
    monkeypatch.setattr(grouping, "MOST_EPISODE_BYTES", 100)
    assert Checked(tmp_path, SPEC, source := write(**steps(), episode_id=[0] * 60)).refused(
        "one episode takes"
    )
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert Checked(tmp_path, SPEC, source).refused('pip install ".[parquet]"')


def test_limits_on_nesting_and_size(tmp_path):
    path, deep = tmp_path / "rows", 1
    for _ in range(33):
        deep = {"a": deep}
    for table, cause in (
        (pa.table({"a": [deep]}), "32 levels"),
        (pa.table({"a": pa.array([], pa.list_(pa.int8(), 1 << 27))}), "values"),
        (pa.table({"a": pa.Array.from_buffers(pa.null(), 1 << 30, [None])}), "far more than the file holds"),
        (pa.table([[1], [2]], ["a", "a"]), "two of its columns"),
    ):
        with pa.ipc.new_file(str(path), table.schema) as writer:
            writer.write_table(table)
        assert Checked(tmp_path, SPEC, path).refused(cause)


def test_damaged_copies_end_with_a_verdict_or_one_line(tmp_path, write):
    assert 2 in statuses_when_damaged(tmp_path, SPEC, write(**steps(), episode_id=["a"] * 30 + ["b"] * 30))
