import copy
import pickle
import warnings

import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.butterfly import knights_archers_zombies_v11
from pettingzoo.classic import rps_v2
from pettingzoo.sisl import pursuit_v6
from pettingzoo.test import parallel_api_test
from pettingzoo.test.example_envs import generated_agents_parallel_v0
from pettingzoo.utils import BaseParallelWrapper, parallel_to_aec

import specguard
from specguard import Field, Spec, SpecError, SpecWarning, ValidationError
from specguard.testing import conformance_suite
from specguard.testing.conformance import filled, still_guards
from tests.support.sessions import RUN, completed, counts, guarding
from tests.support.subjects.pettingzoo_envs import ParallelEnvSubject, Scripted

pytestmark = pytest.mark.filterwarnings("ignore:The base environment")
ACTIONS = {"a": 0, "b": 1}
ENVS = {
    "rock paper scissors": rps_v2.parallel_env,
    "pursuit": lambda: pursuit_v6.parallel_env(max_cycles=15),
    "knights": knights_archers_zombies_v11.parallel_env,
    "generated agents": generated_agents_parallel_v0.parallel_env,
}


class TestConformance(conformance_suite(ParallelEnvSubject())):
    @pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
    def test_a_copy_guards_and_is_apart_from_the_original(self, subject, clone):
        """As the suite's own, but a step whose observation is rejected has taken its actions."""
        env = filled(subject, subject.guarded())
        still_guards(subject, twin := clone(env))
        assert (specguard.stats(env).samples, specguard.stats(twin).samples) == (3, 4)


def play(env, steps=60):
    seen, random = [env.reset(seed=0)[0]], np.random.default_rng(0)
    for _ in range(steps):
        seen.append(env.step({agent: random.integers(env.action_space(agent).n) for agent in env.agents})[:4])
        if not env.agents:
            seen.append(env.reset(seed=1)[0])
    return seen


@pytest.mark.parametrize("make", ENVS.values(), ids=ENVS)
def test_pettingzoos_own_envs_run_as_they_did_and_hear_nothing(make):
    env, bare = specguard.guard(make(), strict=True), make()
    seen, expected = play(env), play(bare)
    if "generated" not in str(bare):  # it draws its observations with no seed
        np.testing.assert_equal(seen, expected)
    stats = specguard.stats(env)
    assert (stats.inserts, stats.samples, stats.rejected) == (60, len(seen), 0)


def test_a_guarded_env_passes_pettingzoos_own_test_and_converts():
    parallel_api_test(specguard.guard(rps_v2.parallel_env()), num_cycles=20)
    env = parallel_to_aec(inner := specguard.guard(Scripted()))
    env.reset()
    for _ in range(4):
        env.step(0)
    assert specguard.stats(inner).inserts == 2


def faults(env, actions=ACTIONS):
    with pytest.raises(ValidationError) as caught:
        env.step(actions)
    return [(fault.code, fault.path) for fault in caught.value.report.violations]


def setting(position, agent, value):
    return lambda result: result[position].__setitem__(agent, value)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (setting(0, "a", np.zeros(2)), ("dtype", ("next_obs", "a"))),
        (setting(0, "b", 4), ("bounds", ("next_obs", "b"))),
        (setting(1, "b", np.nan), ("non_finite", ("reward", "b"))),
        (setting(2, "a", None), ("structure", ("terminated", "a"))),
        (lambda result: result.__setitem__(1, [0.0, 0.0]), ("structure", ("reward",))),
        (lambda result: result.pop(), ("structure", ())),
    ],
)
def test_each_agent_is_held_to_its_own_space(change, fault):
    env = specguard.guard(Scripted())
    for _ in range(5):
        env.step(ACTIONS)
    env.result = change
    assert faults(env) == [fault]


def test_a_bad_action_never_reaches_the_env():
    env = specguard.guard(Scripted())
    assert faults(env, {"a": 0, "b": 3}) == [("bounds", ("action", "b"))]
    assert faults(env, [0, 1]) == [("structure", ("action",))]
    assert env.taken == []


def test_what_envs_and_loops_commonly_do_is_accepted():
    env = specguard.guard(Scripted(actions=spaces.Box(-1, 1, (2,))), strict=True)
    env.result = lambda result: (result[0].update(common="text"), result[2].update(__all__=False))
    actions = {"a": [5, 0.5], "b": None, "gone": "anything"}
    env.step(actions)
    assert env.taken[0] is actions
    assert faults(env, {"a": [np.nan, 0]}) == [("non_finite", ("action", "a"))]


