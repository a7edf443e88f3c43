"""Fits a policy's normaliser to its batches, without harm to weights that are the user's."""

from typing import Any

import numpy as np
import torch
from torch import nn

from sb3_extras._networks import fitting
from sb3_extras._networks.compensation import input_layers
from sb3_extras._networks.network import is_initial, networks_of
from sb3_extras._networks.normalizer import ObservationNormalizer
from sb3_extras._spaces import by_key

# Compensating goes through torch, and takes as long as several updates.
UPDATES_PER_FIT = 100


def fit_preserving(policy: nn.Module, observations: Any, horizon: float, pace: float) -> None:
    """Each trained network gives what it gave: it is compensated, or the statistics are held.

    :param pace: the share of the way by which a limit that cuts off much of the batch gives way.
    """
    normalizer: Any = policy.normalizer
    sharing = [x for x in networks_of(policy) if x._modules.get("normalizer") is normalizer]
    found = [input_layers(each, normalizer.keys) for each in sharing if not is_initial(each)]
    layers = {layer.linear: layer for each in found for layer in each or ()}.values()
    for key, rows in _rows(normalizer, observations).items():
        statistics = normalizer.by_key[key].statistics()
        fitting.make_room(statistics, rows, pace)
        if None in found:
            fitting.wake_idle_entries(statistics, rows)
        else:
            move = fitting.refit(statistics, rows, UPDATES_PER_FIT, horizon)
            for layer in layers:
                layer.compensate(key, *map(torch.from_numpy, move))


def _rows(normalizer: ObservationNormalizer, observations: Any) -> dict[Any, np.ndarray]:
    """A batch that is not finite fails its update, and must leave no trace."""
    parts = {key: by_key(observations)[key].cpu().double().flatten(1) for key in normalizer.keys}
    return {key: rows.numpy() for key, rows in parts.items() if rows.isfinite().all()}
