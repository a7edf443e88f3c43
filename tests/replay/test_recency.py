"""`replay_recency`: newer transitions are drawn more often."""

from types import SimpleNamespace

import numpy as np
import pytest
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.save_util import save_to_pkl

from sb3_extras import PERDQN, ACOff, PrioritizedReplayBuffer, Replayable
from sb3_extras._replay.transfer import transfer
from tests.support import Random, actions_for, assert_resumes_exactly, bare, each_class

# A power of 2 gives the place k of 4 the chance (k**3 - (k - 1)**3) / 4**3.
CHANCES = np.array([1, 7, 19, 37]) / 64


def filled(capacity, steps, n_envs=1):
    """Each transition's reward is the number of its step, and the last four are held."""
    env = make_vec_env(Random, n_envs)
    model = bare(ACOff, env, buffer_size=capacity * n_envs, n_steps=1, replay_recency=2)
    zeros = np.zeros((n_envs, 3))
    for step in range(4 - steps, 4):
        model.replay_buffer.add(zeros, zeros, zeros[:, 0], step, zeros[:, 0], [{}] * n_envs)
    return model


def shares(rewards):
    return np.bincount(rewards.long().ravel()) / len(rewards)


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize(("capacity", "steps"), [(9, 4), (4, 4), (4, 7)])
def test_the_chances_worked(capacity, steps, n_envs):
    model = filled(capacity, steps, n_envs)
    sample = model.replay_buffer.sample(20_000, generator=np.random.default_rng(0))
    assert shares(sample.rewards) == pytest.approx(CHANCES, abs=0.01)
    model.train(1, 20_000)
    assert shares(model._learner.batch.rewards) == pytest.approx(CHANCES, abs=0.01)


def test_the_highest_draw_does_not_wrap_round_to_the_oldest():
    ends = SimpleNamespace(random=lambda _: np.array([0, np.nextafter(1, 0)]))
    assert filled(4, 7).replay_buffer.sample(2, generator=ends).indices.tolist() == [3, 2]


def test_the_default_holds_for_a_loaded_buffer_and_refuses_none(tmp_path):
    filled(4, 4).save_replay_buffer(tmp_path / "buffer")
    model = ACOff("MlpPolicy", Random(), n_steps=1)
    model.load_replay_buffer(tmp_path / "buffer")
    assert shares(model.replay_buffer.sample(20_000).rewards) == pytest.approx(CHANCES, abs=0.02)
    spaces = model.observation_space, model.action_space
    save_to_pkl(tmp_path / "other", NStepReplayBuffer(4, *spaces))
    model.load_replay_buffer(tmp_path / "other")


def test_priorities_draw_alike_with_any():
    model = filled(4, 4)
    buffer = PrioritizedReplayBuffer(4, model.observation_space, model.action_space)
    transfer(model.replay_buffer, buffer)
    buffer._recency = 2.0
    assert shares(buffer.sample(20_000).rewards) == pytest.approx([0.25] * 4, abs=0.01)


def test_it_belongs_to_the_model_and_not_to_the_buffers_file(tmp_path):
    filled(4, 4).save_replay_buffer(tmp_path / "buffer")
    for recency, chances in [(0, [0.25] * 4), (2, CHANCES)]:
        model = bare(ACOff, Random(), n_steps=1, replay_recency=recency)
        model.load_replay_buffer(tmp_path / "buffer")
        assert shares(model.replay_buffer.sample(20_000).rewards) == pytest.approx(
            chances, abs=0.02
        )


@each_class
def test_it_resumes_exactly_with_a_falling_rate_and_random_episodes(cls, tmp_path):
    options = {"replay_recency": 2, "learning_rate_decay": 0.1, "random_episodes": 4}
    assert_resumes_exactly(
        cls,
        lambda: Replayable(Random(actions_for(cls))),
        tmp_path,
        prioritized_replay=False,
        **options,
    )


@pytest.mark.parametrize(
    ("cls", "options", "reason"),
    [
        (PERDQN, {}, "needs prioritized_replay=False"),
        (ACOff, {"replay_buffer_class": PrioritizedReplayBuffer}, "priorities set the draws"),
        (ACOff, {"replay_buffer_class": ReplayBuffer}, "not possible with a ReplayBuffer"),
    ],
)
def test_refusals(cls, options, reason):
    with pytest.raises(ValueError, match=reason):
        bare(cls, replay_recency=1, **options)
