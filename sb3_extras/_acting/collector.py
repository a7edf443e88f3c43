"""Choosing actions and storing transitions, the two things that SB3's loop asks for each step."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.noise import ActionNoise

from sb3_extras._acting.exploration import HeldActions
from sb3_extras._kernels.jit import kernel
from sb3_extras._networks.policy import ExtrasPolicy
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._spaces import by_key

if TYPE_CHECKING:
    from sb3_extras._base.algorithm import ExtrasAlgorithm

_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


@kernel
def _first_unfit(values: np.ndarray) -> int:
    for i in range(len(values)):
        if not abs(values[i]) <= _LARGEST_FLOAT32:
            return i
    return -1


def _unfit_env(values: Any) -> int:
    """The first env whose values are not all finite in float32, or -1."""
    if isinstance(values, dict):
        return max(map(_unfit_env, values.values()))
    if values.dtype.kind != "f":
        return -1
    flat = values.ravel() if values.itemsize in (4, 8) else values.ravel().astype(np.float64)
    position = _first_unfit(flat)
    return position if position < 0 else position * len(values) // len(flat)


def _shapes(holder: Any) -> dict[Any, Any]:
    return {key: space.shape for key, space in by_key(holder.observation_space).items()}


class Collector:
    def __init__(self, model: "ExtrasAlgorithm") -> None:
        self._model = model
        self.holds = HeldActions(model.n_envs)
        self.masks: np.ndarray | None = None
        self._normalizer: Any = None
        self._statistics_before_step: list[tuple[Any, dict[str, Any]]] = []

    def begin(self, was_reset: bool) -> None:
        """Called at the start of `learn`, once the env has an observation."""
        model, self.masks = self._model, None
        assert model.env is not None
        buffer, wrapper = model.replay_buffer, self._observation_wrapper()
        if wrapper is not None and _shapes(wrapper) != _shapes(model):
            raise ValueError(
                "A wrapper outside VecNormalize changes the observations' shape, so raw ones "
                "cannot be stored. Put VecNormalize outermost, or use normalize_observations."
            )
        self._normalizer = model.policy.normalizer if model._normalizes() else None
        if was_reset:
            self.holds.release(slice(None))
            if isinstance(buffer, UniformReplayBuffer):
                buffer.end_episodes()
            self._refuse_unfit("observation", wrapper.old_obs if wrapper else model._last_obs)
        if not model._actions.continuous and is_masking_supported(model.env):
            if not isinstance(buffer, UniformReplayBuffer):
                raise ValueError(f"A {type(buffer).__name__} cannot hold the env's action masks")
            if not isinstance(model.policy, ExtrasPolicy):
                raise ValueError("Action masks need one of sb3_extras' policies, or a subclass")
            self.masks = self._current_masks()

    def _observation_wrapper(self) -> Any:
        wrapper = self._model._vec_normalize_env
        return wrapper if wrapper is not None and wrapper.norm_obs else None

    def _current_masks(self) -> np.ndarray:
        model = self._model
        assert model.env is not None
        return model._actions.read_masks(get_action_masks(model.env), model.n_envs)

    def choose(self, learning_starts: int, noise: ActionNoise | None) -> tuple[Any, Any]:
        """Returns the actions for the env, and for the buffer."""
        model, masks = self._model, self.masks
        actions = model._actions
        if masks is not None:
            actions.check_playable(masks)
        random_steps = learning_starts if model.random_steps is None else model.random_steps
        at_random = model.num_timesteps < random_steps
        if at_random:
            chosen = actions.uniform(model._generator, model.n_envs, masks)
        else:
            chosen = model._act(masks)
            if actions.continuous and _unfit_env(chosen) >= 0:
                raise model._diverged(math.nan)
            if noise is not None:
                # As in SB3, noise of one dimension serves all of the action's.
                noisy = chosen + np.reshape(model._exploration_noise(noise), (model.n_envs, -1))
                chosen = np.minimum(np.maximum(noisy, -1), 1)
        durations = model._hold_durations(at_random)
        if durations is not None:
            if masks is not None and self.holds.actions is not None:
                self.holds.release(~actions.allows(masks, self.holds.actions))
            chosen = self.holds.apply(chosen, durations)
        if (wrapper := model._vec_normalize_env) is not None:
            moments = [wrapper.ret_rms, *by_key(getattr(wrapper, "obs_rms", {})).values()]
            self._statistics_before_step = [(each, vars(each).copy()) for each in moments]
        for_env = actions.to_env(chosen)
        return for_env, chosen if actions.continuous else for_env

    def _refuse_unfit(self, what: str, values: Any, env: int | None = None) -> None:
        if (unfit := _unfit_env(values)) < 0:
            return
        model = self._model
        model._mid_step = True
        if model._vec_normalize_env is not None:  # It has already taken the bad values in.
            for moments, before in self._statistics_before_step:
                vars(moments).update(before)
        raise ValueError(
            f"Env {unfit if env is None else env} gave a NaN or infinite {what} "
            f"at step {model.num_timesteps}"
        )

    def store(
        self,
        buffer: Any,
        actions: np.ndarray,
        new_obs: Any,
        rewards: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        model = self._model
        raw_obs, raw_new_obs, raw_rewards = model._last_obs, new_obs, rewards
        if (wrapper := model._vec_normalize_env) is not None:
            raw_rewards = wrapper.old_reward
            if wrapper.norm_obs:
                raw_obs, raw_new_obs = model._last_original_obs, wrapper.get_original_obs()
        self._refuse_unfit("observation", raw_new_obs)
        self._refuse_unfit("reward", raw_rewards)
        ended = dones.nonzero()[0]
        next_obs = self._true_next(raw_new_obs, ended, infos) if len(ended) else raw_new_obs
        if isinstance(next_obs, dict):  # SB3's Dict buffer reshapes entries in place.
            raw_obs, next_obs = dict(by_key(raw_obs)), dict(next_obs)
        buffer.add(raw_obs, next_obs, actions, raw_rewards, dones, infos)
        if self.masks is not None:
            self._store_masks(buffer, self.masks, ended, infos)
        if self._normalizer is not None:
            self._normalizer.update(model._last_obs)
        if len(ended):
            self.holds.release(ended)
        model._last_obs, model._last_original_obs = new_obs, raw_new_obs

    def _true_next(self, new_obs: Any, ended: np.ndarray, infos: list[dict[str, Any]]) -> Any:
        """An env that ended has been reset already, and left its last observation in `info`."""
        wrapper = self._observation_wrapper()
        columns = {key: values.copy() for key, values in by_key(new_obs).items()}
        for env in ended:
            if (last := infos[env].get("terminal_observation")) is None:
                continue
            for key, values in by_key(wrapper.unnormalize_obs(last) if wrapper else last).items():
                self._refuse_unfit("observation", np.asarray(values)[None], env)
                columns[key][env] = values
        return columns.get(None, columns)

    def _store_masks(
        self, buffer: Any, masks: np.ndarray, ended: np.ndarray, infos: list[dict[str, Any]]
    ) -> None:
        actions = self._model._actions
        self.masks = self._current_masks()
        next_masks, known = self.masks.copy(), np.ones(len(masks), bool)
        for env in ended:  # For these `self.masks` already describes the next episode.
            next_masks[env] = True
            if infos[env].get("TimeLimit.truncated"):
                if (last := infos[env].get("action_mask")) is not None:
                    next_masks[env] = actions.read_masks(last, 1)
                known[env] = last is not None
        stuck = ~actions.playable(next_masks)
        next_masks[stuck] = True
        buffer._mask_latest(masks, next_masks, known & ~stuck)
