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
from sb3_extras._networks import memory_state
from sb3_extras._networks.memory import Memory, memory_of
from sb3_extras._networks.recalled import apart, with_memory
from sb3_extras._spaces import ActionFormat

_CPU = torch.device("cpu")


def _side_by_side(memory: Memory, observations: Any, state: Tensor) -> Tensor:
    seen, carried = memory(observations, state)
    return torch.cat([carried, apart(seen)[1]], dim=1)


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
        self.acting, self._reader = Inference(self.backend), ObservationReader(observation_space)
        self._recalls = Inference(Backend(name, announces=False))  # Of a memory, in collecting.
        self._single_recall = Inference(Backend("predict", announces=False))
        # By whether there is noise, and whether there are masks.
        self.singles = [Inference(Backend("predict", announces=False)) for _ in range(4)]

    def look_again(self) -> None:
        self.backend.look_again()
        self._recalls.backend.look_again()

    def finish(self) -> None:
        """For the end of `learn`."""
        self.backend.finish()
        self._recalls.backend.finish()

    def infer(
        self,
        network: nn.Module,
        function: Callable[..., Tensor],
        inputs: Sequence[Any],
        device: torch.device,
        seed: tuple[np.random.Generator, int],
        inference: Inference | None = None,
    ) -> np.ndarray:
        """`function(network, *inputs)` on arrays, in evaluation mode."""
        updates, backend = self._updates, self._settings["backend"]
        inference = inference or self.acting
        if not updates.has_modes or (updates.is_fused and not updates.users_code):
            return inference.run(backend, network, function, device, inputs)
        with torch_seeded_from(*seed):  # The user's layers may draw.
            return inference.run(backend, network, function, device, inputs)

    def recall(
        self,
        memory: Memory,
        inputs: tuple[Any, np.ndarray],
        device: torch.device,
        seed: tuple[np.random.Generator, int],
    ) -> tuple[Any, np.ndarray]:
        """`Memory.forward` on arrays."""
        both = self.infer(memory, _side_by_side, inputs, device, seed, self._recalls)
        return self._parted(both, *inputs)

    def _parted(self, both: np.ndarray, seen: Any, rows: np.ndarray) -> tuple[Any, np.ndarray]:
        n_carried = rows.shape[1] - self._actions.size
        return with_memory(seen, both[:, n_carried:]), both[:, :n_carried]

    def by_tape(
        self,
        policy: Any,
        choose: Callable[..., Tensor],
        observation: Any,
        noise: Callable[[], np.ndarray | None] | None,
        masks: Any,
        state: Any,
        episode_start: Any,
    ) -> tuple[Any, Any] | None:
        """What `predict` gives, or None if no tape can. Hold the policy's lock."""
        actions, updates = self._actions, self._updates
        if not updates.is_fused or updates.users_code or not (masks is None or actions.n_choices):
            return None
        if (one := self._reader.read(observation)) is None:
            return None
        policy.set_training_mode(False)
        if masks is not None:
            masks = actions.check_playable(actions.read_masks(masks, 1))
        batch, was_batched = one
        if (memory := memory_of(policy)) is not None:
            given = batch, memory_state.rows_of(state, episode_start, 1, memory.state_size)
            self._single_recall.backend.look_again()
            both = self._single_recall.run("auto", memory, _side_by_side, _CPU, given)
            batch, carried = self._parted(both, *given)
        drawn = noise() if noise else None
        single, inputs = self.singles[2 * (drawn is None) + (masks is None)], (batch, drawn, masks)
        single.backend.look_again()
        flat = single.run("auto", policy._deployed(), choose, _CPU, inputs)
        if memory is not None:
            state = memory_state.after(carried, flat)
        chosen = actions.to_env(flat)
        if was_batched:
            return chosen, state
        return chosen[0] if actions.mixed else chosen.squeeze(axis=0), state
