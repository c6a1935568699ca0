import os
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.support.sessions import RUN, completed

MEMORY = """
import numpy as np

class Memory:
    def __init__(self):
        self.steps = []
    def push(self, obs, reward):
        self.steps.append((obs, reward))
    def sample(self, count):
        return self.steps[:count]

def fill(memory, count=1, reward=1.0):
    for _ in range(count):
        memory.push(np.zeros((4, 2), np.float32), reward)
    return memory
"""
OWN = ["--class", "Memory:push,sample"]
SURROUNDINGS = """
import atexit, sys, __main__
names = sorted(globals())
print(names, sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name)
print(type(__loader__), __main__.names is names, "numpy" in sys.modules, sys.stdin.read())
atexit.register(lambda: print(sys.modules["__main__"].__file__, sys.argv))
print("to stderr", file=sys.stderr)
sys.exit(7)
"""


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*parts, name="train.py"):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "w") as file:
        file.write("".join(map(textwrap.dedent, parts)))
    return name


@pytest.mark.parametrize("target", [["app/train.py"], ["-m", "app.train"], ["-m", "app"], ["app"]])
def test_a_script_finds_what_it_would_under_python(target):
    for name in ("app/train.py", "app/__main__.py"):
        write(SURROUNDINGS, name=name)
    write("", name="app/__init__.py")
    arguments = [*target, "--warn", "--", "-m", "--help", "a b"]
    plain, guarded = (completed(*start, *arguments, input="typed") for start in ([sys.executable], RUN))
    assert (guarded.stdout, guarded.returncode) == (plain.stdout, 7)
    assert guarded.stderr.startswith("to stderr\n\nspecguard: saw no buffer\n")


@pytest.mark.parametrize(
    "ending",
    [
        "Memory(1)",
        "try:\n    Memory().sample('x')\nexcept TypeError as error:\n    raise KeyError(1) from error",
        "import broken",
        "def (",
        "raise SystemExit('enough')",
        "raise KeyboardInterrupt",
        "import sys; sys.excepthook = lambda k, e, tb: print(tb.tb_lineno, file=sys.stderr); 1 / 0",
    ],
)
def test_an_error_reads_and_ends_as_under_python(ending):
    write("1 / 0", name="broken.py")
    script = write(MEMORY, ending)
    plain, guarded = completed(sys.executable, script), completed(*RUN, *OWN, "--class", "broken.X:y", script)
    assert guarded.returncode == plain.returncode != 0
    assert guarded.stderr.partition("\nspecguard: ")[0] == plain.stderr


def test_a_fault_stops_the_script_at_its_own_line_or_only_warns():
    write("fields: {obs: 'float32[4, 2]', reward: {dtype: float32, max: 1}}", name="spec.yaml")
    write(MEMORY, name="memory.py")
    script = write(
        "import os\nfrom memory import *\nos.chdir('/')\nfill(fill(Memory(), 2), 3, 5.0)\nprint('end')"
    )
    options = ["--spec", "spec.yaml", "--class", "memory.Memory:push"]
    raised, warned = completed(*RUN, *options, script), completed(*RUN, *options, "--warn", script)
    assert (raised.returncode, raised.stdout, warned.returncode, warned.stdout) == (1, "", 0, "end\n")
    assert "insert 3 into Memory does not match spec.yaml" in raised.stderr
    assert raised.stderr.count('  File "') == 2
    assert "Memory (train.py:4): 2 inserts, 0 samples, 1 rejected (bounds 1)" in raised.stderr
    assert "5 inserts, 0 samples, 0 rejected, 3 warned (bounds 3)" in warned.stderr


