import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from torch import nn, tensor

from sb3_extras import DelayedTD3
from sb3_extras._learning.losses import critic_losses, weighted_mean
from sb3_extras.delayed_td3._losses import clipped_double_target, smoothed_actions
from tests.support import BOX, Random, small

UNSCALED = {"normalize_observations": False, "normalize_rewards": False}


def test_targets_and_loss_by_hand():
    assert smoothed_actions(tensor([0.0, 0.75]), tensor([-2.0, 0.5]), 0.5).tolist() == [-0.5, 1]
    twins = tensor([[4.0], [1]]), tensor([[2.0], [8]])
    targets = clipped_double_target(torch.ones(2, 1), tensor([[0.5], [0]]), twins)
    assert targets.tolist() == [[2], [1]]
    weights = tensor([[1.0], [0.5]])
    losses, errors = critic_losses(twins, targets, huber_from=None)
    assert (weighted_mean(losses, weights), errors.tolist()) == ((4 + 49 / 2) / 2, [[2], [7]])
    assert critic_losses(twins, targets, huber_from=1)[0].tolist() == [[1.5], [6.5]]
    assert critic_losses(twins, targets, huber_from=4)[0].tolist() == [[2], [20]]


def test_updates_equal_stock_td3_s(backend):
    """With one transition and no target noise, both see the same batches."""
    options = {"buffer_size": 1, "target_policy_noise": 0, "action_noise": None, "tau": 0.1}
    ours, stock = (
        small(DelayedTD3, backend=backend, **options, **UNSCALED),
        small(sb3.TD3, Random(BOX), **options),
    )
    ours.set_parameters(stock.get_parameters())
    for model in (ours, stock):
        obs, action = np.float32([[1, -2, 3]]), np.float32([[0.3, -0.6]])
        model.learn(0).replay_buffer.add(obs, obs[:, ::-1], action, np.ones(1), np.zeros(1), [{}])
        model.train(20, 8)
    torch.testing.assert_close(
        ours.policy.state_dict(), stock.policy.state_dict(), rtol=0, atol=1e-5
    )


def test_the_delay_counts_over_the_whole_run(backend):
    model = small(
        DelayedTD3, backend=backend, learning_starts=0, train_freq=3, gradient_steps=3
    ).learn(12)
    steps = [
        next(iter(each.optimizer.state.values()))["step"] for each in (model.critic, model.actor)
    ]
    assert steps == [12, 6]


@pytest.mark.parametrize(("noise", "std"), [("auto", 0.1), (None, 0)])
def test_noise_is_on_by_default(noise, std):
    env = Random(BOX, spaces.Discrete(1))
    model = small(DelayedTD3, env, action_noise=noise, learning_starts=0, gradient_steps=0).learn(
        500
    )
    assert model.replay_buffer.actions.std(axis=0).mean() == pytest.approx(std, abs=0.01)


def test_layer_norm_is_in_the_critics_only():
    model = small(DelayedTD3, policy_kwargs={"layer_norm": True})
    assert [*map(type, model.critic.qf1)] == [nn.Linear, nn.LayerNorm, nn.ReLU] * 2 + [nn.Linear]
    assert nn.LayerNorm not in map(type, model.actor.mu)
