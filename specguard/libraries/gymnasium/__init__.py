"""Gymnasium environments, single and vector."""

from specguard.guarding import Library
from specguard.libraries.gymnasium.envs import Env

LIBRARY = Library({"Env": Env, "VectorEnv": Env}, oldest="0.29")
