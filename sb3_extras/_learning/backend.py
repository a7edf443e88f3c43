"""Chooses between a tape and torch for one job, and again whenever the model is changed."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from sb3_extras._learning.pacing import ThreadPacer
from sb3_extras._learning.steps import Steps
from sb3_extras._networks.layers import modes_kept
from sb3_extras._tape import support
from sb3_extras._tape.attributes import Reads
from sb3_extras._tape.guard import TapeGuard
from sb3_extras._tape.optimizers import is_plain_adam
from sb3_extras._tape.recorder import Recording, Unrecordable, plain_modes, record
from sb3_extras._tape.tape import Tape

PRINT_TAPES = "SB3_EXTRAS_PRINT_TAPES"

_log = logging.getLogger("sb3_extras")
_ONE_RECORDING_AT_A_TIME = threading.RLock()  # Each changes some of torch's global settings.
_TIMED_REPLAYS = 200
# Of whether the user's code still does the same. A prime keeps out of step with its periods.
_FIRST_CHECK, _REPLAYS_BETWEEN_CHECKS = 16, 4001
# A recording costs as much as hundreds of replays, so attributes may not keep changing this soon.
_BRIEF_REPLAYS, _MOST_BRIEF_TAPES = 10, 3
_REMEDY = 'Keep a number that changes in a tensor, and change it in place, or use backend="torch".'

Function = Callable[[], Sequence[Tensor] | None]


class Job(NamedTuple):
    """All that runs in a recording."""

    requested_backend: str  # The model's `backend`.
    root: nn.Module  # Holds the networks and loose parameters. Its own methods need not run.
    networks: list[nn.Module]
    optimizers: list[Optimizer]
    methods: dict[str, Any]
    holders: tuple[type, ...] = ()  # Besides modules, the classes whose attributes it may read.


class _Rehearsed(Exception):
    """Ends a rehearsal where the replay would begin."""


@dataclass
class _Recorded:
    function: Function
    tape: Tape
    fingerprint: list[object] | None  # Kept for the user's code, as `reads` is.
    reads: Reads
    replays: int = 0
    brief_forerunners: int = 0


class Backend:
    """Call `refresh` before `run`, and `look_again` whenever the user's code may have run.

    :param name: what it does, for messages.
    :param announces: whether a fall back to torch is logged.
    """

    def __init__(self, name: str, announces: bool) -> None:
        self._name, self._announces = name, announces
        self._announced: set[str] = set()
        self._settings: object = None
        self._guard: TapeGuard | None = None
        self._job = Job("torch", nn.Module(), [], [], {})
        self.is_fused = False
        self._tapes: dict[Hashable, _Recorded] = {}
        self._settled: dict[Hashable, Tape] = {}  # Those that have run since the last look.
        self._gradients: dict[Any, Any] = {}
        self._modules: list[nn.Module] = []
        self.users_code: str | None = None
        self.has_modes = self.has_dropout = False
        self.pacer, self.steps = ThreadPacer(), Steps()
        self._must_look = True
        self._is_rehearsing = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model must record tapes of its own."""
        return Backend, (self._name, self._announces)

    @property
    def tapes(self) -> dict[Hashable, Tape]:
        return {key: each.tape for key, each in self._tapes.items()}

    def refresh(self, settings: Callable[[], object], job: Callable[[], Job]) -> bool:
        """Chooses again if need be, and tells whether it is fused.

        :param settings: gives whatever the recorded code reads, besides layers and optimizers.
        """
        guard = self._guard
        if self._must_look or guard is None or guard.has_moved():
            if (now := settings()) != self._settings or guard is None or guard.changed():
                self._choose(job())
                self._settings = now
            self._must_look = False
        return self.is_fused

    def look_again(self) -> None:
        self._must_look, self._settled = True, {}

    def _choose(self, job: Job) -> None:
        self._job, self._guard, self.is_fused = job, None, False
        self._tapes, self._settled, self._gradients, self.steps = {}, {}, {}, Steps()
        layers = [*{module: None for each in job.networks for module in each.modules()}]
        self._modules = layers if job.root in layers else [job.root, *layers]
        self.users_code = support.users_code(layers, job.methods)
        obstacle, kinds = support.obstacle(self._modules), {*map(type, layers)}
        self.has_dropout = nn.Dropout in kinds
        self.has_modes = bool(self.users_code or obstacle or kinds & {*support.WITH_MODES})
        if job.requested_backend != "torch" and obstacle:
            self._fall_back(obstacle)
        elif job.requested_backend == "auto" and self.users_code:
            self._fall_back(
                f"{self.users_code}. That is several times slower for small networks. If your code "
                'is a function of its tensors, pass backend="fused" to have it recorded'
            )
        else:
            self.is_fused = job.requested_backend != "torch"
        self._renew_guard()

    def _fall_back(self, reason: str) -> None:
        self.is_fused = False
        if self._job.requested_backend == "fused":
            self._guard = None
            raise ValueError(f'backend="fused" is not possible, because {reason}')
        if self._announces and reason not in self._announced:
            self._announced.add(reason)
            _log.warning("%s uses the torch backend: %s.", self._name, reason)

    def _renew_guard(self) -> None:
        optimizers = self._job.optimizers
        by_kernel = [*filter(is_plain_adam, optimizers)] if self.is_fused else []
        self._guard = TapeGuard(self._modules, optimizers, by_kernel)

    def forget_tapes(self) -> None:
        self._tapes, self._settled = {}, {}

    def replace_inputs(self, pairs: list[tuple[Tensor, Tensor]]) -> None:
        """See `Tape.replace_inputs`. A check of the user's code would record the old ones."""
        if self.users_code:
            self.forget_tapes()
        for recorded in self._tapes.values():
            with plain_modes():
                recorded.tape.replace_inputs(pairs)

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Within it, `run` records its tape and leaves the block, with nothing replayed."""
        self._is_rehearsing = True
        try:
            with contextlib.suppress(_Rehearsed):
                yield
        finally:
            self._is_rehearsing = False

    def end_any_rehearsal(self) -> None:
        if self._is_rehearsing:
            raise _Rehearsed

    def _record(self, function: Function, reads: Reads | None = None) -> Recording:
        noting = reads.noting(self._job.holders) if reads else contextlib.nullcontext()
        with _ONE_RECORDING_AT_A_TIME, modes_kept(self._modules), noting:
            return record(function)

    @contextlib.contextmanager
    def _own_change(self) -> Iterator[None]:
        """What changes within it spoils no tape. An earlier change is still to be seen."""
        was_changed = self._guard is None or self._guard.changed()
        yield
        self._renew_guard()
        if was_changed:
            self._guard, self._settled = None, {}

    def _prepare(self, key: Hashable, function: Function) -> bool:
        """Record `function` as the tape `key`. False says that torch has taken over."""
        reads = Reads()
        try:
            if self.users_code:
                with self._own_change():
                    self._record(function)  # Its first call may set things up.
                    recording = self._record(function, reads)
            else:
                recording = self._record(function)
        except Unrecordable as error:
            self._fall_back(str(error))
            return False
        fingerprint = recording.fingerprint() if self.users_code else None
        with plain_modes():
            tape = Tape(recording, self._gradients)
            if torch.get_num_threads() > 1:
                tape.uses_threads()
        tape.is_timed = bool(os.environ.get(PRINT_TAPES))
        self._tapes[key] = _Recorded(function, tape, fingerprint, reads)
        return True

    def _renew(self, key: Hashable, function: Function, attribute: str) -> bool:
        old = self._tapes.pop(key)
        n_brief = old.brief_forerunners + 1 if old.replays < _BRIEF_REPLAYS else 0
        if n_brief == _MOST_BRIEF_TAPES:
            raise ValueError(
                f'backend="fused" recorded your code ({self.users_code}). It reads {attribute}, '
                f"which keeps changing, and would be a frozen number in the recording. {_REMEDY}"
            )
        if is_prepared := self._prepare(key, function):
            self._tapes[key].brief_forerunners = n_brief
        return is_prepared

    def run(self, key: Hashable, function: Function) -> list[np.ndarray] | None:
        """Replay the tape `key`, which is recorded from `function` if there is none yet.

        The outputs hold until its next replay. None says that torch has taken over.
        """
        recorded = self._tapes.get(key)
        if recorded is None or (recorded.fingerprint is not None and recorded.tape.has_moved()):
            recorded = self._tapes[key] if self._prepare(key, function) else None
        elif recorded.fingerprint is not None and (attribute := recorded.reads.changed()):
            recorded = self._tapes[key] if self._renew(key, function, attribute) else None
        if self._is_rehearsing:
            raise _Rehearsed
        if recorded is None:
            return None
        tape = recorded.tape
        if not recorded.replays and tape.has_new_state:
            with self._own_change():
                tape.hand_over_state()
        recorded.replays += 1
        is_due = recorded.replays % _REPLAYS_BETWEEN_CHECKS == _FIRST_CHECK
        if is_due and recorded.fingerprint is not None:
            self._check(recorded)
        tape.follow_users_code()
        self.repeat(tape)
        if tape.is_timed and tape.timed_replays >= _TIMED_REPLAYS:
            self._print(key, tape)
        if not (self.has_modes or tape.is_timed):
            self._settled[key] = tape
        return tape.outputs

    def settled(self, key: Hashable) -> Tape | None:
        """The tape, if nothing can have changed since `run` replayed it. `repeat` then suffices."""
        tape = self._settled.get(key)
        return None if tape is None or tape.has_moved() else tape

    def repeat(self, tape: Tape) -> list[np.ndarray]:
        if (threads := torch.get_num_threads()) == 1 or not tape.uses_threads():
            tape.repeat()
        else:
            start = time.perf_counter()
            tape.repeat(threads if self.pacer.parallel else 1)
            self.pacer.record(start, time.perf_counter())
        return tape.outputs

    def _print(self, key: Hashable, tape: Tape) -> None:
        tape.is_timed = False
        print(f"{self._name}, tape {key}: {tape.describe()}")

    def _check(self, recorded: _Recorded) -> None:
        if self._record(recorded.function).fingerprint() != recorded.fingerprint:
            self._tapes = {}
            raise ValueError(
                f'backend="fused" recorded your code ({self.users_code}), and it now does '
                "something else, so the latest steps used a frozen number, tensor or branch. "
                + _REMEDY
            )

    def finish(self) -> None:
        """For the end of `learn`."""
        if self._guard is None or self._guard.changed():
            return  # The tapes will be recorded again, and may differ for a good reason.
        for key, recorded in self._tapes.items():
            if recorded.tape.is_timed and recorded.replays:
                self._print(key, recorded.tape)
            if recorded.fingerprint is not None and not recorded.reads.changed():
                self._check(recorded)
