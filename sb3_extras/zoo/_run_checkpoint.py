"""What a zoo run adds to a checkpoint: its arguments, and how far its logs go."""

import os
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_extras._saving import model_file
from sb3_extras._saving.checkpoint import ResumableCheckpoint
from sb3_extras._saving.checkpoint_file import FILE_NAME

_RECORD = "_zoo_run"


class RunCheckpoint(ResumableCheckpoint):
    """The record is a model attribute while it is saved, so one atomic write covers both."""

    def __init__(
        self, folder: Path, frequency: int, arguments: list[str], others: list[BaseCallback]
    ) -> None:
        super().__init__(folder, frequency)
        self._arguments, self._others = arguments, others

    def _write(self) -> None:
        monitors = [self.path / f"{rank}.monitor.csv" for rank in range(self.model.n_envs)]
        vars(self.model)[_RECORD] = {
            "arguments": self._arguments,
            "frequency": self.save_freq,
            "step": self.model.num_timesteps,
            "monitor_sizes": [file.stat().st_size if file.exists() else 0 for file in monitors],
            "calls": [each.n_calls for each in self._others],
        }
        try:
            super()._write()
        finally:
            del vars(self.model)[_RECORD]

    def restore_callbacks(self, record: dict[str, Any]) -> None:
        """`resume` restores SB3's own. With this, the others keep their phase too."""
        for callback, calls in zip(self._others, record["calls"], strict=True):
            callback.n_calls = calls


def read_record(folder: Path) -> dict[str, Any]:
    file = folder / FILE_NAME
    if not file.is_file():
        raise ValueError(
            f"{file} does not exist. --resume takes the folder of a run that was started with "
            "--checkpoint-freq, such as logs/acoff/Pendulum-v1_1."
        )
    header = model_file.read_header(file, file)
    if _RECORD not in header:
        raise ValueError(f"{file} is not from `sb3-extras train`. Use its class's `resume`.")
    return header[_RECORD]


def set_monitor_files_aside(folder: Path, record: dict[str, Any]) -> None:
    """A new `Monitor` would empty them. SB3's `load_results` joins all of a folder's files.

    Episodes that ended after the checkpoint are played again, and must not be counted twice.
    """
    for rank, size in enumerate(record["monitor_sizes"]):
        file = folder / f"{rank}.monitor.csv"
        earlier = folder / f"{rank}.until-{record['step']}.monitor.csv"
        if size and file.exists() and not earlier.exists():  # Else a resume has been here before.
            os.truncate(file, min(size, file.stat().st_size))
            file.rename(earlier)