@pytest.mark.parametrize(
    ("death", "name"),
    [
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
        ("os.abort()", "SIGABRT"),
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
    ],
)
def test_death_in_native_code_still_gives_the_last_calls(death, name):
    script = write(MEMORY, "import os\nmemory = fill(Memory(), 3)\nmemory.sample(2)\nfill(memory)\n", death)
    done = completed(*RUN, *OWN, script)
    assert done.returncode == -getattr(signal, name)
    assert f"killed by {name}" in done.stderr
    assert "4 inserts, 1 sample, 0 rejected" in done.stderr
    assert "last call: insert 4 (push) was checked and written\n      obs      float32[4, 2]" in done.stderr
    assert "No fault was found in any call" in done.stderr
    assert name == "SIGKILL" or 'train.py", line 20' in done.stderr


def test_death_inside_a_buffer_that_the_script_guards_names_the_open_call():
    script = write(
        MEMORY,
        """
        import os, specguard
        class Fragile(Memory):
            def push(self, obs, reward):
                if len(obs) == 5:
                    os.abort()
        spec = specguard.Spec({"obs": "float32[null, 2]", "reward": "float32"})
        fill(specguard.guard(Fragile(), spec, insert="push")).push(np.zeros((5, 2), np.float32), 0.0)
        """,
    )
    report = completed(*RUN, script).stderr
    assert "Fragile: 1 insert" in report
    assert "insert 2 (push) had not returned\n      obs      float32[5, 2]" in report
    assert "look there first" in report


def test_a_script_that_skips_its_exit_handlers_still_gets_a_summary():
    done = completed(*RUN, *OWN, write(MEMORY, "import os\nfill(Memory(), 2)\nos._exit(3)"))
    assert done.returncode == 3
    assert "2 inserts" in done.stderr


def test_multiprocessing_works_and_workers_are_counted_apart():
    script = write(
        MEMORY,
        """
        import multiprocessing
        if __name__ == "__main__":
            memory = fill(Memory(), 2)
            for method, reward in (("fork", 1.0), ("spawn", 1.0), ("spawn", np.nan)):
                worker = multiprocessing.get_context(method).Process(target=fill, args=(memory, 5, reward))
                worker.start()
                worker.join()
                print(worker.exitcode)
        """,
    )
    done = completed(*RUN, *OWN, script)
    assert (done.returncode, done.stdout.split()) == (0, ["0", "0", "1"])
    assert "): 2 inserts" in done.stderr and ", in a child process): 5 inserts" in done.stderr
    assert "(2 of them, in a child process): 5 inserts, 0 samples, 1 rejected" in done.stderr


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_buffer_that_a_new_interpreter_builds_is_guarded(method):
    write(MEMORY, "def work():\n    fill(Memory(), 4)", name="memory.py")
    script = write(
        f"""
        import multiprocessing, memory
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                pool.apply(memory.work)
        """
    )
    done = completed(*RUN, "--class", "memory.Memory:push", script)
    assert done.returncode == 0
    assert "Memory (memory.py:17, in a child process): 4 inserts" in done.stderr


def started(script):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(
        [*RUN, script],
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        **pipes,
    )
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.mark.parametrize("send", [os.killpg, os.kill])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_script_once(send, number):
    script = write(
        f"""
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [{int(number)}])
        print("ready", flush=True)
        print(signal.sigtimedwait([{int(number)}], 60).si_signo, signal.sigtimedwait([{int(number)}], 0.5))
        """
    )
    process = started(script)
    send(process.pid, number)
    assert process.communicate(timeout=90)[0] == f"{int(number)} None\n"
    assert process.returncode == 0


def test_ctrl_c_gives_the_traceback_the_summary_and_pythons_status():
    process = started(write("import time\nprint('ready', flush=True)\ntime.sleep(60)"))
    os.killpg(process.pid, signal.SIGINT)
    report = process.communicate(timeout=90)[1]
    assert process.returncode == -signal.SIGINT
    assert "KeyboardInterrupt\n\nspecguard: saw no buffer" in report and "killed" not in report


