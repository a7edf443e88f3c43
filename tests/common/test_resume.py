import itertools
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3, Replayable, ResumableCheckpoint
from tests.support import (
    BOX,
    At,
    Interrupt,
    Masked,
    Random,
    actions_for,
    assert_identical,
    assert_resumes_exactly,
    crash,
    each_class,
    interrupted,
    small,
)

pytestmark = pytest.mark.filterwarnings("error:The env cannot be restored")


@each_class
@pytest.mark.parametrize("n_envs", [1, 3])
def test_resume_is_exact(cls, backend, n_envs, tmp_path):
    def make_env():
        if n_envs == 1:
            return Replayable(Random(actions_for(cls), length=20))
        return VecNormalize(
            make_vec_env(lambda: Random(actions_for(cls)), 3, wrapper_class=Replayable)
        )

    options = {"prioritized_replay": True, "n_steps": 2, "action_repeat": 3, "buffer_size": 40}
    options |= {"normalize_observations": True, "learning_rate": "lin_1e-2", "train_freq": 2}
    assert_resumes_exactly(cls, make_env, tmp_path, backend=backend, **options)


@pytest.mark.parametrize(
    ("cls", "env"), [(PERDQN, "LunarLander-v3"), (ACOff, "Hopper-v5"), (OUDDPG, "Pendulum-v1")]
)
def test_gymnasium_s_simulators_need_no_opting_in(cls, env, tmp_path):
    assert_resumes_exactly(cls, lambda: env, tmp_path, steps=330, at=270)


@pytest.mark.parametrize(
    ("cls", "make_env", "options"),
    [
        (
            PERDQN,
            lambda: Replayable(Masked()),
            {"ez_greedy": True, "policy_kwargs": {"noisy": True}},
        ),
        (ACOff, lambda: Replayable(Random()), {"noise_correlation": 0.9}),
        (
            DelayedTD3,
            lambda: Replayable(Random(BOX, length=30)),
            {"action_noise": OrnsteinUhlenbeckActionNoise(np.zeros(2), np.ones(2))},
        ),
        (
            DelayedTD3,
            lambda: Replayable(Random(BOX)),
            {"train_freq": (1, "episode"), "gradient_steps": -1},
        ),
        (PERDQN, lambda: VecFrameStack(make_vec_env(Random, 2, wrapper_class=Replayable), 3), {}),
    ],
)
def test_other_state_is_restored_too(cls, make_env, options, tmp_path):
    assert_resumes_exactly(cls, make_env, tmp_path, **options)


def test_envs_in_subprocesses(tmp_path):
    options = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    assert_resumes_exactly(
        PERDQN,
        lambda: make_vec_env("CartPole-v1", 2, wrapper_class=Replayable, **options),
        tmp_path,
    )


def test_an_id_rebuilds_several_normalised_envs(tmp_path):
    def make_env():
        return VecNormalize(make_vec_env("CartPole-v1", 2, wrapper_class=Replayable), clip_obs=2)

    interrupted(small(PERDQN, make_env()), tmp_path)
    assert_identical(PERDQN.resume(tmp_path, "CartPole-v1"), small(PERDQN, make_env()).learn(90))


@each_class
def test_checkpointing_changes_nothing_and_a_finished_run_stays_finished(cls, tmp_path):
    def make_env():
        return Replayable(Random(actions_for(cls)))

    plain = small(cls, make_env()).learn(40)
    assert_identical(plain, small(cls, make_env()).learn(40, ResumableCheckpoint(tmp_path, 7)))
    assert_identical(plain, cls.resume(tmp_path, make_env()))


def test_an_env_that_did_not_opt_in_is_never_replayed(tmp_path):
    interrupted(small(PERDQN, Replayable(Random(length=1000, may_end=False))), tmp_path)
    robot = Random(length=1000, may_end=False)
    with pytest.warns(UserWarning, match=r"cannot be restored.*Replayable"):
        buffer = PERDQN.resume(tmp_path, robot).replay_buffer
    assert len(robot.taken) == 40
    breaks = (buffer.next_observations[:89] != buffer.observations[1:90]).any(axis=(1, 2))
    assert np.flatnonzero(breaks).tolist() == np.flatnonzero(buffer.cuts).tolist() == [49]


