"""The page of a source with episodes."""

import json
import pickle
import re

import numpy as np
import pytest

import specguard
from specguard.auditing import scan, scanning
from specguard.cli import html_report
from specguard.report import Violation
from specguard.sources import Request, datasets, recognition
from specguard.sources.columns import Column
from specguard.sources.episodes import Block, Dataset, Found, Frames
from tests.support.pages import Page

STEPS = 80


def episodes(count, steps=STEPS):
    random = np.random.default_rng(0)
    return [
        {
            "observation": random.normal(size=(steps, 3)).astype(np.float32),
            "action": random.normal(size=(steps, 2)).astype(np.float32),
            "reward": np.full(steps, n / steps, np.float32),
            "timestamp": np.arange(steps) / 10,
            "done": np.arange(steps) == steps - 1,
        }
        for n in range(count)
    ]


def as_file(folder, data):
    np.savez(folder / "data.npz", **{key: np.concatenate([own[key] for own in data]) for key in data[0]})
    return folder / "data.npz"


def as_folder(folder, data):
    (folder / "data").mkdir()
    for n, own in enumerate(data):
        np.savez(folder / "data" / f"episode_{n}.npz", **own)
    return folder / "data"


@pytest.fixture
def as_dataset(monkeypatch):
    """A format that names its episodes and dimensions, and has videos: `frames` gives those of one episode."""

    def serve(data, ids=None, frames=lambda episode: (), sizes=None, **more):
        ids = ids or range(len(data))

        def read(n):
            columns = {(key,): Column.of(x) for key, x in data[n].items()}
            yield Block(columns, [ids[n]], [len(data[n]["reward"])], frames=list(frames(ids[n])))

        dataset = Dataset("demos", sizes or [len(own["reward"]) for own in data], read, **more)
        monkeypatch.setattr(recognition, "_open", lambda _, request: datasets.source(dataset, request))
        return "demos"

    return serve


def closeups(source, spec=None, **options):
    audit = scan(str(source), Request(spec and specguard.loads(spec), **options), profile=True)
    tallies = (*audit.violations, *audit.warnings)
    return {own.violation.rule or own.violation.code: own.closeups for own in tallies}


@pytest.mark.parametrize("save", [as_file, as_folder])
def test_the_page_lists_and_maps_the_episodes(tmp_path, save):
    data = episodes(12)
    data[3]["action"][7, 1], data[9]["timestamp"][40:] = np.nan, data[9]["timestamp"][40:] + 1
    page = Page(tmp_path, save(tmp_path, data), verb="audit")
    assert page.texts_in("dd") == ["12", "2", "80", "5.5"]
    assert json.loads(page.texts_in("pre")[0]) == [3, 9]
    assert [own["x"] for own in page.of_tag("rect") if own.get("height") == "1"] == ["3.1", "9.1"]
    assert page.texts_in("td")[:9] == ["3", "80", "3", "9", "80", "9", "0", "80", "0"]
    first, second = page.texts_in("figcaption")
    assert first.endswith("episode 3, step 7") and second.endswith("episode 9, step 40")


@pytest.mark.parametrize(("save", "start"), [(as_file, 5 * STEPS), (as_folder, 0)])
def test_a_plot_has_the_faulty_element_around_the_fault(tmp_path, save, start):
    data = episodes(12)
    data[5]["action"][[40, 44], 1] = np.inf
    data[5]["observation"][35:65] = data[5]["observation"][35]
    data[5]["timestamp"][40:] += 1
    found = closeups(save(tmp_path, data))
    (infinite,), (frozen,), (clock,) = (found[name] for name in ("non_finite", "frozen_field", "timestamps"))
    assert (infinite.marked, [name for name, _ in infinite.lines]) == ({start + 40, start + 44}, ["[1]"])
    assert infinite.steps.tolist() == list(range(start + 10, start + 71))
    assert infinite.lines[0][1].tolist() == data[5]["action"][10:71, 1].tolist()
    assert (frozen.marked, len(frozen.lines)) == (set(range(start + 36, start + 65)), 3)
    assert (clock.marked, np.nanmax(clock.lines[0][1])) == ({start + 40}, pytest.approx(1.1))


@pytest.mark.parametrize("leading", [("time", "batch"), ("batch", "time")])
def test_a_plot_follows_one_env(tmp_path, leading):
    x = np.arange(200.0).reshape(4, 50)
    x[2, 10] = 999
    np.savez(tmp_path / "data.npz", x=x if leading[0] == "batch" else x.T)
    spec = "fields: {x: {dtype: float64, max: 200}}"
    (closeup,) = closeups(tmp_path / "data.npz", spec, leading=leading)["bounds"]
    assert (closeup.lines[0][1].tolist(), closeup.marked, closeup.bounds) == (
        x[2, :41].tolist(),
        {10},
        (200,),
    )


