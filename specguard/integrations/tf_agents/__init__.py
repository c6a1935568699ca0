"""TF-Agents: its replay buffers and its Reverb observers."""

from specguard.integrations.tf_agents.buffers import Episodic, PyUniform, Reverb, Stateful, TFUniform
from specguard.integrations.tf_agents.observers import Observer

__all__ = ["Episodic", "Observer", "PyUniform", "Reverb", "Stateful", "TFUniform"]
