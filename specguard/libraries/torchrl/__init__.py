"""TorchRL's replay buffers."""

from specguard.guarding import Library
from specguard.libraries.torchrl import dumps, saved
from specguard.libraries.torchrl.buffers import Buffer, Delegating

LIBRARY = Library(
    {"ReplayBuffer": Buffer, "ReplayBufferEnsemble": Delegating, "RayReplayBuffer": Delegating},
    {"folder": dumps.read, "torch": saved.read_state_dict, "pickle": saved.refuse_pickled},
    oldest="0.11",
)
