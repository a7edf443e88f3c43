import importlib.util
import pickle
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from stable_baselines3 import DQN

import sb3_extras.zoo
from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3
from sb3_extras.__main__ import main
from sb3_extras.zoo._registration import add_named_games

CASES = [
    ("acoff", "Pendulum-v1", ACOff),
    ("per_dqn", "CartPole-v1", PERDQN),
    ("delayed_td3", "Pendulum-v1", DelayedTD3),
    ("ou_ddpg", "Pendulum-v1", OUDDPG),
]
SMALL = (
    "-params learning_starts:50 train_freq:4 gradient_steps:1 batch_size:16 buffer_size:1000 "
    "policy_kwargs:dict(net_arch=[16])"
)


def test_a_model_trains_further_under_an_entry_with_a_preset(run, refusal):
    Path("zoo.yml").write_text("default: {n_timesteps: 60, policy: MlpPolicy, preset: strong}")
    train = "train --algo acoff --env Pendulum-v1 -c zoo.yml --eval-freq -1"
    further = f"{train} -i logs/acoff/Pendulum-v1_1/Pendulum-v1.zip {SMALL}"
    run(f"{train} {SMALL}")
    run(further)
    model = ACOff.load("logs/acoff/Pendulum-v1_2/Pendulum-v1.zip")
    assert (model._n_updates, model.target_networks) == (6, False)
    assert "A preset is for a new model" in refusal(f"{further} preset:'strong'")


@pytest.mark.parametrize(("algo", "env", "cls"), CASES)
def test_train_evaluate_continue_enjoy_and_record(algo, env, cls, run, capsys):
    which = f"--algo {algo} --env {env}"
    train = f"train {which} -n 200 --eval-freq 100 --eval-episodes 1 --save-replay-buffer {SMALL}"
    first, second = (Path(f"logs/{algo}/{env}_{number}") for number in (1, 2))
    run(train)
    assert np.load(first / "evaluations.npz")["timesteps"].tolist() == [100, 200]
    run(f"{train} -i {first}/{env}.zip")
    before, after = (cls.load(folder / f"{env}.zip") for folder in (first, second))
    assert after._n_updates == 2 * before._n_updates > 0
    after.load_replay_buffer(second / "replay_buffer.pkl")
    assert after.replay_buffer.size() == 400

    capsys.readouterr()
    run(f"enjoy {which} -f logs --no-render -n 500 --load-best")
    printed = capsys.readouterr().out
    assert f"{second}/best_model.zip" in printed and "Mean reward" in printed
    run(f"record-video {which} -f logs --no-render -n 3")
    (video,) = second.glob("videos/*.mp4")
    assert video.stat().st_size > 1000


@pytest.mark.parametrize(("algo", "env", "cls"), [*CASES, ("acoff", "CartPole-v1", ACOff)])
def test_a_trial_is_trained_again_by_its_id(algo, env, cls, run):
    which = f"--algo {algo} --env {env} -n 60 --seed 1 --storage study.log --study-name s {SMALL}"
    run(
        f"train {which} --optimize --n-trials 2 --eval-episodes 1 --no-optim-plots "
        "--optimization-log-path trials"
    )
    study = pickle.loads(next(Path("logs", algo).glob("report_*.pkl")).read_bytes())
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 2
    for trial in study.trials:
        run(f"train {which.removesuffix(SMALL)} --trial-id {trial.number} --eval-freq -1")
        again = cls.load(f"logs/{algo}/{env}_{trial.number + 2}/{env}.zip")
        searched = cls.load(f"trials/trial_{trial.number}/best_model.zip")
        assert again.lr_schedule(1) == trial.params["learning_rate"]
        for name in trial.params.keys() & vars(again).keys() | {"gamma", "policy_kwargs"}:
            assert getattr(again, name) == getattr(searched, name)
        if cls is DelayedTD3:
            assert repr(again.action_noise) == repr(searched.action_noise)


def test_her_is_trained_tuned_and_enjoyed(run, capsys):
    which = "--algo per_dqn --env ZooBits-v0 --gym-packages tests.zoo.zoo_helpers"
    her = "policy:'MultiInputPolicy' replay_buffer_class:'HerReplayBuffer' prioritized_replay:False"
    run(f"train {which} -n 80 {SMALL} {her}")
    run(f"enjoy {which} -f logs --no-render -n 20")
    assert "Success rate" in capsys.readouterr().out
    run(f"train {which} -n 60 --optimize --n-trials 1 --no-optim-plots {SMALL} {her}")
    assert "Best trial" in capsys.readouterr().out


def test_every_rate_takes_a_schedule_or_bare_text(run):
    entry = "default: {{n_timesteps: 20, policy: MlpPolicy, {}}}"
    rates = {"learning_rate": 1e-3, "qf_learning_rate": 2e-3, "log_std_learning_rate": 3e-3}
    for number, (prefix, halfway) in enumerate([("lin_", 0.5), ("", 1)], 1):
        given = ", ".join(f"{name}: {prefix}{rate:.0e}" for name, rate in rates.items())
        Path("own.yml").write_text(entry.format(given))
        run("train --algo acoff --env Pendulum-v1 -c own.yml")
        model = ACOff.load(f"logs/acoff/Pendulum-v1_{number}/Pendulum-v1.zip")
        schedules = {"learning_rate": model.lr_schedule, **model._settings.schedules}
        found = {name: schedule(0.5) for name, schedule in schedules.items()}
        assert found == pytest.approx({name: halfway * rate for name, rate in rates.items()})


