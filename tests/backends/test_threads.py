import sys

import numpy as np
import pytest
import torch

from sb3_extras import ACOff, DelayedTD3
from sb3_extras._kernels.program import GO_ON, Call, Program
from sb3_extras._kernels.struct import Integers, Struct
from sb3_extras._learning.pacing import ThreadPacer
from sb3_extras._tape import schedule
from sb3_extras._tape.tape import Tape
from tests.support import assert_identical, bare, each_class, learner_state, small


class Shares(Struct):
    seen: Integers


def note_share(job, share, shares):
    job.seen[share] = shares
    return GO_ON


@pytest.mark.skipif(sys.platform != "linux", reason="Threads come from GNU OpenMP")
@pytest.mark.parametrize(("useful", "allowed", "used"), [(9, 3, 3), (2, 3, 2), (9, 1, 1)])
def test_a_job_is_shared_by_a_team_of_threads(useful, allowed, used):
    job = Shares(seen=np.zeros(9, np.int64))
    Program([Call(note_share, job, useful)]).run(0, 1, allowed)
    assert job.seen.tolist() == [used] * used + [0] * (9 - used)


@pytest.fixture
def threads_given(monkeypatch):
    given, replay = set(), Tape.repeat

    def spy(tape, max_threads=1):
        given.add(min(max_threads, tape.useful_threads))
        replay(tape, max_threads)

    monkeypatch.setattr(Tape, "repeat", spy)
    return given


def on_threads(count, model, steps):
    model._learner.backend.pacer.parallel, model._learner.backend.pacer.record = (
        True,
        lambda *times: None,
    )
    torch.set_num_threads(count)
    try:
        return model.learn(steps)
    finally:
        torch.set_num_threads(1)


@pytest.mark.skipif(sys.platform != "linux", reason="Threads come from GNU OpenMP")
@each_class
@pytest.mark.parametrize("threads", [2, 3])
def test_a_run_on_threads_equals_one_on_one(cls, threads, threads_given):
    options = {"batch_size": 128, "policy_kwargs": {"net_arch": [250, 250]}}
    model = on_threads(threads, bare(cls, **options), 25)
    assert max(threads_given) == threads
    assert_identical(bare(cls, **options).learn(25), model)


def test_small_networks_wake_no_second_thread(threads_given):
    options = {"batch_size": 128, "policy_kwargs": {"net_arch": [128, 128]}}
    assert on_threads(2, bare(DelayedTD3, **options), 25)._n_updates > 0
    assert threads_given == {1}


@pytest.fixture
def teams_for_all(monkeypatch):
    for name in ("_LEAST_SAVING", "_LEAST_SHARE_SAVED", "_HANDOVER"):
        monkeypatch.setattr(schedule, name, 0)


def has_teams(model):
    return all(tape._team for tape in model._learner.backend.tapes.values())


@pytest.mark.skipif(sys.platform != "linux", reason="Threads come from GNU OpenMP")
@pytest.mark.parametrize("options", [{}, {"memory": 3}], ids=str)
@pytest.mark.parametrize("cls", [ACOff, DelayedTD3])
def test_two_tracks_give_what_one_thread_gives(cls, options, teams_for_all):
    model = on_threads(2, small(cls, **options), 25)
    assert has_teams(model)
    assert_identical(small(cls, **options).learn(25), model)


@pytest.mark.skipif(sys.platform != "linux", reason="Threads come from GNU OpenMP")
def test_two_tracks_stop_where_one_thread_stops(teams_for_all):
    states = []
    for threads in (1, 2):
        model = on_threads(threads, small(ACOff), 20)
        model.critic.q_networks[1][-1].bias.data[0] = torch.inf
        with pytest.raises(ValueError, match="diverged"):
            on_threads(threads, model, 20)
        states.append(learner_state(model))
    assert has_teams(model)
    torch.testing.assert_close(*states, rtol=0, atol=0, equal_nan=True)


def test_the_default_agent_gives_each_critic_a_track():
    model = ACOff("MlpPolicy", "Pendulum-v1", learning_starts=2, buffer_size=9).learn(3)
    steps = model._learner.backend.tapes["update"].steps
    tracks = schedule.two_tracks(steps, ())
    assert [
        sum(steps[turn.position].label == "batch_norm_backward" for turn in t) for t in tracks
    ] == [2, 2]


class Clock:
    def __init__(self, between=0.0):
        self.pacer, self.now, self.between, self.used = ThreadPacer(), 0.0, between, []

    def update(self, parallel_seconds):
        self.used.append(self.pacer.parallel)
        end = self.now + (parallel_seconds if self.pacer.parallel else 0.004)
        self.pacer.record(self.now, end)
        self.now = end + self.between


def test_the_pacer_follows_whichever_way_is_quicker():
    clock = Clock()
    for parallel_seconds, wanted in ((0.002, True), (0.04, False), (0.002, True)):
        for _ in range(5000):
            clock.update(parallel_seconds)
        assert clock.used[-4000:].count(wanted) > 0.97 * 4000


def test_the_pacer_soon_returns_after_a_passing_load():
    clock = Clock()
    for update in range(4000):
        clock.update(0.2 if update == 3000 else 0.002)
    assert clock.used[3000]
    assert clock.used[3000:].count(False) < 150


def test_no_thread_is_woken_behind_a_slow_env():
    clock = Clock(between=0.05)
    for _ in range(1000):
        clock.update(0.002)
    assert not any(clock.used)
