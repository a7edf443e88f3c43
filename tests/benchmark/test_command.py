import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from distributed import LocalCluster

from sb3_extras.__main__ import main
from sb3_extras._benchmark.results import read_result
from sb3_extras._benchmark.runs.suite import load_suite
from sb3_extras._benchmark.runs.training import train

HERE = Path(__file__).parent


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def gate(tmp_path):
    path = tmp_path / "gate"
    path.mkdir()
    return path


@pytest.fixture
def start(gate, tmp_path):
    """Starts `python -m ...` with the test envs on its path, and kills it after the test."""
    started = []
    path = os.pathsep.join([str(HERE), str(HERE.parents[1])])
    env = {**os.environ, "PYTHONPATH": path, "BENCHMARK_GATE": str(gate), "OMP_NUM_THREADS": "1"}

    def popen(*args):
        started.append(subprocess.Popen([sys.executable, "-m", *args], env=env, cwd=tmp_path))
        return started[-1]

    yield popen
    for process in started:
        process.kill()
        process.wait()


def command(suite, out, *options):
    return ["benchmark", suite, "--out", str(out), "--gym-packages", "benchmark_envs", *options]


def results(out):
    return {path: path.read_bytes() for path in out.glob("*/*.json")}


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def test_only_runs_without_a_result_of_the_same_settings_are_trained(tiny_suite, out, capsys):
    suite = tiny_suite("Match-v0", seeds=2)
    assert main(command(suite, out, "--seed", "1", "--env", "match-v0", "--algorithm", "TINY")) == 0
    first = results(out)
    assert [read_result(path).run.seed for path in first] == [1]

    assert main(command(suite, out)) == 0
    assert "1 runs to train, 1 finished" in capsys.readouterr().out
    assert main(command(tiny_suite("Match-v0", seeds=2, rate=0.01), out)) == 0
    assert "2 runs to train, 0 finished" in capsys.readouterr().out
    assert len(results(out)) == 4
    assert first.items() <= results(out).items()

    assert main(["report", str(out)]) == 0
    page = (out / "report.md").read_text(encoding="utf-8")
    assert "All 2 runs have finished" in page
    assert "other settings, left out: 2" in page


def test_failed_runs_are_reported_and_the_rest_go_on(tiny_suite, out, capsys):
    assert main(command(tiny_suite("Fail-v0", "Crash-v0", "Match-v0"), out, "--workers", "1")) == 1
    errors = capsys.readouterr().err
    assert "the simulator broke" in errors
    assert "Crash-v0, seed 0 FAILED: the process died with exit code 9" in errors
    assert [path.parent.name for path in results(out)] == ["Match-v0"]


def test_a_kill_keeps_finished_runs_and_leaves_no_worker(tiny_suite, out, gate, start, capsys):
    arguments = command(tiny_suite("Match-v0", "Gate-v0"), out, "--workers", "1")
    caller = start("sb3_extras", *arguments)
    wait_until(lambda: any(gate.iterdir()))
    worker = psutil.Process(int(next(gate.iterdir()).stem))
    caller.kill()
    worker.wait(timeout=300)

    assert main([*arguments, "--dry-run"]) == 0
    assert "1 runs to train, 1 finished\ntiny on Gate-v0, seed 0" in capsys.readouterr().out


def local_cluster(**options):
    # With no dashboard, Dask still serves its health checks; port 0 keeps them off a fixed port.
    private = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=0, host="127.0.0.1", scheduler_kwargs=private | options)


def start_worker(start, cluster):
    options = ["--host", "127.0.0.1", "--no-dashboard", "--no-nanny", "--nthreads", "1"]
    return start("distributed.cli.dask_worker", cluster.scheduler_address, *options)


def test_dask_finishes_when_one_of_two_workers_is_killed(tiny_suite, out, gate, start):
    suite = tiny_suite("Gate-v0", "Fail-v0", "Match-v0", seeds=2)
    with local_cluster() as cluster:
        address = cluster.scheduler_address
        for _ in range(2):
            start_worker(start, cluster)
        cluster.wait_for_workers(2, timeout=300)
        with ThreadPoolExecutor(1) as thread:
            exit_code = thread.submit(main, command(suite, out, "--scheduler", address))
            try:
                wait_until(lambda: any(gate.iterdir()) or exit_code.done())
                os.kill(int(next(gate.iterdir()).stem), signal.SIGKILL)
            finally:
                (gate / "open").touch()
            assert exit_code.result() == 1  # for Fail-v0

    runs = [run for run in load_suite(suite).runs if run.env != "Fail-v0"]
    assert set(results(out)) == {out / run.file for run in runs}
    assert read_result(out / runs[-1].file).final_returns == train(runs[-1]).final_returns


def test_a_run_that_only_waited_on_a_dying_worker_is_trained(tiny_suite, out, start, capsys):
    suite = tiny_suite("Crash-v0", "Match-v0")
    with local_cluster(allowed_failures=0) as cluster, ThreadPoolExecutor(1) as thread:
        exit_code = thread.submit(
            main, command(suite, out, "--scheduler", cluster.scheduler_address)
        )
        wait_until(lambda: len(cluster.scheduler.tasks) == 2)
        assert start_worker(start, cluster).wait(timeout=300) == 9
        start_worker(start, cluster)
        assert exit_code.result() == 1
    assert "1 of 2 runs failed:\n  tiny on Crash-v0" in capsys.readouterr().err
    assert [path.parent.name for path in results(out)] == ["Match-v0"]


@pytest.mark.parametrize(
    ("envs", "options", "message"),
    [
        (["Match-v0", "Pendulum-v1"], [], "tiny cannot train on Pendulum-v1"),
        (["Match-v0", "Mach-v0"], [], "did you mean 'Match-v0'"),
        (["Match-v0"], ["--seed", "7"], "unknown --seed"),
        (["Match-v0"], ["--algorithm", "sac"], "choose from tiny"),
        (["Match-v0"], ["--workers", "0"], "at least 1"),
        (["Match-v0"], ["--gym-packages", "no_such_module"], "cannot import 'no_such_module'"),
    ],
)
def test_bad_input_stops_before_any_training(tiny_suite, out, capsys, envs, options, message):
    assert main(command(tiny_suite(*envs), out, *options)) == 2
    assert message in capsys.readouterr().err
    assert not out.exists()


def test_a_missing_extra_gives_the_install_command(monkeypatch, capsys, out):
    for module in ("sb3_extras._benchmark.report.command", "sb3_extras._benchmark.report.plots"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["report", str(out)]) == 2
    assert 'pip install ".[benchmark]"' in capsys.readouterr().err
