import re
import shutil

import numpy as np
import pytest

import specguard
from specguard.auditing import scan
from specguard.sources import Request
from tests.support.commands import FIXTURES, command
from tests.support.pages import Page

ROVER, BAD = FIXTURES / "rover.yaml", FIXTURES / "rover_bad.npz"


def test_the_page_shows_the_verdict_the_fields_and_the_bounds(tmp_path):
    page = Page(tmp_path, ROVER, BAD)
    assert page.status == 1
    for text in ("3 faults against rover.yaml", "expected int64, got int32", "max 3.2", "3 NaN or infinite"):
        assert text in page.text
    assert [len(page.of_class(name)) for name in ("histogram", "strip", "bound", "outlier")] == [5, 3, 5, 12]


def test_the_strip_marks_where_the_rows_lie(tmp_path):
    marks = [(a["x"], a["width"]) for tag, a in Page(tmp_path, ROVER, BAD).tags if a.get("height") == "1"]
    assert marks == [("0", "240"), ("168", "15"), ("20", "3"), ("108", "2")]


def test_the_page_asks_for_nothing_and_names_stay_text(tmp_path):
    name = '<script src="//x">&lt;</td>'
    (tmp_path / "<i>.yaml").write_text(specguard.dumps(specguard.Spec({name: "float32"})))
    np.savez(tmp_path / "<img>.npz", **{name: np.zeros(2), "<img src=x>": np.zeros(2), "<a>": 1})
    page = Page(tmp_path, tmp_path / "<i>.yaml", tmp_path / "<img>.npz", tmp_path / "<u>")
    assert name in page.text
    assert page.foreign() == [] and not page.of_tag("img")


@pytest.mark.parametrize("values", [[1.0, 1.0], [np.nan, np.inf], [-1.7e308, 1.7e308], [0, 5e-324]])
def test_any_values_give_a_picture_with_finite_coordinates(tmp_path, values):
    (tmp_path / "spec.yaml").write_text("fields: {x: {dtype: float64, min: -.inf, max: 1}}")
    np.savez(tmp_path / "data.npz", x=np.array(values))
    page = Page(tmp_path, tmp_path / "spec.yaml", tmp_path / "data.npz")
    assert not any(re.search("nan|inf", a.get("x", a.get("d", ""))) for _, a in page.tags)


def test_an_unread_source_or_none_is_never_shown_as_a_match(tmp_path):
    assert "Not all data was checked" in Page(tmp_path, ROVER, tmp_path / "absent").text
    assert "No data was checked" in Page(tmp_path, ROVER).text


def test_a_report_replaces_no_data(tmp_path):
    data = shutil.copy(BAD, tmp_path / "data.npz")
    for arguments in (
        ("--report", data),
        (data, "--report", data),
        (tmp_path, "--report", tmp_path / "a.html"),
    ):
        assert command("check", ROVER, *arguments).status == 2
    assert (list(tmp_path.iterdir()), data.read_bytes()) == ([data], BAD.read_bytes())


def test_a_long_column_is_sampled_and_keeps_its_exact_extremes(tmp_path):
    values = np.linspace(0, 1, 1_000_000)
    values[77] = 9
    np.savez(tmp_path / "data.npz", x=values)
    request = Request(specguard.loads("fields: {x: {dtype: float64, max: 1}}"))
    profile = scan(str(tmp_path / "data.npz"), request, profile=True).profiles["x",]
    assert (profile.count, profile.high, profile.outliers) == (1_000_000, 9, [9])
    assert profile.sample.size < 110_000
    assert np.median(profile.sample) == pytest.approx(0.5, abs=0.02)
