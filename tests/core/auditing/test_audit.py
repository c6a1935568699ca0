"""`specguard audit`: the spec that a source gives itself, the rules for sources, and where findings are placed."""

import os

import numpy as np
import pytest

import specguard
from specguard.auditing import rules, scanning
from specguard.sources import tables
from tests.support.commands import FIXTURES, command
from tests.support.recordings import as_folder, as_rows, audited, episode, in_small_shares, recorded


def put(name, where, value):
    def plant(episodes):
        episodes[3][name][where] = value(episodes[3][name]) if callable(value) else value

    return plant


def copy_an_episode(episodes):
    episodes[3] = episodes[1]


#: How to plant it; and its code or rule, field and first step, all in episode 3.
FAULTS = {
    "NaN": (put("action", (7, 1), np.nan), "non_finite", ["action"], 7),
    "a dropped frame": (
        put("timestamp", np.s_[9:], lambda x: x[9:] + 1 / 30),
        "timestamps",
        ["timestamp"],
        9,
    ),
    "a counter that repeats": (
        put("frame_index", np.s_[9:], lambda x: x[9:] - 1),
        "timestamps",
        ["frame_index"],
        9,
    ),
    "a copy": (copy_an_episode, "duplicate_episode", [], 0),
    "a frozen sensor": (
        put("obs/joints", np.s_[10:30], lambda x: x[10]),
        "frozen_field",
        ["obs", "joints"],
        11,
    ),
    "a frozen joint": (
        put("obs/joints", np.s_[10:30, 2], lambda x: x[10, 2]),
        "frozen_field",
        ["obs", "joints"],
        11,
    ),
    "a frozen camera": (
        put("obs/camera", np.s_[20:], lambda x: x[20]),
        "frozen_field",
        ["obs", "camera"],
        21,
    ),
}


@pytest.fixture(params=["folder", "rows", "small chunks"])
def save(request, tmp_path, monkeypatch):
    if request.param == "small chunks":
        monkeypatch.setattr(tables, "CHUNK_BYTES", 6_000)
    if request.param == "folder":
        return lambda episodes: as_folder(tmp_path / "demos", episodes)
    return lambda episodes: as_rows(tmp_path / "demos.npz", episodes)


def test_sound_episodes_get_no_finding(save):
    status, result = audited(save(recorded()))
    (source,) = result["sources"]
    assert (status, result["warnings"], result["notes"]) == (0, [], [])
    assert (source["episodes"], source["bad_episodes"]) == (12, [])
    assert {"timestamps", "duplicate_episode", "action_lag", "frozen_field"} <= set(
        source["coverage"]["rules"]
    )


@pytest.mark.parametrize(("plant", "cause", "path", "step"), FAULTS.values(), ids=FAULTS)
def test_a_finding_is_placed_by_episode_and_step(save, plant, cause, path, step):
    plant(episodes := recorded())
    status, result = audited(source := save(episodes))
    (finding,) = result["violations"] + result["warnings"]
    assert (status, finding["rule"] or finding["code"], finding["path"]) == (
        cause == "non_finite",
        cause,
        path,
    )
    assert (finding["first"][0]["episode"], finding["first"][0]["step"]) == (3, step)
    assert finding["episodes"] == result["sources"][0]["bad_episodes"] == [3]
    assert command("audit", source).out.rstrip().endswith("Bad episodes (1): [3]")
    assert audited(source, "--ignore", cause, "--strict")[0] == 0


@pytest.mark.parametrize(
    ("shift", "fix"), [(1, "action[:-1] = action[1:]"), (-1, "action[1:] = action[:-1]")]
)
def test_actions_that_are_a_step_off_make_no_episode_a_bad_one(save, shift, fix):
    _, result = audited(save([{**each, "action": np.roll(each["action"], shift, 0)} for each in recorded()]))
    (warning,) = result["warnings"]
    assert warning["rule"] == "action_lag" and fix in warning["hint"] and "actuator" in warning["hint"]
    assert result["sources"][0]["bad_episodes"] == []


def test_actions_that_are_stored_with_their_results_get_a_note(tmp_path):
    episodes = [{**each, "action": np.insert(each["action"][:-1], 0, 0, axis=0)} for each in recorded()]
    _, result = audited(as_folder(tmp_path / "demos", episodes))
    assert (result["warnings"], [note["rule"] for note in result["notes"]]) == ([], ["action_lag"])


