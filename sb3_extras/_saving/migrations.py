"""Everything that turns a stock model's file, or an older release's, into today's model."""

from typing import Any

import numpy as np
from torch import nn

from sb3_extras._networks.normalizer import RunningMoments
from sb3_extras._saving import model_file, plain_pickle
from sb3_extras._spaces import by_key

LOADS_INTO = {"DQN": "PERDQN", "TD3": "DelayedTD3", "DDPG": "OUDDPG"}

_STOCK_BUFFERS = "stable_baselines3.common.buffers"
# They stayed in a stock model that an older release loaded and saved again.
_STOCK_ATTRIBUTES = frozenset(("batch_norm_stats", "actor_batch_norm_stats"))
_OF_DIAGNOSTICS = {
    "_noticed": "noticed",
    "_next_diagnosis": "next_update",
    "_updates_before_steps": "updates_before_steps",
    "_has_checked_rewards": "saw_rewards",
}
_NOISE_TYPE = "<class 'sb3_extras._common.exploration.CorrelatedNoise'>"


def attributes_for(header: dict[str, Any]) -> dict[str, Any]:
    """Those under which the file's networks and buffer come out as they were."""
    values = _for_stock(header) if model_file.algorithm_of(header) in LOADS_INTO else {}
    if _is_before_scales(header) and "normalize_rewards" not in header:
        values["normalize_rewards"] = False
    if "_saved_by" in header and header.get("_n_updates") and "_trained_with_masks" not in header:
        values["_trained_with_masks"] = None  # It used any env's masks, and does not say.
    return values


def after_load(attributes: dict[str, Any], header: dict[str, Any]) -> None:
    """:param attributes: those of the model, which are changed in place."""
    _settle_statistics(attributes["policy"], header)
    is_stock = attributes["_began_as_stock"] = _began_as_stock(header)
    # In a stock model the raw observation lags by a step, so it differs in any case.
    if attributes.get("_had_vec_normalize") is None and not is_stock:
        observations = attributes["_last_original_obs"], attributes["_last_obs"]
        attributes["_had_vec_normalize"] = _shows_normalization(*observations)
    for old, new in _OF_DIAGNOSTICS.items():
        if old in attributes:
            attributes["_diagnostics_state"][new] = attributes.pop(old)


def _is_before_scales(header: dict[str, Any]) -> bool:
    return bool(header) and header.get("_format", 0) < 3


def convert_parameters(parameters: dict[str, Any], header: dict[str, Any]) -> None:
    """ACOff kept the rewards' moments even if it did not use them, which only the header tells."""
    if _is_before_scales(header) and header.get("normalize_rewards") is False:
        state = parameters.get("policy", {})
        for key in [key for key in state if key.startswith("reward_moments.")]:
            del state[key]


def _for_stock(header: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {"normalize_observations": False, "_from_stock": True}
    if model_file.algorithm_of(header) == "DDPG":
        values["noise_decay"] = 0.0  # Or the updates that it has made would silence its noise.
    if header.get("replay_buffer_class", {}).get("__module__") == _STOCK_BUFFERS:
        options = header.get("replay_buffer_kwargs", {})
        values["replay_buffer_class"] = None
        values["replay_buffer_kwargs"] = {
            key: value for key, value in options.items() if key not in ("n_steps", "gamma")
        }
        values["n_steps"] = options.get("n_steps", header.get("n_steps", 1))
        values["_given_n_steps"] = values["n_steps"]
    return values


def noises_in(header: dict[str, Any]) -> dict[str, Any]:
    """Format 2 may hold a copy of the noise's class, which unpickling would make anew."""
    return {
        name: plain_pickle.loads(model_file.pickle_in(entry), plain_pickle.is_library_part)
        for name, entry in header.items()
        if model_file.is_pickled(entry) and entry.get(":type:") == _NOISE_TYPE
    }


def _began_as_stock(header: dict[str, Any]) -> bool:
    seems_so = "_saved_by" not in header or not _STOCK_ATTRIBUTES.isdisjoint(header)
    return header.get("_began_as_stock", seems_so)


def _settle_statistics(policy: nn.Module, header: dict[str, Any]) -> None:
    """Older models counted only what they collected, so maybe nothing of what they learned.

    The next batches would then replace the statistics under the trained networks.
    """
    for module in policy.modules() if _is_before_scales(header) else ():
        if isinstance(module, RunningMoments) and not module.count.item():
            module.count.fill_(header.get("_n_updates", 0))


def _shows_normalization(raw: Any, seen: Any) -> bool | None:
    """Older files do not say, but hold the last observation both raw and as the networks saw it."""
    if raw is None or seen is None:
        return None
    return not all(map(np.array_equal, by_key(raw).values(), by_key(seen).values()))
