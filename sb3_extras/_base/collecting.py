"""The part of the base class that SB3's loop asks for actions, and hands transitions to."""

import warnings
from collections.abc import Callable
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from torch import Tensor, nn

from sb3_extras._acting.collector import Collector, Infos, UnfitValue, has_masks
from sb3_extras._acting.exploration import CorrelatedNoise, check_noise_width, has_own_sample
from sb3_extras._acting.last_masks import telling_last_masks
from sb3_extras._acting.vector_env import adapter_of
from sb3_extras._base.training import Training
from sb3_extras._checks import is_library_code, is_unchanged
from sb3_extras._glossary import documented
from sb3_extras._kernels.finite import unfit_row
from sb3_extras._learning.backend import Backend
from sb3_extras._learning.inference import Inference
from sb3_extras._learning.randomness import torch_seeded_from
from sb3_extras._networks.layers import locked
from sb3_extras._networks.predictor import Predictor, missing_masks
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._spaces import flattened, has_start, shapes_of

# Through these SB3 chooses an action. We take a quicker way only while none is the user's.
_POLICY_METHODS = ("predict", "_predict", "obs_to_tensor", "scale_action", "unscale_action")
_choosers_of = attrgetter("predict", *(f"policy.{name}" for name in _POLICY_METHODS))
_STEPS_PER_RANDOM_EPISODE = 1_000  # At most, on average: an env's episodes may never end.
_MOST_DRAWS = 1_000  # From the space's own `sample`, for one action that the mask allows.


