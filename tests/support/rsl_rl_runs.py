"""Short runs of rsl_rl's own runners."""

import torch
from rsl_rl import runners
from tensordict import TensorDict

from tests.support.point_masses import PointMasses


class Env(PointMasses):
    cfg = {}  # noqa: RUF012
    step_dt = 0.1

    @property
    def unwrapped(self):
        return self

    def _groups(self, state):
        return TensorDict(policy=state, critic=state.nan_to_num().repeat(1, 2), batch_size=[self.num_envs])

    def get_observations(self):
        return self._groups(self.observe())

    def step(self, actions):
        rewards, terminated, truncated, final = self.advance(actions)
        extras = {"time_outs": truncated, "final_obs": self._groups(final)}
        return self.get_observations(), rewards, (terminated | truncated).long(), extras


def mirrored(env, obs, actions):
    return tuple(None if x is None else torch.cat([x, -x]) for x in (obs, actions))


def _model(name="MLPModel", distribution=None, **more):
    more |= {"distribution_cfg": {"class_name": distribution}} if distribution else {}
    return {"class_name": name, "hidden_dims": [16], **more}


def _ppo(model=None, **more):
    return runners.OnPolicyRunner, {
        "algorithm": {"class_name": "PPO", "num_learning_epochs": 2, "num_mini_batches": 2, **more},
        "actor": _model(distribution="GaussianDistribution", **model or {}),
        "critic": _model(**model or {}),
        "obs_groups": {"actor": ["policy"], "critic": ["critic"], "rnd_state": ["policy"]},
    }


def _distillation():
    return runners.DistillationRunner, {
        "algorithm": {"class_name": "Distillation", "gradient_length": 8},
        "student": _model(distribution="GaussianDistribution"),
        "teacher": _model(),
        "obs_groups": {"student": ["policy"], "teacher": ["critic"]},
    }


def _sac(**more):
    sizes = {"replay_buffer_capacity": 400, "num_warmup_transitions": 32, "batch_size": 16, "num_updates": 2}
    return runners.OffPolicyRunner, {
        "algorithm": {"class_name": "SAC", "critic_loss_type": "mse", **sizes, **more},
        "actor": _model(distribution="SquashedGaussianDistribution"),
        "critic": _model("QMLPModel"),
        "obs_groups": {"actor": ["policy"], "critic": ["critic"]},
    }


_RND = {"weight": 1.0, "num_outputs": 2, "predictor_hidden_dims": [8], "target_hidden_dims": [8]}
_SYMMETRY = {"use_data_augmentation": True, "use_mirror_loss": True, "mirror_loss_coeff": 0.1}
ALGORITHMS = {
    "ppo": _ppo,
    "gru": lambda: _ppo({"name": "RNNModel", "rnn_type": "gru", "rnn_hidden_dim": 6}),
    "lstm": lambda: _ppo({"name": "RNNModel", "rnn_type": "lstm", "rnn_hidden_dim": 6, "rnn_num_layers": 2}),
    "rnd": lambda: _ppo(rnd_cfg=dict(_RND)),
    "symmetry": lambda: _ppo(symmetry_cfg={**_SYMMETRY, "data_augmentation_func": mirrored}),
    "distillation": _distillation,
    "sac": _sac,
}


def runner(algorithm="ppo", device="cpu", options=None, **env):
    torch.manual_seed(0)
    cls, config = ALGORITHMS[algorithm](**options or {})
    built = cls(Env(device, **env), {"num_steps_per_env": 24, "save_interval": 100, **config}, device=device)
    built.alg.teacher_loaded = True
    return built


def trained(built, iterations=4):
    """The policy's weights after a short run."""
    built.learn(iterations)
    return torch.cat([weight.detach().flatten() for weight in built.alg.get_policy().parameters()])
