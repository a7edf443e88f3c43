"""Times one workload: each library trains in a process of its own, and they take turns."""

import contextlib
import importlib.util
import os
import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from sb3_extras._benchmark.machine import usable_cores
from sb3_extras._benchmark.speed import worker
from sb3_extras._benchmark.speed.checkout import Checkout
from sb3_extras._benchmark.speed.rltools_peer import rltools_builds, rltools_settings
from sb3_extras._benchmark.speed.workloads import (
    Figures,
    Workload,
    our_settings,
    settings_for,
)

_OUR_FOLDER = Path(__file__).parents[3]
_VERSIONS = ("ours", "beside")  # The libraries whose speed depends on how far they have trained.
_LONGER_WHEN_SHARING = 4  # So that a round holds the update's own trials of a second thread.


class WorkerFailed(RuntimeError):
    """Its own error is on stderr."""


class _Worker:
    def __init__(self, name: str, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._name, self._requests, self._replies = name, requests, replies

    def send(self, method: str, *arguments: object) -> None:
        with contextlib.suppress(BrokenPipeError):  # `receive` reports it.
            pickle.dump((method, arguments), self._requests)
            self._requests.flush()

    def receive(self) -> Any:
        try:
            return pickle.load(self._replies)
        except EOFError:
            raise WorkerFailed(f"the process of {self._name!r} failed: see above") from None

    def call(self, method: str, *arguments: object) -> Any:
        self.send(method, *arguments)
        return self.receive()


@contextlib.contextmanager
def _start(library: str, workload: Workload, folder: Path) -> Iterator[_Worker]:
    builds = rltools_builds()
    variables = os.environ | builds.get(library, {})
    command, pipe = [sys.executable, worker.__file__, str(folder)], subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables)
    try:
        assert process.stdin and process.stdout
        started = _Worker(library, process.stdin, process.stdout)
        if library in builds:
            settings = rltools_settings(workload, library)
            started.send("rltools", workload.stock, workload.env, settings)
        else:
            module = {"stock": "stable_baselines3", "sbx": "sbx"}.get(library, "sb3_extras")
            name = workload.ours if library in _VERSIONS else workload.stock
            choose = our_settings if library in _VERSIONS else settings_for
            with contextlib.closing(worker.make_env(workload.env)) as env:
                started.send("sb3", module, name, workload.env, choose(workload, env))
        yield started
    finally:
        process.kill()
        process.communicate()


class Contestant(NamedTuple):
    library: str
    steps: int  # Timed in each round.
    cores: list[int]
    backend: str | None = None
    timing: str = "time"  # The trainer's method.

    @property
    def lead_in(self) -> int:
        """Untimed steps, which refill the caches after the last contestant."""
        return max(self.steps // 4, 2)


def contestants_of(workload: Workload, beside: Checkout | None) -> dict[str, Contestant]:
    """Neighbours in this order are compared, so the machine has little time to drift."""
    cores = usable_cores()[:2]
    # The slow ones take half the steps, which still last longer than the others' rounds.
    one, steps, fewer = cores[:1], workload.steps_per_round, workload.steps_per_round // 4 * 2
    contestants = {
        "torch": Contestant("ours", fewer, one, "torch"),
        "stock": Contestant("stock", fewer, one),
    }
    if beside and not workload.is_default:
        contestants[beside.label] = Contestant("beside", steps, one, "fused")
    contestants["fused"] = Contestant("ours", steps, one, "fused")
    if workload.has_callback:
        for name in ("fused", "stock"):
            contestants[f"{name}, callback"] = contestants[name]._replace(
                timing="time_with_callback"
            )
    if workload.has_rltools:
        contestants |= {build: Contestant(build, steps, one) for build in rltools_builds()}
    if len(cores) > 1:
        contestants["fused, two cores"] = Contestant("ours", steps, cores, "fused")
    if importlib.util.find_spec("sbx") and not workload.game_package:
        contestants["sbx"] = Contestant("sbx", fewer, one)
    return contestants


def time_workload(
    workload: Workload, warm_up: int, peer_warm_up: int, rounds: int, beside: Checkout | None
) -> Figures:
    """Microseconds per step in each round. Only one contestant runs at a time."""
    contestants, cores = contestants_of(workload, beside), usable_cores()[:2]
    libraries = {each.library for each in contestants.values()}
    with contextlib.ExitStack() as stack:
        workers: dict[str, _Worker] = {}
        for index, library in enumerate([*_VERSIONS, *sorted(libraries - {*_VERSIONS})]):
            if library not in libraries:
                continue
            folder = beside.folder if beside and library == "beside" else _OUR_FOLDER
            workers[library] = stack.enter_context(_start(library, workload, folder))
            steps = workload.warm_up(warm_up if library in _VERSIONS else peer_warm_up)
            least = workload.learning_starts + workload.burst * workload.steps_per_update
            workers[library].send("train", max(steps, least), [cores[index % len(cores)]])
        for started in workers.values():
            started.receive()
        times: Figures = {name: [] for name in contestants}
        for _ in range(rounds):
            for name, figure in _round(contestants, workers):
                times[name].append(figure)
        return times | {"dense floor": [workers["ours"].call("dense_floor", cores[0])]}


def time_two_at_once(workload: Workload, warm_up: int, rounds: int) -> Figures:
    """The slower run's microseconds per step, with a core each and with both sharing two."""
    cores, steps = usable_cores()[:2], workload.steps_per_round * _LONGER_WHEN_SHARING
    ways = {
        "one thread each (us)": (cores[:1], cores[-1:]),
        "two threads each (us)": (cores, cores),
    }
    with contextlib.ExitStack() as stack:
        pair = [stack.enter_context(_start("ours", workload, _OUR_FOLDER)) for _ in range(2)]

        def at_once(requests: Iterable[tuple[Any, ...]]) -> list[Any]:
            for each, request in zip(pair, requests, strict=True):
                each.send(*request)
            return [each.receive() for each in pair]

        least = workload.learning_starts + workload.steps_per_update
        at_once(("train", max(warm_up, least), own) for own in ways["one thread each (us)"])
        times: Figures = {name: [] for name in ways}
        for _ in range(rounds):
            for name, pinning in ways.items():
                at_once(("train", steps // 4, own) for own in pinning)
                times[name].append(max(at_once([("time", steps)] * 2)))
        return times


def _round(
    contestants: dict[str, Contestant], workers: dict[str, _Worker]
) -> Iterator[tuple[str, float]]:
    trained = dict.fromkeys(workers, 0)
    for name, each in contestants.items():
        own = workers[each.library]
        if each.backend:
            own.call("use_backend", each.backend)
        own.call("train", each.lead_in, each.cores)
        yield name, own.call(each.timing, each.steps)
        trained[each.library] += each.lead_in + each.steps
    if "beside" in workers:  # Ours has several turns, and its networks would become the sparser.
        workers["beside"].call("train", trained["ours"] - trained["beside"], usable_cores()[:1])
