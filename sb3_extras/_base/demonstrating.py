"""The part of the base class that decides what the updates are fed: logged or replayed rows."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import configure_logger
from tqdm.auto import tqdm
from typing_extensions import Self

from sb3_extras._acting.collector import has_masks
from sb3_extras._base.rollouts import Rollouts
from sb3_extras._checks import check_number, whole_number
from sb3_extras._glossary import documented
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.batch_loader import BatchLoader
from sb3_extras._learning.mixed_loader import MixedLoader
from sb3_extras._replay import demonstrations, logged_sources
from sb3_extras._replay.episodes import awaits_episode, can_be_sampled
from sb3_extras._replay.logged_units import check_units
from sb3_extras._replay.setup import follow_env
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._saving.logged_files import open_source

_UPDATES_BETWEEN_LOGS = 1000
_BURSTS_BEFORE_NOTICE = 2000


@documented
class Demonstrating(Rollouts):
    """A subclass's `_update` adds its imitation term wherever `_imitates` says so."""

    _had_demonstrations = False  # Model files keep this, and not the demonstrations.
    _env_has_masks: bool | None = None  # Files keep it, for a model that is loaded without an env.
    _bursts_put_off: int | None = None  # Counted within a `learn`.

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_bursts_put_off"]

    def load_demonstrations(self, source: Any) -> Self:
        """Keep logged transitions beside the replay buffer, after any that are there already.

        :param source: a Minari dataset or its local id; a replay buffer or its file; or a mapping
            or .npz file of observations, actions, rewards, next_observations, terminations and
            truncations, in the env's units. If anything in it is wrong, nothing is loaded.
        """
        new, old = open_source(source, self.action_space), self._demonstrations
        if not new.size:
            raise ValueError("The demonstrations hold no transition")
        check_units("action_space", new.action_space, self.action_space)
        # A VecNormalize gives images other bounds, although a log holds them raw.
        is_scaled = self.trained_under_vec_normalize or self._has_vec_normalize()
        check_units("observation_space", new.observation_space, self.observation_space, is_scaled)
        sources = [new] if old is None else [logged_sources.from_buffer(old, old.action_space), new]
        self._follow_masks()
        model_spaces = self.observation_space, self.action_space
        stored = demonstrations.store(sources, *model_spaces, self._feed.gives_masks)
        self._require_masks(stored)
        wrapper = self._vec_normalize_env  # Trained networks rely on its statistics as they are.
        if wrapper is not None and wrapper.training and not self._n_updates:
            demonstrations.fit_wrapper(wrapper, stored, start=stored.size() - new.size)
        self._adopt_demonstrations(stored)
        return self

    @property
    def n_demonstrations(self) -> int:
        """How many logged transitions the model holds."""
        return 0 if self._demonstrations is None else self._demonstrations.size()

    def _adopt_demonstrations(self, stored: UniformReplayBuffer) -> None:
        self._demonstrations, self._had_demonstrations = stored, True
        self._feed = self._new_feed()

    def _new_feed(self) -> BatchLoader:
        """A policy that learns among the legal actions alone is lost in an env without masks."""
        gives_masks = self._env_has_masks is not False
        if self._demonstrations is None:
            return BatchLoader(self._actions, gives_masks)
        feed = MixedLoader(self._actions, self._demonstrations, gives_masks)
        feed.share = self.demonstration_share
        return feed

    def _follow_masks(self) -> None:
        if self.env is not None:
            known = self._env_has_masks
            self._env_has_masks = bool(self._actions.n_choices) and has_masks(self.env)
            if self._env_has_masks != known:
                self._feed = self._new_feed()

    def _require_masks(self, stored: UniformReplayBuffer | None) -> None:
        if self._env_has_masks and stored is not None and not stored.illegal.size:
            raise ValueError(
                "The env has action masks, so the demonstrations need action_masks and "
                'next_action_masks, or in Minari info["action_mask"]. Otherwise their targets '
                "would count on illegal actions."
            )

    def _setup_training(self) -> None:
        super()._setup_training()
        self._feed = self._new_feed()
        self._follow_masks()

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset)
        follow_env(self._replay_settings(), vars(self).get("replay_buffer"))
        if "_feed" in vars(self):
            self._follow_masks()

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        if not self._puts_off_updates():
            super().train(gradient_steps, batch_size)

    def _puts_off_updates(self) -> bool:
        """`learn` waits for an episode that HER can sample. A call of the user's gets the error."""
        if self._bursts_put_off is None or not awaits_episode(self.replay_buffer):
            return False
        if self._demonstrations is not None and self.demonstration_share:
            return False
        self._bursts_put_off += 1
        if self._bursts_put_off == _BURSTS_BEFORE_NOTICE:
            logging.getLogger("sb3_extras").warning(
                "At step %d the updates still wait, because HER's buffer holds no whole episode. "
                "Give the env a time limit, and make buffer_size hold several episodes.",
                self.num_timesteps,
            )
        return True

    def _imitates(self, batch: Batch) -> bool:
        return batch.is_demonstration is not None and self.bc_coef > 0

    def _bc_weight(self) -> float:
        """It fades as the model's own experience grows, or it could never outdo a demonstrator."""
        shown, buffer = self.n_demonstrations, self.replay_buffer
        return self.bc_coef * shown / (shown + buffer.size() * buffer.n_envs)

    def _check_imitation(self) -> None:
        check_number("demonstration_share", self.demonstration_share, high=1)
        check_number("bc_coef", self.bc_coef)

    def _prepare_buffer(self) -> Any:
        if (stored := self._demonstrations) is not None:
            self._check_imitation()  # A callback may anneal them.
            stored.n_steps, stored.gamma = self.n_steps, self.gamma
            self._feed.share = self.demonstration_share  # type: ignore[attr-defined]
        return super()._prepare_buffer()

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        result = super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        if getattr(self.replay_buffer, "env", self.env) is None:  # A copy of HER's has lost it.
            follow_env(self._replay_settings(), self.replay_buffer)
        self._bursts_put_off = 0
        self.when_learn_ends(lambda: vars(self).pop("_bursts_put_off", None))
        self._follow_masks()
        self._require_masks(self._demonstrations)
        if self._demonstrations is None and self._had_demonstrations:
            self._had_demonstrations = False
            logging.getLogger("sb3_extras").warning(
                "This model had demonstrations, which a model file does not hold. It now learns "
                "without them, unless you call load_demonstrations first."
            )
        return result

    def pretrain(
        self, gradient_steps: int, *, callback: MaybeCallback = None, progress_bar: bool = False
    ) -> Self:
        """Learn from the demonstrations and the replay buffer, without an env step.

        Schedules run their whole course within the call. A later `learn` has no random warm-up.

        :param callback: its `on_step` follows each update, and stops the rest by returning False.
        :param gradient_steps: how many updates.
        """
        gradient_steps = whole_number("gradient_steps", gradient_steps, 0)
        self._check_pretraining()
        if not self._custom_logger:
            name = f"{type(self).__name__}_pretrain"
            self._logger = configure_logger(self.verbose, self.tensorboard_log, name)
        callback = self._init_callback(callback)
        callback.on_training_start({"self": self, "gradient_steps": gradient_steps}, globals())
        with (
            self._own_progress(),
            self._scales_in_training(),
            self._tapes_in_use(callback),
            tqdm(range(gradient_steps), disable=not progress_bar) as steps,
        ):
            for step in steps:
                self._current_progress_remaining = 1 - step / gradient_steps
                self.train(gradient_steps=1, batch_size=self.batch_size)
                self._on_pretraining_step()
                if (step + 1) % _UPDATES_BETWEEN_LOGS == 0 or step + 1 == gradient_steps:
                    self.logger.dump(self._n_updates)
                callback.update_locals({"gradient_step": step})
                if not callback.on_step():
                    break
        callback.on_training_end()
        return self

    def _check_pretraining(self) -> None:
        if self._demonstrations is None and not can_be_sampled(self.replay_buffer):
            raise ValueError("There is nothing to learn from: call load_demonstrations first")
        if not (self.demonstration_share or can_be_sampled(self.replay_buffer)):
            raise ValueError("demonstration_share is 0, and the replay buffer is empty")
        self._follow_masks()
        self._require_masks(self._demonstrations)
        if self.trained_under_vec_normalize and not self._has_vec_normalize():
            raise ValueError(
                "This model's observations came through a VecNormalize. Give it that env, so that "
                "the stored ones are scaled alike."
            )

    @contextlib.contextmanager
    def _own_progress(self) -> Iterator[None]:
        before = self._current_progress_remaining
        try:
            yield
        finally:
            self._current_progress_remaining = before
            self.policy.set_training_mode(False)

    @contextlib.contextmanager
    def _scales_in_training(self) -> Iterator[None]:
        """A call on the same data goes on from this one. On other data, its weights are kept."""
        data = self.replay_buffer if self._demonstrations is None else self._demonstrations
        self._scales.review(self.policy, data, is_untrained=False)
        try:
            yield
        finally:
            self._scales.leave(self.policy, data)

    def _on_pretraining_step(self) -> None:
        """What `_on_step` is to an env step."""
        self._had_vec_normalize = self._has_vec_normalize()
        if self.random_steps is None:
            self.random_steps = self.random_episodes = 0
