"""Prioritized replay. Saved buffers name this module, so it must stay."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from sb3_extras._glossary import documented
from sb3_extras._replay import sum_tree
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._replay.windows import prioritize


def _flat(values: Any) -> np.ndarray:
    if type(values) is not np.ndarray:
        values = np.asarray(values.detach().cpu() if isinstance(values, torch.Tensor) else values)
    return values.ravel()


@documented
class PrioritizedReplayBuffer(UniformReplayBuffer):
    """Draws transitions in proportion to `max(|TD error| + eps, floor) ** alpha` (Schaul 2016).

    It takes `ReplayBuffer`'s arguments, and `sample` adds `weights` and `indices` to its fields.
    New transitions get the highest priority so far, so that each is seen soon.

    :param alpha: 0 samples uniformly, 1 in full proportion.
    :param beta: the exponent of the importance weights. Set the attribute to anneal it.
    :param eps: keeps transitions with no error in play.
    :param floor: the least error that counts. LAP (Fujimoto 2020) is `floor=1, eps=0, beta=0`.
    :param n_steps: how many rewards a sampled return sums, at most.
    :param gamma: their discount. With it, `sample` fills in `discounts`.
    :param buffer_size: how many transitions it holds, summed over the envs.
    :param device: where the sampled tensors go.
    :param n_envs: how many envs each `add` comes from.
    :param optimize_memory_usage: whether consecutive transitions share an observation in memory.
    :param handle_timeout_termination: whether a time limit still bootstraps.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: torch.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        alpha: float = 0.6,
        beta: float = 0.4,
        eps: float = 1e-6,
        floor: float = 0.0,
        n_steps: int = 1,
        gamma: float | None = None,
    ) -> None:
        for name, value in {"alpha": alpha, "beta": beta}.items():
            if not 0 <= value <= 1:
                raise ValueError(f"{name} must be between 0 and 1, not {value}")
        if not (0 <= eps < math.inf and 0 <= floor < math.inf):
            raise ValueError(f"eps and floor must be finite and >= 0, not {eps} and {floor}")
        self.alpha, self.beta, self.eps, self.floor = alpha, beta, eps, floor
        super().__init__(
            buffer_size,
            observation_space,
            action_space,
            device=device,
            n_envs=n_envs,
            optimize_memory_usage=optimize_memory_usage,
            handle_timeout_termination=handle_timeout_termination,
            n_steps=n_steps,
            gamma=gamma,
        )

    def _priority_arrays(self) -> dict[str, np.ndarray]:
        tree, old = sum_tree.new_tree(self.buffer_size * self.n_envs), vars(self).get("ring")
        if old is not None and len(old.tree) == len(tree):
            return {"tree": old.tree, "highest_priority": old.highest_priority}
        self._known_size = 0  # Slots.
        return {"tree": tree, "highest_priority": np.ones(1)}

    def _follow_size(self) -> None:
        ring, known, size = self.ring, self._known_size, self.size()
        if size <= self.buffer_size:
            first, count = min(size, known) * self.n_envs, abs(size - known) * self.n_envs
            sum_tree.fill(
                ring.tree, first, count, ring.highest_priority[0] if size > known else 0.0
            )
            super()._follow_size()

    @property
    def priorities(self) -> np.ndarray:
        """A read-only view of the sampling masses, `alpha` applied, in the order of `indices`."""
        view = sum_tree.leaves(self.current_ring().tree)[: self.size() * self.n_envs]
        view.flags.writeable = False
        return view

    def update_priorities(self, indices: Any, td_errors: Any) -> None:
        """Set the priorities of sampled transitions.

        :param indices: the sample's.
        :param td_errors: one for each, as an array or a tensor.
        """
        indices, errors = _flat(indices), _flat(td_errors)
        if len(indices) != len(errors):
            raise ValueError(f"Got {len(indices)} indices but {len(errors)} TD errors")
        filled = self.size() * self.n_envs
        is_whole = indices.dtype.kind in "iu"
        indices, errors = indices.astype(np.int64), errors.astype(np.float32)
        if not is_whole or indices.view(np.uint64).max() >= filled:  # A negative one is huge there.
            raise ValueError(f"indices must be integers from 0 to {filled - 1}, as `sample` gives")
        settings = float(self.alpha), float(self.eps), float(self.floor)
        if not prioritize(self.current_ring(), indices, errors, *settings):
            raise ValueError("A TD error is NaN or infinite, so no priority was changed")

    def _restore_priorities(self, priorities: np.ndarray, highest: float) -> None:
        self.ring.highest_priority[0], self._known_size = highest, len(priorities) // self.n_envs
        sum_tree.leaves(self.ring.tree)[: len(priorities)] = priorities
        if len(priorities):
            sum_tree.resum_range(self.ring.tree, 0, len(priorities))

    def reset(self) -> None:
        self._restore_priorities(np.zeros_like(self.priorities), 1.0)
        super().reset()
        self._known_size = 0

    def __getstate__(self) -> dict[str, Any]:
        highest = self.ring.highest_priority.item()
        return {**super().__getstate__(), "priorities": self.priorities, "highest": highest}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._restore_priorities(state["priorities"], state["highest"])
