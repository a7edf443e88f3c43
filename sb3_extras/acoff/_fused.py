"""ACOff's update, compiled."""

import math
from typing import Any

import numpy as np

from sb3_extras._kernels.jit import NO, bind, kernel, kernel_part
from sb3_extras._kernels.lanes import padded
from sb3_extras._kernels.network import Network, backward, forward
from sb3_extras._kernels.optimizer import Adam, descend, flat_view, follow, plan_targets
from sb3_extras._kernels.struct import Integers, Matrix, Struct, Vector, row
from sb3_extras._kernels.twins import Twins, pass_each
from sb3_extras._learning.fused_inputs import Batch, Copies, run_copies
from sb3_extras._learning.fused_update import FusedUpdate, fit_critics
from sb3_extras.acoff._fused_policy import (
    Draws,
    categorical_gradient,
    draw_actions,
    draw_choices,
    draw_gaussians,
    gaussian_gradient,
)
from sb3_extras.acoff._losses import LOG_ENT_COEF_MAX, LOG_ENT_COEF_MIN, STD_FLOOR
from sb3_extras.acoff._networks import Actor, Baseline, Critic

_BASELINES = (None, "value", "mean")
_VALUE, _MEAN = 1, 2
_FIGURES = (
    "critic_loss",
    "actor_loss",
    "entropy",
    "ent_coef",
    "advantage_std",
    "std",
    "value_loss",
    "explained_variance",
)
_, _ACTOR_LOSS, _ENTROPY, _ENT_COEF, _ADVANTAGE_STD, _STD, _VALUE_LOSS, _EXPLAINED = range(8)


class Update(Struct):
    batch: Batch
    n_features: int
    by_action: bool
    choices: Integers
    next_draws: Draws
    critics: Twins
    critic_targets: Twins
    draws: Draws
    judged_inputs: Matrix
    judge: Network  # The first critic, at the actor's fresh actions.
    value_net: Network
    shares: Matrix
    advantages: Matrix
    expected: Vector
    log_std_gradient: Vector
    log_ent_coef: Vector
    log_ent_coef_gradient: Vector
    critic_adam: Adam
    value_adam: Adam
    actor_adam: Adam
    ent_coef_adam: Adam


@kernel_part
def _place_actions(update: Update, actions: np.ndarray, inputs: np.ndarray) -> None:
    for i in range(len(actions)):
        out, at = row(inputs, i), update.n_features
        for j in range(actions.shape[1]):
            if len(update.choices):
                for choice in range(update.choices[j]):
                    out[at + choice] = choice == int(actions[i, j])
                at += update.choices[j]
            else:
                out[at + j] = actions[i, j]


@kernel
def _update_critics(update: Update, use_huber: bool) -> float:
    batch, windows, targets = update.batch, update.batch.windows, update.critic_targets.each
    draw_actions(update.next_draws)
    if not update.by_action:
        _place_actions(update, update.next_draws.actions, batch.next_inputs)
        _place_actions(update, batch.actions, batch.inputs)
    pass_each(update.critic_targets, NO)
    for i in range(len(batch.targets)):
        next_value: Any = 0.0
        for column in range(update.next_draws.per_state):
            lowest, mean = np.float32(np.inf), 0.0
            for k in range(len(targets)):
                lowest = np.minimum(lowest, targets[k].outputs[i, column])
                mean += targets[k].outputs[i, column] / len(targets)
            share = update.next_draws.probabilities[i, column] if update.by_action else 1.0
            next_value += share * (mean if len(update.choices) else lowest)
        batch.targets[i] = windows.rewards[i] + windows.discounts[i] * next_value
    return fit_critics(batch, update.critics, update.critic_adam, update.by_action != 0, use_huber)