def test_a_replay_that_goes_astray_is_reported(tmp_path):
    def make_env():
        steps = itertools.count()
        env = Random(length=7, may_end=False)
        return Replayable(gym.wrappers.TransformReward(env, lambda reward: reward + next(steps)))

    interrupted(small(PERDQN, make_env()), tmp_path)
    with pytest.warns(UserWarning, match="led to another state"):
        assert PERDQN.resume(tmp_path, make_env()).num_timesteps == 90


def test_logs_go_on_in_the_same_run(tmp_path):
    model = small(PERDQN, "CartPole-v1", tensorboard_log=str(tmp_path / "logs"))
    interrupted(model, tmp_path, steps=200)
    model.logger.close()
    (tmp_path / "logs" / "PERDQN_2").mkdir()
    PERDQN.resume(tmp_path, "CartPole-v1").logger.close()
    events = EventAccumulator(str(tmp_path / "logs" / "PERDQN_1")).Reload()
    steps = [event.step for event in events.Scalars("rollout/ep_rew_mean")]
    assert min(steps) < 50 < 100 < max(steps)


def test_another_run_s_checkpoint_is_kept(tmp_path):
    interrupted(small(PERDQN), tmp_path)
    with pytest.raises(FileExistsError, match=r"PERDQN\.resume"):
        small(PERDQN).learn(20, ResumableCheckpoint(tmp_path))
    assert PERDQN.load(tmp_path / "checkpoint.zip").num_timesteps == 50
    small(PERDQN).learn(20, ResumableCheckpoint(tmp_path, overwrite=True))
    assert PERDQN.load(tmp_path / "checkpoint.zip").num_timesteps == 20


@pytest.mark.parametrize("reset_num_timesteps", [True, False])
def test_a_loaded_model_does_not_replace_its_checkpoint(reset_num_timesteps, tmp_path):
    interrupted(small(PERDQN, "CartPole-v1"), tmp_path)
    content = (file := tmp_path / "checkpoint.zip").read_bytes()
    options = {
        "callback": ResumableCheckpoint(tmp_path),
        "reset_num_timesteps": reset_num_timesteps,
    }
    with pytest.raises(FileExistsError, match=r"PERDQN\.resume"):
        PERDQN.load(file, "CartPole-v1").learn(5, **options)
    assert file.read_bytes() == content
    model = PERDQN.resume(tmp_path, "CartPole-v1").learn(5, **options)
    assert PERDQN.load(file).num_timesteps == model.num_timesteps


def under_stateful_wrappers():
    env = gym.make("Pendulum-v1", max_episode_steps=14)
    env = gym.wrappers.StickyAction(MaxAndSkipEnv(env, 2), 0.3)
    env = gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(env))
    return gym.wrappers.RecordEpisodeStatistics(gym.wrappers.FrameStackObservation(env, 2))


SHORT = {"max_episode_steps": 9}
FORKED = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: gym.make("Pendulum-v1", **SHORT),
        under_stateful_wrappers,
        lambda: make_vec_env("Pendulum-v1", 2, env_kwargs=SHORT),
        lambda: make_vec_env("Pendulum-v1", 2, env_kwargs=SHORT, **FORKED),
        lambda: gym.make_vec("Pendulum-v1", 2, **SHORT),
        lambda: gym.make_vec("Pendulum-v1", 2, "async", {"context": "fork"}, **SHORT),
    ],
    ids=["made", "wrapped", "dummy", "subproc", "sync", "async"],
)
def test_a_simulator_resumes_exactly_however_it_was_made(make_env, tmp_path, caplog):
    assert_resumes_exactly(OUDDPG, make_env, tmp_path, steps=64, learning_starts=40)
    assert "cannot be restored" not in caplog.text


