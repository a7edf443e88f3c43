import io
import math
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN

from sb3_extras import PrioritizedReplayBuffer
from sb3_extras._learning.losses import huber, weighted_mean
from sb3_extras._replay import sum_tree
from sb3_extras._replay.uniform import UniformReplayBuffer

SCALAR, ACTIONS = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)
GOES_ON, TERMINATED, TRUNCATED, RESET = range(4)


def make(size, space=SCALAR, kind=PrioritizedReplayBuffer, **kwargs):
    return kind(size, space, ACTIONS, "cpu", **kwargs)


def add(buffer, obs=0.0, next_obs=0.0, reward=0.0, end=GOES_ON):
    obs, next_obs, reward, end = (
        np.broadcast_to(x, buffer.n_envs) for x in (obs, next_obs, reward, end)
    )
    if isinstance(buffer.observation_space, spaces.Dict):
        obs, next_obs = {"x": obs}, {"x": next_obs}
    infos = [{"TimeLimit.truncated": each == TRUNCATED} for each in end]
    buffer.add(obs, next_obs, np.zeros(buffer.n_envs), reward, end != GOES_ON, infos)


def with_priorities(errors, size=None, **kwargs):
    buffer = make(size or len(errors), **{"alpha": 1, "eps": 0} | kwargs)
    for index in range(len(errors)):
        add(buffer, index)
    buffer.update_priorities(np.arange(len(errors)), errors)
    return buffer


@given(
    st.sampled_from([UniformReplayBuffer, PrioritizedReplayBuffer]),
    st.integers(1, 7),
    st.integers(1, 4),
    st.lists(
        st.tuples(
            st.sampled_from([0, 0, 0, 1, 2]),
            st.sampled_from([0, 0, 1, 2]),
            st.sampled_from([0, 0, 0, 1]),
        ),
        min_size=1,
        max_size=25,
    ),
)
def test_samples_equal_a_naive_history(kind, slots, n_steps, steps):
    buffer, history = make(2 * slots, kind=kind, n_envs=2, n_steps=n_steps, gamma=0.5), {}
    for time, (*ends, reset) in enumerate(steps):
        names = np.array([time, 100 + time])
        add(buffer, names, names + 1, names + 1, ends)
        history |= {
            name: end or (RESET if reset else GOES_ON)
            for name, end in zip(names, ends, strict=True)
        }
        if reset:
            buffer.end_episodes()
    batch = pickle.loads(pickle.dumps(buffer)).sample(200, generator=np.random.default_rng(0))
    seen = batch.observations[:, 0].int().tolist()
    assert set(seen) == {name for name in history if name % 100 >= len(steps) - slots}
    for row, first in enumerate(seen):
        window = [first]
        while (
            len(window) < n_steps and history[window[-1]] == GOES_ON and window[-1] + 1 in history
        ):
            window.append(window[-1] + 1)
        terminated = history[window[-1]] == TERMINATED
        assert batch.rewards[row] == sum((name + 1) * 0.5**k for k, name in enumerate(window))
        assert batch.next_observations[row] == window[-1] + 1
        assert batch.dones[row] == terminated
        assert batch.discounts[row] == (0 if terminated else 0.5 ** len(window))


@pytest.mark.parametrize(
    ("second_end", "expected"),
    [(GOES_ON, (3, 0.125)), (TRUNCATED, (2, 0.25)), (TERMINATED, (2, 0))],
)
def test_n_step_worked_values(second_end, expected):
    buffer = make(8, n_steps=3, gamma=0.5, eps=0)
    for reward, end in ((1, GOES_ON), (2, second_end), (4, GOES_ON)):
        add(buffer, reward=reward, end=end)
    buffer.update_priorities([1, 2], [0, 0])
    batch = buffer.sample(1)
    assert (batch.rewards.item(), batch.discounts.item()) == expected


@given(st.lists(st.sampled_from([0, 1e-9, 0.1, 3, 1e9]), min_size=1, max_size=100).filter(any))
def test_rounding_never_reaches_an_empty_slot(errors):
    buffer = with_priorities(errors, size=500)
    total, found = buffer.ring.tree[1], np.zeros(4, np.int64)
    masses = np.array([0, np.nextafter(total, 0), total, 2 * total])
    sum_tree.find(buffer.ring.tree, len(errors), masses, found)
    assert (buffer.priorities[found] > 0).all()


def test_the_sum_does_not_drift():
    buffer, rng = with_priorities(np.ones(300)), np.random.default_rng(0)
    for _ in range(1000):
        buffer.update_priorities(rng.integers(300, size=64), 10 ** rng.uniform(-6, 6, 64))
    assert buffer.ring.tree[1] == pytest.approx(math.fsum(buffer.priorities), rel=1e-12)


def test_frequencies_follow_priorities():
    buffer, rng = with_priorities([1, 2, 7]), np.random.default_rng(0)
    drawn = np.concatenate([buffer.sample(3, generator=rng).indices for _ in range(3000)])
    np.testing.assert_allclose(np.bincount(drawn) / len(drawn), [0.1, 0.2, 0.7], atol=0.015)


@pytest.mark.parametrize(
    ("indices", "errors", "message"),
    [
        ([0, 1], [1, np.nan], "NaN"),
        ([0, 2], [1, 1], "from 0 to 1"),
        ([0], [1, 1], "1 indices but 2"),
    ],
)
def test_a_bad_update_changes_nothing(indices, errors, message):
    buffer = with_priorities([2, 3], size=4)
    before = buffer.ring.tree.copy()
    with pytest.raises(ValueError, match=message):
        buffer.update_priorities(indices, errors)
    np.testing.assert_array_equal(buffer.ring.tree, before)