@documented
class Collecting(Training):
    """A subclass gives `_act`."""

    _excluded: ClassVar = ["_inference", "_choosers_seen", "_users_chooser", "_acts_in_predict"]

    action_repeat: int
    random_steps: int | None
    random_repeat: int | None = None
    random_episodes: int = 0
    _mid_step: bool
    _acts_in_predict = False
    _trained_with_masks: bool | None = None  # For model files. Those of 0.1 do not say.

    @property
    def trained_with_masks(self) -> bool:
        """Whether a mask has forbidden an action in training, so that `predict` needs masks.

        Files keep it. A `learn` in an env without masks clears it, and so may you.
        """
        return getattr(self.policy, "trained_with_masks", False)

    @trained_with_masks.setter
    def trained_with_masks(self, value: bool) -> None:
        self._trained_with_masks = self.policy.trained_with_masks = value

    def _note_masks(self, masks: np.ndarray | Tensor) -> None:
        if not (self._collector.env_lacks_masks or self.trained_with_masks or masks.all()):
            self.trained_with_masks = True

    def _act(self, observations: Any, masks: np.ndarray | None) -> np.ndarray:
        """One flat row of actions per env, as the networks see them."""
        raise NotImplementedError

    def _needs_own_acting(self) -> str | None:
        """An option in use that a policy's `predict` knows nothing of."""
        return None

    def _exploration_noise(self, noise: ActionNoise) -> np.ndarray:
        return noise()

    def _hold_durations(self, at_random: bool) -> np.ndarray | int | None:
        if at_random and self.random_repeat:
            return self.random_repeat
        return self.action_repeat if self.action_repeat > 1 else None

    def _warm_up(self, learning_starts: int) -> int:
        """The step at which random actions end, as far as is known now."""
        if self.random_steps is not None:
            return self.random_steps
        if self._episode_num < self.random_episodes:
            return max(learning_starts, self.random_episodes * _STEPS_PER_RANDOM_EPISODE)
        return learning_starts

    def _setup_collecting(self) -> None:
        self._collector = Collector(self._actions, self.n_envs)
        self._inference = Inference(Backend(type(self).__name__, announces=False))
        self._choosers_seen: tuple[Any, ...] = ()
        self._users_chooser: str | None = None
        self._settle_masks()
        if not isinstance(self.policy, Predictor) and (
            self._actions.rounds or has_start(self.observation_space)
        ):
            raise ValueError(
                "A Box of integer actions, and discrete observations that do not start at 0, need "
                "one of sb3_extras' policies, or a subclass"
            )

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        if self._trained_with_masks is None and "policy" in vars(self):
            self._settle_masks()

    def _settle_masks(self) -> None:
        known = self._trained_with_masks
        if known is None and not (self._n_updates and "_saved_by" in vars(self)):
            known = self.trained_with_masks
        elif known is None and self.env is not None:  # A file of 0.1, which used any env's masks.
            known = bool(self._actions.n_choices) and has_masks(self.env)
        if known is not None:
            self.trained_with_masks = known

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), *self._excluded]

    def _new_noise(self, memory: float, sigma: float) -> CorrelatedNoise:
        generator = np.random.default_rng(self._generator.integers(2**63))
        return CorrelatedNoise(self.n_envs, self._actions.size, memory, sigma, generator)

    def _setup_noise(self) -> None:
        noise = self.action_noise
        if isinstance(noise, CorrelatedNoise):
            noise.resize(self.n_envs)
        elif isinstance(noise, VectorizedActionNoise) and noise.n_envs != self.n_envs:
            self.action_noise = noise.base_noise
        elif noise is not None and not isinstance(noise, ActionNoise):
            raise ValueError(f"action_noise must be an ActionNoise or None, not {noise!r}")
        if noise is not None and not self._actions.continuous:
            raise ValueError("action_noise applies to Box actions only")

    @locked
    def _infer(
        self, network: nn.Module, function: Callable[..., Tensor], *inputs: Any
    ) -> np.ndarray:
        """`function(network, *inputs)` on arrays, in evaluation mode."""
        backend = self._backend
        if not backend.has_modes or (backend.is_fused and not backend.users_code):
            return self._inference.run(self.backend, network, function, self.device, inputs)
        with torch_seeded_from(self._generator, self.num_timesteps):  # The user's layers may draw.
            return self._inference.run(self.backend, network, function, self.device, inputs)

    @locked
    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """SB3's `predict`, with sb3-contrib's `action_masks` for discrete actions."""
        observation = flattened(observation, self.observation_space)
        if self._acts_in_predict and shapes_of(observation) == shapes_of(self._last_obs):
            # An override has called us while collecting, and keeps the masks and the exploration.
            masks = self._collector.masks
            if action_masks is not None:
                masks = self._actions.read_masks(action_masks, self.n_envs)
            if not deterministic:
                return self._actions.to_env(self._act(observation, masks)), state
            action_masks = masks
        needs_masks = action_masks is None and self.trained_with_masks
        if needs_masks and is_unchanged(self.policy.predict, self.policy):  # An override may know.
            raise missing_masks()
        return self._predict(observation, state, episode_start, deterministic, action_masks)

    def _predict(
        self, observation: Any, state: Any, episode_start: Any, deterministic: bool, masks: Any
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        given = {} if masks is None else {"action_masks": masks}
        return self.policy.predict(observation, state, episode_start, deterministic, **given)

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self.env is None:
            raise AssertionError("You must set the environment before calling learn()")
        if self._mid_step or np.size(self._last_episode_starts) != self.n_envs:  # type: ignore[arg-type]
            self._last_obs = None  # It is not what the envs show now.
        resets = reset_num_timesteps or self._last_obs is None
        if not resets and (adapter := adapter_of(self.env)) and not adapter.was_reset:
            warnings.warn(
                "The vector env is reset despite force_reset=False, since it does not tell which "
                "of its episodes have ended. To go on with them, pass the earlier model.get_env().",
                stacklevel=2,
            )
            self._last_obs, resets = None, True
        self._mid_step = False
        self._setup_noise()
        noise, share_frames = self.action_noise, self.optimize_memory_usage
        buffer = self.replay_buffer
        # Hide two things from SB3: noise that it would reset in mid-episode, and a flag for which
        # it would mark our buffer's last transition as terminal.
        if not resets and (self.n_envs == 1 or isinstance(noise, VectorizedActionNoise)):
            self.action_noise = None
        self.optimize_memory_usage &= not isinstance(buffer, UniformReplayBuffer)
        try:
            result = super()._setup_learn(
                total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
            )
        finally:
            self.action_noise = self.action_noise or noise
            self.optimize_memory_usage = share_frames
        try:
            self._collector.begin(
                self.env, self._vec_normalize_env, buffer, self._last_obs if resets else None
            )
        except UnfitValue as error:
            raise self._refused(error) from None
        if self._collector.masks is None:
            self.trained_with_masks = False
        elif not isinstance(self.policy, Predictor):
            raise ValueError("Action masks need one of sb3_extras' policies, or a subclass")
        else:
            self._cleanups.enter_context(telling_last_masks(self.env))
        self._fuses()
        return result

    def _refused(self, error: UnfitValue) -> ValueError:
        self._mid_step = True
        return ValueError(f"{error} at step {self.num_timesteps}")

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        self._mid_step = True
        actions, collector = self._actions, self._collector
        if (masks := collector.masks) is not None:
            self._note_masks(actions.check_playable(masks))
        if (choosers := _choosers_of(self)) != self._choosers_seen:
            self._find_users_chooser(choosers)
        if at_random := self.num_timesteps < self._warm_up(learning_starts):
            chosen = self._random_actions(masks)
        else:
            chosen = (
                self._predicted(masks) if self._users_chooser else self._act(self._last_obs, masks)
            )
            if not actions.discrete and unfit_row(chosen) >= 0:
                raise self._diverged("the actor's output is not finite")
            if action_noise is not None:
                noise = np.asarray(self._exploration_noise(action_noise)).reshape(self.n_envs, -1)
                check_noise_width(noise.shape[1], actions.size)
                chosen = np.minimum(np.maximum(chosen + noise, -1), 1)
        if (durations := self._hold_durations(at_random)) is not None:
            chosen = collector.hold(chosen, durations)
        if self._vec_normalize_env is not None:
            collector.note_statistics(self._vec_normalize_env)
        if actions.discrete:
            for_env = actions.to_env(chosen)
            return for_env, for_env
        if self._users_chooser == "policy":
            shaped = chosen if actions.mixed else chosen.reshape(-1, *actions.shape)
            return self.policy.unscale_action(shaped), chosen
        return actions.to_env(chosen), chosen

    def _find_users_chooser(self, choosers: tuple[Any, ...]) -> None:
        own_predict = is_unchanged(choosers[0], self)
        of_policy = [is_unchanged(method, self.policy) for method in choosers[1:]]
        if (q_net := getattr(self.policy, "q_net", None)) is not None:
            of_policy.append(not hasattr(q_net, "_predict") or is_library_code(q_net._predict))
        self._users_chooser = "policy" if not all(of_policy) else None if own_predict else "model"
        if self._users_chooser == "policy" and (option := self._needs_own_acting()):
            raise ValueError(
                f"{option} has no effect if the policy overrides how actions are chosen"
            )
        self._choosers_seen = choosers

    def _as_networks_see(self, chosen: Any, count: int, source: str) -> np.ndarray:
        actions = self._actions
        if actions.mixed:
            flat = self.policy.scale_action(chosen).reshape(-1, actions.size)
            if len(flat) != count:
                raise ValueError(f"{source} gave {len(flat)} action(s), not {count}")
        elif (chosen := np.asarray(chosen)).size != count * actions.size:
            raise ValueError(f"{source} gave shape {chosen.shape}, not {(count, *actions.shape)}")
        elif actions.continuous:
            flat = self.policy.scale_action(chosen.reshape(-1, *actions.shape))
            flat = flat.reshape(-1, actions.size)
        else:
            flat = chosen.reshape(-1, actions.size).astype(np.int64) - actions.start
        return flat

    def _random_actions(self, masks: np.ndarray | None) -> np.ndarray:
        if has_own_sample(self.action_space):
            return self._sampled_by_space(self.n_envs, masks)
        return self._actions.uniform(self._generator, self.n_envs, masks)

    def _sampled_by_space(self, count: int, masks: np.ndarray | None) -> np.ndarray:
        """Flat actions from the space's own `sample`, which knows nothing of the masks."""
        source = "The space's `sample`"

        def draw(mask: np.ndarray | None) -> np.ndarray:
            for _ in range(_MOST_DRAWS):
                flat = self._as_networks_see([self.action_space.sample()], 1, source)
                if mask is None or self._actions.allows(mask[None], flat)[0]:
                    return flat
            raise ValueError(f"{source} keeps choosing an action that the mask forbids")

        return np.concatenate([*map(draw, [None] * count if masks is None else masks)])

    @locked
    def _predicted(self, masks: np.ndarray | None) -> np.ndarray:
        self._acts_in_predict = self._users_chooser == "model"
        given = {} if masks is None or self._acts_in_predict else {"action_masks": masks}
        try:
            with torch_seeded_from(self._generator, self.num_timesteps):
                chosen, _ = self.predict(self._last_obs, deterministic=False, **given)  # type: ignore[arg-type]
        finally:
            del self._acts_in_predict
        flat = self._as_networks_see(chosen, self.n_envs, "`predict`")
        if masks is not None and not self._actions.allows(masks, flat).all():
            raise ValueError("`predict` chose an action that the mask forbids")
        return flat

    def _restart_noise(self, noise: ActionNoise, envs: list[int]) -> None:
        if envs:
            noise.reset(**({"indices": envs} if self.n_envs > 1 else {}))

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: np.ndarray | dict[str, np.ndarray],
        reward: np.ndarray,
        dones: np.ndarray,
        infos: Infos,
    ) -> None:
        obs, raw_new_obs, wrapper = self._last_obs, new_obs, self._vec_normalize_env
        if wrapper is not None:
            reward = wrapper.get_original_reward()
            if wrapper.norm_obs:
                obs, raw_new_obs = self._last_original_obs, wrapper.get_original_obs()
            else:
                wrapper = None
        step = buffer_action, raw_new_obs, reward, dones, infos
        try:
            self._collector.store(self.env, wrapper, replay_buffer, obs, step)  # type: ignore[arg-type]
        except UnfitValue as error:
            raise self._refused(error) from None
        if (idling := self._collector.idling) is not None and self.action_noise is not None:
            self._restart_noise(self.action_noise, idling.idle.tolist())
        self._last_obs, self._last_original_obs = new_obs, raw_new_obs
        self._mid_step = False
