import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_extras import ACOff, ResumableCheckpoint
from tests.zoo.zoo_helpers import Crash

SETTINGS = {
    "n_timesteps": 600,
    "policy": "MlpPolicy",
    "learning_rate": "lin_1e-3",
    "learning_starts": 50,
    "batch_size": 16,
    "buffer_size": 1000,
    "policy_kwargs": {"net_arch": [16]},
    "callback": "tests.zoo.zoo_helpers.Interrupt",
}
DRIFT = "ZooDrift-v0"


def train_line(algo, env, **settings):
    Path("run.yml").write_text(yaml.safe_dump({"default": SETTINGS | settings}))
    return (
        f"train --algo {algo} --env {env} -c run.yml --seed 3 --eval-freq 140 --eval-episodes 1 "
        "--save-freq 260 --verbose 0 --gym-packages tests.zoo.zoo_helpers"
    )


@pytest.fixture
def crash_at(monkeypatch):
    @contextlib.contextmanager
    def crash_at(step):
        with monkeypatch.context() as patch, pytest.raises(Crash):
            patch.setenv("INTERRUPT_AT", str(step))
            yield

    return crash_at


def assert_same_run(folder, unbroken):
    models = sorted(file.name for file in Path(unbroken).glob("*.zip"))
    assert len(models) == 4  # The final one, the best, and two from --save-freq.
    for name in models:
        found, wanted = (
            load_from_zip_file(Path(each, name))[1]["policy"] for each in (folder, unbroken)
        )
        torch.testing.assert_close(found, wanted, rtol=0, atol=0)
    found, wanted = (np.load(Path(each, "evaluations.npz")) for each in (folder, unbroken))
    np.testing.assert_equal(dict(found), dict(wanted))
    found, wanted = (
        sorted(load_results(str(each))[["r", "l"]].values.tolist()) for each in (folder, unbroken)
    )
    assert found == wanted != []


@pytest.mark.parametrize(
    ("algo", "env", "settings"),
    [
        ("acoff", "Pendulum-v1", {"normalize": True}),
        ("per_dqn", "CartPole-v1", {"n_envs": 2, "frame_stack": 2}),
        ("delayed_td3", "Pendulum-v1", {"noise_type": "ornstein-uhlenbeck", "noise_std": 0.3}),
        ("ou_ddpg", DRIFT, {"env_wrapper": "sb3_extras.Replayable"}),
    ],
)
def test_a_run_that_crashes_again_and_again_ends_like_an_unbroken_one(
    algo, env, settings, run, crash_at
):
    line, folder = train_line(algo, env, **settings), f"logs/{algo}/{env}_1"
    run(f"{line} -f unbroken")
    with crash_at(290):
        run(f"{line} --checkpoint-freq 150")
    Path("run.yml").unlink()
    for step in (280, 430):  # The first comes before any further checkpoint.
        with crash_at(step):
            run(f"train --resume {folder}")
    run(f"train --resume {folder}")
    assert os.listdir(f"logs/{algo}") == [f"{env}_1"]
    assert_same_run(folder, f"unbroken/{algo}/{env}_1")


def test_sigterm_writes_a_checkpoint_and_the_folder_may_move(run, capsys):
    line = train_line("per_dqn", "CartPole-v1", train_freq=1)
    run(f"{line} -f unbroken")
    variables = {"INTERRUPT_AT": "333", "INTERRUPT_BY": "SIGTERM"}
    variables["PYTHONPATH"] = str(Path(__file__).parents[2])
    command = [sys.executable, "-m", "sb3_extras", *line.split(), "--checkpoint-freq", "10000"]
    ended = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert ended.returncode == -signal.SIGTERM, ended.stderr
    Path("logs/per_dqn/CartPole-v1_1").rename("moved")
    run("train --resume moved")
    assert "from step 333" in capsys.readouterr().out
    assert_same_run("moved", "unbroken/per_dqn/CartPole-v1_1")


def test_a_continued_run_resumes_without_the_model_that_it_started_from(run, crash_at):
    line = train_line("acoff", "Pendulum-v1")
    run(f"{line} -f first -n 60")
    first = Path("first/acoff/Pendulum-v1_1/Pendulum-v1.zip")
    run(f"{line} -i {first} -f unbroken")
    with crash_at(290):
        run(f"{line} -i {first} --checkpoint-freq 150 -tb boards")
    first.unlink()
    run("train --resume logs/acoff/Pendulum-v1_1")
    assert_same_run("logs/acoff/Pendulum-v1_1", "unbroken/acoff/Pendulum-v1_1")
    assert len(list(Path("boards/Pendulum-v1").iterdir())) == 1


def test_an_env_that_has_not_opted_in_starts_a_new_episode(run, crash_at, caplog):
    with crash_at(200):
        run(f"{train_line('acoff', DRIFT)} --checkpoint-freq 100 -n 250")
    assert "sb3_extras.Replayable" in caplog.text
    with pytest.warns(UserWarning, match="cannot be restored"):
        run(f"train --resume logs/acoff/{DRIFT}_1")
    assert ACOff.load(f"logs/acoff/{DRIFT}_1/{DRIFT}.zip").num_timesteps == 250


@pytest.mark.parametrize(
    ("wrapper", "is_replayed"),
    [("rl_zoo3.wrappers.HistoryWrapper", True), ("tests.zoo.zoo_helpers.OwnWrapper", False)],
)
def test_a_wrapper_of_the_user_s_has_to_opt_in(wrapper, is_replayed, run, caplog):
    run(f"{train_line('acoff', 'Pendulum-v1', env_wrapper=wrapper)} --checkpoint-freq 100 -n 20")
    assert ("sb3_extras.Replayable" in caplog.text) != is_replayed


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("--algo sac --checkpoint-freq 10", "sac does not save"),
        ("--algo acoff --checkpoint-freq 10 --optimize", "trials have no run folder"),
        ("--algo acoff --checkpoint-freq 0", "at least 1"),
        ("--resume somewhere", "checkpoint.zip does not exist"),
        ("--resume somewhere -n 5", "remove -n 5"),
    ],
)
def test_refusals_give_the_reason_and_leave_no_folder(arguments, reason, refusal):
    assert reason in refusal(f"train {arguments}")
    assert not os.listdir()


def test_a_foreign_or_damaged_checkpoint_is_named(refusal):
    ACOff("MlpPolicy", "Pendulum-v1", buffer_size=10).learn(2, ResumableCheckpoint("run"))
    assert "not from `sb3-extras train`" in refusal("train --resume run")
    os.truncate("run/checkpoint.zip", 100)
    assert "truncated" in refusal("train --resume run")