def test_stock_algorithms_keep_the_zoos_settings(run, capsys):
    run("train --algo dqn --env CartPole-v1 -n 10")
    assert re.search(r"rl_zoo3.hyperparams.dqn\.yml", capsys.readouterr().out)
    assert DQN.load("logs/dqn/CartPole-v1_1/CartPole-v1.zip").num_timesteps >= 10
    run("enjoy --algo dqn --env CartPole-v1 -f logs --no-render -n 5")


def test_help_lists_the_zoos_flags_and_ours(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["train", "--help"])
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("--resume", "--save-replay-buffer", "ou_ddpg"))


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg")
def test_the_zoos_plots_read_our_runs(run, monkeypatch, capsys):
    import matplotlib

    for _ in range(2):
        run(f"train --algo per_dqn --env CartPole-v1 -n 200 --eval-freq 100 {SMALL}")
    with matplotlib.rc_context({"backend": "agg"}):  # The scripts set a style.
        from matplotlib import pyplot
        from rl_zoo3 import cli

        for line in (
            "plot_train -a per_dqn -e CartPole -f logs -w 2",
            "all_plots -a per_dqn -e CartPole -f logs -o results --no-display",
            "plot_from_file -i results.pkl",
        ):
            monkeypatch.setattr(sys, "argv", ["rl_zoo3", *line.split()])
            cli.main()
        assert len(pyplot.figure("Training Episodic Reward").gca().lines) == 2
        pyplot.close("all")
    assert "PER_DQN" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["enjoy", "record-video"])
def test_a_missing_model_is_a_local_error(command, refusal):
    message = refusal(f"{command} --algo acoff --env Pendulum-v1 -f nowhere")
    assert "nowhere" in message and "sb3-extras train" in message


def test_a_trial_id_needs_its_study(refusal):
    assert "--storage" in refusal("train --algo acoff --env Pendulum-v1 --trial-id 3")


@pytest.mark.parametrize(
    ("command", "missing"),
    [("train", "rl_zoo3"), ("enjoy", "rl_zoo3.utils"), ("record-video", "moviepy")],
)
def test_a_missing_extra_gives_the_install_command(command, missing, monkeypatch, capsys):
    for module in ("_train", "_playback"):
        monkeypatch.delitem(sys.modules, f"sb3_extras.zoo.{module}", raising=False)
    monkeypatch.setitem(sys.modules, missing, None)
    assert main([command, "-f", "nowhere"]) == 2
    assert 'pip install ".[zoo]"' in capsys.readouterr().err


def test_register_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rl_zoo3", None)
    with pytest.raises(ModuleNotFoundError, match=re.escape('pip install ".[zoo]"')):
        sb3_extras.zoo.register()


def test_register_serves_the_scripts_of_a_zoo_checkout(monkeypatch, capsys):
    from rl_zoo3.utils import ALGOS

    monkeypatch.delitem(ALGOS, "acoff", raising=False)
    for name, more in (("train", "-n 20"), ("enjoy", "-f logs --no-render -n 200")):
        script = Path(f"my_{name}.py")
        script.write_text(
            f"import sb3_extras.zoo\nfrom rl_zoo3.{name} import {name}\n"
            f"sb3_extras.zoo.register()\n{name}()\n"
        )
        monkeypatch.setattr(sys, "argv", f"{script} --algo acoff --env Pendulum-v1 {more}".split())
        runpy.run_path(str(script))
    printed = capsys.readouterr().out
    assert str(sb3_extras.zoo.register() / "acoff.yml") in printed and "Mean reward" in printed


def test_the_command_leaves_the_zoos_train_as_it_was(run):
    from rl_zoo3 import train

    before = train.ExperimentManager
    run("train --algo acoff --env Pendulum-v1 -n 2")
    assert train.ExperimentManager is before


@pytest.mark.filterwarnings("ignore:.*is out of date")
@pytest.mark.parametrize("algo", [algo for algo, *_ in CASES])
def test_every_entry_builds_a_model_and_says_where_it_is_from(algo):
    from rl_zoo3.exp_manager import ExperimentManager

    file = sb3_extras.zoo.register() / f"{algo}.yml"
    text = file.read_text()
    entries = yaml.safe_load(text)
    assert "default" in entries
    for name in entries:
        comment = re.search(rf"((?:^#.*\n)+){re.escape(name)}:", text, re.MULTILINE)
        assert comment and re.search("tuned|carried over", comment[1], re.IGNORECASE), name
    stand_ins = {"default": "CartPole-v1" if algo == "per_dqn" else "Pendulum-v1"}
    stand_ins["atari"] = "PongNoFrameskip-v4"
    for name in entries:
        if name in ("atari", stand_ins["atari"]) and "ale_py" not in sys.modules:
            continue
        if name.startswith("MinAtar/") and not importlib.util.find_spec("minatar"):
            continue
        add_named_games([name])
        env = stand_ins.get(name, name)
        small = {"buffer_size": 10, "backend": "torch"}
        Path("entry.yml").write_text(yaml.safe_dump({env: entries[name] | small}))
        manager = ExperimentManager(
            None, algo, env, "logs", config="entry.yml", eval_freq=-1, verbose=0
        )
        manager._save_config = lambda _: None
        model, _ = manager.setup_experiment()
        action, _ = model.predict(model.observation_space.sample())
        assert model.action_space.contains(action), name
        model.env.close()
