"""Checks the settings that updates read, whenever a script has assigned one to a live model."""

import functools
import math
from collections.abc import Callable, Collection
from operator import itemgetter
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import NStepReplayBuffer
from torch import Tensor

from sb3_extras._checks import check_choice, check_clip, check_number, copy_containers, whole_number
from sb3_extras._replay.uniform import UniformReplayBuffer

Check = Callable[[str, Any], Any]  # It may give the value in the form to keep.

_share, _count = functools.partial(check_number, high=1), functools.partial(whole_number, low=1)
_flag = functools.partial(check_choice, choices=(True, False))


def _or_word(check: Check, word: str) -> Check:
    return lambda name, value: None if str(value).startswith(word) else check(name, value)


_CHECKS: dict[str, Check] = {
    **dict.fromkeys(("gamma", "tau"), _share),
    **dict.fromkeys(("n_steps", "policy_delay", "target_update_interval", "action_repeat"), _count),
    **dict.fromkeys(("replay_recency", "learning_rate_decay", "saturation_penalty"), check_number),
    **dict.fromkeys(("target_policy_noise", "target_noise_clip"), check_number),
    **dict.fromkeys(("double_q", "cautious_actor", "smoothed_actor", "target_networks"), _flag),
    "normalize_advantage": _flag,
    "priority_beta": lambda name, value: None if value is None else _share(name, value),
    "n_action_samples": _or_word(_count, "all"),
    "ent_coef": _or_word(check_number, "auto"),
    "target_entropy": _or_word(functools.partial(check_number, low=-math.inf), "auto"),
    "baseline": functools.partial(check_choice, choices=("value", "mean", None)),
}


class LiveSettings:
    """Each is checked by itself: one that is annealed may well leave another without effect.

    :param attributes: the model's, which have passed the constructor's checks.
    :param clip_parts: the keys that a clipping limit may have.
    """

    def __init__(self, attributes: dict[str, Any], clip_parts: Collection[str]) -> None:
        self._clip_parts = clip_parts
        self._names = [n for n in (*_CHECKS, "max_grad_norm", "max_grad_value") if n in attributes]
        self._values_in = itemgetter(*self._names)
        self._seen = tuple(map(copy_containers, self._values_in(attributes)))

    def follow(self, attributes: dict[str, Any], buffer: object) -> None:
        if (values := self._values_in(attributes)) == self._seen:
            return
        for name, value, seen in zip(self._names, values, self._seen, strict=True):
            if value != seen:
                attributes[name] = self._checked(name, value)
                _pass_on(name, attributes[name], buffer)
        self._seen = tuple(map(copy_containers, self._values_in(attributes)))

    def _checked(self, name: str, value: Any) -> Any:
        check = _CHECKS.get(name) or functools.partial(check_clip, parts=self._clip_parts)
        is_wrapped = isinstance(value, Tensor | np.ndarray) and math.prod(value.shape) == 1
        return check(name, value.item() if is_wrapped else value) or value


def _pass_on(name: str, value: Any, buffer: object) -> None:
    """Our own buffers are told before each burst."""
    needs_ours = (name == "n_steps" and value > 1) or (name == "replay_recency" and value)
    if isinstance(buffer, NStepReplayBuffer) and name in ("n_steps", "gamma"):
        setattr(buffer, name, value)
    elif needs_ours and not isinstance(buffer, UniformReplayBuffer):
        raise ValueError(f"{name}={value} is not possible with a {type(buffer).__name__}")
