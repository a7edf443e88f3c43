"""The noise that a distribution turns into draws: normal for amounts, and uniform for choices."""

import functools

import numpy as np
import scipy  # It imports `special`, which is slow, on first use.
import torch
from torch import Tensor

from sb3_extras._learning.batch_loader import Noise
from sb3_extras._spaces import ActionFormat


def for_acting(normal: np.ndarray, actions: ActionFormat) -> np.ndarray:
    if actions.discrete:
        return scipy.special.ndtr(normal)
    if actions.mixed:
        scipy.special.ndtr(normal[:, actions.n_continuous :], out=normal[:, actions.n_continuous :])
    return normal


def for_updates(
    generator: np.random.Generator, actions: ActionFormat, batch_size: int, per_state: int
) -> Noise:
    if actions.continuous and per_state == 1:
        return Noise.normal(generator, batch_size, 1, actions.size)
    draw = functools.partial(_in_pairs, generator, actions, batch_size, per_state)
    return Noise((batch_size, per_state, actions.size), draw)


def _in_pairs(
    generator: np.random.Generator, actions: ActionFormat, batch_size: int, per_state: int
) -> np.ndarray:
    if not actions.n_continuous:
        return generator.random((batch_size, per_state, actions.size), np.float32)
    # In opposite pairs, V's error cancels for the mean's gradient.
    shape, n_pairs = (batch_size, -(-per_state // 2)), per_state // 2
    noise = generator.standard_normal((*shape, actions.n_continuous), np.float32)
    if n_pairs:
        noise = np.concatenate([noise, -noise[:, :n_pairs]], axis=1)
    if not actions.n_choices:
        return noise
    # A pair makes the same choices, so that their worth cancels there too.
    uniform = generator.random((*shape, len(actions.choices)), np.float32)
    return np.concatenate([noise, np.hstack([uniform, uniform[:, :n_pairs]])], axis=2)


def torch_noise(
    actions: ActionFormat, n_states: int, per_state: int, device: torch.device | None = None
) -> Tensor:
    """For a distribution's `draw`, from torch's own generator."""
    kinds = (torch.randn, actions.n_continuous), (torch.rand, len(actions.choices))
    parts = [draw(n_states, per_state, size, device=device) for draw, size in kinds if size]
    return torch.cat(parts, dim=2) if len(parts) > 1 else parts[0]
