import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3
from sb3_extras._acting.exploration import drawn
from tests.support import (
    BOX,
    DISCRETE,
    At,
    Interrupt,
    Masked,
    Random,
    actions_for,
    assert_identical,
    crash,
    each_class,
    learner_state,
    small,
)


class Counting(Random):
    """Observes the step's number within the episode, and may spoil one step."""

    def __init__(self, actions=DISCRETE, length=3, spoil=None):
        super().__init__(actions, spaces.Box(-np.inf, np.inf, (1,), np.float64), length, False)
        self.spoil = spoil

    def observe(self):
        return np.array([self.steps], float)

    def step(self, action):
        outcome = list(super().step(action))
        if self.spoil and len(self.taken) == self.spoil[0]:
            outcome[self.spoil[1]] += self.spoil[2]
        return tuple(outcome)


def assert_true_transitions(buffer):
    filled = slice(buffer.size())
    np.testing.assert_allclose(
        buffer.next_observations[filled], buffer.observations[filled] + 1, atol=1e-4
    )


@each_class
def test_the_same_seed_gives_the_same_run_whatever_is_evaluated(cls, backend):
    evaluation = EvalCallback(
        Monitor(Random(actions_for(cls))), eval_freq=7, deterministic=False, verbose=0
    )
    first = small(cls, backend=backend).learn(30)
    assert_identical(first, small(cls, backend=backend).learn(30, evaluation))
    with pytest.raises(AssertionError):
        assert_identical(first, small(cls, backend=backend, seed=1).learn(30))


@each_class
@pytest.mark.parametrize("normalized", [False, True])
def test_a_time_limit_bootstraps_from_the_true_last_observation(cls, normalized):
    env = make_vec_env(lambda: Counting(actions_for(cls)), 2)
    env = VecNormalize(env, clip_obs=1e6) if normalized else env
    buffer = small(cls, env, optimize_memory_usage=True).learn(24).replay_buffer
    assert_true_transitions(buffer)
    assert buffer.dones.sum() == 8
    assert not buffer.sample(100).dones.any()


@pytest.mark.parametrize("cls", [DelayedTD3, ACOff])
def test_a_hold_ends_with_its_episode_in_each_env(cls):
    envs = [Counting(BOX, length=6), Counting(BOX, length=5)]
    small(cls, DummyVecEnv([lambda env=env: env for env in envs]), action_repeat=4).learn(60)
    for env in envs:
        changes = np.flatnonzero(np.diff(env.taken, axis=0).any(axis=1)) + 1
        assert changes.tolist() == [t for t in range(1, 30) if t % env.length in (0, 4)]


def test_random_steps_are_apart_from_learning_starts():
    env = Counting(BOX, length=1)
    model = small(DelayedTD3, env, random_steps=30, learning_rate=0, action_noise=None).learn(40)
    assert model._n_updates == 30
    assert len(np.unique(env.taken[:30], axis=0)) == 30
    assert len(np.unique(env.taken[30:], axis=0)) == 1


@pytest.mark.parametrize(
    ("length", "learning_starts", "n_random"), [(7, 5, 14), (7, 20, 20), (9999, 5, 2000)]
)
def test_random_episodes_lengthen_the_warm_up_within_a_limit(length, learning_starts, n_random):
    env = Random(BOX, length=length, may_end=False)
    options = {"learning_starts": learning_starts, "action_noise": None, "gradient_steps": 0}
    model = small(DelayedTD3, env, random_episodes=2, **options)
    for parameter in model.actor.parameters():
        parameter.data.zero_()
    model.learn(n_random + 10)
    assert (np.array(env.taken) != env.taken[-1]).any(axis=1).sum() == n_random


@pytest.mark.parametrize("sigma", [np.array([0.1, 2.0]), 0.5])
def test_normal_noise_is_drawn_as_sb3_draws_it(sigma):
    noise = NormalActionNoise(np.array([1.0, -1.0]), sigma)
    np.random.seed(0)
    expected = [noise(), noise()]
    np.random.seed(0)
    np.testing.assert_array_equal([drawn(noise), drawn(noise)], expected, strict=True)


