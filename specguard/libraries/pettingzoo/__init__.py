"""PettingZoo's parallel environments."""

from specguard.guarding import Library
from specguard.libraries.pettingzoo.envs import ParallelEnv

LIBRARY = Library(
    {"ParallelEnv": ParallelEnv},
    refusals={
        "AECEnv": "only PettingZoo's parallel API can be guarded. Build the env with parallel_env(), "
        "or convert it with pettingzoo.utils.aec_to_parallel."
    },
)
