"""Runs the acting network: for collecting, and for `predict` of one observation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from sb3_extras._learning.backend import Backend
from sb3_extras._learning.inference import Inference
from sb3_extras._learning.randomness import torch_seeded_from
from sb3_extras._learning.single import SinglePredictor
from sb3_extras._spaces import ActionFormat


class Predictions:
    """:param updates: the learner's backend, which knows whether there is code of the user's."""

    def __init__(
        self,
        name: str,
        observation_space: spaces.Space,
        actions: ActionFormat,
        settings: dict[str, Any],
        updates: Backend,
    ) -> None:
        self._actions, self._settings, self._updates = actions, settings, updates
        self.backend = Backend(name, announces=False)  # Of collecting.
        self._inference, self.single = Inference(self.backend), SinglePredictor(observation_space)

    def infer(
        self,
        network: nn.Module,
        function: Callable[..., Tensor],
        inputs: Sequence[Any],
        device: torch.device,
        seed: tuple[np.random.Generator, int],
    ) -> np.ndarray:
        """`function(network, *inputs)` on arrays, in evaluation mode."""
        updates, backend = self._updates, self._settings["backend"]
        if not updates.has_modes or (updates.is_fused and not updates.users_code):
            return self._inference.run(backend, network, function, device, inputs)
        with torch_seeded_from(*seed):  # The user's layers may draw.
            return self._inference.run(backend, network, function, device, inputs)

    def by_tape(
        self,
        policy: Any,
        choose: Callable[..., Tensor],
        observation: Any,
        noise: Callable[[], np.ndarray | None] | None,
        masks: Any,
    ) -> Any:
        """The action in the env's units, or None if a tape cannot give it."""
        actions, updates = self._actions, self._updates
        if not updates.is_fused or updates.users_code or not (masks is None or actions.n_choices):
            return None
        if (one := self.single.read(observation)) is None:
            return None
        policy.set_training_mode(False)
        if masks is not None:
            masks = actions.check_playable(actions.read_masks(masks, 1))
        batch, was_batched = one
        flat = self.single.run(policy._deployed(), choose, batch, noise() if noise else None, masks)
        chosen = actions.to_env(flat)
        if was_batched:
            return chosen
        return chosen[0] if actions.mixed else chosen.squeeze(axis=0)
