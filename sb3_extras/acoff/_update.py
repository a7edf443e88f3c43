"""ACOff's update: the critics, the baseline, the score-function actor and the entropy's weight."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sb3_extras._base.algorithm import ExtrasAlgorithm
from sb3_extras._glossary import documented
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.bootstrap import taken_and_next
from sb3_extras._learning.imitation import amounts_loss, likelihood_loss, unsquashed
from sb3_extras._learning.losses import (
    categorical_losses,
    categorical_target,
    critic_losses,
    lowest_of,
    td_target,
)
from sb3_extras._learning.steps import live
from sb3_extras._learning.updater import Metrics
from sb3_extras.acoff import _losses as losses
from sb3_extras.acoff._distributions import Distribution

_DISCRETE_ENTROPY_SHARE = 0.5


class _Evaluation(NamedTuple):
    """The first critic's view of the actions that the actor draws at a batch's states."""

    batch: Batch
    distribution: Distribution
    draws: Tensor
    shares: Tensor  # Each draw's share in its state's mean.
    expected: Tensor  # That mean of Q.
    baseline: Tensor
    advantages: Tensor  # These two are in the unit of the reward scale, or standardised.
    advantage_std: Tensor
    entropy: Tensor
    ent_coef: Tensor


@documented
class Update(ExtrasAlgorithm):
    _losses = ("td_loss", "actor_loss")
    _evaluation: _Evaluation | None = None  # Within an update, so that it is made only once.

    actor: Any
    critic: Any
    critic_target: Any
    value_net: Any
    log_ent_coef: Tensor
    ent_coef: Any
    target_entropy: Any
    target_update_interval: int
    policy_delay: int
    cautious_actor: bool
    saturation_penalty: float
    target_networks: bool
    baseline: str | None
    normalize_advantage: bool

    def _settings(self) -> tuple[Any, ...]:
        networks = (
            self.actor,
            self.critic,
            self.critic_target,
            self.value_net,
            id(self.log_ent_coef),
        )
        kinds = isinstance(self.ent_coef, str), isinstance(self.target_entropy, str)
        options = (
            self.prioritized_replay,
            self.baseline,
            self.normalize_advantage,
            self.cautious_actor,
            not self.saturation_penalty,
            self.target_networks,
        )
        return networks, self.td_loss, self.actor_loss, kinds, options

    def _skipped(self) -> str:
        actor = "actor" if self._n_updates % self.policy_delay else ""
        if self._n_updates % self.target_update_interval:
            return "actor and target" if actor else "target"
        return actor

    def _update(self, batch: Batch, skipped: str) -> tuple[Tensor, Metrics]:
        td_errors, metrics = self._critic_step(batch)
        if "actor" not in skipped:
            metrics |= self._actor_step(batch)
        if "target" not in skipped:
            self._polyak_update(self.critic, self.critic_target)
        return td_errors, metrics

    def _actor_step(self, batch: Batch) -> Metrics:
        """With the baseline's and the entropy weight's."""
        metrics: Metrics = {}
        evaluated = self._evaluation = self._evaluate_actions(batch)
        try:
            actor_loss = metrics["actor_loss"] = self.actor_loss(batch)
        finally:
            del self._evaluation
        if self._imitates(batch):
            metrics["bc_loss"] = live(self._bc_weight) * self._imitation_loss(evaluated)
            actor_loss = actor_loss + metrics["bc_loss"]
        metrics |= self._describe(evaluated)
        if self.baseline == "value":
            metrics["value_loss"] = functional.mse_loss(evaluated.baseline, evaluated.expected)
            self._step("value_net", self._without_units(metrics["value_loss"], 2))
        self._step("actor", actor_loss)
        if self.policy.averaged:
            self._polyak_update(self.actor, self.policy.actor_target)

        if isinstance(self.ent_coef, str):
            excess = evaluated.entropy.detach() - self._entropy_target(evaluated.distribution)
            self._step("log_ent_coef", (self.log_ent_coef * excess).sum())
            self.log_ent_coef.detach().clamp_(losses.LOG_ENT_COEF_MIN, losses.LOG_ENT_COEF_MAX)
        return metrics

    def td_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each transition's loss and TD error, as columns. Override it for another loss.

        The loss is summed over the critics, and the error is their largest. `batch.noise` gives
        the next action. For Discrete it is None, and the target averages over every action.
        """
        (actions, shares), atoms = self._next_actions(batch), self.critic.atoms
        critics, targets = (
            each if atoms is None else each.logits for each in (self.critic, self.critic_target)
        )
        taken, twins = taken_and_next(
            critics, targets if self.target_networks else None, batch, actions
        )
        if atoms is not None:
            target = self._categorical_target(batch, twins, shares)
            return categorical_losses([each[:, 0] for each in taken], target, atoms.values)
        values = self._scalar_target(batch, twins, shares)
        huber_from = self._value_unit() if self.prioritized_replay == "lap" else None
        return critic_losses(taken, values, huber_from)

    @torch.no_grad()
    def _next_actions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        following = self.actor(batch.next_observations, batch.next_action_masks)
        draws, shares = self._draw(following, batch.noise)
        return following.actions(draws), shares

    @torch.no_grad()
    def _value_targets(self, batch: Batch) -> Tensor:
        actions, shares = self._next_actions(batch)
        critic = self.critic_target if self.target_networks else self.critic
        return self._scalar_target(batch, critic(batch.next_observations, actions), shares)

    def _scalar_target(self, batch: Batch, values: Sequence[Tensor], shares: Tensor) -> Tensor:
        twins = torch.stack([*values])
        next_values = twins.amin(dim=0) if self._actions.n_amounts else twins.mean(dim=0)
        return td_target(batch.rewards, batch.discounts, losses.expectation(next_values, shares))

    def _categorical_target(self, batch: Batch, logits: Sequence[Tensor], shares: Tensor) -> Tensor:
        atoms = self.critic.atoms.values
        twins = [(shares[:, :, None] * each.softmax(dim=2)).sum(dim=1) for each in logits]
        following = (
            lowest_of(twins, atoms) if self._actions.n_amounts else torch.stack(twins).mean(dim=0)
        )
        return categorical_target(batch.rewards, batch.discounts, following, atoms)

    def actor_loss(self, batch: Batch) -> Tensor:
        """The score-function loss, with the entropy bonus and any penalty. Override it to add more.

        `batch.actor_noise`, of shape (batch, n_action_samples, action size), gives the actions.
        """
        evaluated = self._evaluation
        if evaluated is None or evaluated.batch is not batch:
            evaluated = self._evaluate_actions(batch)
        log_probs = evaluated.distribution.log_prob(evaluated.draws)
        score_loss = losses.score_function_loss(log_probs, evaluated.advantages, evaluated.shares)
        loss = score_loss - evaluated.ent_coef * evaluated.entropy
        if not self.saturation_penalty:
            return loss
        distribution: Any = evaluated.distribution
        return loss + live(lambda: self.saturation_penalty) * distribution.saturation().mean()

    def _imitation_loss(self, evaluated: _Evaluation) -> Tensor:
        actions, rows = evaluated.batch.actions, evaluated.batch.is_demonstration
        assert rows is not None
        distribution: Any = evaluated.distribution
        n_amounts = self._actions.n_amounts
        unit = 1.0 if self.normalize_advantage else evaluated.advantage_std
        log_probs = distribution.log_prob(unsquashed(actions, n_amounts)[:, None])
        loss = likelihood_loss(log_probs, rows, unit)
        if not n_amounts:
            return loss
        chosen, shown = distribution.mode()[:, :n_amounts], actions[:, :n_amounts]
        return loss + amounts_loss(chosen, shown, rows, distribution.std, unit)

    def _evaluate_actions(self, batch: Batch) -> _Evaluation:
        distribution = self.actor(batch.observations, batch.action_masks)
        draws, shares = self._draw(distribution, batch.actor_noise)
        with torch.no_grad():
            values = self._actors_values(batch, distribution.actions(draws))
            expected = losses.expectation(values, shares)
        baseline = self.value_net(batch.observations) if self.baseline == "value" else expected
        advantages = values if self.baseline is None else values - baseline.detach()
        advantages = self._without_units(advantages)
        standardized, std = losses.standardize(advantages, shares)
        return _Evaluation(
            *(batch, distribution, draws, shares, expected, baseline),
            advantages=standardized if self.normalize_advantage else advantages,
            advantage_std=std,
            entropy=distribution.entropy(draws).mean(),
            ent_coef=self._ent_coef(),
        )

    def _actors_values(self, batch: Batch, actions: Tensor) -> Tensor:
        if self.cautious_actor:
            return torch.stack(self.critic(batch.observations, actions)).amin(dim=0)
        return self.critic.q1_forward(batch.observations, actions)

    def _draw(self, distribution: Any, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """Draws and their shares. Without noise, every Discrete action with its probability."""
        if noise is not None:
            shares = torch.full(noise.shape[:2], 1 / noise.shape[1], device=noise.device)
            return distribution.draw(noise), shares
        shares = distribution.probabilities[:, 0].detach()
        every = torch.arange(shares.shape[1], device=shares.device)
        return every.expand_as(shares)[:, :, None], shares

    def _describe(self, evaluated: _Evaluation) -> Metrics:
        metrics = {"entropy": evaluated.entropy, "ent_coef": evaluated.ent_coef}
        metrics["advantage_std"] = evaluated.advantage_std * self._value_unit()
        if self.baseline == "value":
            pair = map(self._without_units, (evaluated.baseline.detach(), evaluated.expected))
            metrics["explained_variance"] = losses.explained_variance(*pair)
        if self._actions.n_amounts:
            metrics["std"] = evaluated.distribution.std.detach().mean()  # type: ignore[union-attr]
        return metrics

    def _ent_coef(self) -> Tensor:
        if isinstance(self.ent_coef, str):
            return self.log_ent_coef.detach().exp()[0]
        return torch.ones((), device=self.device) * live(lambda: self.ent_coef)

    def _entropy_target(self, distribution: Any) -> Tensor | float:
        if not isinstance(self.target_entropy, str):
            return live(lambda: self.target_entropy)
        n_amounts = self._actions.n_amounts
        if not self._actions.n_choices:
            return -n_amounts
        of_choices = _DISCRETE_ENTROPY_SHARE * distribution.max_entropy().mean()
        return of_choices - n_amounts if n_amounts else of_choices
