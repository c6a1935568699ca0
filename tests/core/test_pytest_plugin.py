import inspect

import pytest

from tests.support import memories

TESTS = """
import pytest
from memory import Memory, fill

@pytest.fixture
def memory():
    return Memory()

def test_good(memory):
    fill(fill(memory))

def test_bad(memory):
    fill(memory, reward=9.0)
"""
FLAGS = ["--specguard", "--specguard-spec=spec.yaml", "--specguard-class=memory.Memory:push"]


@pytest.fixture
def run(pytester, monkeypatch):
    # The plugin is then loaded by name, whether or not its entry point is installed.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(memory=inspect.getsource(memories))
    pytester.makefile(".yaml", spec="fields: {obs: 'float32[3]', reward: {dtype: float32, max: 1}}")

    def run(tests, *arguments):
        pytester.makepyfile(test_user=tests)
        return pytester.runpytest_subprocess("-p", "specguard.pytest_plugin", "--strict-markers", *arguments)

    return run


def test_unused_it_imports_nothing_and_says_nothing(run):
    result = run(
        """
        import sys
        def test_light():
            ours = {name for name in sys.modules if name.partition(".")[0] == "specguard"}
            assert ours == {"specguard", "specguard.pytest_plugin"}
            assert not {"numpy", "torch", "tensorflow", "jax", "click"} & sys.modules.keys()
        """
    )
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("*= specguard =*")


def test_the_fixture_offers_the_assertions_and_fails_at_the_users_line(run):
    result = run(
        """
        def test_offers(specguard):
            specguard.assert_violates({"obs": 1.0, "reward": 0.0}, "spec.yaml", code="shape")
            assert callable(specguard.assert_buffer_conforms) and callable(specguard.assert_round_trip)

        def test_fails(specguard):
            specguard.assert_conforms({"reward": 0.0}, "spec.yaml")
        """
    )
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*missing_field*", "test_user.py:6: AssertionError"])


@pytest.mark.parametrize("workers", [[], ["-p", "xdist", "-n", "2"]], ids=["alone", "xdist"])
def test_the_flag_guards_every_test_and_ends_with_a_summary(run, workers):
    result = run(TESTS, *FLAGS, *workers)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(
        [
            "*insert 1 into Memory does not match spec.yaml",
            "*= specguard =*",
            "guarded 2 buffers in 2 tests",
            "  Memory (2 of them): 2 inserts, 0 samples, 1 rejected (bounds 1)",
            "faults in 1 test",
            "  test_user.py::test_bad",
        ]
    )
    result.stdout.no_fnmatch_line("*specguard/guarding/*")


def test_with_the_warn_flag_tests_pass_and_the_fault_is_listed(run):
    result = run(TESTS, *FLAGS, "--specguard-warn")
    result.assert_outcomes(passed=2, warnings=1)
    result.stdout.fnmatch_lines(["*1 warned (bounds 1)", "*test_user.py::test_bad"])


def test_the_marker_guards_its_own_test_and_no_other(run):
    result = run(
        """
        import pytest, specguard
        from memory import Memory, fill

        @pytest.fixture(scope="module")
        def shared():
            return Memory()

        @pytest.mark.specguard("spec.yaml", classes="memory.Memory:push")
        class TestMarked:
            def test_raises(self, shared):
                with pytest.raises(specguard.ValidationError):
                    fill(shared, reward=9.0)

            @pytest.mark.specguard(on_violation="warn")
            def test_warns(self):
                with pytest.warns(specguard.SpecWarning):
                    fill(Memory(), reward=9.0)

            @pytest.mark.specguard(enabled=False)
            def test_opts_out(self):
                fill(Memory(), reward=9.0)

        def test_unmarked(shared):
            assert type(fill(shared, reward=9.0)) is type(fill(Memory(), reward=9.0)) is Memory

        @pytest.mark.specguard(sepc="spec.yaml")
        def test_misspelt():
            pass

        @pytest.mark.specguard("absent.yaml")
        def test_no_spec():
            pass
        """
    )
    result.assert_outcomes(passed=4, errors=2)
    result.stdout.fnmatch_lines(["*marker*'sepc'*", "*cannot read the spec*", "guarded 2 buffers in 2 tests"])


def test_the_entry_point_loads_it(pytester):
    pytester.makepyfile("def test_offered(specguard): assert specguard.assert_conforms")
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_it_says_so_when_it_saw_no_buffer(run):
    run("def test_nothing(): pass", "--specguard").stdout.fnmatch_lines(["saw no buffer in 1 test"])


def test_a_bad_spec_is_wrong_usage(run):
    result = run(TESTS, "--specguard-spec=absent.yaml")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*absent.yaml: cannot read the spec*"])


def test_advice_names_the_plugins_own_flag(run):
    drift = "from memory import Memory, fill, np\ndef test_drift(): fill(Memory()).push(np.zeros(3), 1.0)"
    result = run(drift, FLAGS[-1], "--specguard")
    result.stdout.fnmatch_lines(["*Pass a spec with --specguard-spec*"])


FOUND = """
import pytest
from memory import Memory, fill, np

class Store:
    def add(self, x): pass
    def sample(self): pass

def test_imported():
    fill(Memory(), reward=np.nan)

def test_local():
    class ReplayBuffer:
        def push(self, obs, reward): pass
    fill(ReplayBuffer())

@pytest.mark.specguard(discover=False)
def test_opts_out():
    fill(Memory(), reward=np.nan)
"""


def test_hand_written_buffers_are_found_and_only_warn(run):
    result = run(FOUND, "--specguard")
    result.assert_outcomes(passed=3, warnings=1)
    result.stdout.fnmatch_lines(
        [
            "guarded 2 buffers in 3 tests",
            "  Memory: 1 insert, 0 samples, 0 rejected, 1 warned (non_finite 1)",
            "    Checked: obs, reward*",
            "  ReplayBuffer: 1 insert*",
            "    Store: *; pass --specguard-class test_user.Store:add,sample",
            "faults in 1 test",
        ]
    )


@pytest.mark.parametrize(
    ("flag", "outcomes"),
    [("strict", {"passed": 2, "failed": 1}), ("no-discover", {"passed": 3, "warnings": 0})],
)
def test_the_flags_make_found_buffers_raise_or_leave_them_alone(run, flag, outcomes):
    run(FOUND, f"--specguard-{flag}").assert_outcomes(**outcomes)


def test_a_marked_class_that_no_test_imports_is_listed_whatever_the_other_tests_name(run):
    result = run(
        """
        import pytest

        @pytest.mark.specguard(classes=["memory.Memroy:push", "memory.Memory:push"])
        def test_misspelt():
            pass

        @pytest.mark.specguard(classes="memory.Memory:push")
        def test_right():
            from memory import Memory, fill
            fill(Memory())
        """
    )
    result.stdout.fnmatch_lines(["  memory.Memroy: not guarded: no test imported such a class"])
    result.stdout.no_fnmatch_line("*memory.Memory: not guarded*")
