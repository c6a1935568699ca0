"""One check beside its peers. Run with `python -m benchmarks.checks` in the torch environment."""

import os
import subprocess
import sys
import tempfile
import tracemalloc

import numpy as np
from dm_env import specs as dm

import specguard
from benchmarks.timing import at_most, compare, faster, row, target
from specguard import Field, Spec, Validator

BOUNDS = {
    "obs": (-10, 10),
    "next_obs": (-10, 10),
    "action": (-1, 1),
    "reward": (-100, 100),
    "discount": (0, 1),
}
SHAPES = {"obs": (18,), "next_obs": (18,), "action": (2,), "reward": (), "discount": ()}
SMALL = Spec(
    {**{k: Field("float32", SHAPES[k], min=lo, max=hi) for k, (lo, hi) in BOUNDS.items()}, "done": "bool"}
)
RNG = np.random.default_rng(0)


def small_step():
    return {k: np.array(RNG.uniform(*BOUNDS[k], SHAPES[k]), "f") for k in BOUNDS} | {"done": np.array(False)}


def passing(validator, data):
    assert validator.check(data).ok
    return lambda: validator.validate(data)


def dm_env_loop(specs, step):
    pairs = list(specs.items())

    def loop():
        for name, spec in pairs:
            spec.validate(step[name])

    return loop


def small_steps():
    step, done = small_step(), {"done": dm.Array((), bool)}
    bounded = {name: dm.BoundedArray(SHAPES[name], np.float32, *BOUNDS[name]) for name in BOUNDS} | done
    ours, theirs = compare(passing(Validator(SMALL), step), dm_env_loop(bounded, step))
    faster("small NumPy step, with bounds and NaN", ours, "dm_env", theirs, target(25, 6))
    plain = {name: dm.Array(SHAPES[name], np.float32) for name in BOUNDS} | done
    ours, theirs = compare(passing(Validator(SMALL, values=False), step), dm_env_loop(plain, step))
    faster("small NumPy step, structure only", ours, "dm_env", theirs, 1.5)


def torch_steps():
    import torch
    from tensordict import TensorDict

    torch.set_num_threads(1)
    tensors = {name: torch.from_numpy(value) for name, value in small_step().items()}
    composite, tensordict = specguard.export(SMALL, "torchrl"), TensorDict(tensors)
    assert composite.is_in(tensordict)
    calls = [passing(Validator(SMALL), data) for data in (tensors, tensordict)]
    *ours, theirs = compare(*calls, lambda: composite.is_in(tensordict))
    for container, time in zip(("dict", "TensorDict"), ours, strict=True):
        faster(f"small torch step in a {container}, with values", time, "TorchRL Composite.is_in", theirs, 8)


def peak(call):
    tracemalloc.start()
    call()
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return most


def batches():
    frames = RNG.random((256, 84, 84, 4), "f")
    copy = np.zeros_like(frames)
    check = passing(Validator(Field("float32[84, 84, 4]", min=0, max=1), ("batch",)), frames)
    ours, theirs = compare(check, lambda: np.copyto(copy, frames))
    at_most("float32[256, 84, 84, 4], with values", ours, "np.copyto", theirs, target(0.7, 0.9))
    print(f"  temporaries: {peak(check):,} bytes at the most, for a batch of {frames.nbytes:,}")
    validator = Validator(Field("uint8[84, 84, 4]", min=0, max=255), ("batch",))
    many, one = compare(*(passing(validator, np.zeros((rows, 84, 84, 4), "B")) for rows in (256, 1)))
    row(
        "uint8[256, 84, 84, 4], full-range bounds",
        many,
        "a batch of 1",
        one,
        f"{many / one:.2f}x the time (no scan)",
    )


class Sink:
    def push(self, step):
        pass


def scaling():
    def wide(count):
        spec = Spec({f"f{n}": Field("float32[4]", min=0, max=1) for n in range(count)})
        return passing(Validator(spec), {name: np.zeros(4, "f") for name in spec.fields})

    many, few = compare(wide(1000), wide(100))
    row("1,000 fields", many, "100 fields", few, f"{many / few:.1f}x the time (linear is 10)")
    steps = [small_step() for _ in range(100)]
    for before, after in zip(steps, [*steps[1:], steps[0]], strict=True):
        before["next_obs"] = after["obs"]
    roles = Spec(SMALL.root, roles={"observation": "obs", "next_observation": "next_obs", "done": "done"})
    for name, spec in (("inserts", SMALL), ("inserts with roles", roles)):

        def inserts(count, spec=spec):
            memory = specguard.guard(Sink, spec, insert="push", ignore="trajectory")()  # the steps cycle
            for number in range(count):
                memory.push(steps[number % 100])

        many, few = compare(lambda: inserts(10_000), lambda: inserts(1000), rounds=3)
        row(f"10,000 {name}", many, f"1,000 {name}", few, f"{many / few:.1f}x the time (linear is 10)")
        print(
            f"  peak memory: {peak(lambda: inserts(10_000)):,} bytes, beside {peak(lambda: inserts(1000)):,}"
        )


def imports():
    """Both sides read compiled bytecode, as an installed package does."""
    cache = tempfile.TemporaryDirectory()
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache.name}

    def seconds(statement):
        code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
        return float(subprocess.check_output([sys.executable, "-c", code], env=env))

    statements = (
        "import numpy",
        "import specguard",
        "from specguard import check",
        "from specguard import guard",
    )
    numpy, *ours = np.median(
        [[seconds(statement) * 1e6 for statement in statements] for _ in range(15)], axis=0
    )
    for statement, time in zip(statements[1:], ours, strict=True):
        at_most(statement, time, "import numpy", numpy, 1.5)


if __name__ == "__main__":
    for part in (small_steps, torch_steps, batches, scaling, imports):
        if not sys.argv[1:] or part.__name__ in sys.argv[1:]:
            part()
