"""`tabular`, and the presets that choose it."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import CombinedExtractor

from sb3_extras import PERDQN, ACOff, Replayable
from sb3_extras.per_dqn import MlpPolicy
from tests.support import BOX, DISCRETE, Masked, Random, assert_resumes_exactly

STATES = spaces.Discrete(5)
TABLE = {"tabular": True}
both = pytest.mark.parametrize("cls", [ACOff, PERDQN])


def model_of(cls, env=None, policy="MlpPolicy", **options):
    env = env or Random(DISCRETE, STATES)
    return cls(policy, env, seed=0, buffer_size=10_000, **options)


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (ACOff, {}),
        (ACOff, {"n_atoms": 5, "averaged": True}),
        (PERDQN, {}),
        (PERDQN, {"dueling": True, "noisy": True, "n_atoms": 5}),
    ],
)
def test_an_update_leaves_the_other_states_alone(cls, options):
    env = gym.wrappers.TransformObservation(Random(DISCRETE, STATES), lambda s: s % 2, STATES)
    model = model_of(cls, env, learning_starts=10, policy_kwargs=TABLE | options)
    critic = (lambda s: model.critic(s, s * 0)[0]) if cls is ACOff else model.q_net
    values = functools.partial(critic, torch.arange(5))
    before = model.learn(12) and values()
    model.learn(20, reset_num_timesteps=False)
    assert (values() != before).any(dim=1).tolist() == [True, True, False, False, False]


@both
def test_a_table_is_fused_saved_and_resumed(cls, tmp_path):
    options = {"preset": "strong", "policy_kwargs": TABLE | {"net_arch": None}}
    assert_resumes_exactly(cls, lambda: Replayable(Random(DISCRETE, STATES)), tmp_path, **options)
    model = model_of(cls, Masked(DISCRETE, STATES), preset="strong", learning_starts=10).learn(30)
    tapes = model._learner.backend.tapes.values()
    assert tapes and not any(tape.left_to_torch for tape in tapes)
    model.policy.save(tmp_path / "policy.pt")
    loaded = type(model.policy).load(tmp_path / "policy.pt")
    torch.testing.assert_close(loaded.state_dict(), model.policy.state_dict(), rtol=0, atol=0)


@both
@pytest.mark.parametrize(
    ("observations", "options", "reason"),
    [
        (BOX, {}, "tabular needs Discrete observations and actions"),
        (STATES, {"tabular": "yes"}, "tabular must be one of"),
        (STATES, {"net_arch": [8]}, "net_arch.* no effect.* a table has no other layers"),
        (STATES, {"layer_norm": True}, "layer_norm.* a table has no other layers"),
        (STATES, {"features_extractor_class": CombinedExtractor}, "a table has no other layers"),
    ],
)
def test_refusals(cls, observations, options, reason):
    with pytest.raises(ValueError, match=reason):
        model_of(cls, Random(DISCRETE, observations), policy_kwargs=TABLE | options)


class Own(MlpPolicy):
    pass


@pytest.mark.parametrize(
    ("cls", "options", "is_table"),
    [
        (ACOff, {}, True),
        (ACOff, {"qf_learning_rate": 1e-3}, False),
        (ACOff, {"env": Random(spaces.MultiBinary(2), STATES)}, False),
        (ACOff, {"env": Random(DISCRETE)}, False),
        (PERDQN, {"gamma": 0.9, "policy_kwargs": {"averaged": False}}, True),
        (PERDQN, {"learning_rate": 0.1, "policy_kwargs": TABLE}, True),
        (PERDQN, {"learning_rate": 1e-3}, False),
        (PERDQN, {"policy_kwargs": {"net_arch": [8]}}, False),
        (PERDQN, {"policy_kwargs": {"tabular": False}}, False),
        (PERDQN, {"policy": Own}, False),
    ],
)
def test_a_call_that_expects_a_network_gets_one_and_its_values(cls, options, is_table):
    model = model_of(cls, preset="strong", **options)
    assert (model.policy.tabular, model.learning_rate > 0.01) == (is_table, is_table)


@both
@pytest.mark.parametrize(
    ("name", "options", "least"),
    [("CliffWalking-v1", {}, -17), ("FrozenLake-v1", {"is_slippery": False}, 1)],
)
def test_the_preset_finds_a_short_way(cls, name, options, least):
    make = functools.partial(gym.make, name, max_episode_steps=100, **options)
    model, env = model_of(cls, make(), preset="strong").learn(7_000), make()
    state, rewards, ended = env.reset(seed=0)[0], [], False
    while not ended:
        state, reward, *ends, _ = env.step(int(model.predict(state, deterministic=True)[0]))
        rewards, ended = [*rewards, reward], any(ends)
    assert np.sum(rewards) >= least
