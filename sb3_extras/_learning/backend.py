"""Chooses between a tape and torch for one job, and again whenever the model is changed."""

import logging
import os
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from sb3_extras._checks import check_choice
from sb3_extras._learning.pacing import ThreadPacer
from sb3_extras._learning.steps import Steps
from sb3_extras._networks.layers import modes_kept
from sb3_extras._tape import support
from sb3_extras._tape.optimizers import is_plain_adam
from sb3_extras._tape.recorder import Recording, Unrecordable, record
from sb3_extras._tape.tape import Tape
from sb3_extras._tape.watch import Watch

PRINT_TAPES = "SB3_EXTRAS_PRINT_TAPES"

_log = logging.getLogger("sb3_extras")
_ONE_RECORDING_AT_A_TIME = threading.RLock()  # Each changes some of torch's global settings.
_TIMED_REPLAYS = 200
# Of whether the user's code still does the same. A prime keeps out of step with its periods.
_FIRST_CHECK, _REPLAYS_BETWEEN_CHECKS = 16, 4001
# Below this size of the largest job (about a 256x256 layer on 96 rows), moving data between two
# cores costs what the second one gains.
_LEAST_USEFUL_THREADS = 15

Function = Callable[[], Sequence[Tensor] | None]


class Job(NamedTuple):
    """All that runs in a recording."""

    wish: str  # The model's `backend`.
    root: nn.Module  # Holds the networks and loose parameters. Its own methods need not run.
    networks: list[nn.Module]
    optimizers: list[Optimizer]
    methods: dict[str, Any]


@dataclass
class _Recorded:
    function: Function
    tape: Tape
    fingerprint: list[object] | None  # Kept for the user's code.
    replays_until_check: int = _FIRST_CHECK


class Backend:
    """Call `fuses` before `run`, whenever other code has run since.

    :param name: what it does, for messages.
    :param announces: whether a fall back to torch is logged.
    """

    def __init__(self, name: str, announces: bool) -> None:
        self._name, self._announces = name, announces
        self._announced: set[str] = set()
        self._settings: object = None
        self._watch: Watch | None = None
        self._job = Job("torch", nn.Module(), [], [], {})
        self.is_fused = False
        self._tapes: dict[Hashable, _Recorded] = {}
        self._gradients: dict[Any, Any] = {}
        self._modules: list[nn.Module] = []
        self.users_code: str | None = None
        self.has_modes = self.has_dropout = False
        self.pacer, self.steps = ThreadPacer(), Steps()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model must record tapes of its own."""
        return Backend, (self._name, self._announces)

    @property
    def tapes(self) -> dict[Hashable, Tape]:
        return {key: each.tape for key, each in self._tapes.items()}

    def fuses(self, settings: object, job: Callable[[], Job]) -> bool:
        """`settings` holds whatever the recorded code reads, besides layers and optimizers."""
        if settings != self._settings or self._watch is None or self._watch.changed():
            self._choose(job())
            self._settings = settings
        return self.is_fused

    def _choose(self, job: Job) -> None:
        self._job, self._watch, self.is_fused = job, None, False
        self._tapes, self._gradients, self.steps = {}, {}, Steps()
        check_choice("backend", job.wish, ("auto", "fused", "torch"))
        layers = [*{module: None for each in job.networks for module in each.modules()}]
        self._modules = layers if job.root in layers else [job.root, *layers]
        self.users_code = support.users_code(layers, job.methods)
        obstacle, kinds = support.obstacle(self._modules), {*map(type, layers)}
        self.has_dropout = nn.Dropout in kinds
        self.has_modes = bool(self.users_code or obstacle or kinds & {*support.WITH_MODES})
        if job.wish != "torch" and obstacle:
            self._fall_back(obstacle)
        elif job.wish == "auto" and self.users_code:
            self._fall_back(
                f"{self.users_code}. That is 3 to 20 times slower for small networks. If your code "
                'is a function of its tensors, pass backend="fused" to have it recorded'
            )
        else:
            self.is_fused = job.wish != "torch"
        self._start_watching()

    def _fall_back(self, reason: str) -> None:
        self.is_fused = False
        if self._job.wish == "fused":
            self._watch = None
            raise ValueError(f'backend="fused" is not possible, because {reason}')
        if self._announces and reason not in self._announced:
            self._announced.add(reason)
            _log.warning("%s uses the torch backend: %s.", self._name, reason)

    def _start_watching(self) -> None:
        optimizers = self._job.optimizers
        by_kernel = [*filter(is_plain_adam, optimizers)] if self.is_fused else []
        self._watch = Watch(self._modules, optimizers, by_kernel)

    def forget_tapes(self) -> None:
        self._tapes = {}

    def _record(self, function: Function) -> Recording:
        with _ONE_RECORDING_AT_A_TIME, modes_kept(self._modules):
            return record(function)

    def _prepare(self, key: Hashable, function: Function) -> bool:
        """Record `function` as the tape `key`. False says that torch has taken over."""
        try:
            if self.users_code:  # Its first call may set things up.
                self._record(function)
            recording = self._record(function)
        except Unrecordable as error:
            self._fall_back(str(error))
            return False
        fingerprint = recording.fingerprint() if self.users_code else None
        self._tapes[key] = _Recorded(function, Tape(recording, self._gradients), fingerprint)
        self._tapes[key].tape.is_timed = bool(os.environ.get(PRINT_TAPES))
        self._start_watching()  # Adam's state may be new.
        return True

    def run(self, key: Hashable, function: Function) -> list[np.ndarray] | None:
        """Replay the tape `key`, which is recorded from `function` if there is none yet.

        The outputs hold until its next replay. None says that torch has taken over.
        """
        recorded = self._tapes.get(key)
        if recorded is None or (recorded.fingerprint is not None and recorded.tape.has_moved()):
            if not self._prepare(key, function):
                return None
            recorded = self._tapes[key]
        tape = recorded.tape
        if recorded.fingerprint is not None:
            recorded.replays_until_check -= 1
            if not recorded.replays_until_check:
                self._check(recorded)
        if tape.useful_threads < _LEAST_USEFUL_THREADS or (threads := torch.get_num_threads()) == 1:
            tape.replay()
        else:
            start = time.perf_counter()
            tape.replay(threads if self.pacer.parallel else 1)
            self.pacer.record(time.perf_counter() - start)
        if tape.is_timed and tape.timed_replays >= _TIMED_REPLAYS:
            self._print(key, tape)
        return tape.outputs

    def _print(self, key: Hashable, tape: Tape) -> None:
        tape.is_timed = False
        print(f"{self._name}, tape {key}: {tape.describe()}")

    def _check(self, recorded: _Recorded) -> None:
        recorded.replays_until_check = _REPLAYS_BETWEEN_CHECKS
        if self._record(recorded.function).fingerprint() != recorded.fingerprint:
            self._tapes = {}
            raise ValueError(
                f'backend="fused" recorded your code ({self.users_code}), and it now does '
                "something else, so the latest steps used a frozen number, tensor or branch. Keep "
                'a number that changes in a tensor, and change it in place, or use backend="torch".'
            )

    def finish(self) -> None:
        """For the end of `learn`."""
        if self._watch is None or self._watch.changed():
            return  # The tapes will be recorded again, and may differ for a good reason.
        for key, recorded in self._tapes.items():
            if recorded.tape.is_timed:
                self._print(key, recorded.tape)
            if recorded.fingerprint is not None:
                self._check(recorded)