def test_what_rests_in_every_episode_or_with_the_whole_arm_is_not_frozen(save):
    episodes = recorded()
    for each in episodes:
        each["obs/cube"] = np.where(
            np.arange(len(each["action"]))[:, None] < 20, each["action"][0], each["action"]
        )
    for name in ("obs/joints", "obs/camera", "obs/cube", "action"):
        episodes[3][name][25:40] = episodes[3][name][25]
    assert audited(save(episodes))[1]["warnings"] == []


def test_an_episode_that_goes_on_after_its_flag(tmp_path):
    put("terminated", 4, True)(episodes := recorded())
    (warning,) = audited(as_folder(tmp_path / "demos", episodes))[1]["warnings"]
    assert (warning["rule"], warning["first"]) == ("episode_bounds", [{"episode": 3, "step": 4}])


def test_rows_that_were_never_written(tmp_path):
    episodes = recorded()
    episodes.append({name: np.zeros_like(array) for name, array in episodes[0].items()})
    _, result = audited(as_rows(tmp_path / "demos.npz", episodes))
    (warning,) = result["warnings"]
    assert (warning["rule"], warning["rows"]) == ("unwritten_rows", len(episodes[0]["reward"]))


@pytest.mark.parametrize("odd", [0, 5])
@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda each: {**each, "action": each["action"].astype(float)}, "dtype"),
        (lambda each: {**each, "action": each["action"][:, :2]}, "shape"),
        (lambda each: {name: array for name, array in each.items() if name != "reward"}, "missing_field"),
        (lambda each: {**each, "force": each["reward"]}, "unexpected_field"),
    ],
)
def test_the_odd_episode_is_blamed_even_if_it_comes_first(tmp_path, odd, change, code):
    episodes = recorded(7)
    episodes[odd] = change(episodes[odd])
    status, result = audited(folder := as_folder(tmp_path / "demos", episodes))
    assert (status, [fault["code"] for fault in result["violations"]]) == (1, [code])
    assert result["sources"][0]["bad_episodes"] == [odd]
    inferred = command("infer", folder)
    assert specguard.loads(inferred.out) == specguard.loads(
        command("infer", as_folder(tmp_path / "good", recorded(3))).out
    )
    assert "differ from most episodes" in inferred.err


def test_written_roles_do_not_join_one_episode_to_the_next(tmp_path):
    episodes = [
        {"obs": x[:-1], "next_obs": x[1:], "done": np.zeros(len(x) - 1, bool)}
        for x in (each["obs/joints"] for each in recorded())
    ]
    spec = specguard.infer(episodes[0], ("time",), roles=True)
    report = specguard.audit(as_folder(tmp_path / "demos", episodes), spec)
    assert (report.violations, report.warnings) == ((), ()) and "continuity" in report.coverage.rules


def test_the_function_gives_what_the_command_prints(tmp_path):
    FAULTS["NaN"][0](episodes := recorded())
    report = specguard.audit(folder := as_folder(tmp_path / "demos", episodes))
    assert isinstance(report, specguard.Report) and not report and report.bad_episodes == [3]
    assert [(fault.code, fault.index) for fault in report.violations] == [("non_finite", (7, 1))]
    assert report.to_dict() == audited(folder)[1] and f"{report}\n" == command("audit", folder).out
    assert specguard.audit(folder, ignore="non_finite").ok


@pytest.mark.parametrize("options", [{}, {"jobs": 0}, {"frames": -1}], ids=str)
def test_the_function_raises_where_the_command_gives_status_2(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options), "no such file")):
        specguard.audit(tmp_path / "absent", **options)


@pytest.mark.parametrize("options", [[], ["--report", "page.html"]], ids=str)
def test_any_number_of_jobs_gives_the_same_result(tmp_path, monkeypatch, options):
    in_small_shares(monkeypatch)
    monkeypatch.chdir(tmp_path)
    episodes = [*recorded(), episode(0)]
    FAULTS["NaN"][0](episodes)
    episodes[9]["action"][2] = np.inf
    folder, results = as_folder(tmp_path / "demos", episodes), []
    for jobs in (1, 3):
        results.append(
            (audited(folder, "--jobs", jobs, *options), options and (tmp_path / "page.html").read_text())
        )
    assert results[0] == results[1] and results[0][0][1]["sources"][0]["bad_episodes"] == [3, 9, 12]


def test_files_are_shared_out_whole_and_reported_in_order():
    arguments = [
        "check",
        *(FIXTURES / name for name in ("rover.yaml", "rover_bad.npz", "rover.yaml", "rover_good.npz")),
    ]
    assert command(*arguments, "--jobs", 2) == command(*arguments) and command(*arguments).status == 2


