import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_extras import OUDDPG
from tests.support import BOX, Random, small


def test_noise_keeps_its_memory_through_updates_and_another_env_s_resets():
    envs = [Random(BOX, spaces.Discrete(1), length, may_end=False) for length in (1, 10**6)]
    env = DummyVecEnv([lambda env=env: env for env in envs])
    options = {"learning_rate": 0, "learning_starts": 0, "buffer_size": 4000, "noise_decay": 0}
    actions = (
        small(OUDDPG, env, noise_scale=0.5, **options).learn(4000).replay_buffer.actions[:, :, 0]
    )
    correlations = [np.corrcoef(column[1:], column[:-1])[0, 1] for column in actions.T]
    assert correlations == pytest.approx([0, 0.85], abs=0.05)
    assert actions[:, 0].std() == pytest.approx(0.5 * 0.2, rel=0.1)


def test_the_scale_decays_to_its_floor_across_load(tmp_path):
    model = small(OUDDPG, noise_scale=2, noise_decay=0.05).learn(30)
    assert model.current_noise_scale == pytest.approx(1)
    model.save(tmp_path / "model")
    loaded = OUDDPG.load(tmp_path / "model", model.env)
    assert loaded.current_noise_scale == pytest.approx(1)
    assert loaded.learn(60, log_interval=None).logger.name_to_value["rollout/noise_scale"] == 0.02


def test_one_critic_and_no_delay():
    model = small(OUDDPG).learn(15)
    assert len(model.critic.q_networks) == 1
    assert next(iter(model.actor.optimizer.state.values()))["step"] == 5


@pytest.mark.parametrize(("buffer_class", "steps"), [(None, 3), (ReplayBuffer, 1)])
def test_returns_span_three_steps_where_the_buffer_can(buffer_class, steps):
    model = small(OUDDPG, replay_buffer_class=buffer_class).learn(15)
    assert model.n_steps == getattr(model.replay_buffer, "n_steps", 1) == steps
