"""`specguard run` on scripts whose buffers it has to find."""

import pathlib
import sys

import pytest

import specguard
from tests.support.sessions import RUN, completed

BUFFER = """
import sys
import numpy as np

class ReplayBuffer:
    def add(self, obs, action, reward, next_obs, done, tag, infos=None):
        pass

def train(steps=200, envs=(4,), last=1.0):
    buffer, obs = ReplayBuffer(), np.random.rand(*envs, 3).astype(np.float32)
    for step in range(steps):
        reward = np.full(envs, last if step == steps - 1 else 1.0)
        buffer.add(obs, np.zeros(envs, int), reward, obs + 1, np.zeros(envs, bool), None, {})
        obs = obs + 1
"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pathlib.Path("utils.py").write_text(BUFFER)


def run(source, *options):
    pathlib.Path("train.py").write_text(source)
    return completed(*RUN, *options, "train.py")


@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        ([], 0, "ReplayBuffer (utils.py:13): 200 inserts, 0 samples, 0 rejected, 1 warned (non_finite 1)"),
        (["--strict"], 1, "199 inserts, 0 samples, 1 rejected"),
        (["--strict", "--warn"], 0, "1 warned"),
        (["--no-discover"], 0, "saw no buffer"),
    ],
)
def test_a_buffer_in_a_module_is_found_with_no_flag(options, status, said):
    done = run("import utils\nutils.train(last=float('nan'))", *options)
    assert done.returncode == status and said in done.stderr


def test_the_summary_has_the_notes_the_rules_and_the_near_misses():
    source = BUFFER + "class Store:\n    def add(self, x): pass\n    def sample(self): pass\n"
    said = run(
        source + "class RolloutBuffer(ReplayBuffer): pass\nclass ReplayBufferSamples: pass\ntrain()"
    ).stderr
    assert "Note: the first axis in add is taken for 4 envs" in said and "; the rules " in said
    assert said.endswith("a buffer:\n    Store: its name is not a buffer's; pass --class Store:add,sample\n")


def test_a_buffer_that_had_no_insert_is_named_and_loads_no_numpy():
    done = run("import sys\nclass ReplayBuffer:\n    def add(self, x): pass\nprint('numpy' in sys.modules)")
    assert done.stdout == "False\n"
    assert (
        "saw no buffer" in done.stderr and "ReplayBuffer: its insert method was never called" in done.stderr
    )


@pytest.mark.parametrize("body", ["def add(self, x): 1 / 0", "def add(self): pass\n    1 / 0"])
def test_an_error_in_a_found_class_reads_as_under_python(body):
    guarded = run(f"class ReplayBuffer:\n    {body}\nReplayBuffer().add(1.0)")
    assert guarded.stderr.partition("\nspecguard: ")[0] == completed(sys.executable, "train.py").stderr
    assert "ZeroDivisionError" in guarded.stderr


@pytest.mark.parametrize("options", [[], ["--class", "ReplayBuffer:add"]])
def test_a_spawned_worker_finds_the_scripts_own_class(options):
    start = "import multiprocessing\n    multiprocessing.get_context('spawn').Process(target=train).start()"
    said = run(f"{BUFFER}\nif __name__ == '__main__':\n    {start}", *options).stderr
    assert "in a child process): 200 inserts" in said and "never called" not in said


@pytest.mark.parametrize("ending", ["", "import os; os.abort()"])
def test_the_written_spec_has_names_and_roles_and_passes_the_same_script(ending):
    said = run(f"{BUFFER}\ntrain(3, ())\ntrain()\n{ending}", "--write-spec", "step.yaml").stderr
    assert "wrote the spec of ReplayBuffer to step.yaml" in said
    spec = specguard.load("step.yaml")
    assert (spec.name, spec.fields["obs"].shape) == ("ReplayBuffer", (3,))
    assert spec.roles["next_observation"] == ("next_obs",)
    again = run(f"{BUFFER}\ntrain(3, ())\ntrain()", "--spec", "step.yaml", "--strict")
    assert again.returncode == 0 and "203 inserts, 0 samples, 0 rejected\n" in again.stderr


@pytest.mark.parametrize(
    ("file", "message"), [("utils.py", "exists"), ("absent/step.yaml", "no such folder")]
)
def test_a_file_that_cannot_take_the_spec_is_refused_before_the_script_runs(file, message):
    done = run("print('ran')", "--write-spec", file)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr


def test_a_buffer_whose_insert_is_called_step_is_not_taken_for_an_env():
    agent = "class Agent:\n    def step(self, obs): pass\nagent = Agent()\nfor _ in range(9): agent.step(1.0)"
    said = run(f"{BUFFER}\ntrain(3)\n{agent}", "--class", "Agent:step", "--write-spec", "step.yaml").stderr
    assert "wrote the spec of Agent to step.yaml, and left out 1 other spec" in said


def test_with_no_insert_no_spec_is_written():
    assert "did not write step.yaml" in run("", "--write-spec", "step.yaml").stderr
    assert not pathlib.Path("step.yaml").exists()


def test_trace_samples_reaches_the_guards():
    source = f"{BUFFER}\nprint(ReplayBuffer().__specguard__.trace_samples)"
    assert run(source, "--class", "ReplayBuffer:add", "--trace-samples").stdout == "True\n"