@kernel
def _judge_actions(update: Update) -> None:
    """Draw fresh actions, and leave their values in `advantages`."""
    draws, per_state = update.draws, update.draws.per_state
    draw_actions(draws)
    if not update.by_action:
        for at in range(len(update.judged_inputs)):
            to, features = row(update.judged_inputs, at), row(update.batch.inputs, at // per_state)
            for j in range(update.n_features):
                to[j] = features[j]
        _place_actions(update, draws.actions, update.judged_inputs)
    forward(update.judge)
    values = update.judge.outputs
    for i in range(len(update.expected)):
        expected = 0.0
        for k in range(per_state):
            at = i * per_state + k
            value = values[i, int(draws.actions[at, 0])] if update.by_action else values[at, 0]
            share = draws.probabilities[i, k] if draws.enumerates else np.float32(1 / per_state)
            update.advantages[i, k], update.shares[i, k] = value, share
            expected += share * value
        update.expected[i] = expected


@kernel
def _update_baseline(update: Update) -> None:
    value_net, expected, totals = update.value_net, update.expected, update.batch.totals
    size = len(expected)
    forward(value_net)
    mean = mean_error = loss = variance = 0.0
    for i in range(size):
        error = value_net.outputs[i, 0] - expected[i]
        value_net.deltas[i, 0] = 2 * error / size
        mean += expected[i] / size
        mean_error += error / size
        loss += error * error / size
    for i in range(size):
        variance += (expected[i] - mean) ** 2 / size
    totals[_VALUE_LOSS] += loss
    totals[_EXPLAINED] += 1 - (loss - mean_error * mean_error) / (variance + STD_FLOOR**2)
    backward(value_net)
    descend(update.value_adam)


@kernel
def _update_actor(update: Update, baseline: int, standardize: bool, ent_coef: float) -> float:
    """Returns the entropy."""
    advantages, shares, totals = update.advantages, update.shares, update.batch.totals
    size, per_state = advantages.shape
    mean = variance = 0.0
    for i in range(size):
        level = update.expected[i] if baseline == _MEAN else np.float32(0)
        if baseline == _VALUE:
            level = update.value_net.outputs[i, 0]
        for k in range(per_state):
            advantages[i, k] -= level
            mean += shares[i, k] * advantages[i, k] / size
    for i in range(size):
        for k in range(per_state):
            variance += shares[i, k] * (advantages[i, k] - mean) ** 2 / size
    shift, scale = (mean, 1 / (np.sqrt(variance) + STD_FLOOR)) if standardize else (0.0, 1.0)
    for i in range(size):
        for k in range(per_state):
            advantages[i, k] = shares[i, k] * (advantages[i, k] - shift) * scale
    if len(update.choices):
        entropy, score = categorical_gradient(update.draws, advantages, ent_coef)
    else:
        entropy, score = gaussian_gradient(
            update.draws, advantages, ent_coef, update.log_std_gradient
        )
        stds = update.draws.stds
        for i in range(size):
            for j in range(stds.shape[1]):
                totals[_STD] += stds[i, j] / stds.size
    backward(update.draws.actor)
    descend(update.actor_adam)
    totals[_ACTOR_LOSS] -= score + ent_coef * entropy
    totals[_ENTROPY] += entropy
    totals[_ENT_COEF] += ent_coef
    totals[_ADVANTAGE_STD] += np.sqrt(variance)
    return entropy


@kernel
def _update_ent_coef(update: Update, entropy: float, target: float, share_of_max: float) -> None:
    illegal = update.batch.illegal
    for i in range(len(illegal) if share_of_max else 0):
        stop = 0
        for j in range(len(update.choices)):
            start, stop, legal = stop, stop + update.choices[j], np.float32(0)
            for c in range(start, stop):
                legal += 1 - illegal[i, c]
            target += share_of_max * np.log(legal) / len(illegal)
    update.log_ent_coef_gradient[0] = entropy - target
    descend(update.ent_coef_adam)
    update.log_ent_coef[0] = min(max(update.log_ent_coef[0], LOG_ENT_COEF_MIN), LOG_ENT_COEF_MAX)


@kernel
def _act(observations: Copies, draws: Draws) -> None:
    run_copies(observations)
    draw_actions(draws)


class FusedACOff(FusedUpdate):
    figures = tuple(f"train/{name}" for name in _FIGURES)
    module_types = (Actor, Critic, Baseline)

    def __init__(self, model: Any, batch_size: int) -> None:
        policy = model.policy
        critic, by_action = policy.critic, policy.critic.by_action
        super().__init__(model, batch_size, critic.action_inputs)
        batch, self._n_action_samples = self.batch, model.n_action_samples
        per_state = None if model.n_action_samples == "all" else model.n_action_samples
        draws = self._draws(batch.inputs, batch.illegal, per_state, trained=True)
        judged_rows = batch_size * draws.per_state
        judged = (
            batch.inputs
            if by_action
            else padded(judged_rows, self.n_features + critic.action_inputs)
        )
        self._update = Update(
            batch=batch,
            n_features=self.n_features,
            by_action=by_action,
            choices=model._actions.choices,
            next_draws=self._draws(batch.next_inputs, batch.next_illegal, None if by_action else 1),
            critics=self.twins(critic, batch.inputs, trained=True),
            critic_targets=self.twins(policy.critic_target, batch.next_inputs),
            draws=draws,
            judged_inputs=judged,
            judge=self.network(critic.q_networks[0], judged),
            value_net=self.network(policy.value_net.net, batch.inputs, trained=True),
            shares=np.zeros((batch_size, draws.per_state), np.float32),
            advantages=np.zeros((batch_size, draws.per_state), np.float32),
            expected=np.zeros(batch_size, np.float32),
            log_ent_coef=flat_view(policy.log_ent_coef),
            log_ent_coef_gradient=self.gradients[policy.log_ent_coef],
            critic_adam=self.optimizers["critic"].struct,
            value_adam=self.optimizers["value_net"].struct,
            actor_adam=self.optimizers["actor"].struct,
            ent_coef_adam=self.optimizers["log_ent_coef"].struct,
        )
        if model._actions.continuous:
            self._update.log_std_gradient = self.gradients[policy.actor.log_std]
        self._targets = plan_targets(self.machine, critic, policy.critic_target)
        illegal = np.zeros((model.n_envs, model._actions.n_choices), np.float32)
        self._acting = self._draws(self.acting_inputs, illegal, 1)
        self._act = bind(_act, self.observations.copies, self._acting)
        self._update_critics, self._judge_actions, self._update_baseline = (
            bind(step, self._update) for step in (_update_critics, _judge_actions, _update_baseline)
        )
        self._update_actor = bind(_update_actor, self._update)
        self._update_ent_coef = bind(_update_ent_coef, self._update)

    def _draws(
        self, inputs: np.ndarray, illegal: np.ndarray, per_state: int | None, trained: bool = False
    ) -> Draws:
        policy, actions = self.model.policy, self.model._actions
        draws = Draws(
            actor=self.network(policy.actor.net, inputs, trained),
            per_state=per_state or actions.n_choices,
            enumerates=per_state is None,
            draw=Draws.address_of(draw_gaussians if actions.continuous else draw_choices),
            choices=actions.choices,
            illegal=illegal,
        )
        shape = (len(inputs) * draws.per_state, actions.size)
        draws.noise, draws.actions = np.zeros((2, *shape), np.float32)
        draws.probabilities, draws.log_probabilities = np.zeros((2, *illegal.shape), np.float32)
        if actions.continuous:
            draws.log_std = flat_view(policy.actor.log_std)
            draws.state_dependent_std = policy.state_dependent_std
            draws.unclamped_log_stds, draws.stds = np.zeros(
                (2, len(inputs), actions.size), np.float32
            )
        return draws

    def outdated(self) -> bool:
        return self._n_action_samples != self.model.n_action_samples

    def act(self, observations: Any, noise: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        draws = self._acting
        self.observations.put(observations)
        draws.noise[:] = noise
        if len(draws.choices):
            draws.illegal[:] = False if masks is None else ~masks
        self._act()
        return draws.actions.astype(np.int64 if len(draws.choices) else np.float32)

    def update(self) -> float:
        model, update = self.model, self._update
        if not update.next_draws.enumerates:
            model._fill_noise(update.next_draws.noise, 1)
        loss = self._update_critics(model.prioritized_replay == "lap")
        if not math.isfinite(loss):
            return loss
        if not update.draws.enumerates:
            model._fill_noise(update.draws.noise, update.draws.per_state)
        self._judge_actions()
        if model.baseline == "value":
            self._update_baseline()
        tuned = isinstance(model.ent_coef, str)
        ent_coef = math.exp(update.log_ent_coef.item()) if tuned else float(model.ent_coef)
        baseline = _BASELINES.index(model.baseline)
        entropy = self._update_actor(baseline, model.normalize_advantage, ent_coef)
        if tuned:
            self._update_ent_coef(entropy, *model._entropy_target())
        if model._n_updates % model.target_update_interval == 0:
            follow(self._targets, float(model.tau))
        return loss

    def means(self, gradient_steps: int) -> dict[str, float]:
        means = super().means(gradient_steps)
        if not self.model._actions.continuous:
            del means["train/std"]
        if self.model.baseline != "value":
            del means["train/value_loss"], means["train/explained_variance"]
        return means
