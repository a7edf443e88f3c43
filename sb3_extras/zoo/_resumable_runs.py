"""A zoo run that keeps a checkpoint, and one that goes on from it."""

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import yaml
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env import VecEnv

from sb3_extras._acting import simulators
from sb3_extras._acting.replayable import Replayable
from sb3_extras._algorithms import ALGORITHMS
from sb3_extras._input.settings import Settings
from sb3_extras.zoo._run import Run
from sb3_extras.zoo._run_checkpoint import RunCheckpoint, set_monitor_files_aside


class CheckpointedRun(Run):
    """`arguments` are those with which the zoo's `train` sets this run up again."""

    def __init__(self, arguments: list[str], frequency: int, *rest: Any, **options: Any) -> None:
        super().__init__(*rest, **options)
        self.arguments, self.frequency = arguments, frequency

    def create_log_folder(self) -> None:
        super().create_log_folder()
        # The zoo has now read the entry's wrappers, and has not yet made an env.
        self.env_wrapper = functools.partial(_replayable_if_allowed, self.env_wrapper)

    def create_callbacks(self) -> None:
        super().create_callbacks()
        self.checkpoint = RunCheckpoint(
            Path(self.save_path), self.frequency, self.arguments, self.callbacks
        )
        self.callbacks = [*self.callbacks, self.checkpoint]


class ResumedRun(CheckpointedRun):
    def __init__(self, folder: Path, record: dict[str, Any], *rest: Any, **options: Any) -> None:
        super().__init__(record["arguments"], record["frequency"], *rest, **options)
        self.record = record
        self.save_path, self.params_path = str(folder), os.path.join(folder, self.env_name)

    def read_hyperparameters(self) -> tuple[Settings, Settings]:
        """The run's own copy, since its YAML file or its study may have changed."""
        saved = yaml.unsafe_load(Path(self.params_path, "config.yml").read_text())
        return dict(saved), saved

    def setup_experiment(self) -> Any:
        """`resume` loads and trains in one call, so this leaves the zoo no model to train."""
        settings, saved = self.read_hyperparameters()
        prepared = self._preprocess_hyperparams(settings)
        _, self.env_wrapper, self.callbacks, self.vec_env_wrapper = prepared
        self.create_log_folder()
        self.create_callbacks()
        self.checkpoint.restore_callbacks(self.record)
        set_monitor_files_aside(Path(self.save_path), self.record)
        print(f"Resuming {self.save_path} from step {self.record['step']}")
        self._train_on(self.create_envs(self.n_envs))
        return None, saved

    def _train_on(self, env: VecEnv) -> None:
        algorithm = ALGORITHMS[self.algo].cls
        with contextlib.closing(env):
            try:
                algorithm.resume(self.save_path, env, self.callbacks, device=self.device)
            except KeyboardInterrupt:  # As in the zoo, Ctrl-C ends training and saves the model.
                if not hasattr(self.checkpoint, "model"):
                    raise
        self.save_trained_model(self.checkpoint.model)


def _replayable_if_allowed(wrap: Callable[[gym.Env], gym.Env] | None, env: gym.Env) -> gym.Env:
    """Any other env, and any wrapper of the user's, may drive a robot, and has to opt in."""
    env = wrap(env) if wrap else env
    allowed = simulators.is_known_throughout(env) or is_wrapped(env, Replayable)
    return Replayable(env) if allowed and not isinstance(env, Replayable) else env
