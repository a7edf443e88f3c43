"""What scripts written for SAC reach for."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution

from sb3_extras import ACOff
from tests.support import BOX, Random, small

STATES = torch.linspace(-2, 2, 15).reshape(5, 3)
each_space = pytest.mark.parametrize(
    "actions",
    [
        BOX,
        spaces.Box(-2, 2, (2, 2)),
        spaces.Discrete(3, start=2),
        spaces.MultiDiscrete([2, 3]),
        spaces.MultiBinary(2),
    ],
    ids=str,
)


@each_space
def test_the_critic_takes_one_action_per_row_or_several(actions):
    model = small(ACOff, Random(actions))
    drawn = [model.actor.action_log_prob(STATES)[0] for _ in range(4)]
    together = model.critic(STATES, torch.stack(drawn, dim=1))
    for index, each in enumerate(drawn):
        columns = tuple(values[:, [index]] for values in together)
        assert [column.shape for column in columns] == [(5, 1), (5, 1)]
        torch.testing.assert_close(model.critic(STATES, each), columns)
        torch.testing.assert_close(model.critic.q1_forward(STATES, each.float()), columns[0])


@each_space
def test_the_actor_predicts_as_the_model_does(actions):
    model = small(ACOff, Random(actions))
    for states in (STATES.numpy(), STATES[0].numpy()):
        expected, _ = model.predict(states, deterministic=True)
        chosen, _ = model.actor.predict(states, deterministic=True)
        np.testing.assert_allclose(chosen, expected, atol=1e-6)  # The model's is fused.
    assert actions.contains(model.actor.predict(STATES[0].numpy())[0][()])


@pytest.mark.parametrize("state_dependent", [True, False])
def test_log_probabilities_are_sac_s(state_dependent):
    actor = small(ACOff, policy_kwargs={"state_dependent_std": state_dependent}).actor
    mean, log_std, others = actor.get_action_dist_params(STATES)
    assert mean.shape == log_std.shape == (5, 2) and others == {}
    actions, log_probs = actor.action_log_prob(STATES)
    sacs = SquashedDiagGaussianDistribution(2).proba_distribution(mean, log_std).log_prob(actions)
    torch.testing.assert_close(log_probs, sacs, atol=1e-3, rtol=0)
    ours, theirs = (
        torch.autograd.grad(each.sum(), actor.log_std, retain_graph=True)
        for each in (log_probs, sacs)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-2, rtol=0)


def test_discrete_actions_have_probabilities_and_no_mean():
    actor = small(ACOff, Random()).actor
    actions, log_probs = actor.action_log_prob(STATES)
    expected = actor(STATES).probabilities[:, 0].gather(1, actions)[:, 0]
    torch.testing.assert_close(log_probs.exp(), expected)
    with pytest.raises(ValueError, match="no mean"):
        actor.get_action_dist_params(STATES)


def test_the_entropy_s_weight_is_set_by_sac_s_names(backend):
    model = small(ACOff, backend=backend).learn(12)
    before = model.ent_coef_tensor
    model.ent_coef_optimizer = None
    assert model.ent_coef == before.item()
    model.ent_coef_tensor = torch.tensor(0.25)
    model.train(1)
    assert model.logger.name_to_value["train/ent_coef"] == 0.25
    with pytest.raises(ValueError, match="ent_coef is fixed"):
        model.ent_coef_optimizer = torch.optim.SGD([model.log_ent_coef], lr=0)


def test_a_replaced_entropy_weight_is_trained_and_saved(tmp_path):
    model = small(ACOff).learn(12)
    model.log_ent_coef = torch.ones(1, requires_grad=True)
    model.ent_coef_optimizer = torch.optim.Adam([model.log_ent_coef])
    model.learn(5, reset_num_timesteps=False).save(tmp_path / "model")
    assert (
        0.9 < ACOff.load(tmp_path / "model").log_ent_coef.item() == model.log_ent_coef.item() != 1
    )
