"""Checkpoints from which a run goes on exactly: an SB3 model file with two more members."""

import io
import os
import pickle
import signal
import threading
import uuid
import warnings
import zipfile
from pathlib import Path
from typing import Any

from stable_baselines3.common import logger
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_extras._acting import env_state
from sb3_extras._checks import whole_number
from sb3_extras._replay import setup as replay_setup
from sb3_extras._saving import model_file
from sb3_extras._saving.files import PARTIAL_SUFFIX, replacing

CHECKPOINT_FORMAT = 1
FILE_NAME = "checkpoint.zip"

_RUN, _BUFFER, _VERSION = "run.pkl", "replay_buffer.pkl", "checkpoint_format"
_LOG_FORMATS = {
    logger.TensorBoardOutputFormat: "tensorboard",
    logger.CSVOutputFormat: "csv",
    logger.JSONOutputFormat: "json",
}


class ResumableCheckpoint(BaseCallback):
    """Keeps one checkpoint in the folder `path`, from which `resume` goes on exactly.

    It is written between rollouts: at the start, every `save_freq` env steps (summed over the
    envs), on SIGTERM and at the end.

    :param overwrite: whether to replace the checkpoint of another run. Otherwise that is an error.
    """

    model: Any

    def __init__(
        self,
        path: str | os.PathLike[str],
        save_freq: int = 10_000,
        *,
        overwrite: bool = False,
        verbose: int = 0,
    ) -> None:
        super().__init__(verbose)
        self.path, self.overwrite = Path(path), overwrite
        self.save_freq = whole_number("save_freq", save_freq, 1)
        self._saved_at: int | None = None
        self._running = self._terminating = False
        self._previous_handler: Any = None

    def _init_callback(self) -> None:
        if not hasattr(self.model, "_collector"):
            name = type(self.model).__name__
            raise TypeError(f"ResumableCheckpoint works with sb3_extras' algorithms, not {name}")
        run_id = vars(self.model).setdefault("_run_id", uuid.uuid4().hex)
        file = self.path / FILE_NAME
        if file.exists() and not self.overwrite:
            saved = model_file.read_header(file, file)
            if saved.get("_run_id") != run_id or saved["_n_updates"] > self.model._n_updates:
                raise FileExistsError(
                    f"{file} holds another run's progress. Go on with {type(self.model).__name__}"
                    ".resume, choose another folder, or pass overwrite=True."
                )
        for leftover in self.path.glob(f".{FILE_NAME}.*{PARTIAL_SUFFIX}"):
            leftover.unlink()

    def _on_training_start(self) -> None:
        self._saved_at, self._running = None, True
        self.model._cleanups.callback(setattr, self, "_running", False)
        if threading.current_thread() is threading.main_thread():
            self._previous_handler = signal.signal(signal.SIGTERM, self._on_sigterm)
            self.model._cleanups.callback(self._pass_signal_on)

    def _on_sigterm(self, *_: object) -> None:
        self._terminating = True

    def _pass_signal_on(self) -> None:
        """Put the handler back, and let it deal with a SIGTERM that we held up."""
        signal.signal(signal.SIGTERM, self._previous_handler or signal.SIG_DFL)
        if self._terminating:
            self._terminating = False
            signal.raise_signal(signal.SIGTERM)

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        period = self.model.num_timesteps // self.save_freq
        due = self._saved_at is None or period > self._saved_at // self.save_freq
        if due or self._terminating:
            self._write()
        if self._terminating:
            self._pass_signal_on()
            signal.signal(signal.SIGTERM, self._on_sigterm)  # The program chose to live on.

    def _on_training_end(self) -> None:
        if self._running:  # The zoo also calls this after an exception, perhaps in mid-update.
            self._write()

    def _write(self) -> None:
        model = self.model
        if not all(parameter.isfinite().all() for parameter in model.policy.parameters()):
            raise model._diverged(float("nan"))
        run = {
            "save_freq": self.save_freq,
            "log_interval": self.locals.get("log_interval"),
            "log_folder": model.logger.dir and os.path.abspath(model.logger.dir),
            "log_formats": [_LOG_FORMATS.get(type(each)) for each in model.logger.output_formats],
            "global_generators": model_file.global_generators(),
            "holds": vars(model._collector.holds),
            "env": env_state.capture(model.env),
        }
        saved_model = io.BytesIO()
        model.save(saved_model)
        with replacing(self.path / FILE_NAME, "zip") as file, zipfile.ZipFile(file, "w") as archive:
            with zipfile.ZipFile(saved_model) as members:
                for name in members.namelist():
                    archive.writestr(name, members.read(name))
            archive.writestr(_VERSION, str(CHECKPOINT_FORMAT))
            for name, value in {_RUN: run, _BUFFER: model.replay_buffer}.items():
                with archive.open(name, "w", force_zip64=True) as member:
                    pickle.dump(value, member, protocol=5)
        self._saved_at = model.num_timesteps
        if self.verbose:
            print(f"Saved a checkpoint of step {model.num_timesteps} in {self.path}")


