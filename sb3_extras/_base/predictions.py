"""Runs the acting network: for collecting, and for `predict` of one observation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from sb3_extras._learning.backend import Backend
from sb3_extras._learning.inference import Inference
from sb3_extras._learning.one_observation import ObservationReader
from sb3_extras._learning.randomness import torch_seeded_from
from sb3_extras._spaces import ActionFormat

_CPU = torch.device("cpu")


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
        self._inference, self._reader = (
            Inference(self.backend),
            ObservationReader(observation_space),
        )
        # By whether there is noise, and whether there are masks.
        self.singles = [Inference(Backend("predict", announces=False)) for _ in range(4)]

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
        """The action in the env's units, or None if no tape can give it. Hold the policy's lock."""
        actions, updates = self._actions, self._updates
        if not updates.is_fused or updates.users_code or not (masks is None or actions.n_choices):
            return None
        if (one := self._reader.read(observation)) is None:
            return None
        policy.set_training_mode(False)
        if masks is not None:
            masks = actions.check_playable(actions.read_masks(masks, 1))
        batch, was_batched = one
        drawn = noise() if noise else None
        single, inputs = self.singles[2 * (drawn is None) + (masks is None)], (batch, drawn, masks)
        single.backend.look_again()
        chosen = actions.to_env(single.run("auto", policy._deployed(), choose, _CPU, inputs))
        if was_batched:
            return chosen
        return chosen[0] if actions.mixed else chosen.squeeze(axis=0)