@pytest.mark.parametrize("stop", [lambda model: False, crash])
def test_going_on_after_a_stop_stores_no_false_transition(stop):
    model = small(PERDQN, Counting(length=100))
    try:
        model.learn(50, At(15, stop))
    except Interrupt:
        assert model.replay_buffer.size() == 14
    else:
        assert model.replay_buffer.size() == 15
    assert_true_transitions(model.learn(10, reset_num_timesteps=False).replay_buffer)


def test_windows_do_not_cross_the_reset_of_a_second_learn():
    model = small(PERDQN, Counting(length=100), n_steps=3, gamma=0.5, prioritized_replay=False)
    batch = model.learn(15).learn(15).replay_buffer.sample(300)
    torch.testing.assert_close(
        0.5 ** (batch.next_observations - batch.observations).float(), batch.discounts
    )


@each_class
@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(
    ("step", "part", "value"), [(13, 0, np.nan), (15, 0, np.inf), (13, 1, -np.inf)]
)
def test_a_bad_value_stops_training_before_it_spreads(cls, normalized, step, part, value):
    if normalized and step == 15:
        value = np.nan  # VecNormalize clips an infinite last observation.
    envs = [Counting(actions_for(cls)), Counting(actions_for(cls), spoil=(step, part, value))]
    env = DummyVecEnv([lambda env=env: env for env in envs])
    model = small(cls, VecNormalize(env) if normalized else env, normalize_observations=True)
    what = ("observation", "reward")[part]
    with (
        np.errstate(all="ignore"),
        pytest.raises(ValueError, match=f"Env 1 .* {what} at step {2 * step}"),
    ):
        model.learn(100)
    assert model.replay_buffer.size() == step - 1
    model.learn(10, reset_num_timesteps=False)
    assert all(value.isfinite().all() for value in learner_state(model).values())


@each_class
def test_a_diverged_loss_does_not_reach_the_priorities(cls, backend):
    model = small(cls, backend=backend, prioritized_replay=True).learn(15)
    before = model.replay_buffer.priorities.copy()
    target = model.q_net_target if cls is PERDQN else model.critic_target
    model.target_networks = True
    next(target.parameters()).data.fill_(np.nan)
    with pytest.raises(ValueError, match="diverged at step 15"):
        model.train(1)
    np.testing.assert_array_equal(model.replay_buffer.priorities, before)


@pytest.mark.parametrize("cls", [ACOff, DelayedTD3])
def test_a_diverged_actor_sends_nothing_to_the_env(cls, backend):
    env = Random(BOX)
    model = small(cls, env, backend=backend).learn(15)
    [*model.actor.parameters()][-1].data.fill_(np.nan)
    with pytest.raises(ValueError, match="diverged at step 15"):
        model.learn(5, reset_num_timesteps=False)
    assert len(env.taken) == 15


@pytest.mark.parametrize("cls", [ACOff, DelayedTD3])
@pytest.mark.parametrize(
    "actions",
    [
        spaces.Box(np.float32([1, -1]), np.float32([1, 4])),
        spaces.Box(-3e38, 3e38, (2,)),
        spaces.Box(1e-9, 3e-9, (2, 3), np.float64),
        spaces.Box(-0.1, 0.7, ()),
    ],
    ids=str,
)
def test_odd_bounds_give_legal_actions(cls, actions, backend):
    env = Random(actions, spaces.Box(-1, 1, (2, 2), np.float64))
    model = small(cls, env, backend=backend, learning_rate=0.3).learn(30)
    assert actions.contains(model.predict(env.observe())[0])
    assert abs(model.replay_buffer.actions).max() <= 1
    assert np.isfinite(model.policy.scale_action(env.taken[0])).all()


def test_actions_span_each_dimension_s_own_bounds():
    policy = small(DelayedTD3).policy
    scaled = np.float32([[-1, -1], [0, 0], [1, 1]])
    np.testing.assert_array_equal(policy.unscale_action(scaled), [[-1, 0], [1, 0.25], [3, 0.5]])
    np.testing.assert_array_equal(policy.scale_action(policy.unscale_action(scaled)), scaled)


