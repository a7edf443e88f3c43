"""When `load` is given another class of buffer, what was set for the old one gives way."""

import inspect
import logging
from typing import Any

from stable_baselines3.common.buffers import NStepReplayBuffer

from sb3_extras import _migrations
from sb3_extras._replay.uniform import UniformReplayBuffer


def attributes_for(header: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    values = {"_given_n_steps": changes["n_steps"]} if "n_steps" in changes else {}
    if "replay_buffer_class" not in changes:
        return values
    kind = changes["replay_buffer_class"] or UniformReplayBuffer
    was_chosen = _migrations.n_steps_was_chosen(header)
    if not (was_chosen or issubclass(kind, UniformReplayBuffer | NStepReplayBuffer)):
        values["n_steps"] = None
    keeps_recency = issubclass(kind, UniformReplayBuffer) or "replay_recency" in changes
    recency = header.get("replay_recency")
    is_open = recency == header.get("_filled_in", {}).get("replay_recency")
    if recency and not (keeps_recency or is_open):  # A preset may have set it.
        values["replay_recency"] = 0.0
        logging.getLogger("sb3_extras").warning(
            "%s has no replay_recency, so this model replays uniformly.", kind.__name__
        )
    old_kind, options = (header.get(f"replay_buffer_{name}") or {} for name in ("class", "kwargs"))
    if old_kind.get("__module__") != kind.__module__ and _keywords_of(kind).isdisjoint(options):
        values["replay_buffer_kwargs"] = {}
    return values


def _keywords_of(kind: type) -> set[str]:
    return {name for base in kind.__mro__ for name in inspect.signature(base.__init__).parameters}  # type: ignore[misc]
