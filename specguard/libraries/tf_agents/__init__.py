"""TF-Agents: its replay buffers and its Reverb observers."""

from specguard.libraries.tf_agents.buffers import PyUniform, TFUniform
from specguard.libraries.tf_agents.episodic import Episodic, Stateful
from specguard.libraries.tf_agents.observers import Observer
from specguard.libraries.tf_agents.reverb_buffer import Reverb

__all__ = ["Episodic", "Observer", "PyUniform", "Reverb", "Stateful", "TFUniform"]