def test_a_plot_goes_on_across_chunks_and_sums_up_a_wide_field(tmp_path):
    x = np.random.default_rng(0).random((600, 4096), np.float32)
    x[256, 77] = np.nan
    np.savez(tmp_path / "data.npz", x=x)
    (closeup,) = closeups(tmp_path / "data.npz")["non_finite"]
    np.testing.assert_array_equal(dict(closeup.lines)["greatest"], x[226:287].max(axis=1))


def test_an_episode_is_found_again_where_the_sizes_of_parts_are_estimates(as_dataset):
    data = episodes(30)
    data[20]["action"][5, 0] = np.nan
    (closeup,) = closeups(as_dataset(data, sizes=[7, 30, 2] * 10))["non_finite"]
    assert closeup.place == {"episode": 20, "step": 5}


def test_a_source_that_is_gone_before_the_second_reading_gets_its_page_without_plots(tmp_path, monkeypatch):
    data = episodes(3)
    data[1]["action"][5, 0] = np.nan
    file = as_file(tmp_path, data)
    read_again = scanning.add_closeups
    monkeypatch.setattr(scanning, "add_closeups", lambda *arguments: (file.unlink(), read_again(*arguments)))
    audit = scan(str(file), Request(), profile=True)
    page = html_report.render(None, [audit])
    assert (audit.error, audit.bad_episodes, "<figure>" in page) == (None, [1], False)


def test_each_dimension_has_its_name_and_its_range(tmp_path, as_dataset):
    data = episodes(4)
    for n, own in enumerate(data):
        own["action"][:] = [n - 1, 0.5]
    data[2]["action"][3, 0] = np.nan
    page = Page(tmp_path, as_dataset(data, names={("action",): ["elbow", "gripper"]}), verb="audit")
    assert "elbow-121 NaN or infinitegripper0.50.5constant" in page.text


@pytest.mark.parametrize(
    "stored",
    [lambda x: x, lambda x: np.moveaxis(x, 2, 0), lambda x: x / np.float32(255), lambda x: x[..., 0]],
    ids=["bytes", "channels first", "floats", "grey"],
)
def test_an_image_column_is_shown_pixel_for_pixel(tmp_path, stored):
    picture = np.random.default_rng(0).integers(256, size=(12, 20, 3), dtype=np.uint8)
    np.savez(tmp_path / "data.npz", camera=np.stack([stored(picture)] * 9))
    shown = Page(tmp_path, tmp_path / "data.npz", verb="audit").pictures()
    assert len(shown) == 6
    np.testing.assert_array_equal(shown[0], picture[..., : 1 if stored(picture).ndim == 2 else 3])


def test_a_blank_video_is_shown_with_its_finding(tmp_path, as_dataset):
    def frames(episode):
        pixels = np.random.default_rng(episode).integers(256, size=(4, 240, 320, 3), dtype=np.uint8)
        yield Frames(("top",), episode, [0, 20, 40, 79], pixels * (episode != 6))

    page = Page(tmp_path, as_dataset(episodes(8), frames=frames), verb="audit")
    assert page.texts_in("figcaption")[:4] == [f"episode 6, step {step}" for step in (0, 20, 40, 79)]
    assert [own.any() for own in page.pictures()[:4]] == [False] * 4
    assert [own.shape for own in page.pictures()] == [(120, 160, 3)] * 10
    assert len(page.of_class("marked")) == 4


def test_shares_that_were_pickled_give_what_one_share_gives(as_dataset, monkeypatch):
    def frames(episode):
        yield Frames(("top",), episode, [0], np.arange(192, dtype=np.uint8).reshape(1, 8, 8, 3) + episode)

    def gathered():
        audit = scan(source, Request(), profile=True)
        ranges = audit.profiles["action",].ranges
        return (
            [(own.place, own.pixels.tolist()) for own in audit.albums["top",].frames],
            [own.place for own in audit.violations[0].closeups],
            [own.round(9).tolist() for own in (ranges.low, ranges.high, ranges.mean, ranges.finite)],
        )

    data = episodes(20)
    for n in (2, 9, 15, 19):
        data[n]["action"][n, 0] = np.nan
    source, scan_share = as_dataset(data, frames=frames), scanning.scan_share
    whole = gathered()
    monkeypatch.setattr(scanning, "_SHARE_ROWS", 3 * STEPS)
    monkeypatch.setattr(scanning, "scan_share", lambda *own: pickle.loads(pickle.dumps(scan_share(*own))))
    assert gathered() == whole
    assert whole[1] == [{"episode": n, "step": n} for n in (2, 9, 15)]


