"""Tiny envs and shortcuts that the tests share."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter, Logger

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3, ResumableCheckpoint

BOX = spaces.Box(np.float32([-1, 0]), np.float32([3, 0.5]))
DISCRETE = spaces.Discrete(3)
VECTOR = spaces.Box(-10, 10, (3,))
NORMED = {"batch_norm": True, "actor_layer_norm": True, "n_atoms": 5, "averaged": True}
FITTED = {"n_atoms": 5, "fit_atoms": True, "layer_norm": True, "averaged": True}
# With these, a class has none of the parts that its defaults add.
PLAIN_POLICY = {
    ACOff: {"batch_norm": False, "actor_layer_norm": False, "unit_weights": False}
    | {"n_atoms": 1, "averaged": False},
    PERDQN: {"layer_norm": False, "n_atoms": 1, "averaged": False},
}
PLAIN = {
    ACOff: {"baseline": "value", "policy_delay": 1, "cautious_actor": False}
    | {"learning_rate_decay": 0, "replay_recency": 0},
    PERDQN: {"target_update_interval": 250},
}
CLASSES = [ACOff, PERDQN, DelayedTD3, OUDDPG]
each_class = pytest.mark.parametrize("cls", CLASSES)


class Random(gym.Env):
    """Random observations in any space. Episodes are cut off after `length`, or end sooner."""

    def __init__(self, actions=DISCRETE, observations=VECTOR, length=6, may_end=True):
        self.action_space, self.observation_space = actions, observations
        self.length, self.may_end = length, may_end
        self.taken = []

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.taken.append(np.copy(action))
        self.steps += 1
        reward = float(self.np_random.normal() + np.tanh(np.sum(action, dtype=float)))
        ended = self.may_end and self.np_random.random() < 0.1
        return self.observe(), reward, ended, self.steps >= self.length, {}


class Masked(Random):
    """Forbids a random choice in each dimension, and fails if that is taken."""

    def __init__(self, *args, tells_last_mask=True, **kwargs):
        super().__init__(*args, **kwargs)
        self.tells_last_mask = tells_last_mask
        self.choices = np.ravel(
            getattr(self.action_space, "nvec", None)
            if isinstance(self.action_space, spaces.MultiDiscrete)
            else self.action_space.n
        )

    def observe(self):
        self.forbidden = self.np_random.integers(self.choices)
        return super().observe()

    def action_masks(self):
        return np.concatenate(
            [np.arange(n) != f for n, f in zip(self.choices, self.forbidden, strict=True)]
        )

    def allows(self, action):
        return (action - self.action_space.start != self.forbidden).all()

    def step(self, action):
        assert self.allows(action), "an illegal action"
        *outcome, info = super().step(action)
        return *outcome, {"action_mask": self.action_masks()} if self.tells_last_mask else info


class Match(gym.Env):
    """The observation shows the best action. The reward is in [-1, 0], and 0 for that action."""

    def __init__(self, actions, reward_scale=1.0):
        self.action_space, self.reward_scale = actions, reward_scale
        self.observation_space = spaces.flatten_space(actions)
        self.observation_space = spaces.Box(
            self.observation_space.low.astype("f"), self.observation_space.high.astype("f")
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.action_space.seed(seed)
        self.best = self.action_space.sample()
        return spaces.flatten(self.action_space, self.best).astype("f"), {}

    def step(self, action):
        space = self.action_space
        misses = (
            abs(action - self.best) / (space.high - space.low)
            if isinstance(space, spaces.Box)
            else action != self.best
        )
        return self.reset()[0], -float(np.mean(misses)) * self.reward_scale, True, False, {}


def mean_miss(model, actions):
    env = Match(actions)
    obs, rewards = env.reset(seed=1)[0], []
    for _ in range(100):
        obs, reward, *_ = env.step(model.predict(obs, deterministic=True)[0])
        rewards.append(reward)
    return -np.mean(rewards)


def actions_for(cls):
    return DISCRETE if cls is PERDQN else BOX


def small(cls, env=None, policy=None, policy_kwargs=None, **kwargs):
    env = Random(actions_for(cls)) if env is None else env
    is_dict = isinstance(getattr(env, "observation_space", None), spaces.Dict)
    settings = {"seed": 0, "learning_starts": 10, "batch_size": 8, "buffer_size": 500}
    settings |= {"train_freq": 1, "device": "cpu"}
    return cls(
        policy or ("MultiInputPolicy" if is_dict else "MlpPolicy"),
        env,
        policy_kwargs={"net_arch": [16, 16], **(policy_kwargs or {})},
        **settings | kwargs,
    )


def bare(cls, env=None, policy=None, policy_kwargs=None, **kwargs):
    """As `small`, with scalar values, no norms or average, and all networks trained each time."""
    options, given = {}, policy_kwargs or {}
    for base, values in PLAIN.items():
        if issubclass(cls, base):
            options, given = values, PLAIN_POLICY[base] | given
    return small(cls, env, policy, given, **options | kwargs)


def logged(env, steps, policy=None):
    """What a user's own loop would record, as the mapping that `load_demonstrations` takes."""
    rows, (observation, _) = [], env.reset(seed=7)
    env.action_space.seed(7)
    for _ in range(steps):
        row = {"observations": observation}
        if is_masked := hasattr(env, "action_masks"):
            row["action_masks"] = env.action_masks()
        action = policy(observation) if policy else env.action_space.sample()
        while is_masked and not env.allows(action):
            action = env.action_space.sample()
        observation, reward, terminated, truncated, _ = env.step(action)
        row |= {"actions": action, "rewards": reward, "next_observations": observation}
        row |= {"terminations": terminated, "truncations": truncated}
        rows.append(row | ({"next_action_masks": env.action_masks()} if is_masked else {}))
        if terminated or truncated:
            observation, _ = env.reset()
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return {
        name: values if isinstance(values[0], dict | tuple) else np.array(values)
        for name, values in columns.items()
    }


