"""Write the dataset in examples/demos: eight episodes of a three-joint arm, two of them spoilt.

Run it with: python examples/record_demos.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np


def episodes():
    random = np.random.RandomState(0)  # the generator whose stream NumPy never changes
    for number in range(8):
        action = random.normal(0, 0.05, (50, 3)).astype(np.float32)
        joints = np.cumsum(action, axis=0) - action + random.uniform(-1, 1, 3).astype(np.float32)
        if number == 2:
            action[7, 1] = np.nan  # the teleoperation device drops a reading
        if number == 5:
            joints[20:40] = joints[20]  # the encoders stop reporting
        yield {"obs": joints, "action": action}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for number, arrays in enumerate(episodes()):
        np.savez(folder / f"episode_{number}.npz", **arrays)
