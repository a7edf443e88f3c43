"""All that turns a file of an earlier format, or of a stock SB3 model, into today's objects.

In order: the modules that pickles name, pickled policies, state dicts, models and checkpoints.
"""

import importlib
import math
import sys
import types
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_extras._spaces import by_key

# By the module that a pickle names: where each of its classes lives.
_OLD_MODULES = {
    "sb3_extras._common": {},
    "sb3_extras._common.exploration": {"CorrelatedNoise": "sb3_extras._acting.exploration"},
    "sb3_extras._common.normalizer": {
        "NormalizedExtractor": __name__,
        "ObservationNormalizer": "sb3_extras._networks.normalizer",
        "RunningMoments": "sb3_extras._networks.normalizer",
    },
    "sb3_extras._common.spaces": {"ActionFormat": "sb3_extras._spaces"},
}
# Unpickling skips `__init__`. By class: the attributes that a pickle may lack, as it behaved.
_LATER_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "sb3_extras._networks.policy.ExtrasPolicy": dict.fromkeys(
        ("layer_norm", "unit_weights", "averaged", "tabular", "scale_all_frames"), False
    ),
    "sb3_extras._networks.actor_critic.ActorCriticPolicy": {
        "batch_norm": False,
        "actor_layer_norm": False,
        "n_atoms": 1,
    },
    "sb3_extras.acoff.policies.MlpPolicy": {"output_per_action": None},
    "sb3_extras.acoff._networks.Critic": {"atoms": None},
    "sb3_extras.per_dqn.policies.MlpPolicy": {"fit_atoms": False},
    "sb3_extras.per_dqn._networks.RainbowQNetwork": {"layer_norm": False, "tabular": False},
}
# What ACOff did before it had these arguments.
_BEFORE_FORMAT_2 = {
    "policy_delay": 1,
    "cautious_actor": False,
    "target_networks": True,
    "saturation_penalty": 0.0,
    "learning_rate_decay": 0.0,
    "replay_recency": 0.0,
}
_FORMER_CLIP = 5.0
UNKNOWN = 2**62  # How many transitions lie behind values that were learned elsewhere.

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
_MOST_USUAL_N_STEPS = 3  # No default or preset has given more.


def register_old_modules() -> None:
    """For `torch.load` and `pickle`, which pass our loaders by."""
    for path, classes in _OLD_MODULES.items():
        module = sys.modules[path] = types.ModuleType(path)
        for name, home in classes.items():
            setattr(module, name, getattr(importlib.import_module(home), name))
        parent, _, child = path.rpartition(".")
        setattr(sys.modules[parent], child, module)


class NormalizedExtractor(BaseFeaturesExtractor):
    """In a pickle of format 1 or 2, this stands where a network's extractor would."""

    normalizer: nn.Module
    extractor: nn.Module

    def forward(self, observations: Any) -> torch.Tensor:
        return self.extractor(self.normalizer(observations))


def module_state(kind: type, state: dict[str, Any]) -> dict[str, Any]:
    """That of a pickled policy or network."""
    later = (_LATER_ATTRIBUTES.get(f"{b.__module__}.{b.__name__}", {}) for b in kind.__mro__)
    return {k: v for each in later for k, v in each.items() if k not in state["_modules"]} | state


def unwrap_extractor(network: nn.Module, state: dict[str, Any], prefix: str) -> None:
    """Renames the keys that a `NormalizedExtractor` gave."""
    wrapper = f"{prefix}features_extractor."
    was_wrapped = f"{wrapper}normalizer.moments.0.count" in state
    if not was_wrapped or isinstance(network.features_extractor, NormalizedExtractor):
        return
    for key in [key for key in state if key.startswith(wrapper)]:
        part, _, rest = key.removeprefix(wrapper).partition(".")
        state[wrapper + rest if part == "extractor" else f"{prefix}{part}.{rest}"] = state.pop(key)


def policy_arguments(saved: dict[str, Any]) -> dict[str, Any]:
    """Of bytes, only SB3's images were divided by 255."""
    return {"scale_all_frames": False} | saved


def add_limits(state: dict[str, Any], prefix: str) -> None:
    """Every entry of a normaliser had the same ones."""
    if (mean := state.get(f"{prefix}mean")) is not None and f"{prefix}low" not in state:
        state[f"{prefix}high"] = torch.full(mean.shape, _FORMER_CLIP)
        state[f"{prefix}low"] = -state[f"{prefix}high"]


