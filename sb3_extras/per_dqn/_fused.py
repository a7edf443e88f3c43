"""PERDQN's update, compiled."""

from typing import Any

import numpy as np

from sb3_extras._common.fused_update import Batch, FusedUpdate, regress
from sb3_extras._fused.jit import kernel, kernel_part
from sb3_extras._fused.network import Network, backward, forward
from sb3_extras._fused.optimizer import Adam, descend, follow, plan_targets
from sb3_extras._fused.struct import Struct
from sb3_extras._fused.support import Unsupported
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


@kernel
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
    loss = regress(batch, update.online.actions, np.bool_(True), np.bool_(True))
    if np.isfinite(loss):
        _q_backward(update.online)
        descend(update.adam)
        batch.totals[0] += loss
    return loss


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
        self._update = Update(
            batch=batch,
            online=self._q_pass(online, batch.inputs, trained=True),
            next_online=self._q_pass(online, batch.next_inputs),
            next_target=self._q_pass(target, batch.next_inputs),
            adam=self.optimizers["q_net"].struct,
        )
        self._targets = plan_targets([(online, target)])
        self._acting = self._q_pass(online, self.acting_inputs)
        self._acting_values = self._acting.actions.outputs[:, : self._acting.n_actions]

    def _q_pass(self, q_net: RainbowQNetwork, inputs: np.ndarray, trained: bool = False) -> QPass:
        q = QPass(dueling=q_net.dueling, n_actions=int(q_net.action_space.n))
        q.actions = self.network(q_net.q_net, inputs, trained)
        if q_net.dueling:
            q.value = self.network(q_net.value_net, inputs, trained)
        return q

    def q_values(self, observations: Any) -> np.ndarray:
        self.observe(observations)
        q_values(self._acting)
        return self._acting_values

    def update(self) -> float:
        return _update(self._update, bool(self.model.double_q))

    def update_target(self, tau: float) -> None:
        follow(self._targets, float(tau))
