"""The env fails on an illegal action."""

from pathlib import Path

import numpy as np

WHICH = "--algo per_dqn --env ZooItems-v0 --gym-packages tests.zoo.zoo_helpers"
SETTINGS = "default: {n_timesteps: 16, policy: MlpPolicy, buffer_size: 99, learning_starts: 99}"


def test_evaluations_and_playback_keep_to_the_masks(run, capsys):
    Path("own.yml").write_text(SETTINGS)
    run(f"train {WHICH} -c own.yml --eval-freq 8 --eval-episodes 2")
    assert np.load("logs/per_dqn/ZooItems-v0_1/evaluations.npz")["results"].tolist() == [[4, 4]] * 2
    capsys.readouterr()
    run(f"enjoy {WHICH} --load-best --no-render -n 8")
    assert "Mean reward: 4.00" in capsys.readouterr().out
    run("record-video --algo per_dqn --env ZooItems-v0 --no-render -n 5")
    assert [*Path("logs").rglob("*.mp4")]


def test_trials_keep_to_the_masks(run, capsys):
    Path("own.yml").write_text(SETTINGS)
    run(f"train {WHICH} -c own.yml --optimize --n-trials 1 --n-evaluations 2 --no-optim-plots")
    assert "Value:  4.0" in capsys.readouterr().out