def test_an_episode_from_an_earlier_learn_is_restored_and_the_env_keeps_its_wrappers(tmp_path):
    model = small(OUDDPG, gym.make("Pendulum-v1")).learn(12)
    assert type(model.env.envs[0]) is Monitor
    with pytest.raises(Interrupt):
        model.learn(8, [ResumableCheckpoint(tmp_path), At(3, crash)], reset_num_timesteps=False)
    assert_identical(OUDDPG.resume(tmp_path, "Pendulum-v1"), small(OUDDPG, "Pendulum-v1").learn(20))


class Relay(gym.Wrapper):
    """A wrapper of the user's could pass the actions on to a robot."""


@pytest.mark.parametrize(
    ("make_env", "cause"),
    [
        (lambda: Random(BOX), "Replayable"),
        (lambda: Relay(gym.make("Pendulum-v1")), "Replayable"),
        (lambda: "BipedalWalker-v3", "physics world"),
    ],
)
def test_the_first_checkpoint_tells_of_an_env_that_cannot_be_restored(
    make_env, cause, tmp_path, caplog
):
    small(OUDDPG, make_env()).learn(4, ResumableCheckpoint(tmp_path, 2))
    (notice,) = (text for text in caplog.messages if "cannot be restored" in text)
    assert cause in notice


@pytest.mark.parametrize("fault", ["weights", "disk"])
def test_a_fault_leaves_the_last_good_checkpoint(fault, tmp_path, monkeypatch):
    def spoil(model):
        if fault == "weights":
            model.value_net.net[0].bias.data.fill_(np.nan)
        else:
            monkeypatch.setattr("pickle.dump", lambda *_, **__: open(tmp_path, "w"))  # noqa: SIM115

    with pytest.raises((ValueError, OSError)):
        small(ACOff, "Pendulum-v1").learn(90, [ResumableCheckpoint(tmp_path, 25), At(50, spoil)])
    monkeypatch.undo()
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert_identical(ACOff.resume(tmp_path, "Pendulum-v1"), small(ACOff, "Pendulum-v1").learn(90))


def test_bad_checkpoints_are_named(tmp_path):
    file = tmp_path / "checkpoint.zip"
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        PERDQN.resume(tmp_path, "CartPole-v1")
    interrupted(small(PERDQN, "CartPole-v1"), tmp_path)
    with pytest.raises(ValueError, match="saved by PERDQN"):
        ACOff.resume(tmp_path, "CartPole-v1")
    with pytest.raises(ValueError, match="spaces do not match"):
        PERDQN.resume(tmp_path, "Acrobot-v1")
    with pytest.raises(ValueError, match="VecNormalize"):
        PERDQN.resume(tmp_path, VecNormalize(make_vec_env("CartPole-v1")))
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ValueError, match="truncated"):
        PERDQN.resume(tmp_path, "CartPole-v1")
    small(PERDQN, "CartPole-v1").save(file)
    with pytest.raises(ValueError, match="plain model"):
        PERDQN.resume(tmp_path, "CartPole-v1")
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("checkpoint_format", "99")
    with pytest.raises(ValueError, match="format 99, newer"):
        PERDQN.resume(tmp_path, "CartPole-v1")


def test_sigterm_writes_a_checkpoint_and_then_ends_the_process(tmp_path):
    program = (
        "import signal, sys; from tests.support import *; from sb3_extras import *;"
        "small(PERDQN, 'CartPole-v1').learn(90, [ResumableCheckpoint(sys.argv[1]),"
        "At(37, lambda _: signal.raise_signal(signal.SIGTERM))])"
    )
    ended = subprocess.run([sys.executable, "-c", program, tmp_path], cwd=Path(__file__).parents[2])
    assert ended.returncode == -signal.SIGTERM
    assert PERDQN.load(tmp_path / "checkpoint.zip").num_timesteps == 37
    assert_identical(PERDQN.resume(tmp_path, "CartPole-v1"), small(PERDQN, "CartPole-v1").learn(90))


def test_real_kills_at_random_moments():
    script = Path(__file__).parents[2] / "scripts" / "soak_kills.py"
    printed = subprocess.check_output([sys.executable, script, "--kills", "4"], text=True)
    assert "4 kills" in printed.splitlines()[-1]