@pytest.mark.parametrize("scale", [1, 1e-12, 1e25])
def test_the_normaliser_is_inside_the_model(tmp_path, scale):
    class Alternating(Counting):
        def observe(self):
            return np.array([(8 + 4 * (self.steps % 2)) * scale])

    options = {"normalize_observations": True, "batch_size": 4096, "prioritized_replay": False}
    model = small(PERDQN, Alternating(length=4), **options)
    model.learn(20)
    assert model.replay_buffer.observations.max() == 12 * scale
    model.save(tmp_path / "model")
    for each in (model, PERDQN.load(tmp_path / "model")):
        each.predict(np.array([99.0 * scale]))
        raw = torch.tensor([[14.0], [1000.0]]) * scale
        seen = each.q_net.extract_features(raw, each.q_net.features_extractor)
        torch.testing.assert_close(seen, torch.tensor([[2.0], [5.0]]), rtol=0.03, atol=0)


@pytest.mark.parametrize(
    ("cls", "actions", "options"),
    [
        (PERDQN, spaces.Discrete(3, start=-1), {"action_repeat": 3, "exploration_final_eps": 0.5}),
        (PERDQN, DISCRETE, {"ez_greedy": True}),
        (ACOff, DISCRETE, {"noise_correlation": 0.9}),
        (ACOff, spaces.MultiDiscrete([2, 4], start=[3, -2]), {"action_repeat": 2}),
    ],
)
def test_no_illegal_action_is_ever_taken(cls, actions, options, backend):
    model = small(cls, make_vec_env(lambda: Masked(actions), 3), backend=backend, **options).learn(
        150
    )
    assert len(np.unique(model.replay_buffer.actions[:50])) >= 3
    env = Masked(actions, length=100, may_end=False)
    obs, _ = env.reset(seed=0)
    for step in range(40):
        action, _ = model.predict(obs, deterministic=step % 2 == 0, action_masks=env.action_masks())
        obs = env.step(action)[0]
    with pytest.raises(ValueError, match="allows no action"):
        model.predict(obs, action_masks=env.action_masks() & False)


@each_class
def test_tensorboard_gets_the_figures(cls, tmp_path):
    small(cls, tensorboard_log=str(tmp_path)).learn(40, log_interval=1).logger.close()
    events = EventAccumulator(str(tmp_path / f"{cls.__name__}_1")).Reload()
    low, mean, high = (
        events.Scalars(f"rollout/ep_rew_{k}")[-1].value for k in ("min", "mean", "max")
    )
    assert low < mean < high
    own = {
        ACOff: "train/advantage_std",
        PERDQN: "train/priority_beta",
        DelayedTD3: "train/actor_loss",
        OUDDPG: "rollout/noise_scale",
    }
    assert events.Scalars(own[cls])


@each_class
def test_cnn_policy_trains_its_extractor(cls):
    env = Random(actions_for(cls), spaces.Box(0, 255, (36, 36, 1), np.uint8))
    options = {"features_extractor_kwargs": {"features_dim": 8}}
    model = small(cls, env, "CnnPolicy", options, prioritized_replay=True, n_steps=2)
    weight = (model.q_net if cls is PERDQN else model.critic).features_extractor.cnn[0].weight
    before = weight.clone()
    assert model.learn(14).active_backend == "fused"
    assert not torch.equal(weight, before)


def test_frames_stacked_outside_vec_normalize():
    def stacked(**options):
        return VecFrameStack(VecNormalize(make_vec_env(Random), **options), 2)

    buffer = small(PERDQN, stacked(norm_obs=False)).learn(20).replay_buffer
    np.testing.assert_array_equal(buffer.next_observations[..., :3], buffer.observations[..., 3:])
    with pytest.raises(ValueError, match="Put VecNormalize outermost"):
        small(PERDQN, stacked()).learn(20)


def test_our_wrapper_steps_like_sb3_s():
    ours = PERDQN._wrap_env(gym.make("CartPole-v1"), monitor_wrapper=False)
    stock, outcomes = DummyVecEnv([lambda: gym.make("CartPole-v1")]), []
    for env in (ours, stock):
        env.seed(0)
        outcomes.append([env.reset(), *(env.step(np.array([1])) for _ in range(30))])
    assert type(ours) is not type(stock)
    np.testing.assert_equal(*outcomes)
