import gymnasium as gym
import pytest

from sb3_extras.__main__ import main

_HOLDERS = (gym.wrappers, gym.wrappers.common)


@pytest.fixture(autouse=True)
def zoo(monkeypatch, tmp_path):
    """An empty folder, and the zoo's `TimeLimit` for one test only.

    Importing the zoo replaces Gymnasium's, so test modules import it inside their tests.
    """
    for holder in _HOLDERS:
        monkeypatch.setattr(holder, "TimeLimit", holder.TimeLimit)
    from rl_zoo3.gym_patches import PatchedTimeLimit

    for holder in _HOLDERS:
        holder.TimeLimit = PatchedTimeLimit
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")


@pytest.fixture
def run():
    """Runs a command line in this process."""

    def run(line):
        assert main(line.split()) == 0

    return run


@pytest.fixture
def refusal(capsys):
    """The message with which a command line is refused."""

    def refusal(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        assert stop.value.code == 2
        return capsys.readouterr().err

    return refusal
