"""Saving, loading and resuming, in SB3's own format."""

import contextlib
import copy
import io
import os
import pickle
import uuid
import warnings
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file, recursive_getattr
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from typing_extensions import Self

from sb3_extras._acting import env_state, simulators
from sb3_extras._acting.collector import Collector
from sb3_extras._glossary import documented
from sb3_extras._replay import setup as replay_setup
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras._saving import (
    buffer_change,
    callbacks,
    checkpoint,
    checkpoint_file,
    migrations,
    model_file,
    parameters,
    untrusted,
)
from sb3_extras._saving.checkpoint_file import RunPosition
from sb3_extras._saving.files import Target, reading, replacing
from sb3_extras._saving.plain_pickle import is_library_part
from sb3_extras._saving.signals import signals_held


@documented
class Persistence(OffPolicyAlgorithm):
    """The part of `ExtrasAlgorithm` that deals with files."""

    _file_name: ClassVar[str]  # Written into files, and shared by subclasses.
    _aliases: ClassVar[tuple[str, ...]]

    _collector: Collector
    _cleanups: contextlib.ExitStack
    _demonstrations: UniformReplayBuffer | None = None
    _trained_with_masks: bool | None
    _began_as_stock = False
    _had_vec_normalize: bool | None = None  # None until a `learn`, or a file, has told.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._given_n_steps = self.n_steps  # Files keep whether it was left open.

    def _diverged(self, cause: str) -> ValueError:
        raise NotImplementedError

    def _adopt_demonstrations(self, stored: UniformReplayBuffer) -> None:
        raise NotImplementedError

    def _excluded_save_params(self) -> list[str]:
        derived = ["_actions", "_backend", "_collector", "_cleanups", "_own_schedules"]
        derived += ["_device_was_auto", "_demonstrations", "_last_scores"]
        return [*super()._excluded_save_params(), *self._aliases, *derived]

    def save(
        self,
        path: Target,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """SB3's `save`. A failure leaves the previous file as it was.

        :param exclude: names of attributes to leave out.
        :param include: names of attributes to keep, although they are usually left out.
        """
        self._format, self._saved_by = model_file.MODEL_FORMAT, self._file_name
        if self._had_vec_normalize is None and self._has_vec_normalize():
            self._had_vec_normalize = True
        if getattr(self.policy, "trained_with_masks", False):  # A script may have replaced it.
            self._trained_with_masks = True
        vars(self)[callbacks.SCORES] = vars(self).get("_last_scores", dict)()
        archive = io.BytesIO()  # SB3 seeks, which not every file can.
        with replacing(path, "zip") as file, signals_held():
            super().save(archive, exclude, include)
            file.write(archive.getbuffer())

    @classmethod
    def load(
        cls,
        path: Target,
        env: GymEnv | str | None = None,
        device: torch.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        *,
        weights_only: bool = False,
        **kwargs: Any,
    ) -> Self:
        """SB3's `load`, also for the stock peer's files. It reseeds only if given a `seed`.

        :param env: one to go on training in. None suffices for `predict`.
        :param custom_objects: values by name, to use in place of those in the file.
        :param print_system_info: whether to print the versions that wrote the file.
        :param weights_only: whether to run no code from the file. A part that is neither ours nor
            SB3's is then refused, unless `custom_objects` replaces it.
        :param kwargs: arguments of the model to change.
        """
        with reading(path, "zip") as file:
            header = model_file.read_header(file, path)
            cls._check_owner(header, path)
            model_file.check_keywords(cls, header, kwargs)
            if "stats_window_size" in kwargs:
                kwargs["_stats_window_size"] = kwargs.pop("stats_window_size")
            given = custom_objects or {}
            if weights_only:
                untrusted.check_tensors(file, path)
                # SB3 compares a `policy_kwargs` among the keywords with the file's.
                replaced = given.keys() | (kwargs.keys() - {"policy_kwargs"})
                stored = untrusted.attributes_of(cls, header, path, replaced)
                custom_objects = stored | {key: kwargs[key] for key in replaced & kwargs.keys()}
            else:
                custom_objects = migrations.noises_in(header)
            custom_objects |= given
            implied = migrations.attributes_for(header)
            implied |= buffer_change.attributes_for(header | implied, given | kwargs)
            kwargs = {key: value for key, value in implied.items() if key not in given} | kwargs
            with model_file.global_generators_untouched():
                env = env_state.prepare_env(env, 0)
                options = (custom_objects, print_system_info, force_reset)
                model = super().load(file, env, model_file.ReadOnCpu(device), *options, **kwargs)
        for name in model._get_torch_save_params()[1]:  # A subclass's own tensors.
            if (variable := recursive_getattr(model, name)) is not None:
                variable.data = variable.data.to(model.device)
        migrations.settle_statistics(model.policy, header)
        model._began_as_stock = migrations.began_as_stock(header)
        # In a stock model the raw observation lags by a step, so it differs in any case.
        if model._had_vec_normalize is None and not model._began_as_stock:
            observations = model._last_original_obs, model._last_obs
            model._had_vec_normalize = migrations.shows_normalization(*observations)
        vars(model).pop("_run_id", None)  # Without the buffer, this is not the file's run.
        model.set_random_seed(kwargs.get("seed"))
        return model

    @classmethod
    def _check_owner(cls, header: dict[str, Any], path: Target) -> None:
        saved_by = model_file.algorithm_of(header)
        if (owner := migrations.LOADS_INTO.get(saved_by, saved_by)) != cls._file_name:
            raise ValueError(
                f"{path} was saved by {saved_by}, so {cls.__name__} cannot load it."
                + (f" Use {owner}.load." if owner.isidentifier() else "")
            )

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env_state.prepare_env(env, self.verbose), force_reset)

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: torch.device | str = "auto"
    ) -> None:
        """SB3's, but it shares no tensor, and parameters that do not fit change nothing.

        :param load_path_or_dict: a model's file, or what `get_parameters` gives.
        :param exact_match: whether a missing or an extra entry is an error.
        :param device: unused: the values are copied to where the model is.
        """
        if isinstance(load_path_or_dict, dict):
            header, values = {}, copy.deepcopy(load_path_or_dict)
        else:
            with reading(load_path_or_dict, "zip") as file:
                header = model_file.read_header(file, load_path_or_dict, may_lack_data=True)
                _, values, _ = load_from_zip_file(file, load_data=False, device="cpu")
            migrations.convert_parameters(values, header)
        parts = {name: recursive_getattr(self, str(name), None) for name in values}
        for name in (name for name, part in parts.items() if part is None):
            raise ValueError(f"Key {name} is an invalid object name.")
        if exact_match and parts.keys() != (needed := {*self._get_torch_save_params()[0]}):
            raise ValueError(
                f"Names of parameters do not match agents' parameters: expected {needed}, got "
                f"{ {*parts} }. For some of them, pass exact_match=False."
            )
        parameters.keep_own_flags(values, parts)
        if not isinstance(device, model_file.ReadOnCpu):  # `load` has no model to lose.
            parameters.try_on_copies(values, parts, exact_match, type(self).__name__)
        super().set_parameters(values, exact_match, device)
        if header.get("_trained_with_masks"):
            self.trained_with_masks = True

    def save_replay_buffer(self, path: Target) -> None:
        """Writes the filled part only. A failure leaves the previous file as it was."""
        with replacing(path, "pkl") as file:
            pickle.dump(self.replay_buffer, file, protocol=5)

    def load_replay_buffer(
        self, path: Target, truncate_last_traj: bool = True, *, trusted: bool = False
    ) -> None:
        """Takes stock buffers too, and buffers filled by another number of envs.

        :param truncate_last_traj: whether its last episode counts as cut off, as in a new env.
        :param trusted: whether the file may run code, as it must if it holds more than plain data.
            It may in any case if `replay_buffer_class` is a class of your own.
        """
        with reading(path, "pkl") as file:
            if trusted or not is_library_part(self.replay_buffer_class or UniformReplayBuffer):
                loaded = pickle.load(file)
            else:
                loaded = untrusted.read_buffer(file, path, "pass trusted=True")
        self._adopt_buffer(loaded, truncate_last_traj)

    def _adopt_buffer(self, loaded: object, truncate_last_trajectory: bool) -> None:
        settings = self._replay_settings()
        self.replay_buffer = replay_setup.adopt(settings, loaded, truncate_last_trajectory)

    def _replay_settings(self) -> replay_setup.ReplaySettings:
        kind = replay_setup.ReplaySettings
        return kind(*(getattr(self, name) for name in kind._fields))

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        self._had_vec_normalize = self._has_vec_normalize()
        has_checkpoints = checkpoint.has_checkpoints(callback)
        if self.env is not None:
            simulators.record(self.env, for_checkpoints=has_checkpoints)
        if has_checkpoints:  # A best model then tells `resume` what it scored.
            self._last_scores = lambda: callbacks.last_scores(callback)
            self.when_learn_ends(lambda: vars(self).pop("_last_scores", None))
        return super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )

    def _has_vec_normalize(self) -> bool:
        return self._vec_normalize_env is not None and self._vec_normalize_env.norm_obs

    @property
    def trained_under_vec_normalize(self) -> bool:
        """Whether a `VecNormalize` changed the observations in the last `learn`. Files keep it."""
        known = self._had_vec_normalize
        return self._has_vec_normalize() if known is None else known

    # What `checkpoint.Checkpointable` asks for.

    def run_position(self) -> RunPosition:
        """Which run this is, and how far it has got."""
        return RunPosition(vars(self).setdefault("_run_id", uuid.uuid4().hex), self._n_updates)

    def when_learn_ends(self, cleanup: Callable[[], None]) -> None:
        """Calls `cleanup` when the current `learn` returns or raises.

        :param cleanup: a function without arguments.
        """
        self._cleanups.callback(cleanup)

    def held_actions(self) -> dict[str, Any]:
        """The actions that are being repeated, and for how much longer."""
        return vars(self._collector.holds)

    def stored_demonstrations(self) -> UniformReplayBuffer | None:
        """What `load_demonstrations` has kept."""
        return self._demonstrations

    def check_weights(self) -> None:
        """Raises a `ValueError` if training has diverged."""
        if not all(parameter.isfinite().all() for parameter in self.policy.parameters()):
            raise self._diverged("a weight is not finite")

    @classmethod
    def resume(
        cls,
        path: str | os.PathLike[str],
        env: GymEnv | str,
        callback: MaybeCallback = None,
        *,
        progress_bar: bool = False,
        **kwargs: Any,
    ) -> Self:
        """Train on from a `ResumableCheckpoint` to the step that its run was heading for.

        :param path: the checkpoint's folder, where checkpoints go on being written.
        :param env: an id, or an env built like the run's own.
        :param callback: new callbacks. SB3's own go on where those of the run were.
        :param kwargs: passed to `load`.
        """
        if kwargs.get("weights_only"):
            raise ValueError(
                "resume unpickles the run's envs and buffer, so it has no weights_only. Open a "
                "checkpoint that you do not trust with load(..., weights_only=True)."
            )
        file = checkpoint_file.find(path)
        header, run = checkpoint_file.read_header(file), checkpoint_file.read_run(file)
        if isinstance(env, str):
            env = env_state.rebuild(env, header["n_envs"], run["env"])
        model = cls.load(file, env, force_reset=False, **kwargs)
        vars(model)["_run_id"] = header.get("_run_id")
        model._adopt_buffer(checkpoint_file.read_buffer(file), truncate_last_trajectory=False)
        if (stored := checkpoint_file.read_demonstrations(file)) is not None:
            model._adopt_demonstrations(stored)
        model._restore_episodes(run)
        if (
            logger := checkpoint.reopened_logs(run, model.num_timesteps, model.verbose)
        ) is not None:
            model.set_logger(logger)
        model_file.set_global_generators(run["global_generators"])
        callbacks.restore(callback, run["callbacks"], model.num_timesteps, model.n_envs)
        guards = [
            callbacks.BestModelGuard(each, header.get("_run_id"))
            for each in callbacks.evaluators_in(callback)
        ]
        for guard in guards:
            model.when_learn_ends(guard.release)
        steps_left = model._total_timesteps - model.num_timesteps
        return model.learn(
            steps_left,
            [*checkpoint.with_checkpoints(callback, file.parent, run["save_freq"]), *guards],
            log_interval=run["log_interval"],
            reset_num_timesteps=False,
            progress_bar=progress_bar and steps_left > 0,
        )

    def _restore_episodes(self, run: checkpoint_file.Run) -> None:
        assert self.env is not None
        obstacle, doubt = env_state.restore(self.env, run["env"])
        if doubt:
            warnings.warn(
                f"The env cannot be restored for certain, because {doubt}. Its episode goes on, "
                "but training may differ from an unbroken run.",
                stacklevel=3,
            )
        if not obstacle:
            self.held_actions().update(run["holds"])
            return
        warnings.warn(
            f"The env cannot be restored, because {obstacle}. Training goes on from a new "
            "episode, so it will differ from an unbroken run.",
            stacklevel=3,
        )
        self._last_obs = None
        if self.seed is not None:  # Do not play the run's first episodes again.
            self.env.seed(self.seed + self.num_timesteps)
        if truncate := getattr(self.replay_buffer, "truncate_last_trajectory", None):
            truncate()