def _read(file: Path, member: str) -> Any:
    try:
        with zipfile.ZipFile(file) as archive:
            if (version := int(archive.read(_VERSION))) > CHECKPOINT_FORMAT:
                raise ValueError(
                    f"{file} has checkpoint format {version}, newer than the "
                    f"{CHECKPOINT_FORMAT} that this release reads. Upgrade sb3_extras."
                )
            with archive.open(member) as stream:
                value = pickle.load(stream)
                stream.read()  # The checksum is verified at the end.
                return value
    except KeyError as error:
        raise ValueError(f"{file} is a plain model and no checkpoint: use `load`") from error
    except (zipfile.BadZipFile, pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"{file} is truncated or damaged: {error}") from error


def resume(
    cls: Any,
    path: str | os.PathLike[str],
    env: Any,
    callback: MaybeCallback,
    progress_bar: bool,
    load_options: dict[str, Any],
) -> Any:
    file = Path(path) if Path(path).is_file() else Path(path) / FILE_NAME
    if not file.is_file():
        raise FileNotFoundError(f"There is no checkpoint to resume: {file} does not exist")
    header = model_file.read_header(file, file)
    run = _read(file, _RUN)
    if isinstance(env, str):
        env = env_state.rebuild(env, header["n_envs"], run["env"])
    model = cls.load(file, env, force_reset=False, **load_options)
    model.replay_buffer = replay_setup.adopt(model, _read(file, _BUFFER), False)
    if obstacle := env_state.restore(model.env, run["env"]):
        warnings.warn(
            f"The env cannot be restored, because {obstacle}. Training goes on from a new "
            "episode, so it will differ from an unbroken run.",
            stacklevel=3,
        )
        model._last_obs = None
        if model.seed is not None:  # Do not play the run's first episodes again.
            model.env.seed(model.seed + model.num_timesteps)
        if hasattr(model.replay_buffer, "truncate_last_trajectory"):
            model.replay_buffer.truncate_last_trajectory()
    else:
        vars(model._collector.holds).update(run["holds"])
    _reopen_logs(model, run)
    model_file.set_global_generators(run["global_generators"])
    others = callback if isinstance(callback, list) else [callback] if callback else []
    callbacks = [ConvertCallback(each) if callable(each) else each for each in others]
    if not any(isinstance(each, ResumableCheckpoint) for each in callbacks):
        callbacks.append(ResumableCheckpoint(file.parent, run["save_freq"]))
    steps_left = model._total_timesteps - model.num_timesteps
    return model.learn(
        steps_left,
        callbacks,
        log_interval=run["log_interval"],
        reset_num_timesteps=False,
        progress_bar=progress_bar and steps_left > 0,
    )


def _reopen_logs(model: Any, run: dict[str, Any]) -> None:
    """TensorBoard goes on in the same run. CSV and JSON start a file, so as not to lose theirs."""
    if not (names := [name for name in run["log_formats"] if name]):
        return
    suffix = f"-from-{model.num_timesteps}"
    formats = [
        logger.make_output_format(name, run["log_folder"], suffix)
        for name in [*names, *["stdout"] * bool(model.verbose)]
    ]
    model.set_logger(logger.Logger(run["log_folder"], formats))