def test_weights_and_weighted_loss():
    batch = with_priorities([1, 3], beta=1).sample(4)
    assert batch.indices.tolist() == [0, 1, 1, 1]
    torch.testing.assert_close(batch.weights[:2], torch.tensor([[1], [1 / 3]]))
    loss = weighted_mean(huber(torch.tensor([[1.0], [3.0]])), batch.weights[:2])
    assert loss.item() == pytest.approx(2 / 3)


def test_a_new_transition_gets_the_highest_priority():
    buffer = with_priorities([9, 1], size=4, alpha=0.5)
    add(buffer)
    assert buffer.priorities.tolist() == [3, 1, 3]


def test_lap_priorities():
    buffer = with_priorities([0.2, -32], alpha=0.4, floor=1, beta=0)
    np.testing.assert_allclose(buffer.priorities, [1, 4])
    assert (buffer.sample(10).weights == 1).all()


@pytest.mark.parametrize("space", [SCALAR, spaces.Dict(x=SCALAR)])
def test_priorities_are_per_slot_and_env(space):
    buffer = make(20, space, n_envs=4, eps=0)
    for slot in range(4):
        add(buffer, 10 * slot + np.arange(4))
    buffer.update_priorities(np.arange(16), np.arange(16) == 2 * 4 + 3)
    seen = buffer.sample(50).observations
    assert ((seen["x"] if isinstance(seen, dict) else seen) == 23).all()


def test_a_reloaded_buffer_samples_alike():
    buffer = with_priorities(np.arange(1, 8))
    for _ in range(3):
        add(buffer)
    batches = []
    for each in (buffer, pickle.loads(pickle.dumps(buffer))):
        add(each)
        np.random.seed(0)
        batches.append(each.sample(32))
    np.testing.assert_array_equal(batches[0].indices, batches[1].indices)
    assert torch.equal(batches[0].weights, batches[1].weights)


def test_reset_forgets_priorities():
    buffer = with_priorities([1, 50])
    buffer.reset()
    with pytest.raises(ValueError, match="empty"):
        buffer.sample(1)
    add(buffer)
    assert not buffer.sample(20).indices.any()


def test_stock_dqn_keeps_its_own_gamma():
    model = DQN("MlpPolicy", "CartPole-v1", replay_buffer_class=PrioritizedReplayBuffer).learn(120)
    assert model.replay_buffer.sample(2).discounts is None


@pytest.mark.parametrize("shape", [(4, 12, 12), (12, 12, 3), (2, 6, 8, 3), (200,)])
@given(shift=st.integers(0, 4), slots=st.integers(1, 6), seed=st.integers(0, 9))
def test_images_come_back_byte_for_byte(shape, shift, slots, seed):
    space, rng = spaces.Box(0, 255, shape, np.uint8), np.random.default_rng(seed)
    buffer, added = make(2 * slots, space, n_envs=2, optimize_memory_usage=True), {}
    obs = rng.integers(256, size=(2, *shape), dtype=np.uint8)
    for step in range(10):
        next_obs = np.roll(obs, -shift, axis=1)
        next_obs[:, -shift:] = rng.integers(256, size=next_obs[:, -shift:].shape)
        ended = rng.random(2) < 0.3
        buffer.add(
            obs,
            next_obs,
            np.zeros(2),
            np.zeros(2),
            ended,
            [{"TimeLimit.truncated": x} for x in ended],
        )
        added |= {step % slots * 2 + env: (obs[env], next_obs[env]) for env in range(2)}
        obs = next_obs.copy()
        obs[ended] = 0
    batch = pickle.loads(pickle.dumps(buffer)).sample(30)
    assert not batch.dones.any()
    for row, index in enumerate(batch.indices):
        np.testing.assert_array_equal(batch.observations[row], added[index][0])
        np.testing.assert_array_equal(batch.next_observations[row], added[index][1])


def test_stacked_frames_take_under_8_kb_each():
    rng, obs = np.random.default_rng(0), np.zeros((1, 4, 84, 84), np.uint8)
    add(make(1))  # Loads the kernels, whose memory is not the buffer's.
    tracemalloc.start()
    buffer = make(600, spaces.Box(0, 255, (4, 84, 84), np.uint8))
    for step in range(1500):
        frame = rng.integers(256, size=(1, 1, 84, 84), dtype=np.uint8)
        next_obs, ended = np.concatenate([obs[:, 1:], frame], axis=1), step % 30 == 29
        buffer.add(obs, next_obs, np.zeros(1), np.zeros(1), np.array([ended]), [{}])
        obs = np.concatenate([0 * obs[:, 1:], ~frame], axis=1) if ended else next_obs
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 7056 < held / 600 < 8000
    assert len(pickle.dumps(buffer)) / 600 < 8000


def test_pickling_writes_the_filled_part_without_copying_it():
    class Counter(io.RawIOBase):
        written = 0

        def write(self, data):
            self.written += memoryview(data).nbytes

    buffer, file = make(100_000, spaces.Box(0, 1, (500,)), n_envs=1000), Counter()
    obs, zeros = np.ones((1000, 500)), np.zeros(1000)
    for _ in range(2):
        buffer.add(obs, obs, zeros, zeros, zeros, [])
    tracemalloc.start()
    pickle.dump(buffer, file, protocol=5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 8e6 < file.written < 8.2e6
    assert peak < 1e6


def test_a_buffer_that_cannot_fit_is_named_with_its_size():
    with pytest.raises(MemoryError, match=r"1,000,000,000 transitions needs 8,0\d\d\.\d GB"):
        make(10**9, spaces.Box(0, 1, (1000,)))
