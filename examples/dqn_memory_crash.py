"""A DQN script with a hand-written replay memory dies in native code. Was it the data?

The crash here is a read of a null pointer, standing in for a bug inside a framework. Needs torch.
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import specguard

SPEC = """
fields:
  state: uint8[4, 84, 84]
  action: {dtype: int64, min: 0, max: 5}
  reward: {dtype: float32, min: -1, max: 1}
  done: bool
"""


class ReplayMemory:
    def __init__(self, capacity):
        self.capacity, self.count = capacity, 0
        self.columns = {
            "state": torch.zeros(capacity, 4, 84, 84, dtype=torch.uint8),
            "action": torch.zeros(capacity, dtype=torch.int64),
            "reward": torch.zeros(capacity),
            "done": torch.zeros(capacity, dtype=torch.bool),
        }

    def push(self, state, action, reward, done):
        for column, value in zip(self.columns.values(), (state, action, reward, done), strict=True):
            column[self.count % self.capacity] = value
        self.count += 1

    def sample(self, size):
        rows = torch.randint(min(self.count, self.capacity), (size,))
        return {name: column[rows] for name, column in self.columns.items()}

    def save(self, path):
        torch.save({name: column[: self.count] for name, column in self.columns.items()}, path)

    def load(self, path):
        for row in zip(*torch.load(path, weights_only=True).values(), strict=True):
            self.push(*row)


def frames():
    return torch.randint(256, (4, 84, 84), dtype=torch.uint8)


def train():
    """The user's script, which knows nothing of specguard."""
    memory = ReplayMemory(100)
    for step in range(40):
        memory.push(frames(), step % 6, 1.0, step == 39)
    memory.save("memory.pt")
    resumed = ReplayMemory(100)
    resumed.load("memory.pt")
    resumed.sample(32)
    ctypes.string_at(0)


def show(title, folder, *arguments):
    print(f"\n== {title}")
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout.strip() or "(no output)")
    print(f"exit status {done.returncode}")


def main():
    script = [str(Path(__file__).resolve()), "train"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "atari.yaml").write_text(SPEC)
        show("Without specguard", folder, *script)
        options = ["--spec", "atari.yaml", "--class", "ReplayMemory:push,sample"]
        show("With specguard run", folder, "-m", "specguard", "run", *options, *script)
        show("With specguard check", folder, "-m", "specguard", "check", "atari.yaml", "memory.pt")

    print("\n== With a guard on the class, had the data been at fault")
    bare = ReplayMemory(100)
    bare.push(frames() / 256, 0, 1.0, False)
    brightest = bare.columns["state"].max()
    print(f"Unguarded, a frame scaled to 0..1 is stored with a brightest pixel of {brightest}.")
    Guarded = specguard.guard(ReplayMemory, specguard.loads(SPEC), insert="push", sample="sample")
    try:
        Guarded(100).push(frames() / 256, 0, 1.0, False)
    except specguard.ValidationError as error:
        print(f"ValidationError: {error}")


if __name__ == "__main__":
    train() if sys.argv[1:] == ["train"] else main()
