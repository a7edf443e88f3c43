"""The Blind Cliffwalk of Schaul et al. (arXiv 1511.05952, section 3), on our replay buffer.

Prints how many updates tabular Q-learning needs with uniform and with prioritized replay.
"""

import argparse
import itertools
import statistics

import numpy as np
from gymnasium import spaces

from sb3_extras import PrioritizedReplayBuffer

STEP_SIZE, TOLERANCE = 0.25, 1e-3


def filled_buffer(length: int, alpha: float) -> PrioritizedReplayBuffer:
    """Plays every sequence of actions. The right one alternates, and a wrong one ends the walk."""
    states, gamma = spaces.Discrete(length + 1), 1 - 1 / length
    buffer = PrioritizedReplayBuffer(
        2 ** (length + 1) - 2, states, spaces.Discrete(2), "cpu", alpha=alpha, gamma=gamma
    )
    for actions in itertools.product((0, 1), repeat=length):
        for state, action in enumerate(actions):
            fell = action != state % 2
            arrived = not fell and state == length - 1
            step = np.array([[state], [state + 1], [action], [arrived], [fell or arrived]])
            buffer.add(*step, [{}])
            if fell:
                break
    return buffer


def true_values(length: int) -> np.ndarray:
    values, states = np.zeros((length, 2)), np.arange(length)
    values[states, states % 2] = (1 - 1 / length) ** (length - 1 - states)
    return values


def updates_to_learn(length: int, alpha: float, seed: int) -> int:
    """Single-transition updates until the mean squared error of Q is below the tolerance."""
    generator, buffer = np.random.default_rng(seed), filled_buffer(length, alpha)
    q, truth = generator.normal(0, 0.1, (length + 1, 2)), true_values(length)
    updates = 0
    while np.mean((q[:length] - truth) ** 2) >= TOLERANCE:
        drawn = buffer.sample(1, generator=generator)
        taken = drawn.observations.item(), drawn.actions.item()
        following = q[drawn.next_observations.item()].max()
        error = drawn.rewards.item() + drawn.discounts.item() * following - q[taken]
        q[taken] += STEP_SIZE * error
        buffer.update_priorities(drawn.indices, [error])
        updates += 1
    return updates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths", nargs="*", type=int, default=[4, 6, 8, 10])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    print("| States | Transitions | Uniform | Prioritized | Ratio |\n|---|---|---|---|---|")
    for length in options.lengths:
        uniform, prioritized = (
            [updates_to_learn(length, alpha, seed) for seed in range(options.seeds)]
            for alpha in (0.0, 1.0)
        )
        cells = [
            f"{statistics.median(counts):,.0f} ({min(counts):,} to {max(counts):,})"
            for counts in (uniform, prioritized)
        ]
        ratio = statistics.median(uniform) / statistics.median(prioritized)
        print(f"| {length} | {2 ** (length + 1) - 2:,} | {' | '.join(cells)} | {ratio:.1f} |")


if __name__ == "__main__":
    main()
