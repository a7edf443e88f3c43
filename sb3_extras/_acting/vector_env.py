"""A Gymnasium vector env as one of SB3's, in each autoreset mode."""

import copy
import time
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array
from stable_baselines3.common import vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from sb3_extras._acting.autoreset import Autoreset
from sb3_extras._acting.flat_observations import VecFlatObservations
from sb3_extras._acting.other_bounds import VecWithSpaces
from sb3_extras._acting.sub_envs import call_each, has_sub_envs, layers_of, owner_of
from sb3_extras._spaces.parts import leaves, taken_apart

Infos = list[dict[str, Any]]

# These of SB3's wrappers do not need an episode to begin in the step that ends the last one.
_INDIFFERENT = (
    vec_env.VecNormalize,
    vec_env.VecTransposeImage,
    vec_env.VecCheckNan,
    vec_env.VecExtractDictObs,
    VecFlatObservations,
    VecWithSpaces,
)
_SPACES = ("observation_space", "action_space")
SAME_STEP_ADVICE = (
    'Make it with vectorization_mode="sync" or "async", and '
    'vector_kwargs={"autoreset_mode": "SameStep"}.'
)


class GymnasiumVecEnv(vec_env.VecEnv):
    """It also keeps episode statistics, as a `Monitor` does, unless the env has its own.

    In NEXT_STEP mode an env that has ended spends the next step on its reset, which cannot be
    hidden, since the others move on. `idle` names the envs for which the latest step was that one.
    """

    def __init__(self, env: VectorEnv) -> None:
        self.vector_env, self.autoreset = env, Autoreset(env)
        super().__init__(env.num_envs, *(_single(env, name) for name in _SPACES))
        self.idle = self.waiting = np.zeros(0, np.int64)  # `waiting` will be idle in the next step.
        self.episode_returns = np.zeros(self.num_envs)
        self.episode_lengths = np.zeros(self.num_envs, np.int64)
        self.n_uncounted = 0  # Of the idle envs, those that the model's step count still includes.
        self.was_reset = self.is_step_logged = False
        self._started_at = time.time()
        self._is_mixed = isinstance(self.action_space, spaces.Dict | spaces.Tuple)
        self._has_masks = self.has_attr("action_masks")
        self._is_monitored = self.has_attr("get_episode_rewards") or (
            self.has_attr("_stats_key") and self.get_attr("_stats_key")[0] == "episode"
        )

    @property
    def mode(self) -> AutoresetMode:
        return self.autoreset.mode

    def reset(self) -> Any:
        seed, options = self._seeds[0], self._options[0]
        if not data_equivalence(self._options, [options] * self.num_envs):
            raise ValueError("A Gymnasium vector env takes the same reset options for all envs")
        obs, infos = self.vector_env.reset(seed=seed, options=options or None)
        for values in _arrays(obs, self.observation_space):
            if not isinstance(values, np.ndarray) or len(values) != self.num_envs:
                raise ValueError(
                    f"The vector env must give NumPy arrays with a row for each of its "
                    f"{self.num_envs} envs, not a {type(values).__name__} of {len(values)}. "
                    "Gymnasium's ArrayConversion wrapper converts other kinds of array."
                )
        if not hasattr(self.vector_env, "single_observation_space"):
            self._check_space_is_single(obs)
        self.reset_infos = _per_env(infos, self.num_envs)
        self._reset_seeds()
        self._reset_options()
        self.episode_returns[:] = self.episode_lengths[:] = 0
        self.was_reset, self.idle = True, np.zeros(0, np.int64)
        # Without shared memory, a worker's pending autoreset outlives a reset.
        if getattr(self.vector_env.unwrapped, "shared_memory", True):
            self.waiting = self.idle
        return _copied(obs)

    def _check_space_is_single(self, obs: Any) -> None:
        space = self.observation_space
        for values, (_, part) in zip(_arrays(obs, space), leaves(space), strict=True):
            if values.shape[1:] != (shape := part.shape):
                raise ValueError(
                    f"{self.vector_env} has no single_observation_space, so its observation_space "
                    f"must be that of one env, whose shape is {values.shape[1:]}, not {shape}"
                )

    def step_async(self, actions: np.ndarray) -> None:
        self._actions: Any = actions
        if self._is_mixed:
            room: Any = create_empty_array(self.action_space, self.num_envs)
            self._actions = concatenate(self.action_space, actions, room)

    def step_wait(self) -> Any:
        obs, rewards, terminated, truncated, given = self.vector_env.step(self._actions)
        obs, rewards = _copied(obs), np.array(rewards, float)
        infos = _per_env(given, self.num_envs)
        dones = np.logical_or(terminated, truncated)
        self.episode_lengths += 1
        self.idle, self.is_step_logged = self.waiting, False
        self.n_uncounted = len(self.idle)
        if self.n_uncounted:
            self.autoreset.check_idle_step(rewards[self.idle], dones[self.idle])
            rewards[self.idle] = self.episode_lengths[self.idle] = 0
            for env in self.idle.tolist():
                infos[env]["autoreset"] = True
        self.episode_returns += rewards
        ended = dones.nonzero()[0]
        if len(ended):
            self._describe_ends(obs, infos, ended, np.logical_not(terminated)[ended].tolist())
        if self.mode is AutoresetMode.NEXT_STEP:
            self.waiting = ended
        elif self.mode is AutoresetMode.DISABLED and len(ended):
            self._reset_ended(obs, dones)
        return obs, rewards.astype(np.float32), dones, infos

    def _describe_ends(self, obs: Any, infos: Infos, ended: np.ndarray, cut: list[bool]) -> None:
        """In the keys of SB3's infos."""
        lasts = [self.autoreset.last_observation(infos[env], _row(obs, env)) for env in ended]
        is_reset = self.mode is AutoresetMode.SAME_STEP
        masks = self._masks() if self._has_masks and not is_reset and any(cut) else None
        totals = self.episode_returns[ended].tolist(), self.episode_lengths[ended].tolist()
        self.episode_returns[ended] = self.episode_lengths[ended] = 0
        seconds = round(time.time() - self._started_at, 6)
        for env, last, is_cut, total, length in zip(ended, lasts, cut, *totals, strict=True):
            info = infos[env]
            if info.get("final_info") is not None:  # The rest is the next episode's or a wrapper's.
                self.reset_infos[env], infos[env] = info, dict(info.pop("final_info"))
                info = infos[env]
                if "episode" in self.reset_infos[env]:
                    info["episode"] = self.reset_infos[env].pop("episode")
            info["terminal_observation"], info["TimeLimit.truncated"] = _copied(last), is_cut
            if masks is not None and is_cut:
                info["action_mask"] = masks[env]
            if not self._is_monitored:
                info["episode"] = {"r": total, "l": length, "t": seconds}

    def _reset_ended(self, obs: Any, dones: np.ndarray) -> None:
        first, given = self.vector_env.reset(options=_ResetOptions(reset_mask=dones.copy()))
        infos = _per_env(given, self.num_envs)
        space = self.observation_space
        for values, new in zip(_arrays(obs, space), _arrays(first, space), strict=True):
            values[dones] = new[dones]
        for env in dones.nonzero()[0].tolist():
            self.reset_infos[env] = infos[env]

    def _masks(self) -> np.ndarray:
        if (owner := owner_of(self.vector_env, "action_masks")) is not None:
            return np.array(owner.action_masks(), bool)  # type: ignore[attr-defined]
        return np.array(call_each(self.vector_env, range(self.num_envs), "action_masks"), bool)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        chosen = [*self._get_indices(indices)]
        if not self.has_attr(method_name):  # A worker would die of it.
            raise AttributeError(f"{self.vector_env} has no method {method_name!r}")
        if method_name == "action_masks":
            masks = self._masks().reshape(self.num_envs, -1)
            masks[self.waiting] = True  # A last state may allow nothing, and its action is ignored.
            return [*masks[chosen]]
        if (owner := owner_of(self.vector_env, method_name)) is not None:
            return [getattr(owner, method_name)(*args, **kwargs)] * len(chosen)
        return call_each(self.vector_env, chosen, method_name, *args, **kwargs)

    def has_attr(self, attr_name: str) -> bool:
        env = self.vector_env
        if attr_name == "action_masks" and vars(self).get("_has_masks"):  # Asked on every step.
            return True
        return owner_of(env, attr_name) is not None or (
            has_sub_envs(env)
            and all(call_each(env, range(self.num_envs), "has_wrapper_attr", attr_name))
        )

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        chosen = [*self._get_indices(indices)]
        if (owner := owner_of(self.vector_env, attr_name)) is not None:
            return [getattr(owner, attr_name)] * len(chosen)
        if not self.has_attr(attr_name):
            raise AttributeError(f"{self.vector_env} has no attribute {attr_name!r}")
        return call_each(self.vector_env, chosen, "get_wrapper_attr", attr_name)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        env, chosen = self.vector_env, [*self._get_indices(indices)]
        if (owner := owner_of(env, attr_name)) is None and has_sub_envs(env):
            call_each(env, chosen, "set_wrapper_attr", attr_name, value)
        elif len({*chosen}) == self.num_envs:
            setattr(owner or env.unwrapped, attr_name, value)
        else:
            raise ValueError(f"All envs of {env} share {attr_name!r}, so set it without indices")

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        """True for `Monitor`, whose statistics it gives, and for the vector env's own wrappers."""
        found = any(isinstance(layer, wrapper_class) for layer in layers_of(self.vector_env))
        return [found or wrapper_class is Monitor for _ in self._get_indices(indices)]

    def get_images(self) -> list[Any]:
        return list(self.vector_env.render() or [None] * self.num_envs)

    def close(self) -> None:
        self.vector_env.close()