def convert_reward_moments(policy: nn.Module, state: dict[str, Any], prefix: str) -> None:
    """ACOff's critics and atoms were in units of the rewards' root mean square, if it was on."""
    if f"{prefix}reward_moments.mean" not in state or "reward_scale" not in policy._modules:
        return
    mean, variance, _ = (
        state.pop(f"{prefix}reward_moments.{name}").item() for name in ("mean", "variance", "count")
    )
    unit = math.sqrt(variance + mean**2) or 1.0
    was_on = policy.get_submodule("reward_scale").is_in_use is not False
    if (atoms := state.get(f"{prefix}atoms.values")) is not None:
        low, high = state[f"{prefix}atoms.seen"].tolist()
        if low < high:  # Their span tells the scale that they were last given, perhaps long ago.
            shrunk = 1.2 * (2 * high - low) / (atoms[-1] - atoms[0]).item()
            was_on = was_on and not math.isclose(shrunk, 1, rel_tol=1e-5)
    if not was_on:
        return
    for key in [key for key in state if key.startswith(prefix) and key.endswith("atoms.values")]:
        state[key] = state[key] * unit
    for name, module in policy.named_modules(prefix=prefix[:-1], remove_duplicate=False):
        if module is policy.reward_scale:
            state[f"{name}.unit"] = torch.tensor(unit)
            state[f"{name}.n_transitions"] = torch.tensor(UNKNOWN, dtype=torch.float64)


def fill_if_absent(scale: nn.Module, state: dict[str, Any], prefix: str) -> None:
    """Weights that come without a scale, as SB3's do, are for one that was never fitted."""
    own = {prefix + name: value for name, value in scale._buffers.items()}
    if state.keys().isdisjoint(own):
        state.update(own)


def drop_extremes(atoms: nn.Module, state: dict[str, Any], prefix: str) -> None:
    """Formats 1 and 2 kept those of the returns."""
    if "seen" not in atoms._buffers:
        state.pop(f"{prefix}seen", None)


def attributes_for(header: dict[str, Any], saved_by: str) -> dict[str, Any]:
    """Those under which the file's networks and buffer come out as they were."""
    values = _for_stock(header, saved_by) if saved_by in LOADS_INTO else {}
    if saved_by == "ACOff":
        values |= {name: value for name, value in _BEFORE_FORMAT_2.items() if name not in header}
    if header.get("_n_updates") and "_outcomes_state" not in header:
        values["_outcomes_state"] = {"differ": True, "need_caution": True}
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
    attributes.pop("random_repeat", None)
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


def _for_stock(header: dict[str, Any], saved_by: str) -> dict[str, Any]:
    values: dict[str, Any] = {"normalize_observations": False, "_from_stock": True}
    if saved_by == "DDPG":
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


def may_copy_its_class(entry: Any) -> bool:
    """Format 2 may hold a copy of the noise's class, which unpickling would make anew."""
    return isinstance(entry, dict) and entry.get(":type:") == _NOISE_TYPE


def _began_as_stock(header: dict[str, Any]) -> bool:
    seems_so = "_saved_by" not in header or not _STOCK_ATTRIBUTES.isdisjoint(header)
    return header.get("_began_as_stock", seems_so)


def _settle_statistics(policy: nn.Module, header: dict[str, Any]) -> None:
    """Older models counted only what they collected, so maybe nothing of what they learned.

    The next batches would then replace the statistics under the trained networks.
    """
    for name, buffer in policy.named_buffers() if _is_before_scales(header) else ():
        if "normalizer.moments." in name and name.endswith(".count") and not buffer.item():
            buffer.fill_(header.get("_n_updates", 0))


def _shows_normalization(raw: Any, seen: Any) -> bool | None:
    """Older files do not say, but hold the last observation both raw and as the networks saw it."""
    if raw is None or seen is None:
        return None
    return not all(map(np.array_equal, by_key(raw).values(), by_key(seen).values()))


def n_steps_was_chosen(header: dict[str, Any]) -> bool:
    """By the user, that is. Formats 1 and 2 do not say, so only an unusual number tells."""
    n_steps = header.get("n_steps", 1)
    return n_steps == header.get("_given_n_steps") or n_steps > _MOST_USUAL_N_STEPS


def checkpoint_run(stored: dict[str, Any], header: dict[str, Any]) -> Any:
    """Formats 1 and 2 know no callback but a zoo run's evaluators, and less of the envs."""
    evaluators = header.get("_zoo_run", {}).get("evaluators", ())
    env = {"vector_env": None} | stored["env"]
    later: dict[str, Any] = {"digests": {}, "global_generators": None, "carried": ()}
    env["episodes"] = [each and later | each for each in env.get("episodes", ())]
    return {"callbacks": [*map(_evaluator_state, evaluators)]} | stored | {"env": env}


def _evaluator_state(stored: dict[str, Any]) -> dict[str, Any]:
    values, generators = dict(stored), []
    for state in values.pop("generators"):
        generators.append(np.random.default_rng())
        generators[-1].bit_generator.state = state
    env = ([None] * len(generators), generators) if generators else None
    return {"kind": "EvalCallback", "folders": None, "values": values, "env": env}
