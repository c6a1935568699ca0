"""Each example shows the bare failure, and then specguard's answer."""

import re
import runpy
from pathlib import Path

import pytest
import ray

EXAMPLES = Path(__file__).parents[2] / "examples"
SHOWN = {
    "dqn_memory_crash": [
        "(no output)\nexit status -11",
        "killed by SIGSEGV",
        "last call: sample 1 (sample) was checked and handed on",
        "uint8[32, 4, 84, 84]",
        "No fault was found in any call",
        "memory.pt",
        "exit status 0",
        "brightest pixel of 0",
        "image scaled to 0..1",
    ],
    "union_action": [
        "shape [5009, 5009], and no error",
        "wait: The data matches the spec",
        "no single branch of its union",
        "the result of wait_log_prob()",
        "got float32[5009, 1]",
        "broadcast to [N, N]",
    ],
    "rsl_rl_rollout": [
        "No error. But before any learning",
        "SpecWarning: insert 3 into RolloutStorage",
        "overwritten between act and the insert",
        "the ratio is off by 0%",
    ],
    "mixed_devices": ["RuntimeError", "[device]\n  obs ", "layer 'encoder.0' (Linear)", "got input on cpu"],
    "nan_layer": [
        "The loss is nan",
        "q_values",
        "[11, 0]",
        "layer 'body.2' (Standardise)",
        "inputs were finite",
    ],
}


@pytest.mark.parametrize("name", SHOWN)
def test_the_example_shows_the_failure_and_then_the_answer(name, capsys, monkeypatch):
    script = str(EXAMPLES / f"{name}.py")
    monkeypatch.setattr("sys.argv", [script])
    runpy.run_path(script, run_name="__main__")
    output = capsys.readouterr().out
    assert re.search(".*".join(map(re.escape, SHOWN[name])), output, re.DOTALL), output
    assert not ray.is_initialized()
