"""When a Gymnasium vector env resets an env that has ended, and where its last observation is."""

import warnings
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorEnv, VectorObservationWrapper

from sb3_extras._acting.sub_envs import has_sub_envs, layers_of

# As Gymnasium names it, as it did before 1.0, and as SB3 does.
_LAST_OBSERVATION = ("final_obs", "final_observation", "terminal_observation")


class Autoreset:
    """If the env names no mode, `mode` is NEXT_STEP until the first episode's end has told."""

    def __init__(self, env: VectorEnv) -> None:
        self._env, self.named = env, _named_mode(env)
        self.mode = self.named or AutoresetMode.NEXT_STEP
        self._is_known = self.named is not None
        self._objection: str | None = None
        # Gymnasium passes on a sub-env's own infos, whatever they are called.
        self._keys = _LAST_OBSERVATION[:1] if has_sub_envs(env) else _LAST_OBSERVATION
        self._observation_wrappers = [
            layer for layer in layers_of(env) if isinstance(layer, VectorObservationWrapper)
        ]

    def refuse_next_step(self, objection: str | None) -> None:
        """Raises `objection` now, or as soon as the mode turns out to be NEXT_STEP."""
        self._objection = objection
        if objection and self._is_known and self.mode is AutoresetMode.NEXT_STEP:
            raise ValueError(objection)

    def last_observation(self, info: dict[str, Any], shown: Any) -> Any:
        """Of an env that has ended with `info`, while the vector env shows `shown` for it."""
        key = next((key for key in self._keys if info.get(key) is not None), None)
        if not self._is_known:
            self._settle(AutoresetMode.SAME_STEP if key else AutoresetMode.NEXT_STEP)
        if self.mode is not AutoresetMode.SAME_STEP:
            if key == "final_obs" or (key and not data_equivalence(info[key], shown)):
                raise self._contradiction(f"ended an episode with the info {key!r} of SAME_STEP")
            return shown
        if key is None:
            raise self._contradiction("ended an episode without the info 'final_obs'")
        if self._observation_wrappers and not (self.named and key == "final_obs"):
            raise ValueError(
                f"{type(self._observation_wrappers[0]).__name__} does not change the last "
                f"observation, which the vector env gives as the info {key!r}. Take it off, or "
                "put one of SB3's wrappers around model.get_env() instead."
            )
        return info.pop(key)

    def check_idle_step(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        """Both are those of the envs that should only have been reset."""
        is_bare = self._env is self._env.unwrapped  # A wrapper may add to every reward.
        if dones.any() or (self.named is None and is_bare and rewards.any()):
            raise self._contradiction(
                "paid a reward or ended an episode in the step that should only reset it"
            )

    def _settle(self, mode: AutoresetMode) -> None:
        self.mode, self._is_known = mode, True
        self.refuse_next_step(self._objection)
        if mode is AutoresetMode.NEXT_STEP:
            warnings.warn(
                f"{self._env} has no metadata['autoreset_mode'] and gives no last observation in "
                "its infos, so it is taken for NEXT_STEP",
                stacklevel=2,
            )

    def _contradiction(self, behaviour: str) -> ValueError:
        return ValueError(
            f"The vector env's autoreset_mode {'is' if self.named else 'seemed to be'} "
            f"{self.mode.name}, but it {behaviour}. Its metadata['autoreset_mode'] must be true, "
            "and in SAME_STEP it must give each episode's last observation as info['final_obs']."
        )


def _named_mode(env: VectorEnv) -> AutoresetMode | None:
    mode = env.metadata.get("autoreset_mode")
    # Some classes share their metadata among all instances.
    if mode is None or env.metadata is env.unwrapped.metadata:
        mode = getattr(env.unwrapped, "autoreset_mode", mode)
    return None if mode is None else AutoresetMode(mode)
