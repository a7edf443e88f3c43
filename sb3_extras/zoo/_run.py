"""The zoo's experiment manager, with our settings files and a careful reading of any."""

import argparse
import contextlib
from collections import OrderedDict
from pathlib import Path
from pprint import pprint
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import ALGOS
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_extras._algorithms import ALGORITHMS
from sb3_extras._input.errors import InputError, inside, one_line
from sb3_extras._input.names import spelling
from sb3_extras._input.settings import Settings, policy_for
from sb3_extras.zoo import _entry, _settings_file
from sb3_extras.zoo._registration import default_settings_file


class Run(ExperimentManager):
    def __init__(
        self,
        args: argparse.Namespace,
        algo: str,
        *rest: Any,
        config: str | None = None,
        **options: Any,
    ) -> None:
        options["config"] = config or default_settings_file(algo)
        super().__init__(args, algo, *rest, **options)
        self._config_was_given = bool(config)
        self._policy_is_open = False  # nobody chose it with this env in mind

    def setup_experiment(self) -> tuple[BaseAlgorithm, Settings] | None:
        """Settings are evaluated and used all through the set-up, so any error may be theirs."""
        try:
            return super().setup_experiment()
        except Exception as error:
            self._remove_unused_folder()
            if isinstance(error, InputError) or self.verbose > 1:
                raise
            raise InputError(
                f"cannot set up {self.algo} with {self.config}: {one_line(error)} "
                "(--verbose 2 shows the traceback)"
            ) from error

    def _remove_unused_folder(self) -> None:
        """`enjoy` would take it for the latest run."""
        with contextlib.suppress(OSError):
            Path(self.params_path).rmdir()
            for monitor in Path(self.save_path).glob("*.monitor.csv"):
                monitor.unlink()
            Path(self.save_path).rmdir()

    def read_hyperparameters(self) -> tuple[Settings, Settings]:
        """In the zoo's order: the file's entry, then a study's trial, then the command line."""
        print(f"Loading hyperparameters from: {self.config}")
        cls = ALGOS[self.algo]
        with inside(self.config):
            name, entry = self._read_entry(cls)
        changes: Settings = {}
        if self.storage and self.study_name and self.trial_id is not None:
            changes = self.load_trial(self.storage, self.study_name, self.trial_id)
        with inside("-params"):
            changes |= _entry.with_proper_keys(self.custom_hyperparams, cls)
        self._policy_is_open = "policy" not in changes and (
            "policy" not in entry or spelling(name) == "default"
        )
        if "env_kwargs" in entry | changes and self.env_kwargs:
            changes["env_kwargs"] = self.env_kwargs
        budget = {"n_timesteps": self.n_timesteps} if self.n_timesteps > 0 else {}
        with inside(f"{self.config}: {name}{' with -params' if self.custom_hyperparams else ''}"):
            settings = _entry.with_proper_values(budget | entry | changes, cls)

        saved = OrderedDict(sorted(settings.items()))
        print(f"Using {name!r} hyperparameters (ones being tuned will be overridden):")
        pprint(saved)
        return settings, saved

    def _read_entry(self, cls: type[BaseAlgorithm]) -> tuple[str, Settings]:
        entries, env = _settings_file.read_entries(self.config), self.env_name.gym_id
        name = _settings_file.entry_name(entries, env, self.is_atari(env))
        with inside(name):
            if entries[name] is None:
                raise InputError("the entry is empty; indent its settings")
            entry = _entry.with_proper_keys(entries[name], cls)
        if self._config_was_given:
            _settings_file.check_nothing_is_missed(entries, name, env, _entry.known_keys(cls))
        return name, entry

    def _load_pretrained_agent(self, hyperparams: Settings, env: VecEnv) -> BaseAlgorithm:
        """The model holds the values of its preset, as it does its `policy_kwargs`."""
        if "preset" not in _entry.with_proper_keys(self.custom_hyperparams, ALGOS[self.algo]):
            hyperparams.pop("preset", None)
        return super()._load_pretrained_agent(hyperparams, env)

    def _preprocess_schedules(self, hyperparams: Settings) -> Settings:  # type: ignore[override]
        """Our classes read a rate's text themselves, and have more rates than the zoo knows."""
        if self.algo in ALGORITHMS:
            return hyperparams
        return super()._preprocess_schedules(hyperparams)

    def _preprocess_action_noise(
        self, hyperparams: Settings, saved_hyperparams: Settings, env: VecEnv
    ) -> Settings:
        """The one step of the zoo that has both the settings and the wrapped env."""
        if self._policy_is_open and isinstance(hyperparams["policy"], str):
            policy = policy_for(env.observation_space, hyperparams["policy"])
            hyperparams["policy"] = saved_hyperparams["policy"] = policy
        return super()._preprocess_action_noise(hyperparams, saved_hyperparams, env)
