import statistics

import numpy as np

from scripts.blind_cliffwalk import filled_buffer, true_values, updates_to_learn


def test_the_memory_holds_every_walk_and_one_reward():
    buffer = filled_buffer(4, alpha=1.0)
    assert (buffer.full, buffer.pos, buffer.buffer_size) == (True, 0, 30)
    assert (buffer.rewards.sum(), buffer.dones.sum()) == (1, 16)
    np.testing.assert_allclose(true_values(3), [[4 / 9, 0], [0, 2 / 3], [1, 0]])


def test_priorities_need_far_fewer_updates():
    uniform, prioritized = (
        statistics.median(updates_to_learn(6, alpha, seed) for seed in range(3))
        for alpha in (0.0, 1.0)
    )
    assert prioritized < uniform / 2
