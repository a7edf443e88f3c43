from types import SimpleNamespace

from sb3_extras._benchmark.report.scores import Entry
from sb3_extras._benchmark.runs.model import make_model
from sb3_extras._benchmark.runs.suite import load_suite
from scripts import recheck_seconds


def test_a_stretch_ends_where_the_median_seed_has_trained_long_enough():
    curves = ([1, 2, 9], [5, 6, 7], [2, 4, 8])
    entry = Entry([SimpleNamespace(steps=[10, 20, 30], seconds=curve) for curve in curves])
    assert recheck_seconds.stretch(entry, 3) == (20, 4)
    assert recheck_seconds.stretch(entry, 100) == (30, 8)


def test_the_time_to_a_return_is_taken_at_the_median_seed_s_step():
    seeds = [([1, 2, 9], [5, 5, 5]), ([5, 6, 7], [0, 5, 7]), ([2, 4, 8], [0, 0, 0])]
    entry = Entry([SimpleNamespace(steps=[10, 20, 30], seconds=s, returns=r) for s, r in seeds])
    assert recheck_seconds.recorded_seconds_to(entry, 5) == 4
    assert recheck_seconds.recorded_seconds_to(entry, 6) == float("inf")


def test_it_stops_early_and_keeps_the_schedules_of_the_whole_run(tiny_suite, monkeypatch):
    (run,) = load_suite(tiny_suite("CartPole-v1")).runs
    models = []

    def keep(*arguments):
        models.append(make_model(*arguments))
        return models[-1]

    monkeypatch.setattr(recheck_seconds, "make_model", keep)
    recheck_seconds.seconds_to_reach(run, 120)
    assert [(model.num_timesteps, model._total_timesteps) for model in models] == [(120, 200)]
