"""The callback that writes checkpoints, from which a run goes on exactly."""

import io
import logging
import os
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, Protocol, runtime_checkable

from stable_baselines3.common import logger
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_extras._acting import env_state
from sb3_extras._checks import whole_number
from sb3_extras._generators import global_generators
from sb3_extras._glossary import documented
from sb3_extras._saving import callbacks, checkpoint_file
from sb3_extras._saving.checkpoint_file import FILE_NAME, Run, RunPosition
from sb3_extras._saving.signals import signals_held

_LOG_FORMATS = {
    logger.TensorBoardOutputFormat: "tensorboard",
    logger.CSVOutputFormat: "csv",
    logger.JSONOutputFormat: "json",
}

_Handler = Callable[[int, FrameType | None], object] | int | None


@runtime_checkable
class Checkpointable(Protocol):
    """What a checkpoint needs of a model, beyond what every SB3 algorithm has."""

    replay_buffer: ReplayBuffer | None

    def run_position(self) -> RunPosition: ...

    def when_learn_ends(self, cleanup: Callable[[], None]) -> None: ...

    def held_actions(self) -> dict[str, Any]: ...

    def stored_demonstrations(self) -> ReplayBuffer | None: ...

    def check_weights(self) -> None: ...


@documented
class ResumableCheckpoint(BaseCallback):
    """Keeps one checkpoint in the folder `path`, from which `resume` goes on exactly.

    It is written between rollouts: at the start, every `save_freq` env steps (summed over the
    envs), on SIGTERM and at the end.

    :param overwrite: whether to replace the checkpoint of another run. Otherwise that is an error.
    :param path: the folder, which is made if need be.
    :param save_freq: env steps between checkpoints.
    :param verbose: whether to print a line for each.
    """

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
        self._previous_handler: _Handler = None

    @property
    def _learner(self) -> Checkpointable:
        if not isinstance(self.model, Checkpointable):
            name = type(self.model).__name__
            raise TypeError(f"ResumableCheckpoint works with sb3_extras' algorithms, not {name}")
        return self.model

    def _init_callback(self) -> None:
        file, position = self.path / FILE_NAME, self._learner.run_position()
        if file.exists() and not (self.overwrite or checkpoint_file.may_replace(file, position)):
            raise FileExistsError(
                f"{file} holds progress that this model lacks: another run's, or the buffer and "
                f"the episodes that `load` leaves out. Go on with {type(self.model).__name__}"
                ".resume, choose another folder, or pass overwrite=True."
            )
        checkpoint_file.discard_drafts(file, written=None)

    def _on_training_start(self) -> None:
        if "gradient_steps" in self.locals and "total_timesteps" not in self.locals:
            raise ValueError(
                "ResumableCheckpoint counts env steps, and pretrain takes none. Pass it to learn, "
                "or call save between several calls of pretrain."
            )
        self._saved_at, self._running = None, True
        self._all_callbacks = self.locals.get("callback")
        self._learner.when_learn_ends(self._stop_running)
        if threading.current_thread() is threading.main_thread():
            self._previous_handler = signal.signal(signal.SIGTERM, self._on_sigterm)
            self._learner.when_learn_ends(self._pass_signal_on)

    def _stop_running(self) -> None:
        self._running = False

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
        file, learner, saved_model = self.path / FILE_NAME, self._learner, io.BytesIO()
        with signals_held():
            learner.check_weights()
            run = self._describe_run()
            self.model.save(saved_model)
            buffers = learner.replay_buffer, learner.stored_demonstrations()
            checkpoint_file.write(file, saved_model, run, *buffers)
            checkpoint_file.discard_drafts(file, written=learner.run_position())
            is_first, self._saved_at = self._saved_at is None, self.model.num_timesteps
        if is_first and (flaw := env_state.flaw_of(run["env"])):
            logging.getLogger("sb3_extras").warning(
                "ResumableCheckpoint: the env cannot be restored exactly, because %s. A run that "
                "you resume from here will differ from an unbroken one.",
                flaw,
            )
        if self.verbose:
            print(f"Saved a checkpoint of step {self._saved_at} in {self.path}")

    def _describe_run(self) -> Run:
        return Run(
            save_freq=self.save_freq,
            log_interval=self.locals["log_interval"],
            log_folder=self.logger.dir and os.path.abspath(self.logger.dir),
            log_formats=[_LOG_FORMATS.get(type(each)) for each in self.logger.output_formats],
            global_generators=global_generators(),
            holds=self._learner.held_actions(),
            env=env_state.capture(self.training_env),
            callbacks=callbacks.capture(self._all_callbacks),
        )


def has_checkpoints(callback: MaybeCallback) -> bool:
    return any(isinstance(each, ResumableCheckpoint) for each in callbacks.all_in(callback))


def with_checkpoints(callback: MaybeCallback, folder: Path, save_freq: int) -> list[BaseCallback]:
    """The user's callbacks, and a `ResumableCheckpoint` unless they have one."""
    given = callback if isinstance(callback, list) else [callback] if callback else []
    others = [ConvertCallback(each) if callable(each) else each for each in given]
    return others if has_checkpoints(others) else [*others, ResumableCheckpoint(folder, save_freq)]


def reopened_logs(run: Run, step: int, verbose: int) -> logger.Logger | None:
    """TensorBoard goes on in the same run. CSV and JSON start a file, so as not to lose theirs."""
    folder, names = run["log_folder"], [name for name in run["log_formats"] if name]
    if not (folder and names):
        return None
    names += ["stdout"] * bool(verbose)
    return logger.Logger(
        folder, [logger.make_output_format(name, folder, f"-from-{step}") for name in names]
    )