def test_a_process_that_dies_gives_one_line_and_status_2(tmp_path, monkeypatch):
    in_small_shares(monkeypatch)
    monkeypatch.setattr(scanning, "scan_share", lambda *arguments: os._exit(9))
    status, _, err = command("audit", as_folder(tmp_path / "demos", recorded()), "--jobs", 2)
    assert (status, err.count("\n")) == (2, 1) and "a worker failed" in err


def test_a_clock_that_goes_back_within_an_episode(save):
    episodes = recorded()
    for each in episodes:
        each["timestamp"] = 1_700_000_000 + np.arange(len(each["action"])) / 10
    episodes[3]["timestamp"][20:] -= 0.5
    (warning,) = audited(save(episodes))[1]["warnings"]
    assert (warning["first"][0]["episode"], warning["first"][0]["step"]) == (3, 20)
    assert warning["actual"] == "1700000001.900 and then 1700000001.500"


def test_a_clock_may_start_again_where_an_episode_ended_with_no_flag(tmp_path):
    put("terminated", -1, False)(episodes := recorded())
    assert audited(as_rows(tmp_path / "demos.npz", episodes))[1]["warnings"] == []


def test_a_column_with_lerobots_name_is_the_observation(save):
    FAULTS["a frozen sensor"][0](episodes := recorded())
    for each in episodes:
        each["observation.state"] = each.pop("obs/joints")
        del each["obs/camera"]
    (warning,) = audited(save(episodes))[1]["warnings"]
    assert (warning["rule"], warning["episodes"]) == ("frozen_field", [3])


@pytest.mark.parametrize("length", [1, 7])
def test_a_goal_that_is_as_long_as_the_first_episode_is_no_field(tmp_path, length):
    episodes = [{**each, "goal": np.ones(length)} for each in [episode(20, length), *recorded()]]
    status, result = audited(as_folder(tmp_path / "demos", episodes))
    assert (status, result["warnings"]) == (0, [])


def test_a_field_of_varying_size_does_not_stop_the_rules_for_sources(tmp_path):
    FAULTS["a frozen sensor"][0](episodes := recorded())
    for each in episodes:
        each["contacts"] = np.array([np.ones(1 + n % 3) for n in range(len(each["action"]))], object)
    _, result = audited(as_folder(tmp_path / "demos", episodes))
    (warning,) = result["warnings"]
    assert (warning["rule"], warning["first"]) == ("frozen_field", [{"episode": 3, "step": 11}])
    assert result["sources"][0]["episodes"] == 12


def test_an_episode_with_no_steps_gets_a_note(tmp_path):
    episodes = recorded()
    episodes[3] = {name: array[:0] for name, array in episodes[3].items()}
    status, result = audited(as_folder(tmp_path / "demos", episodes))
    assert (status, [note["episodes"] for note in result["notes"]]) == (0, [[3]])


def test_forms_with_no_majority_are_listed_as_not_checked(tmp_path):
    episodes = recorded()
    for each in episodes[6:]:
        each["action"] = each["action"][:, :2]
        del each["reward"]
    text = str(specguard.audit(as_folder(tmp_path / "demos", episodes)))
    assert "the size of action" in text and "the presence of reward" in text


def test_one_script_with_other_goals_gives_no_copies(tmp_path):
    script = episode(0)
    arm = np.tile(script["obs/joints"], 3)
    episodes = [{"obs": np.insert(arm, 9, goal, axis=1), "action": script["action"]} for goal in (1, 2, 3, 1)]
    assert specguard.audit(as_folder(tmp_path / "demos", episodes)).bad_episodes == [3]


def test_an_arm_that_is_told_to_pause_is_not_frozen_beside_a_noisy_sensor(save):
    episodes = recorded()
    for name in ("obs/joints", "action"):
        episodes[3][name][10:30] = episodes[3][name][10]
    for seed, each in enumerate(episodes):
        each["obs/effort"] = np.random.default_rng(seed + 99).normal(size=each["action"].shape)
    assert audited(save(episodes))[1]["warnings"] == []


def test_an_infinite_timestamp_is_one_finding(save):
    put("timestamp", 5, np.inf)(episodes := recorded())
    _, result = audited(save(episodes))
    assert ([fault["code"] for fault in result["violations"]], result["warnings"]) == (["non_finite"], [])


