"""Tiny envs whose actions are a Dict or a Tuple."""

import copy

import numpy as np
from gymnasium import spaces

from tests.support import BOX, VECTOR, Random

MODE_AND_AMOUNT = spaces.Dict(mode=spaces.Discrete(3, start=1), amount=spaces.Box(0, 10, (1,)))
NESTED = spaces.Dict(
    mode=spaces.Discrete(3, start=-1),
    arm=spaces.Tuple([BOX, spaces.MultiDiscrete([2, 4], start=[5, 0])]),
    lamps=spaces.MultiBinary(2),
    gain=spaces.Box(-3, 7, (), np.float64),
)


def leaves(nest):
    """Of a space or of an action."""
    nest = getattr(nest, "spaces", nest)
    if not isinstance(nest, dict | tuple):
        return [nest]
    parts = nest.values() if isinstance(nest, dict) else nest
    return [leaf for part in parts for leaf in leaves(part)]


def numbers_in(action):
    return np.concatenate([np.ravel(leaf) for leaf in leaves(action)], dtype=float)


class RandomMixed(Random):
    def __init__(self, actions=NESTED, observations=VECTOR, **kwargs):
        super().__init__(copy.deepcopy(actions), observations, **kwargs)

    def step(self, action):
        assert type(action) in (dict, tuple) and self.action_space.contains(action), action
        self.taken.append(numbers_in(action))
        self.steps += 1
        reward = float(self.np_random.normal() + np.tanh(self.taken[-1].sum() / 10))
        ended = self.may_end and self.np_random.random() < 0.1
        return self.observe(), reward, ended, self.steps >= self.length, {}


class MaskedMixed(RandomMixed):
    """Forbids a random choice in each discrete dimension, and fails if that is taken."""

    def dimensions(self):
        """Of each discrete one: its place among an action's numbers, its first value and size."""
        found = []
        for part in leaves(self.action_space):
            counts = 2 if isinstance(part, spaces.MultiBinary) else getattr(part, "n", 0)
            pairs = getattr(part, "start", 0), getattr(part, "nvec", counts)
            found += zip(*(np.broadcast_to(each, part.shape).flat for each in pairs), strict=True)
        return [(place, first, n) for place, (first, n) in enumerate(found) if n]

    def observe(self):
        self.forbidden = [self.np_random.integers(n) for *_, n in self.dimensions()]
        return super().observe()

    def action_masks(self):
        pairs = zip(self.dimensions(), self.forbidden, strict=True)
        return np.concatenate([np.arange(n) != f for (*_, n), f in pairs])

    def step(self, action):
        for (place, first, _), forbidden in zip(self.dimensions(), self.forbidden, strict=True):
            assert numbers_in(action)[place] - first != forbidden, "an illegal action"
        return *super().step(action)[:4], {"action_mask": self.action_masks()}