class _ResetOptions(dict[str, Any]):
    """Gymnasium's envs pop the mask, and `RecordEpisodeStatistics` would then reset every count."""

    def pop(self, key: str, *default: Any) -> Any:
        return self.get(key, *default)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()  # What a sub-env would have been left with.


def adapter_of(env: vec_env.VecEnv | None) -> GymnasiumVecEnv | None:
    while isinstance(env, vec_env.VecEnvWrapper):
        env = env.venv
    return env if isinstance(env, GymnasiumVecEnv) else None


def as_vec_env(env: Any) -> Any:
    """Adapts a Gymnasium vector env, and passes any other env through."""
    if isinstance(env, VectorEnv) and not isinstance(env, vec_env.VecEnv):
        return GymnasiumVecEnv(env)
    inner, wrapper = env, None
    while isinstance(inner, vec_env.VecEnvWrapper):
        inner, wrapper = inner.venv, inner
    if wrapper is None or isinstance(inner, vec_env.VecEnv) or not isinstance(inner, VectorEnv):
        return env
    # Another library's wrapper may be an adapter itself, and then has the actions of one env.
    is_stock = type(wrapper).__module__.startswith("stable_baselines3.")
    if is_stock or wrapper.action_space == inner.action_space != _single(inner, "action_space"):
        raise ValueError(
            f"{type(wrapper).__name__} cannot wrap {inner}, which is a Gymnasium vector env and "
            "no VecEnv. Pass the vector env itself, whose episodes are logged in any case, or "
            "make the envs with SB3's make_vec_env."
        )
    return env


