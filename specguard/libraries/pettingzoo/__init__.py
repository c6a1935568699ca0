"""PettingZoo's parallel environments."""

from specguard.guarding import Library
from specguard.libraries.pettingzoo.envs import ParallelEnv

LIBRARY = Library({"ParallelEnv": ParallelEnv})
