"""The commands of docs/pixels.md, cut short and resumed."""

import re
import sys
from pathlib import Path

import gymnasium as gym
import pytest

from sb3_extras import PERDQN
from tests.zoo.zoo_helpers import Crash

PAGE = (Path(__file__).parents[2] / "docs" / "pixels.md").read_text()
SHORT = (
    "-n 60 --checkpoint-freq 20 --eval-freq -1 --verbose 0 -params learning_starts:30 "
    "buffer_size:100 batch_size:4 callback:'tests.zoo.zoo_helpers.Interrupt'"
)


@pytest.mark.filterwarnings("ignore:The env cannot be restored")
@pytest.mark.parametrize(("package", "game"), [("minatar", "MinAtar"), ("ale_py", "Pong")])
def test_a_game_trains_resumes_and_plays(package, game, run, monkeypatch):
    pytest.importorskip(package)
    (named,) = re.findall(rf"^sb3-extras train (--algo per_dqn --env {game}\S+)", PAGE, re.M)
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setenv("INTERRUPT_AT", "45")
        run(f"train {named} {SHORT}")
    (folder,) = Path("logs/per_dqn").iterdir()
    assert f"--resume {folder.as_posix()}" in PAGE
    run(f"train --resume {folder}")
    model = PERDQN.load(folder / f"{folder.name.removesuffix('_1')}.zip")
    assert (model.num_timesteps, model.active_backend) == (60, "fused")
    assert model._n_updates > 0
    assert next(model.q_net.parameters()).ndim == 4
    run(f"enjoy {named} --no-render -n 5")


def test_a_missing_minatar_is_explained(monkeypatch, refusal):
    monkeypatch.setattr(gym, "registry", {})
    monkeypatch.setitem(sys.modules, "minatar.gym", None)
    for command in ("train", "enjoy"):
        assert ".[minatar]" in refusal(f"{command} --algo per_dqn --env=MinAtar/Freeway-v0")
