"""ACOff's update: the critics, the baseline, the score-function actor and the entropy's weight."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sb3_extras._base.algorithm import ExtrasAlgorithm
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.imitation import amounts_loss, likelihood_loss, unsquashed
from sb3_extras._learning.losses import critic_losses, td_target, weighted_mean
from sb3_extras._learning.steps import live
from sb3_extras._learning.updater import Metrics
from sb3_extras.acoff import _losses as losses
from sb3_extras.acoff._distributions import Distribution

_DISCRETE_ENTROPY_SHARE = 0.5


class _Judgement(NamedTuple):
    """The first critic's view of the actions that the actor draws at a batch's states."""

    batch: Batch
    distribution: Distribution
    draws: Tensor
    shares: Tensor  # Each draw's share in its state's mean.
    expected: Tensor  # That mean of Q.
    baseline: Tensor
    advantages: Tensor
    advantage_std: Tensor
    entropy: Tensor
    ent_coef: Tensor


class Update(ExtrasAlgorithm):
    _losses = ("td_loss", "actor_loss")
    _judgement: _Judgement | None = None  # Within an update, so that it is made only once.

    actor: Any
    critic: Any
    critic_target: Any
    value_net: Any
    log_ent_coef: Tensor
    ent_coef: Any
    target_entropy: Any
    target_update_interval: int
    baseline: str | None
    normalize_advantage: bool
    normalize_rewards: bool

    def _settings(self) -> tuple[Any, ...]:
        networks = (
            self.actor,
            self.critic,
            self.critic_target,
            self.value_net,
            id(self.log_ent_coef),
        )
        kinds = isinstance(self.ent_coef, str), isinstance(self.target_entropy, str)
        options = self.prioritized_replay, self.baseline, self.normalize_advantage
        return networks, self.td_loss, self.actor_loss, kinds, options

    def _is_due(self) -> bool:
        return self._n_updates % self.target_update_interval == 0

    def _update(self, batch: Batch, is_due: bool) -> tuple[Tensor, Metrics]:
        batch = batch._replace(rewards=batch.rewards * live(self._reward_scale))
        critic_losses, td_errors = self.td_loss(batch)
        metrics = {"critic_loss": weighted_mean(critic_losses, batch.weights)}
        self._step("critic", metrics["critic_loss"])

        judged = self._judgement = self._judge(batch)
        try:
            actor_loss = metrics["actor_loss"] = self.actor_loss(batch)
        finally:
            del self._judgement
        if self._imitates(batch):
            metrics["bc_loss"] = live(self._bc_weight) * self._imitation_loss(judged)
            actor_loss = actor_loss + metrics["bc_loss"]
        metrics |= self._describe(judged)
        if self.baseline == "value":
            metrics["value_loss"] = functional.mse_loss(judged.baseline, judged.expected)
            self._step("value_net", metrics["value_loss"])
        self._step("actor", actor_loss)

        if isinstance(self.ent_coef, str):
            excess = judged.entropy.detach() - self._entropy_target(judged.distribution)
            self._step("log_ent_coef", (self.log_ent_coef * excess).sum())
            self.log_ent_coef.detach().clamp_(losses.LOG_ENT_COEF_MIN, losses.LOG_ENT_COEF_MAX)
        if is_due:
            self._polyak_update(self.critic, self.critic_target)
        return td_errors, metrics

    def td_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each transition's loss and TD error, as columns. Override it for another loss.

        The loss is summed over the critics, and the error is their largest. `batch.noise` gives
        the next action. For Discrete it is None, and the target averages over every action.
        """
        with torch.no_grad():
            following = self.actor(batch.next_observations, batch.next_action_masks)
            draws, shares = self._draw(following, batch.noise)
            twins = torch.stack(
                self.critic_target(batch.next_observations, following.actions(draws))
            )
            next_values = twins.amin(dim=0) if self._actions.n_amounts else twins.mean(dim=0)
            targets = td_target(
                batch.rewards, batch.discounts, losses.expectation(next_values, shares)
            )
        values = self.critic(batch.observations, batch.actions)
        return critic_losses(values, targets, use_huber=self.prioritized_replay == "lap")

    def actor_loss(self, batch: Batch) -> Tensor:
        """The score-function loss, less the entropy bonus. Override it to add a term.

        `batch.actor_noise`, of shape (batch, n_action_samples, action size), gives the actions.
        """
        judged = self._judgement
        if judged is None or judged.batch is not batch:
            judged = self._judge(batch)
        log_probs = judged.distribution.log_prob(judged.draws)
        score_loss = losses.score_function_loss(log_probs, judged.advantages, judged.shares)
        return score_loss - judged.ent_coef * judged.entropy

    def _imitation_loss(self, judged: _Judgement) -> Tensor:
        actions, rows = judged.batch.actions, judged.batch.is_demonstration
        assert rows is not None
        distribution: Any = judged.distribution
        n_amounts = self._actions.n_amounts
        unit = 1.0 if self.normalize_advantage else judged.advantage_std
        log_probs = distribution.log_prob(unsquashed(actions, n_amounts)[:, None])
        loss = likelihood_loss(log_probs, rows, unit)
        if not n_amounts:
            return loss
        chosen, shown = distribution.mode()[:, :n_amounts], actions[:, :n_amounts]
        return loss + amounts_loss(chosen, shown, rows, distribution.std, unit)

    def _judge(self, batch: Batch) -> _Judgement:
        distribution = self.actor(batch.observations, batch.action_masks)
        draws, shares = self._draw(distribution, batch.actor_noise)
        with torch.no_grad():
            (values,) = self.critic(batch.observations, distribution.actions(draws), count=1)
            expected = losses.expectation(values, shares)
        baseline = self.value_net(batch.observations) if self.baseline == "value" else expected
        advantages = values if self.baseline is None else values - baseline.detach()
        standardized, std = losses.standardize(advantages, shares)
        return _Judgement(
            *(batch, distribution, draws, shares, expected, baseline),
            advantages=standardized if self.normalize_advantage else advantages,
            advantage_std=std,
            entropy=distribution.entropy(draws).mean(),
            ent_coef=self._ent_coef(),
        )

    def _draw(self, distribution: Any, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """Draws and their shares. Without noise, every Discrete action with its probability."""
        if noise is not None:
            shares = torch.full(noise.shape[:2], 1 / noise.shape[1], device=noise.device)
            return distribution.draw(noise), shares
        shares = distribution.probabilities[:, 0].detach()
        every = torch.arange(shares.shape[1], device=shares.device)
        return every.expand_as(shares)[:, :, None], shares

    def _describe(self, judged: _Judgement) -> Metrics:
        metrics = {name: getattr(judged, name) for name in ("entropy", "ent_coef", "advantage_std")}
        if self.baseline == "value":
            predicted = judged.baseline.detach()
            metrics["explained_variance"] = losses.explained_variance(predicted, judged.expected)
        if self._actions.n_amounts:
            metrics["std"] = judged.distribution.std.detach().mean()  # type: ignore[union-attr]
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

    def _reward_scale(self) -> float:
        if not self.normalize_rewards:
            return 1.0
        mean, variance, _ = self.policy.reward_moments._buffers.values()
        return 1 / (math.sqrt(variance.item() + mean.item() ** 2) or 1.0)