def without_learn(model):
    model.set_logger(Logger(None, []))
    return model


def learner_state(model):
    """Weights, targets, statistics and Adam's moments, by name."""
    state = {}
    for part, values in model.get_parameters().items():
        if "param_groups" not in values:
            state |= values
            continue
        for index, moments in values["state"].items():
            if moments["step"]:  # The fused backend creates the zeros ahead of the first step.
                state |= {f"{part}.{index}.{name}": value for name, value in moments.items()}
    if hasattr(model.replay_buffer, "priorities"):
        state["priorities"] = torch.tensor(model.replay_buffer.priorities)
    return {name: value.clone() for name, value in state.items()}


def assert_identical(first, second):
    torch.testing.assert_close(learner_state(first), learner_state(second), rtol=0, atol=0)


class Interrupt(Exception):
    pass


class At(BaseCallback):
    """Calls `action(model)` in the middle of one step. Returning False stops training."""

    def __init__(self, step, action):
        super().__init__()
        self.step, self.action = step, action

    def _on_step(self):
        return self.n_calls != self.step or self.action(self.model) is not False


def crash(model):
    raise Interrupt


def interrupted(model, folder, steps=90, at=58):
    with pytest.raises(Interrupt):
        model.learn(
            steps, [ResumableCheckpoint(folder, 25), At(at // model.n_envs, crash)], log_interval=1
        )


def assert_resumes_exactly(cls, make_env, folder, steps=90, at=58, **options):
    unbroken = small(cls, make_env(), **options).learn(steps)
    interrupted(small(cls, make_env(), **options), folder, steps, at)
    np.random.seed(123)
    resumed = cls.resume(folder, make_env())
    assert resumed.num_timesteps == unbroken.num_timesteps
    assert [e["r"] for e in resumed.ep_info_buffer] == [e["r"] for e in unbroken.ep_info_buffer]
    assert_identical(resumed, unbroken)
    resumed.env.close(), unbroken.env.close()


class Pages(KVWriter):
    def __init__(self, seen):
        self.seen = seen

    def write(self, values, excluded, step=0):
        self.seen.append({k: v for k, v in values.items() if not k.endswith(("fps", "elapsed"))})


def left_to_torch(model):
    tapes = [*model._learner.backend.tapes.values(), *model._predictions.backend.tapes.values()]
    assert len(tapes) >= 2
    return {name for tape in tapes for name in tape.left_to_torch}