def test_episodes_whose_largest_array_does_not_line_up_are_no_pass(tmp_path):
    episodes = [{**each, "obs/camera": each["obs/camera"][:-2]} for each in recorded()]
    refused = command("audit", folder := as_folder(tmp_path / "demos", episodes))
    assert refused.status == 2 and "would not be checked" in refused.err
    spec = specguard.loads("extra: allow\nfields:\n  reward: float32")
    assert specguard.audit(folder, spec).ok
    with_goals = [{**each, "obs/camera": each["obs/camera"][0].repeat(9, 1)} for each in episodes]
    assert specguard.audit(as_folder(tmp_path / "goals", with_goals)).ok


@pytest.mark.parametrize("steps", [np.s_[20:26], np.s_[-6:]])
def test_zeroed_steps_whose_clock_goes_on_were_never_written(save, steps):
    episodes = recorded()
    for name in ("obs/joints", "obs/camera", "action", "reward"):
        episodes[3][name][steps] = 0
        episodes[5][name][:6] = 0  # at rest
    (warning,) = audited(save(episodes))[1]["warnings"]
    assert (warning["rule"], warning["rows"], warning["episodes"]) == ("unwritten_rows", 6, [3])


@pytest.mark.parametrize("left_out", [(), ("frame_index",), ("frame_index", "timestamp")])
def test_a_flag_that_stays_set_ends_one_episode(save, left_out):
    episodes = [*recorded(), episode(12, 1), episode(13, 1), episode(14)]
    for each in episodes:
        each["terminated"][-7:] = True
        each["done"] = each.pop("terminated")
        for name in left_out:
            del each[name]
    episodes[4]["action"][-2, 0] = np.nan
    _, result = audited(save(episodes))
    assert (result["sources"][0]["episodes"], result["sources"][0]["bad_episodes"]) == (15, [4])


def test_episodes_of_one_step_stay_apart_under_a_clock_that_never_starts_again(tmp_path):
    rng = np.random.default_rng(0)
    done = np.append(rng.random(499) < 0.7, True)
    np.savez(
        file := tmp_path / "cards.npz", obs=rng.normal(size=(500, 3)), done=done, timestamp=np.arange(500)
    )
    assert audited(file)[1]["sources"][0]["episodes"] == done.sum()


def test_demonstrations_of_one_length_are_no_time_limit(save):
    episodes = [episode(seed, 60) for seed in range(12)]
    for seed, each in enumerate(episodes):
        each["reward"] = (np.arange(60) > 40 + seed).astype("f")
    _, result = audited(save(episodes))
    assert (result["warnings"], [note["rule"] for note in result["notes"]]) == ([], ["time_limit"])


def test_a_time_limit_among_other_ends_or_in_a_saved_buffer_warns(tmp_path):
    timed = [episode(seed, 60) for seed in range(12)]
    mixed = [*timed, *(episode(seed, seed) for seed in range(20, 24))]
    for source in (as_rows(tmp_path / "buffer.npz", timed), as_folder(tmp_path / "mixed", mixed)):
        assert [warning.rule for warning in specguard.audit(source).warnings] == ["time_limit"]


def test_another_byte_order_is_a_note_and_its_values_are_checked(save, tmp_path):
    FAULTS["NaN"][0](episodes := recorded())
    source = save(episodes)
    for file in [source] if source.is_file() else source.iterdir():
        with np.load(file) as stored:
            arrays = dict(stored)
        np.savez(file, **arrays | {"action": arrays["action"].astype(np.dtype("f").newbyteorder())})
    _, result = audited(source, "--report", tmp_path / "page.html")
    assert [(fault["code"], fault["episodes"]) for fault in result["violations"]] == [("non_finite", [3])]
    assert [(note["code"], note["path"]) for note in result["notes"]] == [("dtype", ["action"])]
    spec = specguard.loads("extra: allow\nfields: {action: 'float32[3]'}")
    assert [fault.code for fault in specguard.audit(source, spec).violations] == ["dtype"]


@pytest.mark.parametrize("method", ["take", "merge", "findings"])
def test_a_rule_that_raises_goes_idle_and_the_scan_goes_on(tmp_path, monkeypatch, method):
    monkeypatch.setattr(rules.ActionLag, method, lambda *arguments: 1 / 0)
    FAULTS["a copy"][0](episodes := recorded())
    report = specguard.audit(as_folder(tmp_path / "demos", episodes))
    assert report.bad_episodes == [3] and "ZeroDivisionError" in report.coverage.idle["action_lag"]
