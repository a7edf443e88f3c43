"""What the fused updates share: reading batches and observations, and regressing critics."""

import math
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from sb3_extras._common import normalizer
from sb3_extras._fused.jit import kernel, kernel_part
from sb3_extras._fused.lanes import padded
from sb3_extras._fused.native import Machine
from sb3_extras._fused.network import Network, backward, forward, plan_network
from sb3_extras._fused.optimizer import Adam, AdamView, Gradients, descend
from sb3_extras._fused.struct import Doubles, Integers, Matrix, Struct, Vector, row
from sb3_extras._fused.support import Unsupported, blocks_of, check_policy
from sb3_extras._replay.prioritized import PrioritizedReplayBuffer
from sb3_extras._replay.uniform import UniformReplayBuffer, by_key
from sb3_extras._replay.windows import Windows

if TYPE_CHECKING:
    from sb3_extras._common.algorithm import ExtrasAlgorithm

_SHARED_MODULES = (
    FlattenExtractor,
    CombinedExtractor,
    normalizer.NormalizedExtractor,
    normalizer.ObservationNormalizer,
    normalizer.RunningMoments,
)
_CLIP, _RELATIVE_FLOOR, _ABSOLUTE_FLOOR = (
    normalizer.CLIP,
    normalizer.RELATIVE_FLOOR,
    normalizer.ABSOLUTE_FLOOR,
)
_COMPILED_TYPES = {np.dtype(name) for name in ("f4", "f8", "i8", "i4", "i1", "u1", "?")}


class Encoding(Struct):
    """How the columns of a source become columns of a network's input, from `offset` on."""

    offset: int
    choices: Integers  # If set, each column becomes one-hot.
    mean: Doubles  # If set, the columns are normalised.
    variance: Doubles
    scale: Doubles


class Batch(Struct):
    windows: Windows
    inputs: Matrix
    next_inputs: Matrix
    actions: Matrix
    illegal: Matrix
    next_illegal: Matrix
    targets: Vector
    errors: Vector
    totals: Doubles  # Of the algorithm's logged figures, over the burst.


@kernel
def encode(encoding: Encoding, source: np.ndarray, rows: np.ndarray, target: np.ndarray) -> bool:
    """Returns False if a discrete value lies outside its space."""
    mean, scale, choices = encoding.mean, encoding.scale, encoding.choices
    for j in range(len(mean)):
        floor = _RELATIVE_FLOOR * mean[j] * mean[j] + _ABSOLUTE_FLOOR
        scale[j] = 1 / np.sqrt(encoding.variance[j] + floor)
    for i in range(len(rows)):
        values, out, at = row(source, rows[i]), row(target, i), encoding.offset
        for j in range(len(values)):
            value = np.float32(values[j])
            if len(choices):
                if not 0 <= value < choices[j]:
                    return False
                for choice in range(choices[j]):
                    out[at + choice] = choice == int(value)
                at += choices[j]
            elif len(mean):
                out[at + j] = min(max((value - mean[j]) * scale[j], -_CLIP), _CLIP)
            else:
                out[at + j] = value
    return True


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
    batch: Batch, critics: list[Network], adam: Adam, by_action: bool, use_huber: bool
) -> float:
    """One step towards the targets. Returns the loss, and takes no step if it is not finite."""
    loss = 0.0
    for i in range(len(batch.errors)):
        batch.errors[i] = 0
    for k in range(len(critics)):
        forward(critics[k])
        loss += regress(batch, critics[k], by_action, use_huber)
        backward(critics[k])
    if np.isfinite(loss):
        descend(adam)
        batch.totals[0] += loss
    return loss


