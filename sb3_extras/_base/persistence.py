"""Saving, loading and resuming, in SB3's own format."""

import copy
import io
import os
import pickle
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import torch
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file, recursive_getattr
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback

from sb3_extras._acting.env_state import prepare_env
from sb3_extras._replay import setup as replay_setup
from sb3_extras._saving import checkpoint, model_file
from sb3_extras._saving.files import Target, reading, replacing, unpickle

_LOADS_INTO = {"DQN": "PERDQN", "TD3": "DelayedTD3", "DDPG": "OUDDPG"}
_IMPLEMENTATION_FLAGS = ("fused", "foreach", "capturable")


class Persistence(OffPolicyAlgorithm):
    """The part of `ExtrasAlgorithm` that deals with files."""

    _file_name: ClassVar[str]  # Written into files, and shared by subclasses.
    _aliases: ClassVar[tuple[str, ...]]

    def _excluded_save_params(self) -> list[str]:
        derived = ["_actions", "_backend", "_collector", "_cleanups", "_own_schedules"]
        return [*super()._excluded_save_params(), *self._aliases, *derived, "_device_was_auto"]

    def save(
        self,
        path: Target,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """SB3's `save`. A failure leaves the previous file as it was."""
        self._format, self._saved_by = model_file.MODEL_FORMAT, self._file_name
        archive = io.BytesIO()
        super().save(archive, exclude, include)
        with replacing(path, "zip") as file:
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
        **kwargs: Any,
    ) -> Self:
        """SB3's `load`, also for the stock peer's files. It reseeds only if given a `seed`."""
        with reading(path, "zip") as file:
            header = model_file.read_header(file, path)
            saved_by = model_file.algorithm_of(header)
            owner = _LOADS_INTO.get(saved_by, saved_by)
            if owner != cls._file_name:
                raise ValueError(
                    f"{path} was saved by {saved_by}, so {cls.__name__} cannot load it."
                    + (f" Use {owner}.load." if owner.isidentifier() else "")
                )
            model_file.check_keywords(cls, header, kwargs)
            if "stats_window_size" in kwargs:
                kwargs["_stats_window_size"] = kwargs.pop("stats_window_size")
            if saved_by in _LOADS_INTO:
                kwargs = model_file.stock_defaults(header) | kwargs
            with model_file.global_generators_untouched():
                env = prepare_env(env, 0)
                options = (custom_objects, print_system_info, force_reset)
                model = super().load(file, env, device, *options, **kwargs)
        model.set_random_seed(kwargs.get("seed"))
        return model

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(prepare_env(env, self.verbose), force_reset)

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: torch.device | str = "auto"
    ) -> None:
        """SB3's, but optimizers neither share another model's tensors nor take on its flags."""
        if isinstance(load_path_or_dict, dict):
            parameters = copy.deepcopy(load_path_or_dict)
        else:
            _, parameters, _ = load_from_zip_file(load_path_or_dict, load_data=False, device=device)
        for name, state in parameters.items():
            optimizer = recursive_getattr(self, name, None)
            if isinstance(optimizer, torch.optim.Optimizer):
                groups = state.get("param_groups", ())  # If they are missing, SB3 says so below.
                for saved, live in zip(groups, optimizer.param_groups, strict=False):
                    saved.update(
                        {flag: live[flag] for flag in _IMPLEMENTATION_FLAGS if flag in live}
                    )
        super().set_parameters(parameters, exact_match, device)

    def save_replay_buffer(self, path: Target) -> None:
        """Writes the filled part only. A failure leaves the previous file as it was."""
        with replacing(path, "pkl") as file:
            pickle.dump(self.replay_buffer, file, protocol=5)

    def load_replay_buffer(self, path: Target, truncate_last_traj: bool = True) -> None:
        """Takes stock buffers too, and buffers filled by another number of envs."""
        with reading(path, "pkl") as file:
            loaded = unpickle(file, path)
        model: Any = self
        self.replay_buffer = replay_setup.adopt(model, loaded, truncate_last_traj)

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
        :param callback: further callbacks; they are not part of a checkpoint.
        :param kwargs: passed to `load`.
        """
        return checkpoint.resume(cls, path, env, callback, progress_bar, kwargs)