def test_nothing_is_gathered_with_no_page(tmp_path):
    np.savez(tmp_path / "data.npz", camera=np.ones((9, 8, 8, 3), np.uint8), x=np.full(9, np.nan))
    audit = scan(str(tmp_path / "data.npz"), Request())
    assert (audit.profiles, audit.albums, audit.violations[0].closeups) == ({}, {}, [])


@pytest.mark.parametrize("values", [[np.nan] * 3, [-1.7e308, np.inf, 1.7e308], [0, np.nan, 5e-324]])
def test_any_values_give_charts_with_finite_coordinates(tmp_path, values):
    x = np.array(values * 2)
    np.savez(tmp_path / "data.npz", reward=x, action=np.stack([x, x], 1), done=np.ones(6, bool))
    page = Page(tmp_path, tmp_path / "data.npz", verb="audit")
    drawn = " ".join(own.get(key, "") for _, own in page.tags for key in ("x", "y", "d", "width"))
    assert page.of_class("plot") and not re.search("nan|inf", drawn)


def test_names_of_fields_dimensions_episodes_and_cameras_stay_text(tmp_path, as_dataset):
    def name(what):
        return f"</title></svg></pre>\"'><script>{what}</script><img src=x onerror=y>&lt;"

    def frames(episode):
        yield Frames((name("camera"),), episode, [0], np.zeros((1, 8, 8, 3), np.uint8))

    data, ids = episodes(3), [name(f"episode {n}") for n in range(2)] + ["\x1b[2J\udcff"]
    for own in data:
        own[name("field")] = np.full((STEPS, 2), np.nan)
        own[name("column")] = np.ones((STEPS, 8, 8, 3), np.uint8)
    names = {(name("field"),): [name("dimension"), "b"]}
    page = Page(tmp_path, as_dataset(data, ids, frames, names=names), verb="audit")
    assert page.foreign() == [] and page.of_class("legend") and page.of_tag("img")
    for what in ("camera", "episode 1", "field", "column", "dimension"):
        assert name(what) in page.text
    assert json.loads(page.texts_in("pre")[0]) == ids
    assert "\x1b" not in page.source


def test_ten_thousand_episodes_with_many_findings_fields_and_cameras_stay_under_5_mb(tmp_path, monkeypatch):
    random, count = np.random.default_rng(0), 10_000
    ids = [f"kitchen_pick_and_place/2026-03-01/episode_{n:06}" for n in range(count)]
    columns = {(f"sensor_{n}",): random.random((2 * count, 8), np.float32) for n in range(60)}
    for n, x in enumerate(columns.values()):
        x[n::60, :6] = np.nan
    columns["reward",] = np.full(2 * count, np.nan)
    noise = random.integers(256, size=(6, 192, 192, 3), dtype=np.uint8)
    frames = [Frames((f"camera_{n}",), ids[n], range(6), noise) for n in range(60)]
    findings = [
        Found(Violation("shape", (f"lost_{n}",), "a", "b", "c" * 200), episode=ids[n]) for n in range(500)
    ]
    block = Block({path: Column.of(x) for path, x in columns.items()}, ids, [2] * count, {}, findings, frames)
    dataset = Dataset("demos", [2 * count], lambda part: iter([block]))
    monkeypatch.setattr(recognition, "_open", lambda _, request: datasets.source(dataset, request))
    page = Page(tmp_path, "demos", verb="audit")
    assert (tmp_path / "out.html").stat().st_size < 5_000_000
    assert json.loads(page.texts_in("pre")[0]) == ids
    assert (len(page.of_tag("img")), len(page.of_class("plot"))) == (48 * 6, 60)
    assert "Not shown, to keep the page small" in page.text


def test_of_very_many_sources_the_faulty_ones_are_shown(tmp_path):
    data = episodes(2)
    good = scan(str(as_file(tmp_path, data)), Request(), profile=True)
    data[0]["action"][0, 0] = np.nan
    bad = scan(str(as_file(tmp_path, data)), Request(), profile=True)
    good.source, good.profiles = "&" * 900, {}
    page = html_report.render(None, [good] * 1200 + [bad])
    assert len(page.encode()) < 5_000_000
    assert "non_finite" in page and re.search(r"Not shown.* [\d,]+ sources", page)
