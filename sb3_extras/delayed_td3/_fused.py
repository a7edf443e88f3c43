"""The update of DelayedTD3 and OUDDPG, compiled."""

import math
from typing import Any

import numpy as np
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.td3.policies import Actor

from sb3_extras._kernels.jit import NO, bind, kernel
from sb3_extras._kernels.network import Network, backward, backward_to_inputs, connect, forward
from sb3_extras._kernels.optimizer import Adam, Targets, descend, follow, plan_targets
from sb3_extras._kernels.struct import Matrix, Struct
from sb3_extras._kernels.twins import Twins, pass_each
from sb3_extras._learning.fused_inputs import Batch, Copies, run_copies
from sb3_extras._learning.fused_update import FusedUpdate, fit_critics


class Update(Struct):
    batch: Batch
    n_features: int
    noise: Matrix
    actor: Network
    actor_target: Network
    critics: Twins
    critic_targets: Twins
    actor_adam: Adam
    critic_adam: Adam
    actor_follower: Targets
    critic_followers: Targets


@kernel
def _update_critics(update: Update, noise_std: float, noise_clip: float, use_huber: bool) -> float:
    batch, windows, first = update.batch, update.batch.windows, update.n_features
    size, n_actions = batch.actions.shape
    forward(update.actor_target)
    for i in range(size):
        for j in range(n_actions):
            noise = min(max(update.noise[i, j] * noise_std, -noise_clip), noise_clip)
            action = update.actor_target.outputs[i, j] + noise
            batch.next_inputs[i, first + j] = min(max(action, -1), 1)
            batch.inputs[i, first + j] = batch.actions[i, j]
    pass_each(update.critic_targets, NO)
    targets = update.critic_targets.each
    for i in range(size):
        lowest = targets[0].outputs[i, 0]
        for k in range(1, len(targets)):
            lowest = np.minimum(lowest, targets[k].outputs[i, 0])
        batch.targets[i] = windows.rewards[i] + windows.discounts[i] * lowest
    return fit_critics(batch, update.critics, update.critic_adam, NO, use_huber)


@kernel
def _update_actor_and_targets(update: Update, tau: float) -> None:
    batch, critic = update.batch, update.critics.each[0]
    size, n_actions = batch.actions.shape
    forward(update.actor)
    for i in range(size):
        for j in range(n_actions):
            batch.inputs[i, update.n_features + j] = update.actor.outputs[i, j]
    forward(critic)
    for i in range(size):
        critic.deltas[i, 0] = -1 / size
        batch.totals[1] -= critic.outputs[i, 0] / size
    backward_to_inputs(critic)
    backward(update.actor)
    descend(update.actor_adam)
    follow(update.actor_follower, tau)
    follow(update.critic_followers, tau)


@kernel
def _act(observations: Copies, actor: Network) -> None:
    run_copies(observations)
    forward(actor)


class FusedTD3(FusedUpdate):
    figures = ("train/critic_loss", "train/actor_loss")
    module_types = (Actor, ContinuousCritic)

    def __init__(self, model: Any, batch_size: int) -> None:
        super().__init__(model, batch_size, action_inputs=model._actions.size)
        policy, batch = model.policy, self.batch
        update = self._update = Update(
            batch=batch,
            n_features=self.n_features,
            noise=np.zeros_like(batch.actions),
            actor=self.network(policy.actor.mu, batch.inputs, trained=True),
            actor_target=self.network(policy.actor_target.mu, batch.next_inputs),
            critics=self.twins(policy.critic, batch.inputs, trained=True),
            critic_targets=self.twins(policy.critic_target, batch.next_inputs),
            actor_adam=self.optimizers["actor"].struct,
            critic_adam=self.optimizers["critic"].struct,
            actor_follower=plan_targets(self.machine, policy.actor, policy.actor_target),
            critic_followers=plan_targets(self.machine, policy.critic, policy.critic_target),
        )
        connect(self.machine, policy.critic.q_networks[0], update.critics.each[0], update.actor)
        acting = self.network(policy.actor.mu, self.acting_inputs)
        self._acting_outputs = acting.outputs[:, : model._actions.size]
        self._act = bind(_act, self.observations.copies, acting)
        self._update_critics = bind(_update_critics, update)
        self._update_actor_and_targets = bind(_update_actor_and_targets, update)

    def act(self, observations: Any) -> np.ndarray:
        self.observations.put(observations)
        self._act()
        return self._acting_outputs.copy()

    def update(self) -> float:
        model, update = self.model, self._update
        model._target_noise(update.noise)
        smoothing = model.target_policy_noise, model.target_noise_clip
        loss = self._update_critics(*smoothing, model.prioritized_replay == "lap")
        if math.isfinite(loss) and model._n_updates % model.policy_delay == 0:
            self._update_actor_and_targets(model.tau)
        return loss

    def means(self, gradient_steps: int) -> dict[str, float]:
        done, delay = self.model._n_updates, self.model.policy_delay
        means = {self.figures[0]: self.batch.totals.item(0) / gradient_steps}
        if actor_steps := done // delay - (done - gradient_steps) // delay:
            means[self.figures[1]] = self.batch.totals.item(1) / actor_steps
        return means
