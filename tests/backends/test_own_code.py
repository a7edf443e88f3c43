"""The user's own losses and layers: called under "auto", and held to their word under "fused"."""

import pytest
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_extras import OUDDPG, PERDQN, ACOff, Batch, DelayedTD3
from tests.support import (
    At,
    Random,
    actions_for,
    assert_identical,
    each_class,
    learner_state,
    small,
)


def with_term(cls, term, method="td_loss"):
    def td_loss(self, batch):
        losses, errors = cls.td_loss(self, batch)
        return losses + term(self, batch, losses), errors

    def actor_loss(self, batch):
        loss = cls.actor_loss(self, batch)
        return loss + term(self, batch, loss)

    return type("Own", (cls,), {method: locals()[method]})


def run(cls, backend="fused", steps=20, callback=None, **options):
    actions = actions_for(PERDQN if issubclass(cls, PERDQN) else None)
    return small(cls, Random(actions), backend=backend, **options).learn(steps, callback)


def assert_alike(first, second):
    torch.testing.assert_close(learner_state(first), learner_state(second), rtol=1e-3, atol=2e-5)


@each_class
def test_td_loss_gets_a_batch_and_gives_columns(cls):
    seen = []
    model = run(with_term(cls, lambda _, batch, __: seen.append(batch) or 0), "auto")
    assert model.active_backend == "torch" and len(seen) == 10 and type(seen[0]) is Batch
    assert not torch.equal(seen[0].rewards, seen[1].rewards)
    assert [each.shape for each in model.td_loss(seen[0])] == [(8, 1), (8, 1)]
    assert_identical(model, run(cls, "torch")) if cls is PERDQN else assert_alike(model, run(cls))


@pytest.mark.parametrize("cls", [ACOff, DelayedTD3, OUDDPG])
def test_actor_loss_is_a_scalar_that_steps_and_draws_nothing(cls):
    seen = []
    model = run(with_term(cls, lambda _, batch, __: seen.append(batch) or 0, "actor_loss"), "auto")
    before, streams = (
        learner_state(model),
        (model._generator.bit_generator.state, torch.get_rng_state()),
    )
    first, second = model.actor_loss(seen[-1]), model.actor_loss(seen[-1])
    assert first.shape == () and first.requires_grad and first == second
    torch.testing.assert_close(learner_state(model), before, rtol=0, atol=0)
    assert model._generator.bit_generator.state == streams[0] and torch.get_rng_state().equal(
        streams[1]
    )


@pytest.mark.parametrize(
    ("cls", "method"),
    [
        (PERDQN, "td_loss"),
        *((c, m) for c in (ACOff, DelayedTD3) for m in ("td_loss", "actor_loss")),
    ],
)
def test_an_added_term_counts_on_both_backends(cls, method):
    def term(model, batch, loss):
        networks = (
            model.q_net if cls is PERDQN else model.critic if method == "td_loss" else model.actor
        )
        weight = [*networks.parameters()][-2]
        noise = torch.distributions.Normal(weight, 1.0).rsample()
        return (noise.sin() * torch.tensor(2.0)).sum()

    own = with_term(cls, term, method)
    fused = run(own)
    assert fused.active_backend == "fused"
    assert_alike(fused, run(own, "auto"))
    with pytest.raises(AssertionError):
        assert_alike(fused, run(cls))


class Attentive(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 12)
        self.embed, self.norm = nn.Linear(1, 4), nn.BatchNorm1d(3)
        self.dropout = nn.Dropout(0.1)

    def forward(self, observations):
        tokens = self.embed(self.norm(observations)[:, :, None])
        scores = torch.einsum("bik,bjk->bij", tokens, tokens).softmax(2)
        return (tokens + self.dropout(scores) @ tokens).flatten(1)


@each_class
def test_an_own_extractor_is_recorded(cls):
    options = {"policy_kwargs": {"features_extractor_class": Attentive}}
    assert_alike(run(cls, **options), run(cls, "torch", **options))


@pytest.mark.parametrize(
    "term",
    [
        lambda model, batch, loss: batch.rewards.mean().item(),
        lambda model, batch, loss: sum(batch.rewards.tolist()[0]),
        lambda model, batch, loss: batch.rewards.numpy().sum(),
        lambda model, batch, loss: float(batch.rewards[0]),
        lambda model, batch, loss: 1 if batch.rewards.sum() > 0 else 0,
        lambda model, batch, loss: batch.rewards[batch.rewards > 0].sum(),
        lambda model, batch, loss: len(batch.actions.unique()),
        lambda model, batch, loss: torch.tensor([batch.rewards[0, 0]]),
        lambda model, batch, loss: torch.allclose(batch.rewards, batch.weights),
    ],
)
def test_what_would_freeze_is_refused_with_its_line(term):
    own = with_term(PERDQN, term)
    model = small(own, Random(), backend="fused")
    before = model.policy.parameters_to_vector()
    with pytest.raises(
        ValueError, match=rf"test_own_code.py, line {term.__code__.co_firstlineno}: "
    ):
        model.learn(20)
    assert (model.policy.parameters_to_vector() == before).all()
    assert run(own, "auto")._n_updates == 10


@pytest.mark.parametrize("steps", [14, 60])
@pytest.mark.parametrize(
    "term",
    [
        lambda model, batch, loss: loss * model.num_timesteps,
        lambda model, batch, loss: loss * torch.tensor(model.num_timesteps),
        lambda model, batch, loss: loss if model.num_timesteps > 12 else 0,
    ],
)
def test_a_frozen_number_or_branch_is_found_out(term, steps):
    model = small(with_term(PERDQN, term), Random(), backend="fused")
    with pytest.raises(ValueError, match="frozen number"):
        model.learn(steps)
    assert model.num_timesteps < 30


def test_a_number_in_a_tensor_may_change():
    def run_with_weight(backend, later):
        weight = torch.zeros(())
        own = with_term(PERDQN, lambda model, batch, loss: weight * loss.square())
        change = At(15, lambda _: weight.fill_(later).share_memory_() is not None)
        return run(own, backend, 40, change)

    assert_alike(fused := run_with_weight("fused", 9), run_with_weight("torch", 9))
    with pytest.raises(AssertionError):
        assert_alike(fused, run_with_weight("fused", 0))


def test_a_finite_loss_with_a_nan_gradient_changes_nothing(backend):
    model = small(
        with_term(PERDQN, lambda _, __, loss: (0 * loss).sqrt()), Random(), backend=backend
    )
    before = model.policy.parameters_to_vector()
    with pytest.raises(ValueError, match="a gradient is not finite"):
        model.learn(20)
    assert (model.policy.parameters_to_vector() == before).all()
