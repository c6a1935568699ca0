"""TF-Agents: its replay buffers and its Reverb observers."""

from specguard.guarding import Library
from specguard.libraries.tf_agents import buffers, episodic, observers, reverb_buffer

LIBRARY = Library(
    {
        "TFUniformReplayBuffer": buffers.TFUniform,
        "PyUniformReplayBuffer": buffers.PyUniform,
        "EpisodicReplayBuffer": episodic.Episodic,
        "StatefulEpisodicReplayBuffer": episodic.Stateful,
        "ReverbReplayBuffer": reverb_buffer.Reverb,
        "ReverbAddEpisodeObserver": observers.Observer,
        "ReverbAddTrajectoryObserver": observers.Observer,
    }
)
