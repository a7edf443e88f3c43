"""PERDQN's update, compiled."""

from typing import Any

import numpy as np

from sb3_extras._kernels.jit import YES, bind, kernel, kernel_part
from sb3_extras._kernels.native import Random, uniform
from sb3_extras._kernels.network import Network, backward, forward
from sb3_extras._kernels.optimizer import Adam, descend, follow, plan_targets
from sb3_extras._kernels.struct import Flags, IntegerMatrix, Matrix, Struct
from sb3_extras._kernels.support import Unsupported
from sb3_extras._learning.fused_inputs import Batch, Copies, run_copies
from sb3_extras._learning.fused_update import FusedUpdate, regress
from sb3_extras.per_dqn._networks import RainbowQNetwork


class QPass(Struct):
    actions: Network  # Its outputs end up as the Q-values.
    value: Network
    dueling: bool
    n_actions: int


class Update(Struct):
    batch: Batch
    online: QPass
    next_online: QPass
    next_target: QPass
    adam: Adam


class Acting(Struct):
    random: Random
    observations: Copies
    q: QPass
    illegal: Matrix
    chosen: IntegerMatrix
    exploring: Flags


@kernel_part
def q_values(q: QPass) -> None:
    forward(q.actions)
    if q.dueling:
        forward(q.value)
        outputs = q.actions.outputs
        for i in range(len(outputs)):
            shift = q.value.outputs[i, 0]
            for action in range(q.n_actions):
                shift -= outputs[i, action] / np.float32(q.n_actions)
            for action in range(q.n_actions):
                outputs[i, action] += shift


@kernel_part
def _q_backward(q: QPass) -> None:
    if q.dueling:
        deltas = q.actions.deltas
        for i in range(len(deltas)):
            total = np.float32(0)
            for action in range(q.n_actions):
                total += deltas[i, action]
            q.value.deltas[i, 0] = total
            for action in range(q.n_actions):
                deltas[i, action] -= total / np.float32(q.n_actions)
        backward(q.value)
    backward(q.actions)


@kernel
def _update(update: Update, double_q: bool) -> float:
    batch, windows = update.batch, update.batch.windows
    q_values(update.next_target)
    if double_q:
        q_values(update.next_online)
    chooser = (update.next_online if double_q else update.next_target).actions.outputs
    for i in range(len(batch.targets)):
        best, best_value = 0, -np.inf
        for action in range(update.online.n_actions):
            if chooser[i, action] > best_value and not batch.next_illegal[i, action]:
                best, best_value = action, chooser[i, action]
        next_value = update.next_target.actions.outputs[i, best]
        batch.targets[i] = windows.rewards[i] + windows.discounts[i] * next_value
        batch.errors[i] = 0
    q_values(update.online)
    loss = regress(batch, update.online.actions, YES, YES)
    if np.isfinite(loss):
        _q_backward(update.online)
        descend(update.adam)
        batch.totals[0] += loss
    return loss


@kernel
def epsilon_greedy(
    random: Random,
    values: np.ndarray,
    illegal: np.ndarray,
    epsilon: float,
    chosen: np.ndarray,
    exploring: np.ndarray,
) -> None:
    """Each env has its own coin. Both backends use this, so that they explore alike."""
    for env in range(len(illegal)):
        exploring[env] = uniform(random) < epsilon
        best, best_score = -1, 0.0
        for action in range(illegal.shape[1]):
            score = uniform(random) if exploring[env] else values[env, action]
            if not illegal[env, action] and (best < 0 or score > best_score):
                best, best_score = action, score
        chosen[env, 0] = best


@kernel
def _act(acting: Acting, epsilon: float) -> None:
    run_copies(acting.observations)
    q_values(acting.q)
    values = acting.q.actions.outputs
    epsilon_greedy(acting.random, values, acting.illegal, epsilon, acting.chosen, acting.exploring)


class FusedDQN(FusedUpdate):
    figures = ("train/loss",)
    module_types = (RainbowQNetwork,)

    @classmethod
    def check(cls, model: Any) -> None:
        for hook in ("td_loss", "explore"):
            if model._overrides(hook):
                raise Unsupported(f"`{hook}` is overridden")
        super().check(model)
        if model.policy.q_net.n_atoms > 1:
            raise Unsupported("the categorical head has no fused form")

    def __init__(self, model: Any, batch_size: int) -> None:
        super().__init__(model, batch_size)
        online, target, batch = model.policy.q_net, model.policy.q_net_target, self.batch
        update = Update(
            batch=batch,
            online=self._q_pass(online, batch.inputs, trained=True),
            next_online=self._q_pass(online, batch.next_inputs),
            next_target=self._q_pass(target, batch.next_inputs),
            adam=self.optimizers["q_net"].struct,
        )
        self._targets = plan_targets(self.machine, online, target)
        self._acting = Acting(
            random=self.random,
            observations=self.observations.copies,
            q=self._q_pass(online, self.acting_inputs),
            illegal=np.zeros((model.n_envs, model._actions.n_choices), np.float32),
            chosen=np.zeros((model.n_envs, 1), np.int64),
            exploring=np.zeros(model.n_envs, bool),
        )
        self._act, self._update = bind(_act, self._acting), bind(_update, update)
        self._masked = False

    def _q_pass(self, q_net: RainbowQNetwork, inputs: np.ndarray, trained: bool = False) -> QPass:
        q = QPass(dueling=q_net.dueling, n_actions=int(q_net.action_space.n))
        q.actions = self.network(q_net.q_net, inputs, trained)
        if q_net.dueling:
            q.value = self.network(q_net.value_net, inputs, trained)
        return q

    def act(self, observations: Any, masks: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The actions, and which of them are exploratory."""
        self.observations.put(observations)
        if masks is not None or self._masked:
            self._acting.illegal[:] = False if masks is None else ~masks
            self._masked = masks is not None
        self._act(self.model.exploration_rate)
        return self._acting.chosen.copy(), self._acting.exploring

    def update(self) -> float:
        return self._update(self.model.double_q)

    def update_target(self, tau: float) -> None:
        follow(self._targets, float(tau))
