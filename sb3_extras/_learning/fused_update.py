"""What the fused updates share: their checks, the burst, and regressing critics."""

import math
import time
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_extras._kernels.jit import NO, YES, bind, kernel, kernel_part
from sb3_extras._kernels.lanes import padded
from sb3_extras._kernels.native import Machine, Random
from sb3_extras._kernels.network import Network, plan_network
from sb3_extras._kernels.optimizer import Adam, AdamView, Gradients, descend
from sb3_extras._kernels.support import Unsupported, blocks_of, check_policy
from sb3_extras._kernels.twins import Twins, pass_each, plan_twins
from sb3_extras._learning.fused_inputs import Batch, BatchReader, Staging, n_features
from sb3_extras._networks import normalizer
from sb3_extras._networks.policy_setup import own_policy_classes
from sb3_extras._replay.prioritized import PrioritizedReplayBuffer
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._replay.windows import Ring, prioritize
from sb3_extras._spaces import by_key

if TYPE_CHECKING:
    from sb3_extras._base.algorithm import ExtrasAlgorithm

_SHARED_MODULES = (
    FlattenExtractor,
    CombinedExtractor,
    normalizer.NormalizedExtractor,
    normalizer.ObservationNormalizer,
    normalizer.RunningMoments,
)
# Below this size of the largest job (about a 256x256 layer on 96 rows), moving data between two
# cores costs what the second one gains.
_LEAST_USEFUL_THREADS = 16


@kernel_part
def regress(batch: Batch, critic: Network, by_action: bool, use_huber: bool) -> float:
    """Set a critic's `deltas` for the targets, raise `errors` to its own, and return its loss.

    `by_action` says that the critic has one output per action.
    """
    size, loss = len(batch.targets), 0.0
    for i in range(size):
        for j in range(critic.layers[len(critic.layers) - 1].width):
            critic.deltas[i, j] = 0
        column = int(batch.actions[i, 0]) if by_action else 0
        error, weight = critic.outputs[i, column] - batch.targets[i], batch.windows.weights[i]
        slope = min(max(error, -1), 1) if use_huber else 2 * error
        loss += weight * slope * (error - slope / 2 if use_huber else error / 2)
        critic.deltas[i, column] = weight * slope / size
        batch.errors[i] = max(batch.errors[i], abs(error))
    return loss / size


@kernel_part
def fit_critics(
    batch: Batch, critics: Twins, adam: Adam, by_action: bool, use_huber: bool
) -> float:
    """One step towards the targets. Returns the loss, and takes no step if it is not finite."""
    loss = 0.0
    for i in range(len(batch.errors)):
        batch.errors[i] = 0
    pass_each(critics, NO)
    for k in range(len(critics.each)):
        loss += regress(batch, critics.each[k], by_action, use_huber)
    if np.isfinite(loss):
        pass_each(critics, YES)
        descend(adam)
        batch.totals[0] += loss
    return loss


@kernel
def _prioritize(ring: Ring, batch: Batch, alpha: float, eps: float, floor: float) -> None:
    prioritize(ring, batch.windows.indices, batch.errors, alpha, eps, floor)


class FusedUpdate:
    """Views of one model, for one batch size. It holds no state that a save would need."""

    figures: ClassVar[tuple[str, ...]]
    module_types: ClassVar[tuple[type, ...]]

    @classmethod
    def check(cls, model: "ExtrasAlgorithm") -> None:
        """Raises `Unsupported` with the reason, unless the model can be fused on a CPU."""
        if any(map(is_image_space, by_key(model.observation_space).values())):
            raise Unsupported("the observations hold an image")
        policy, own_policies = model.policy, own_policy_classes(model)
        if any(getattr(policy, name) is not getattr(model, name) for name in model._aliases):
            raise Unsupported("a network of the policy was replaced")
        trained = {}
        for name, optimizer in model._optimizers().items():
            part = getattr(policy, name)
            trained[optimizer] = [part] if isinstance(part, nn.Parameter) else [*part.parameters()]
        check_policy(policy, (*_SHARED_MODULES, *own_policies, *cls.module_types), trained)
        for module in model.policy.modules():
            if type(module) is nn.Sequential:
                blocks_of(module)
        if model._buffer_type() not in (UniformReplayBuffer, PrioritizedReplayBuffer):
            raise Unsupported(f"the replay buffer is a {model._buffer_type().__name__}")

    def __init__(self, model: Any, batch_size: int, action_inputs: int = 0) -> None:
        self.model, self.batch_size = model, batch_size
        self.machine, self._pacer = Machine.detect(), model._backend.pacer
        self.gradients: Gradients = {}
        self.optimizers = {
            name: AdamView(self.machine, optimizer, self.gradients)
            for name, optimizer in model._optimizers().items()
        }
        self.random, self.n_features = Random.of(model._generator), n_features(model)
        width = self.n_features + action_inputs
        self._reader = BatchReader(model, batch_size, width, len(self.figures), self.random)
        self.batch = self._reader.batch
        self.acting_inputs = padded(model.n_envs, self.n_features)
        self.observations = Staging(model, self.acting_inputs)
        self._prioritize = None
        if type(buffer := model.replay_buffer) is PrioritizedReplayBuffer:
            self._prioritize = bind(_prioritize, buffer.ring, self.batch)

    def network(self, modules: nn.Module, inputs: np.ndarray, trained: bool = False) -> Network:
        return plan_network(self.machine, modules, inputs, self.gradients if trained else None)

    def twins(self, critic: Any, inputs: np.ndarray, trained: bool = False) -> Twins:
        networks = [self.network(each, inputs, trained) for each in critic.q_networks]
        return plan_twins(self.machine, networks)

    def outdated(self) -> bool:
        """Whether an argument that the plan depends on was changed on the live model."""
        return False

    def update(self) -> float:
        """One update on the batch. Returns the critics' loss, and changes nothing if not finite."""
        raise NotImplementedError

    def _update_on(self, threads: int) -> float:
        self.machine.use_threads(threads if self._pacer.parallel else 1)
        start = time.perf_counter()
        loss = self.update()
        self._pacer.record(time.perf_counter() - start)
        self.machine.use_threads(1)
        return loss

    def burst(self, buffer: Any, gradient_steps: int) -> dict[str, float]:
        model, reward_scale = self.model, self.model._reward_scale()
        for name, adam in self.optimizers.items():
            adam.refresh(*model._clip_limits(name))
        self.batch.totals.fill(0)
        threads = torch.get_num_threads()
        alone = threads == 1 or self.machine.useful_threads < _LEAST_USEFUL_THREADS
        with self.machine.blas_limited_to(threads):
            for _ in range(gradient_steps):
                self._reader.read(model._vec_normalize_env, reward_scale)
                model._n_updates += 1
                loss = self.update() if alone else self._update_on(threads)
                if not math.isfinite(loss):
                    raise model._diverged(loss)
                if self._prioritize:
                    self._prioritize(buffer.alpha, buffer.eps, buffer.floor)
        return self.means(gradient_steps)

    def means(self, gradient_steps: int) -> dict[str, float]:
        totals = self.batch.totals.tolist()
        return {
            name: total / gradient_steps for name, total in zip(self.figures, totals, strict=True)
        }
