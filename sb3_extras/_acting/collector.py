"""From an env's step to the buffer: raw observations, true last ones, masks, and bad values."""

from typing import Any, NamedTuple

import numpy as np
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, VecTransposeImage

from sb3_extras._acting.exploration import HeldActions
from sb3_extras._acting.vector_env import GymnasiumVecEnv, adapter_of, with_idle_steps
from sb3_extras._kernels.finite import unfit_row
from sb3_extras._replay.episodes import end_episodes
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._spaces import ActionFormat, by_key, shapes_of, without_key

Infos = list[dict[str, Any]]


class Step(NamedTuple):
    """Of all envs, as the outermost wrapper gives it."""

    number: int  # For an error.
    actions: np.ndarray  # In the form to store.
    observations: Any
    rewards: np.ndarray
    dones: np.ndarray
    infos: Infos


def has_masks(env: VecEnv) -> bool:
    try:
        return is_masking_supported(env)
    except (AttributeError, NotImplementedError):  # Other libraries' envs lack parts of `VecEnv`.
        return False


class Collector:
    def __init__(self, actions: ActionFormat, n_envs: int) -> None:
        self._actions, self._n_envs = actions, n_envs
        self.holds, self._step = HeldActions(n_envs), 0
        self._watches_stalls = False  # In the step under way.
        self.masks: np.ndarray | None = None
        self.idling: GymnasiumVecEnv | None = None  # If some steps only reset an env.
        self._statistics_before_step: list[tuple[Any, dict[str, Any]]] = []

    def begin(
        self, env: VecEnv, wrapper: VecNormalize | None, buffer: Any, first_obs: Any, step: int
    ) -> None:
        """Called at the start of `learn`. `first_obs` is None unless the env was reset."""
        self.masks, self._statistics_before_step, self._step = None, [], step
        normalizes = wrapper is not None and wrapper.norm_obs
        # SB3 itself puts a `VecTransposeImage` outermost.
        inner = env.venv if isinstance(env, VecTransposeImage) else env
        if (
            wrapper
            and normalizes
            and shapes_of(wrapper.observation_space) != shapes_of(inner.observation_space)
        ):
            raise ValueError(
                "A wrapper outside VecNormalize changes the observations' shape, so raw ones "
                "cannot be stored. Put VecNormalize outermost, or use normalize_observations."
            )
        unfit_buffer = None if isinstance(buffer, UniformReplayBuffer) else buffer
        self.idling = with_idle_steps(env, unfit_buffer)
        if first_obs is not None:
            self.holds.restart(slice(None))
            end_episodes(buffer)
            self._refuse_unfit(
                "observation", wrapper.old_obs if wrapper and normalizes else first_obs
            )
        if self._actions.n_choices and has_masks(env):
            if not isinstance(buffer, UniformReplayBuffer):
                raise ValueError(f"A {type(buffer).__name__} cannot hold the env's action masks")
            self.masks = self._actions.read_masks(get_action_masks(env), env.num_envs)

    def steps_into_round(self, steps_left: int) -> int:
        """A round is as many real steps as there are envs, and the last one ends the budget."""
        return -steps_left % self._n_envs

    def has_ended_round(self, steps_left: int) -> bool:
        """Whether the latest step did. Unless some envs were only reset, each step ends one."""
        idling = self.idling
        return idling is None or self.steps_into_round(steps_left) < self._n_envs - len(idling.idle)

    def take_idle_steps(self) -> int:
        """How many steps have only reset an env since the last call."""
        if (idling := self.idling) is None:
            return 0
        n_idle, idling.n_uncounted = idling.n_uncounted, 0
        return n_idle

    def hold(self, chosen: np.ndarray, durations: np.ndarray | int) -> np.ndarray:
        if self.masks is not None and self.holds.actions is not None:
            self.holds.release(~self._actions.allows(self.masks, self.holds.actions))
        return self.holds.apply(chosen, durations)

    def durations_for_momentum(self, steps: np.ndarray | int) -> np.ndarray:
        self._watches_stalls = True
        return np.where(self.holds.has_stalled, 1, steps)

    def note_statistics(self, wrapper: VecNormalize) -> None:
        """Before a step, since `VecNormalize` takes a bad value in before we see it."""
        moments = [wrapper.ret_rms, *by_key(getattr(wrapper, "obs_rms", {})).values()]
        self._statistics_before_step = [(each, vars(each).copy()) for each in moments]

    def _refuse_unfit(self, what: str, values: Any, env: int | None = None) -> None:
        if (unfit := unfit_row(values)) >= 0:
            for moments, before in self._statistics_before_step:
                vars(moments).update(before)
            env = unfit if env is None else env
            raise ValueError(f"Env {env} gave a NaN or infinite {what} at step {self._step}")

    def store(
        self,
        env: VecEnv,
        wrapper: VecNormalize | None,
        buffer: Any,
        last: tuple[Any, Any],
        step: Step,
    ) -> Any:
        """Stores it raw, and gives the new observations as they are inside `wrapper`.

        :param last: the observations before it, outside the wrapper and inside.
        """
        self._step, actions, raw, rewards, dones, infos = step
        obs = last[0]
        if wrapper is not None:
            rewards = wrapper.get_original_reward()
            if wrapper.norm_obs:
                obs, raw = last[1], wrapper.get_original_obs()
            else:
                wrapper = None
        new_obs = raw
        if wrapper is not None and isinstance(env, VecTransposeImage):
            obs, new_obs = env.transpose_observations(obs), env.transpose_observations(new_obs)
        if unfit_row(new_obs) >= 0 or unfit_row(rewards) >= 0:
            self._refuse_unfit("observation", new_obs)
            self._refuse_unfit("reward", rewards)
        ended = dones.nonzero()[0]
        is_reset = len(ended) and (self.idling is None or not len(self.idling.waiting))
        next_obs = self._true_next(wrapper, new_obs, ended, infos) if is_reset else new_obs
        if isinstance(next_obs, dict):  # SB3's Dict buffer reshapes entries in place.
            obs, next_obs = dict(obs), dict(next_obs)
        buffer.add(obs, next_obs, actions, rewards, dones, infos)
        if self.masks is not None:
            self._store_masks(env, buffer, self.masks, ended, infos)
        if self._watches_stalls:
            self._watches_stalls = False
            self.holds.note_stalls(obs, next_obs)
        if len(ended):
            self.holds.restart(ended)
        if self.idling is not None and len(idle := self.idling.idle):
            buffer._discard_latest(idle)
            self.holds.restart(idle)
        return raw

    @staticmethod
    def is_page_wanted(env: VecEnv | None, logger: Logger, step: int) -> bool:
        """A vector env's many episodes end in every step. A log would cost as much as the step."""
        if (adapter := adapter_of(env)) is None:
            return True
        if type(logger) is Logger and not logger.output_formats:  # Nobody reads it.
            logger.dump(step)
            return False
        repeats_first, adapter.is_step_logged = adapter.is_step_logged, True
        return not repeats_first or bool(logger.name_to_value)

    def _true_next(
        self, wrapper: VecNormalize | None, new_obs: Any, ended: np.ndarray, infos: Infos
    ) -> Any:
        """An env that ended has been reset already, and left its last observation in `info`."""
        columns = {key: values.copy() for key, values in by_key(new_obs).items()}
        for env in ended:
            if (last := infos[env].get("terminal_observation")) is None:
                continue
            for key, values in by_key(wrapper.unnormalize_obs(last) if wrapper else last).items():
                self._refuse_unfit("observation", np.asarray(values)[None], env)
                columns[key][env] = values
        return without_key(columns)

    def _store_masks(
        self,
        envs: VecEnv,
        buffer: UniformReplayBuffer,
        masks: np.ndarray,
        ended: np.ndarray,
        infos: Infos,
    ) -> None:
        actions = self._actions
        self.masks = actions.read_masks(get_action_masks(envs), len(masks))
        next_masks = self.masks.copy()
        for env in ended:  # For these `self.masks` already describes the next episode.
            is_cut = infos[env].get("TimeLimit.truncated")
            next_masks[env] = self._last_mask(infos[env], masks[env]) if is_cut else True
        stuck = ~actions.playable(next_masks)
        next_masks[stuck] = True
        buffer._mask_latest(masks, next_masks, ~stuck)

    def _last_mask(self, info: dict[str, Any], before: np.ndarray) -> np.ndarray:
        """If it is unknown or allows nothing, the one before is the best guess.

        To allow everything would bootstrap from actions that may never have been trained.
        """
        last = info.get("action_mask")
        if last is None or np.size(last) != before.size:
            return before
        last = self._actions.read_masks(last, 1)
        return last[0] if self._actions.playable(last)[0] else before
