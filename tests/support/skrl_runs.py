"""Short runs of skrl's own agents and trainer."""

import gymnasium
import torch
from skrl.agents.torch import dqn, ppo, sac
from skrl.envs.wrappers.torch import MultiAgentEnvWrapper, Wrapper
from skrl.memories.torch import RandomMemory
from skrl.models.torch import CategoricalMixin, DeterministicMixin, GaussianMixin, Model
from skrl.multi_agents.torch import mappo
from skrl.trainers.torch import SequentialTrainer
from skrl.utils import set_seed

from tests.support.point_masses import PointMasses

OBSERVATIONS, FORCES = gymnasium.spaces.Box(-5, 5, (4,)), gymnasium.spaces.Box(-1, 1, (2,))
PUSHES = gymnasium.spaces.Discrete(4)
STEPS = 96


class Env(Wrapper):
    observation_space, state_space, action_space = OBSERVATIONS, None, FORCES

    def __init__(self, masses, actions=FORCES):
        super().__init__(masses)
        self.action_space = actions

    def reset(self):
        return self._env.observe(), {}

    def step(self, actions):
        if self.action_space is PUSHES:
            actions = torch.cat([actions % 2, actions // 2], 1) * 2.0 - 1
        *columns, _ = self._env.advance(actions)
        return self._env.observe(), *(column.view(-1, 1) for column in columns), {}

    def state(self):
        return None

    render = close = state


class Team(MultiAgentEnvWrapper):
    """Two agents that push the same masses."""

    agents = possible_agents = ("left", "right")
    num_agents = 2
    observation_spaces = state_spaces = dict.fromkeys(agents, OBSERVATIONS)
    action_spaces = dict.fromkeys(agents, FORCES)

    def reset(self):
        return self.state(), {}

    def step(self, actions):
        *columns, _ = self._env.advance(sum(actions.values()))
        return self.state(), *({name: x.view(-1, 1).clone() for name in self.agents} for x in columns), {}

    def state(self):
        return dict.fromkeys(self.agents, self._env.observe())

    def render(self):
        pass

    close = render


class Network(Model):
    def __init__(self, env, actions, outputs, inputs=4):
        Model.__init__(self, observation_space=OBSERVATIONS, action_space=actions, device=env.device)
        self.net = torch.nn.Sequential(
            torch.nn.Linear(inputs, 16), torch.nn.Tanh(), torch.nn.Linear(16, outputs)
        )


class Gaussian(GaussianMixin, Network):
    def __init__(self, env):
        Network.__init__(self, env, FORCES, 2)
        GaussianMixin.__init__(self)
        self.log_std = torch.nn.Parameter(torch.zeros(2))

    def compute(self, inputs, role):
        return self.net(inputs["observations"]), {"log_std": self.log_std}


class Recurrent(Gaussian):
    def __init__(self, env):
        super().__init__(env)
        self.cell, self.envs = torch.nn.GRUCell(4, 4), env.num_envs

    def get_specification(self):
        return {"rnn": {"sequence_length": 4, "sizes": [(1, self.envs, 4)]}}

    def compute(self, inputs, role):
        state = self.cell(inputs["observations"], inputs["rnn"][0][0])
        return self.net(state), {"log_std": self.log_std, "rnn": [state[None].clone()]}


class Categorical(CategoricalMixin, Network):
    def __init__(self, env):
        Network.__init__(self, env, PUSHES, 4)
        CategoricalMixin.__init__(self)

    def compute(self, inputs, role):
        return self.net(inputs["observations"]), {}


class Value(DeterministicMixin, Network):
    def __init__(self, env, actions=FORCES, outputs=1, reads=("observations",)):
        Network.__init__(self, env, actions, outputs, 2 + 2 * len(reads))
        DeterministicMixin.__init__(self)
        self.reads = reads

    def compute(self, inputs, role):
        return self.net(torch.cat([inputs[name] for name in self.reads], 1)), {}


_QUIET = {"experiment": {"write_interval": 0, "checkpoint_interval": 0}}
_ON_POLICY = {"rollouts": 24, "learning_epochs": 2, "mini_batches": 2, "time_limit_bootstrap": True}
_OFF_POLICY = {"batch_size": 16, "learning_starts": 80, "random_timesteps": 10}
_CRITICS = ("critic_1", "critic_2", "target_critic_1", "target_critic_2")
#: The agent, its actions, its models and its options.
AGENTS = {
    "ppo": (ppo.PPO, FORCES, lambda env: {"policy": Gaussian(env), "value": Value(env)}, _ON_POLICY),
    "discrete": (ppo.PPO, PUSHES, lambda env: {"policy": Categorical(env), "value": Value(env)}, _ON_POLICY),
    "gru": (ppo.PPO_RNN, FORCES, lambda env: {"policy": Recurrent(env), "value": Value(env)}, _ON_POLICY),
    "sac": (
        sac.SAC,
        FORCES,
        lambda env: {
            "policy": Gaussian(env),
            **{name: Value(env, reads=("observations", "taken_actions")) for name in _CRITICS},
        },
        _OFF_POLICY,
    ),
    "dqn": (
        dqn.DQN,
        PUSHES,
        lambda env: {name: Value(env, PUSHES, 4) for name in ("q_network", "target_q_network")},
        _OFF_POLICY,
    ),
}


def trained(name="ppo", device="cpu", wrap=lambda memory: memory, size=24, **options):
    """The weights after a short run, and the memories, each of which has been through `wrap`."""
    set_seed(0)
    masses = PointMasses(device, **options)

    def memory():
        return wrap(RandomMemory(memory_size=size, num_envs=masses.num_envs, device=device))

    if name == "mappo":
        env = Team(masses)
        teams = {one: {"policy": Gaussian(env), "value": Value(env, reads=("states",))} for one in env.agents}
        memories = {one: memory() for one in env.agents}
        spaces = {key: getattr(env, key) for key in ("observation_spaces", "state_spaces", "action_spaces")}
        parts = ("learning_rate_scheduler", *(f"{x}_preprocessor" for x in ("observation", "state", "value")))
        config = {**_QUIET, **_ON_POLICY, **{f"{x}_kwargs": {one: {} for one in env.agents} for x in parts}}
        agent = mappo.MAPPO(
            possible_agents=list(env.agents),
            models=teams,
            memories=memories,
            device=device,
            cfg=config,
            **spaces,
        )
    else:
        cls, actions, make_models, config = AGENTS[name]
        env = Env(masses, actions)
        teams, memories = {name: make_models(env)}, {name: memory()}
        spaces = {"observation_space": OBSERVATIONS, "action_space": actions}
        agent = cls(
            models=teams[name], memory=memories[name], device=device, cfg={**_QUIET, **config}, **spaces
        )
    config = {
        "timesteps": STEPS,
        "headless": True,
        "disable_progressbar": True,
        "close_environment_at_exit": False,
    }
    SequentialTrainer(env=env, agents=agent, cfg=config).train()
    weights = [
        x.detach().flatten() for team in teams.values() for one in team.values() for x in one.parameters()
    ]
    return torch.cat(weights), list(memories.values())
