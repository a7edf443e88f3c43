"""Both backends make 40 updates from the same buffer and the same random stream."""

import inspect

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3
from sb3_extras._kernels import processor
from tests.support import (
    BOX,
    CLASSES,
    DISCRETE,
    VECTOR,
    Masked,
    Random,
    actions_for,
    learner_state,
    small,
)

# Gymnasium 1.1 has no choice of type.
NARROW = {"dtype": np.int32} if "dtype" in inspect.signature(spaces.Discrete).parameters else {}

MIXED = spaces.Dict(
    a=spaces.Box(-3, 9, (2, 2), np.float64),
    b=spaces.Discrete(3),
    c=spaces.MultiBinary(2),
    d=spaces.MultiDiscrete([2, 3]),
)
SEVERAL = spaces.MultiDiscrete([3, 2, 4], start=[-1, 0, 5])


def with_dropout():
    return nn.Sequential(nn.ELU(), nn.Dropout(0.2))


SHARED = [
    {},
    {"prioritized_replay": True, "n_steps": 3, "priority_alpha": 0.8},
    {"prioritized_replay": "lap"},
    {"prioritized_replay": False, "n_steps": 1, "normalize_observations": True},
    {"max_grad_norm": 0.05, "max_grad_value": {"qf": 0.01}},
    {"policy_kwargs": {"activation_fn": nn.Tanh, "net_arch": [70, 5, 33]}},
    {"policy_kwargs": {"net_arch": [], "optimizer_kwargs": {"betas": (0.5, 0.9), "eps": 1e-4}}},
    {"observations": MIXED, "normalize_observations": True},
    {"observations": spaces.Discrete(5)},
    {"observations": spaces.Box(0, 1, (40,), np.float64), "optimize_memory_usage": True},
    {"vec_normalize": True, "n_steps": 2},
    {"blas": True},
    {"policy_kwargs": {"activation_fn": nn.GELU, "optimizer_class": torch.optim.RMSprop}},
    {"policy_kwargs": {"activation_fn": with_dropout, "optimizer_kwargs": {"weight_decay": 0.1}}},
    {"policy_kwargs": {"activation_fn": nn.RReLU, "optimizer_kwargs": {"amsgrad": True}}},
    {"replay_buffer_class": ReplayBuffer, "prioritized_replay": False},
]
OWN = [
    (PERDQN, {"double_q": False}),
    (PERDQN, {"policy_kwargs": {"noisy": True, "n_atoms": 7, "dueling": True}}),
    (PERDQN, {"policy_kwargs": {"dueling": True}}),
    (PERDQN, {"actions": spaces.Discrete(20, start=-1, **NARROW)}),
    (PERDQN, {"masked": True, "tau": 0.1, "target_update_interval": 1}),
    (DelayedTD3, {"policy_delay": 3, "qf_learning_rate": 3e-3, "target_noise_clip": 0.1}),
    (DelayedTD3, {"policy_kwargs": {"layer_norm": True, "n_critics": 3}}),
    (DelayedTD3, {"policy_kwargs": {"layer_norm": True, "activation_fn": nn.Tanh}}),
    (DelayedTD3, {"policy_kwargs": {"share_features_extractor": True}}),
    (ACOff, {"baseline": None, "normalize_advantage": False, "n_action_samples": 1}),
    (ACOff, {"baseline": "mean", "ent_coef": 0.3, "normalize_rewards": False}),
    (ACOff, {"policy_kwargs": {"state_dependent_std": False}, "log_std_learning_rate": 1e-2}),
    (ACOff, {"policy_kwargs": {"log_std_init": 1.9, "layer_norm": True, "n_critics": 1}}),
    (ACOff, {"target_update_interval": 3, "target_entropy": 1.0, "n_action_samples": 3}),
    (ACOff, {"actions": DISCRETE}),
    (ACOff, {"actions": DISCRETE, "n_action_samples": "all", "masked": True}),
    (ACOff, {"actions": SEVERAL}),
    (ACOff, {"actions": SEVERAL, "masked": True, "target_entropy": 0.5}),
    # Adam's first step would blow up the rounding of a gradient that cancels.
    (
        ACOff,
        {
            "actions": spaces.MultiBinary((2, 2)),
            "policy_kwargs": {"optimizer_kwargs": {"eps": 1e-4}},
        },
    ),
]


def filled_model(
    cls, backend, actions=None, observations=VECTOR, masked=False, vec_normalize=False, **kwargs
):
    kind = Masked if masked else Random
    env = DummyVecEnv([lambda: kind(actions or actions_for(cls), observations)] * 2)
    env = VecNormalize(env, clip_reward=1.0) if vec_normalize else env
    kwargs.setdefault("learning_rate", 1e-3)  # Rounding errors grow with it.
    return small(cls, env, backend=backend, learning_starts=1000, **kwargs).learn(120)


@pytest.mark.parametrize(
    ("cls", "options"), [(cls, each) for cls in CLASSES for each in SHARED] + OWN
)
def test_updates_agree(cls, options, monkeypatch):
    options = dict(options)
    if options.pop("blas", False):
        monkeypatch.setattr(processor, "HAS_VECTOR_FMA", False)
    fused, plain = (filled_model(cls, backend, **options) for backend in ("fused", "torch"))
    before = learner_state(plain)
    for model in (fused, plain):
        np.random.seed(0)  # SB3's buffer draws from it.
        for _ in range(8):
            model.train(5)
            model._on_step()
    expected = learner_state(plain)
    assert any(not torch.equal(expected[name], value) for name, value in before.items())
    torch.testing.assert_close(learner_state(fused), expected, rtol=1e-3, atol=2e-5)
    assert fused.logger.name_to_value == pytest.approx(plain.logger.name_to_value, 1e-3, 1e-4)


@pytest.mark.parametrize(
    ("cls", "actions"),
    [(PERDQN, DISCRETE), (DelayedTD3, BOX), (OUDDPG, BOX), (ACOff, BOX), (ACOff, SEVERAL)],
)
def test_acting_agrees(cls, actions):
    envs = [Random(actions, MIXED) for _ in range(2)]
    for env, backend in zip(envs, ("fused", "torch"), strict=True):
        small(cls, env, backend=backend, normalize_observations=True).learn(40)
    np.testing.assert_allclose(envs[0].taken, envs[1].taken, atol=1e-4)