class FusedUpdate:
    """Views of one model, for one batch size. It holds no state that a save would need."""

    figures: ClassVar[tuple[str, ...]]
    module_types: ClassVar[tuple[type, ...]]

    @classmethod
    def check(cls, model: "ExtrasAlgorithm") -> None:
        """Raises `Unsupported` with the reason, unless the model can be fused on a CPU."""
        if any(map(is_image_space, by_key(model.observation_space).values())):
            raise Unsupported("the observations hold an image")
        policy, own_policies = model.policy, model._own_policy_classes()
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
        self.machine = Machine.detect()
        self.gradients: Gradients = {}
        self.optimizers = {
            name: AdamView(optimizer, self.gradients)
            for name, optimizer in model._optimizers().items()
        }
        self._plan_encodings()
        width, actions = self.n_features + action_inputs, model._actions
        self.batch = Batch(
            windows=Windows.of_size(batch_size),
            inputs=padded(batch_size, width),
            next_inputs=padded(batch_size, width),
            actions=np.zeros((batch_size, actions.size), np.float32),
            illegal=np.zeros((batch_size, actions.n_choices), np.float32),
            next_illegal=np.zeros((batch_size, actions.n_choices), np.float32),
            targets=np.zeros(batch_size, np.float32),
            errors=np.zeros(batch_size, np.float32),
            totals=np.zeros(len(self.figures)),
        )
        self.acting_inputs = padded(model.n_envs, self.n_features)
        self._each_row = np.arange(max(batch_size, model.n_envs))
        self._each_env = self._each_row[: model.n_envs]
        self._plain = Encoding(offset=0)
        self._start = actions.start.astype(np.float32) if actions.start.any() else None
        self._plan_reading(model.replay_buffer)

    def _plan_encodings(self) -> None:
        moments = getattr(getattr(self.model.policy, "normalizer", None), "by_key", {})
        self._encodings, self.n_features = {}, 0
        for key, space in by_key(self.model.observation_space).items():
            encoding = self._encodings[key] = Encoding(offset=self.n_features)
            if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
                encoding.choices = np.ravel(counts).astype(np.int64)
            if key in moments:
                encoding.mean = moments[key].mean.numpy()
                encoding.variance = moments[key].variance.numpy()
                encoding.scale = np.zeros_like(encoding.mean)
            self.n_features += spaces.flatdim(space)

    def _plan_reading(self, buffer: UniformReplayBuffer) -> None:
        """Plain arrays are read in place. Anything else is gathered by the buffer first."""
        capacity, windows = buffer.rewards.size, self.batch.windows
        self._actions = buffer.actions.reshape(capacity, -1)
        self._sides = (
            (windows.indices, self.batch.inputs, self.batch.illegal),
            (windows.last, self.batch.next_inputs, self.batch.next_illegal),
        )
        self._in_place = [
            (self._encodings[key], column.reshape(capacity, -1), *self._sides[side][:2])
            for key, pair in buffer.columns.items()
            for side, column in enumerate(pair)
            if isinstance(column, np.ndarray) and column.dtype in _COMPILED_TYPES
        ]
        if len(self._in_place) < 2 * len(buffer.columns):
            self._in_place = []

    def network(self, modules: nn.Module, inputs: np.ndarray, trained: bool = False) -> Network:
        return plan_network(self.machine, modules, inputs, self.gradients if trained else None)

    def _encode(self, observations: Any, rows: np.ndarray, target: np.ndarray) -> None:
        for key, encoding in self._encodings.items():
            values = observations if key is None else observations[key]
            source = np.ascontiguousarray(values, np.float32).reshape(len(rows), -1)
            if not encode(encoding, source, rows, target):
                raise ValueError(f"An observation lies outside {self.model.observation_space}")

    def observe(self, observations: Any) -> None:
        self._encode(observations, self._each_env, self.acting_inputs)

    def _read_batch(self, buffer: UniformReplayBuffer) -> None:
        model, batch = self.model, self.batch
        env = model._vec_normalize_env
        buffer._draw(batch.windows, model._generator, env, model._reward_scale())
        if self._in_place and (env is None or not env.norm_obs):
            for reading in self._in_place:
                if not encode(*reading):
                    raise ValueError(f"An observation lies outside {model.observation_space}")
        else:
            for side, (indices, inputs, _) in enumerate(self._sides):
                rows = self._each_row[: self.batch_size]
                self._encode(buffer._observe(indices, side, env), rows, inputs)
        encode(self._plain, self._actions, batch.windows.indices, batch.actions)
        if self._start is not None:
            np.subtract(batch.actions, self._start, out=batch.actions)
        if buffer.illegal.size:
            flags = buffer.illegal.reshape(-1, 2, buffer.illegal.shape[3])
            for side, (indices, _, illegal) in enumerate(self._sides):
                illegal[:] = flags[indices, side]

    def outdated(self) -> bool:
        """Whether an argument that the plan depends on was changed on the live model."""
        return False

    def update(self) -> float:
        """One update on the batch. Returns the critics' loss, and changes nothing if not finite."""
        raise NotImplementedError

    def burst(self, buffer: UniformReplayBuffer, gradient_steps: int) -> dict[str, float]:
        model, batch = self.model, self.batch
        for name, adam in self.optimizers.items():
            adam.refresh(*model._clip_limits(name))
        batch.totals.fill(0)
        with self.machine.following_torch_threads():
            for _ in range(gradient_steps):
                self._read_batch(buffer)
                model._n_updates += 1
                loss = self.update()
                if not math.isfinite(loss):
                    raise model._diverged(loss)
                if type(buffer) is PrioritizedReplayBuffer:
                    buffer._prioritize(batch.windows.indices, batch.errors)
        return self.means(gradient_steps)

    def means(self, gradient_steps: int) -> dict[str, float]:
        totals = self.batch.totals.tolist()
        return {
            name: total / gradient_steps for name, total in zip(self.figures, totals, strict=True)
        }