def test_an_agent_that_appears_later_is_checked():
    env = specguard.guard(Scripted())
    env.step(ACTIONS)
    env.spaces[7] = spaces.Box(0, 1, (5,))
    env.result = lambda result: (env.agents.append(7), result[0].update({7: np.zeros(4, np.float32)}))
    assert faults(env) == [("shape", ("next_obs", "7"))]


@pytest.mark.parametrize("flagged", [False, True])
def test_an_agent_that_leaves_with_no_flag_gets_one_warning(flagged):
    env = specguard.guard(Scripted())
    env.result = lambda result: (env.agents.remove("b"), result[3].update(b=flagged))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            env.reset()
            env.step(ACTIONS)
    assert ["terminated.b" in str(warning.message) for warning in caught] == ([] if flagged else [True])


def test_a_live_agent_with_no_reward_gets_a_warning():
    env = specguard.guard(Scripted())
    env.result = lambda result: result[1].pop("a")
    with pytest.warns(SpecWarning, match=r"(?s)no value for a live agent.*reward\.a"):
        env.step(ACTIONS)


def test_a_new_agent_is_owed_an_observation_and_one_that_ends_its_reward():
    env = specguard.guard(Scripted())
    env.spaces["c"] = spaces.Discrete(2)
    env.result = lambda result: env.agents.append("c")
    with pytest.warns(SpecWarning, match=r"(?s)1 field has no value.*next_obs\.c"):
        env.step(ACTIONS)
    env.reset()
    env.result = lambda result: (env.agents.remove("b"), result[2].update(b=True), result[1].pop("b"))
    with pytest.warns(SpecWarning, match=r"(?s)1 field has no value.*reward\.b"):
        env.step(ACTIONS)


def test_live_agents_are_still_checked_when_the_old_ones_are_forgotten(monkeypatch):
    monkeypatch.setattr("specguard.libraries.pettingzoo.agents._MOST_REMEMBERED", 2)
    env = specguard.guard(Scripted())
    env.step(ACTIONS)
    env.spaces["c"], env.obs = spaces.Discrete(2), np.full(2, np.nan, np.float32)
    env.result = lambda result: (env.agents.append("c"), result[0].update(c=0))
    assert faults(env) == [("non_finite", ("next_obs", "a"))]


def test_an_aec_env_is_refused_with_the_remedy():
    with pytest.raises(TypeError, match="aec_to_parallel"):
        specguard.guard(rps_v2.env())


def test_a_little_outside_its_box_only_warns():
    env = specguard.guard(Scripted())
    env.obs = np.full(2, 1.1, np.float32)
    with pytest.warns(SpecWarning, match="obs.a"):
        env.reset()


@pytest.mark.parametrize("reward", [Field("float32", max=0.5), Field(each=Field("float32", max=0.5))])
def test_a_spec_describes_the_group_or_any_one_agent(reward):
    assert faults(specguard.guard(Scripted(), Spec({"rew": reward}))) == [("bounds", ("rew", "b"))]
    with pytest.raises(SpecError, match="obs"):
        specguard.guard(Scripted(), Spec({"obs": Field(each="float32[2]")}))


def test_adapters_mend_actions_and_leave_the_others():
    env = specguard.guard(Scripted(), adapt=True)
    env.step({"a": np.array([1]), "b": None})
    assert (np.shape(env.taken[0]["a"]), env.taken[0]["b"]) == ((), None)


def test_a_space_with_no_counterpart_is_reported_as_not_checked(caplog):
    env = specguard.guard(Scripted(spaces.Sequence(spaces.Discrete(2))))
    env.step(ACTIONS)
    assert specguard.stats(env).unchecked == 1 and "next_obs.a" in caplog.text


def test_envs_are_guarded_on_request_at_their_outermost_wrapper():
    for envs, expected in ((False, []), (True, [("BaseParallelWrapper", 60)])):
        with guarding(envs=envs) as rows:
            play(BaseParallelWrapper(rps_v2.parallel_env()))
        assert [(name, inserts) for name, inserts, _ in counts(rows)] == expected


def test_the_command_guards_a_script_and_writes_its_spec(tmp_path):
    (tmp_path / "play.py").write_text(
        "from pettingzoo.classic import rps_v2\nenv = rps_v2.parallel_env()\nenv.reset()\n"
        "env.step(dict.fromkeys(env.agents, 0))\nenv.step(dict.fromkeys(env.agents, 3))"
    )
    done = completed(*RUN, "--envs", "--write-spec", "env.yaml", "play.py", cwd=tmp_path)
    assert done.returncode == 1 and "action.player_0" in done.stderr
    spec = specguard.load(tmp_path / "env.yaml")
    assert (spec.fields["action"].each.max, spec.roles["terminated"]) == (2, ("terminated",))
    play(specguard.guard(rps_v2.parallel_env(), spec, strict=True))