def with_idle_steps(env: vec_env.VecEnv, unfit_buffer: Any = None) -> GymnasiumVecEnv | None:
    """The adapter inside `env`, if some of its steps may only reset an env.

    :param unfit_buffer: the model's buffer, if it cannot leave such a step out.
    """
    adapter = adapter_of(env)
    if adapter is None or adapter.mode is not AutoresetMode.NEXT_STEP:
        return None
    objection = None
    if unfit_buffer is not None:
        objection = (
            f"A {type(unfit_buffer).__name__} cannot leave out the step that only resets a "
            f"NEXT_STEP vector env. {SAME_STEP_ADVICE}"
        )
    while isinstance(env, vec_env.VecEnvWrapper):
        if not isinstance(env, _INDIFFERENT):
            objection = (
                f"{type(env).__name__} would take the step that only resets a NEXT_STEP vector "
                f"env for a part of the next episode. {SAME_STEP_ADVICE}"
            )
        env = env.venv
    adapter.autoreset.refuse_next_step(objection)
    return adapter


def _single(env: VectorEnv, name: str) -> spaces.Space:
    """SuperSuit's envs have only the plain names, for the spaces of one env."""
    space = getattr(env, f"single_{name}", None)
    return getattr(env, name) if space is None else space


def _copied(obs: Any) -> Any:
    """An env may reuse its arrays."""
    return obs.copy() if type(obs) is np.ndarray else copy.deepcopy(obs)


def _arrays(obs: Any, space: spaces.Space) -> list[Any]:
    return [*taken_apart(space, obs, "The vector env's observation")]


def _row(obs: Any, env: int) -> Any:
    if isinstance(obs, dict):
        return {key: _row(values, env) for key, values in obs.items()}
    return tuple(_row(values, env) for values in obs) if isinstance(obs, tuple) else obs[env]


def _per_env(infos: dict[str, Any] | Infos, n_envs: int) -> Infos:
    """Gymnasium has an array for each key, and under `_key` the flags of the envs that gave it."""
    if isinstance(infos, list | tuple):  # The env may give the same dicts again.
        return [dict(info) for info in infos or [{}] * n_envs]
    each: Infos = [{} for _ in range(n_envs)]
    for key, values in infos.items():
        if isinstance(key, str) and key.startswith("_") and key[1:] in infos:
            continue
        if isinstance(values, dict):
            values = _per_env(values, n_envs)
        elif getattr(values, "shape", ())[:1] == (n_envs,):
            values = values.copy()
        elif not (isinstance(values, list | tuple) and len(values) == n_envs):
            values = [values] * n_envs
        given = infos.get(f"_{key}")
        for env in range(n_envs) if given is None else np.flatnonzero(given).tolist():
            each[env][key] = values[env]
    return each
