"""A lowered recording, ready to be replayed."""

import functools
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from torch import Tensor, UntypedStorage

from sb3_extras._kernels.program import Program, torch_pool
from sb3_extras._kernels.team import DONE, NOT_RUN, Team
from sb3_extras._tape import passes, schedule
from sb3_extras._tape.builder import Builder, Step
from sb3_extras._tape.lowering import lower
from sb3_extras._tape.memory import Origin
from sb3_extras._tape.plans import PLANS, Places
from sb3_extras._tape.recorder import Recording

# Below this size of the largest job (about a 256x256 layer on 96 rows), moving its rows between two
# cores costs what the second one gains.
_LEAST_USEFUL_THREADS = 15
_address: Any = UntypedStorage.data_ptr


class Tape:
    """It holds addresses. Whoever replays it must know that the recorded tensors have not moved.

    :param gradients: shared by tapes that step the same optimizers, and empty at first.
    """

    def __init__(self, recording: Recording, gradients: dict[Any, Any] | None = None) -> None:
        builder = Builder({} if gradients is None else gradients)
        self.outputs = [tensor.numpy() for tensor in lower(recording, builder)]
        self.steps = passes.optimize(builder.steps)
        self._places = Places(*passes.place(passes.uses_of(self.steps)))
        self._numbers, self._unnamed = recording.numbers + builder.numbers, builder.storages
        self._after_users_code = builder.after_users_code
        self._new_state, self.has_new_state = builder.new_state, bool(builder.new_state)
        self._seconds = [0.0] * len(self.steps)
        self.is_timed, self.timed_replays = False, 0
        memories = {view.memory for step in self.steps for view in (*step.inputs, *step.outputs)}
        self._external = [memory for memory in memories if memory.origin is Origin.EXTERNAL]
        self._plan()

    def _plan(self) -> None:
        plans = [PLANS[step.kind](step, self._places) for step in self.steps]
        self._in_python: list[Any] = [plan.in_python for plan in plans]
        program = Program([plan.call for plan in plans])
        self._run, self.useful_threads = program.run, program.useful_threads
        self._shares_rows = self.useful_threads >= _LEAST_USEFUL_THREADS
        self._has_only_kernels = all(plan.call for plan in plans)
        vars(self).pop("_team", None)
        self._storages: list[Any] = [memory.storage for memory in self._external] + self._unnamed
        self._addresses = [*map(_address, self._storages)]

    @functools.cached_property
    def _team(self) -> tuple[Team, list[Any], Places] | None:
        if not (self._has_only_kernels and torch_pool()):
            return None
        may_stop = {position for position, each in enumerate(self._in_python) if each}
        if (tracks := schedule.two_tracks(self.steps, may_stop)) is None:
            return None
        places = Places(*schedule.place_temporaries(self.steps, tracks))
        plans: list[Any] = [PLANS[step.kind](step, places) for step in self.steps]
        return Team([plan.call for plan in plans], tracks), plans, places

    def uses_threads(self) -> bool:
        """Whether several may repay waking them. The first call makes ready for two."""
        return self._team is not None or self._shares_rows

    def replace_inputs(self, pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Read each second tensor in place of the first, which lies alike in its own storage."""
        homes = {old.untyped_storage().data_ptr(): new.untyped_storage() for old, new in pairs}
        for memory, address in zip(self._external, self._addresses, strict=False):
            memory.storage = homes.get(address, memory.storage)
        self._plan()

    def hand_over_state(self) -> None:
        """Before the first replay: gives optimizers the state that their first step would make."""
        for table, parameter, state in self._new_state:
            table[parameter] = state

    def has_moved(self) -> bool:
        """Whether a storage was resized or shared, so that an address now points nowhere."""
        return [*map(_address, self._storages)] != self._addresses

    @property
    def left_to_torch(self) -> list[str]:
        return [step.label[7:] for step in self.steps if step.label.startswith("torch: ")]

    def follow_users_code(self) -> None:
        for prepare in self._after_users_code:
            prepare()

    def replay(self, max_threads: int = 1) -> None:
        self.follow_users_code()
        self.repeat(max_threads)

    def repeat(self, max_threads: int = 1) -> None:
        """`replay`, if none of the user's code has run since the last one."""
        for value, number in self._numbers:
            value[()] = number()
        if self.is_timed:
            self._replay_timed(max_threads)
            return
        prefers_rows = self._shares_rows and max_threads > 2
        if max_threads > 1 and not prefers_rows and self._replay_by_team():
            return
        position, end = 0, len(self.steps)
        while (position := self._run(position, end, max_threads)) < end:
            self._in_python[position]()
            position += 1

    def _replay_by_team(self) -> bool:
        if self._team is None:
            return False
        team, plans, _ = self._team
        if (position := team.run()) not in (DONE, NOT_RUN):
            plans[position].in_python()  # It raises.
        return position == DONE

    def _replay_timed(self, max_threads: int) -> None:
        for position in range(len(self.steps)):
            start = time.perf_counter()
            self._run(position, position, max_threads)  # What timing a step costs by itself.
            middle = time.perf_counter()
            if self._run(position, position + 1, max_threads) == position:
                self._in_python[position]()
            self._seconds[position] += max(time.perf_counter() - middle - (middle - start), 0)
        self.timed_replays += 1

    def describe(self) -> str:
        """Each step with its share of the timed replays, and the ops that torch runs."""
        total = sum(self._seconds) or 1
        microseconds = total / max(self.timed_replays, 1) * 1e6
        lines = [f"{len(self.steps)} steps, {microseconds:.0f} microseconds"]
        for seconds, step in zip(self._seconds, self.steps, strict=True):
            lines.append(f"{seconds / total:7.1%}  {step.label:<23} {_shapes(step)}")
        counts = [f"{name} ({count})" for name, count in Counter(self.left_to_torch).items()]
        return "\n".join([*lines, f"Left to torch: {', '.join(counts) or 'nothing'}"])


def _shapes(step: Step) -> str:
    inputs, outputs = (
        " ".join("x".join(map(str, view.shape)) or "1" for view in views[:4])
        for views in (step.inputs, step.outputs)
    )
    return f"{inputs} -> {outputs}"