def test_the_script_does_not_outlive_a_supervisor_that_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    process = started(write("import time\nprint('ready', flush=True)\ntime.sleep(60)\nprint('survived')"))
    process.kill()
    assert process.communicate(timeout=90)[0] == ""


def test_a_worker_that_outlives_the_script_still_has_the_spec():
    spec = write("fields: {obs: 'float32[4, 2]', reward: {dtype: float32, max: 0}}", name="step.yaml")
    ending = """
    import os, sys, time
    if os.fork():
        sys.exit()
    while not os.path.exists("ended"):
        time.sleep(0.05)
    print(len(fill(Memory(), reward=-1.0).steps))
    fill(Memory())
    """
    command = [*RUN, *OWN, "--spec", spec, write(MEMORY, ending)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as supervisor:
        try:
            assert supervisor.wait(60) == 0
        finally:
            write("", name="ended")
        out, err = supervisor.communicate(timeout=60)
    assert out == "1\n" and "does not match step.yaml" in err


@pytest.mark.parametrize("target", [["app/train.py"], ["app"]])
def test_a_script_imports_its_own_modules_that_have_standard_names(target):
    for name in ("signal.py", "json/__init__.py", "json/decoder.py", "ctypes.py", "time.py", "ast/notes.txt"):
        write("own = True", name=f"app/{name}")
    for name in ("app/train.py", "app/__main__.py"):
        script = "import ast, ctypes, json.decoder, signal, time\n"
        write(
            script, "print([hasattr(m, 'own') for m in (signal, json.decoder, ctypes, time, ast)])", name=name
        )
    plain, guarded = (completed(*start, *target) for start in ([sys.executable], RUN))
    assert guarded.stdout == plain.stdout == "[True, True, True, False, False]\n"


def test_a_spawned_worker_imports_the_scripts_own_modules_too():
    write("own = True", name="app/mmap.py")
    script = """
    import mmap, multiprocessing
    print(hasattr(mmap, "own"), flush=True)
    if __name__ == "__main__":
        multiprocessing.get_context("spawn").Process().start()
    """
    write(script, name="app/train.py")
    plain, guarded = (completed(*start, "app/train.py") for start in ([sys.executable], RUN))
    assert guarded.stdout == plain.stdout == "True\nTrue\n"


def test_a_script_with_a_signal_module_of_its_own_is_still_guarded():
    write("own = True", name="app/signal.py")
    script = write(MEMORY, "import signal\nfill(Memory(), 2, signal.own * np.nan)", name="app/train.py")
    assert "[non_finite]" in completed(*RUN, *OWN, script).stderr


def test_a_class_that_never_appears_is_named():
    done = completed(*RUN, "--class", "Memroy:push", write(MEMORY))
    assert done.returncode == 0
    assert "Memroy: not guarded: the program defined no such class" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "there is no script 'absent.py'"),
        (["-m", "absent.module"], "no module named absent.module"),
        (["--spec", "absent.yaml", "train.py"], "cannot read the spec"),
        (["--class", "Memory", "train.py"], "such as memory.Memory:push,sample"),
    ],
)
def test_wrong_usage_gives_status_2_and_runs_nothing(arguments, message):
    write("print('ran')")
    done = completed(*RUN, *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr and "Traceback" not in done.stderr


def test_advice_names_only_what_the_user_of_the_command_has():
    script = write(MEMORY, "fill(Memory()).push(np.zeros((4, 2)), 1.0)")
    said = completed(*RUN, *OWN, script).stderr
    assert "Pass a spec with --spec" in said
    assert "guard it in code with adapt=True" in said
    assert "guard()" not in said


def test_the_spec_is_the_one_that_was_there_at_the_start():
    spec = write("fields: {obs: 'float32[4, 2]', reward: {dtype: float32, max: 0}}", name="step.yaml")
    script = write(MEMORY, "open('step.yaml', 'w').close()\nfill(Memory())")
    assert "does not match step.yaml" in completed(*RUN, *OWN, "--spec", spec, script).stderr
