"""What the critics make of the actor's actions, for a user to look at."""

from typing import Any, NamedTuple

import numpy as np
import torch

from sb3_extras._checks import whole_number
from sb3_extras._glossary import documented
from sb3_extras._learning.batch import Batch, map_fields
from sb3_extras._networks.layers import modes_kept
from sb3_extras._saving.model_file import global_generators_seeded
from sb3_extras.acoff._networks import torch_noise
from sb3_extras.acoff._update import Update


class ActorAnalysis(NamedTuple):
    """Arrays over (state, action drawn there). Actions are in the env's own units."""

    observations: Any
    actions: np.ndarray
    q_values: np.ndarray
    advantages: np.ndarray


@documented
class Analysis(Update):
    _n_analyses = 0

    @torch.no_grad()
    def analyze_actor(self, batch_size: int = 256, n_action_samples: int = 16) -> ActorAnalysis:
        """Draw actions at replayed or demonstrated states, and give their values and advantages.

        Values are in the rewards' own units, and not standardised. Training is not disturbed.

        :param batch_size: how many states.
        :param n_action_samples: how many actions at each.
        """
        batch_size = whole_number("batch_size", batch_size, 1)
        n_action_samples = whole_number("n_action_samples", n_action_samples, 1)
        whole_number("batch_size times n_action_samples", batch_size * n_action_samples, 1)
        self._n_analyses += 1
        seeded = global_generators_seeded(self._generator, self._n_analyses)
        with modes_kept(self.policy.modules()), seeded:
            return self._analyze(batch_size, n_action_samples)

    def _analyze(self, batch_size: int, n_action_samples: int) -> ActorAnalysis:
        feed, generator = self._new_feed(), np.random.default_rng(np.random.randint(2**31))
        feed.draw(self.replay_buffer, batch_size, self._vec_normalize_env, self.gamma, generator)
        batch = Batch(*map_fields(lambda tensor: tensor.to(self.device), feed.batch))
        self.policy.set_training_mode(False)
        distribution = self.actor(batch.observations, batch.action_masks)
        noise = torch_noise(self._actions, batch_size, n_action_samples).to(self.device)
        actions = distribution.actions(distribution.draw(noise))
        values = self._actors_values(batch, actions)
        level = values.mean(dim=1, keepdim=True) if self.baseline == "mean" else 0
        if self.baseline == "value":
            level = self.value_net(batch.observations)
        in_env = self._actions.to_env(actions.flatten(0, 1).cpu().numpy())
        seen = batch.observations
        return ActorAnalysis(
            {k: v.cpu().numpy() for k, v in seen.items()}
            if isinstance(seen, dict)
            else seen.cpu().numpy(),
            in_env.reshape(batch_size, n_action_samples, *self._actions.shape),
            values.cpu().numpy(),
            (values - level).cpu().numpy(),
        )
