"""The defaults that follow the spaces, the other values, and what the data shows."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3, PrioritizedReplayBuffer, Replayable
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.outcomes import Outcomes
from sb3_extras._replay.uniform import UniformReplayBuffer
from sb3_extras.acoff._losses import equalize_states
from tests.support import (
    BOX,
    DISCRETE,
    Match,
    Random,
    actions_for,
    assert_resumes_exactly,
    mean_miss,
    small,
)

both = pytest.mark.parametrize("cls", [ACOff, PERDQN])


class Barren(Random):
    """Pays `reward`, which a test may change."""

    reward = 0.0

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.reward, *rest


def reloaded(model, **changes):
    model.save(file := io.BytesIO())
    return type(model).load(file, **changes)


@pytest.mark.parametrize(
    ("returns", "discounts", "gamma", "differ"),
    [
        ([-1, -1.9, -2.71], [0.9, 0.81, 0.729], 0.9, False),  # One reward, over 1 to 3 steps.
        ([0, 0], [0.9, 0], 0.9, False),
        ([1, 1], [0.9, 0], 0.9, True),
        ([1, 1], [0, 0], 0.9, True),
        ([1, 1], [0, 0], 0.0, False),
        ([0, 1e-9], [0.9, 0.9], 0.9, True),
        ([5, 5.001], [0.9, 0.9], 0.9, True),
        ([2, 2], [1, 1], 1.0, False),
    ],
)
def test_whether_outcomes_differ(returns, discounts, gamma, differ):
    columns = (torch.tensor(each, dtype=torch.float32)[:, None] for each in (returns, discounts))
    outcomes = Outcomes({})
    assert not outcomes.are_alike
    outcomes.see_rewards(Batch(None, None, *columns, None, None), np.float32(returns), gamma)
    assert (outcomes.differ, outcomes.are_alike) == (differ, not differ)


def test_each_state_s_advantages_get_one_size():
    advantages, shares = torch.tensor([[0.95, -0.95], [0.15, -0.15]]), torch.full((2, 2), 0.5)
    assert equalize_states(advantages, shares)[:, 0].tolist() == pytest.approx([0.95, 0.75])


@pytest.mark.parametrize("reward", [0.0, -1.0])
def test_the_actor_stays_broad_until_the_rewards_have_differed(reward):
    env = Barren(DISCRETE, may_end=False)
    env.reward = reward
    model = small(ACOff, env, learning_rate=0.01).learn(300)
    observations = torch.as_tensor(model.replay_buffer.observations[:50, 0])
    assert (model.actor(observations).probabilities - 1 / 3).abs().max() < 0.02
    assert model.ent_coef_tensor.item() == pytest.approx(0.1)
    env.reward += 1
    model.learn(200, reset_num_timesteps=False)
    assert (model.actor(observations).probabilities - 1 / 3).abs().max() > 0.1


def test_a_loss_of_the_user_s_may_bring_its_own_rewards():
    class Curious(ACOff):
        def td_loss(self, batch):
            return super().td_loss(batch._replace(rewards=batch.actions.float()))

    options = {"gamma": 0.0, "learning_rate": 0.01, "policy_kwargs": {"n_atoms": 1}}
    model = small(Curious, Barren(DISCRETE), **options).learn(120)
    observations = model.replay_buffer.observations[:50, 0]
    assert (model.predict(observations, deterministic=True)[0] == 2).all()


@both
def test_random_actions_last_until_the_rewards_have_differed(cls):
    env, start = Barren(actions_for(cls), may_end=False), cls._usual_learning_starts
    model = small(cls, env, learning_starts=start, train_freq=20).learn(700)
    assert model._warm_up_end(start) > 700
    env.reward = 1.0
    assert model.learn(400, reset_num_timesteps=False)._warm_up_end(start) == start
    assert small(cls, env, learning_starts=200).learn(1)._warm_up_end(200) == 200


@pytest.mark.parametrize(
    ("given", "steps", "start"),
    [(None, 200, 100), (None, 1000, 250), (None, 2400, 500), (500, 900, 500)],
)
def test_a_short_run_learns_too_unless_it_is_told_to_wait(given, steps, start):
    model = small(ACOff, learning_starts=given, train_freq=50).learn(steps)
    assert (model.learning_starts, model._n_updates) == (start, (steps - start) // 50)
    assert model._warm_up.is_auto(start)


def test_a_short_run_resumes_exactly(tmp_path):
    options = {"steps": 480, "at": 160, "learning_starts": None, "train_freq": 10}
    assert_resumes_exactly(ACOff, lambda: Replayable(Random(BOX)), tmp_path, **options)


def test_the_warm_up_lasts_five_episodes_and_is_gentle_with_many_amounts():
    env = Random(spaces.Box(-1, 1, (8,)), length=150, may_end=False)
    model = small(ACOff, env, learning_starts=500, gradient_steps=0, buffer_size=800).learn(800)
    sizes = abs(model.replay_buffer.actions[:, 0]).max(axis=1)
    assert 0.49 < sizes[:750].max() <= 0.5 < sizes[750:].max()
    assert (model.policy.log_std_init, model.noise_correlation) == (-1.19, 1.5 / 8)


@pytest.mark.parametrize("cls", [ACOff, DelayedTD3, OUDDPG])
def test_the_warm_up_finds_a_distant_reward(cls):
    options = {"preset": None if cls is ACOff else "strong", "gradient_steps": 0}
    model = cls("MlpPolicy", "MountainCarContinuous-v0", buffer_size=2000, seed=0, **options)
    assert model.learn(2000).replay_buffer.rewards.max() > 99


def test_random_actions_are_not_held_where_a_step_can_change_nothing():
    def share_repeated(env):
        model = PERDQN("MlpPolicy", env, buffer_size=1000, gradient_steps=0, seed=0).learn(1000)
        return np.mean(np.diff(model.replay_buffer.actions.ravel()) == 0)

    assert share_repeated(gym.make("MountainCar-v0")) > 0.9
    assert share_repeated(gym.make("Taxi-v4")) == pytest.approx(1 / 6, abs=0.05)


@pytest.mark.parametrize("n_envs", [1, 2])
def test_other_holds_are_tried_while_no_reward_is_found(n_envs):
    """Acrobot ends once in 40,000 steps under holds of 24, and fifty times under holds of 8."""
    env = DummyVecEnv([lambda: Barren(BOX, length=10**6, may_end=False)] * n_envs)
    options = {"policy_kwargs": {"net_arch": [4]}, "batch_size": 2, "train_freq": 100}
    model = ACOff("MlpPolicy", env, buffer_size=10_000, **options).learn(5000 + 2000 * n_envs)
    changes = np.flatnonzero(np.diff(model.replay_buffer.actions[:, 0, 0]))
    first, usual = 5000 // n_envs, round(24 / BOX.shape[0] ** 2)
    found = [np.diff(changes[changes > at])[0] for at in (0, first + 40, first + 1040)]
    assert found == [usual, 8, 32]


@both
def test_a_resume_within_the_warm_up_is_exact(cls, tmp_path):
    def make_env():
        return Replayable(Random(DISCRETE, spaces.MultiBinary(4), length=40, may_end=False))

    assert_resumes_exactly(
        cls, make_env, tmp_path, steps=150, at=130, learning_starts=10, random_steps="auto"
    )


@pytest.mark.parametrize(("added", "n_envs"), [(9, 1), (13, 1), (13, 2)])
def test_older_transitions_get_shorter_returns(added, n_envs):
    box = spaces.Box(0, 99, (1,))
    buffer = UniformReplayBuffer(9 * n_envs, box, box, n_envs=n_envs, n_steps=3, gamma=1.0)
    for step in range(added):
        now, ones = np.full((n_envs, 1), step), np.ones(n_envs)
        buffer.add(now, now + 1, now, ones, 0 * ones, [{}] * n_envs)
    buffer._tapers = True
    sample = buffer.sample(500, generator=np.random.default_rng(0))
    found = sorted(
        {*zip(sample.observations[:, 0].tolist(), sample.rewards[:, 0].tolist(), strict=True)}
    )
    assert [length for _, length in found] == [1, 1, 1, 2, 2, 2, 3, 2, 1]  # The last lack steps.


def test_only_the_default_returns_taper():
    models = small(ACOff), small(ACOff, n_steps=2), reloaded(small(ACOff), n_steps=2)
    assert [model._learner.tapered_n_steps for model in models] == [2, None, None]
    assert reloaded(models[0], env=Random(BOX)).learn(12).replay_buffer._tapers


def test_caution_follows_the_episodes_ends_and_is_kept():
    endless, ending = (small(ACOff, Random(BOX, may_end=x)).learn(60) for x in (False, True))
    assert not endless._learner.outcomes.need_caution
    assert reloaded(ending)._learner.outcomes.need_caution
    assert endless.pretrain(1)._learner.outcomes.need_caution


def test_the_critics_widen_smoothly_with_their_inputs():
    def width(size):
        env = Random(BOX, spaces.Box(-1, 1, (size,)))
        return ACOff("MlpPolicy", env, buffer_size=9).critic.q_networks[0][0].out_features

    assert [*map(width, (3, 22, 60, 120, 380, 5000))] == [128, 128, 160, 192, 256, 256]


def test_an_open_value_follows_the_changes_of_load():
    model = small(ACOff)
    assert not reloaded(model).target_networks
    assert reloaded(model, target_update_interval=2).target_networks
    assert reloaded(model, n_action_samples=1, env=Random(BOX)).learn(14)._n_updates
    assert not reloaded(small(ACOff, target_networks=False, tau=0.1)).target_networks


class Normed(ACOff.policy_aliases["MlpPolicy"]):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, layer_norm=True, net_arch=[8], **kwargs)


def test_a_policy_s_subclass_gets_the_defaults_that_suit_its_own_options(monkeypatch):
    model = ACOff(Normed, Random(BOX), buffer_size=9)
    policy = model.policy
    assert (policy.net_arch, policy.batch_norm, policy.n_atoms) == ([8], False, 51)
    assert model.target_networks and model.policy_kwargs == {}
    model.save(file := io.BytesIO())
    monkeypatch.setattr(ACOff, "_defaults", staticmethod(lambda *_: {"policy_kwargs": {}}))
    assert ACOff.load(file).policy.n_atoms == 51


@both
def test_predict_follows_a_network_that_a_script_has_changed(cls):
    model = small(cls, Random(DISCRETE)).learn(20)
    network = model.q_net if cls is PERDQN else model.actor
    bias, observation = [*network.parameters()][-1], np.zeros(3, np.float32)
    assert model.policy._deployed() is not network
    for action in range(3):
        bias.data.view(3, -1)[:, -1] = 100 * (torch.arange(3) == action) - 50
        for each in (model, model.policy, reloaded(model)):
            assert each.predict(observation, deterministic=True)[0] == action
    assert model.learn(3, reset_num_timesteps=False).policy._deployed() is not network
    assert model.predict(observation, deterministic=True)[0] == 2


@both
@pytest.mark.parametrize("layer", range(3))
def test_predict_follows_a_change_to_any_layer(cls, layer):
    model = small(cls, Random(DISCRETE)).learn(20)
    network = model.q_net if cls is PERDQN else model.actor
    weight = [each for each in network.modules() if type(each) is torch.nn.Linear][layer].weight
    weight.data[weight.abs() < weight.abs().median()] = 0
    assert model.policy._deployed() is network


@pytest.mark.parametrize("change", [lambda x: x * 2, lambda x: (x * 2).t(), torch.t])
def test_predict_follows_a_weight_that_is_replaced_after_an_earlier_call(change):
    policy = small(PERDQN).learn(20).policy
    assert policy._deployed() is policy.q_net_target
    square = next(each for each in policy.q_net.parameters() if each.shape == (16, 16))
    square.data = change(square.data)
    assert policy._deployed() is policy.q_net


def test_acoff_s_rate_decays_until_a_script_sets_its_own():
    model = small(ACOff)
    model._n_updates = 30_000
    assert model.learn(11).logger.name_to_value["train/learning_rate"] == pytest.approx(1e-3)
    model.learning_rate = 3e-4
    assert model.learn(12).actor.optimizer.param_groups[0]["lr"] == 3e-4
    model = small(ACOff)
    model.lr_schedule = lambda _: 5e-4
    assert model.learn(12).actor.optimizer.param_groups[0]["lr"] == 5e-4


def test_acoff_s_recency_gives_way_to_a_buffer_that_a_script_puts_in():
    model = small(ACOff)
    assert model.learn(12).replay_buffer._recency == 2
    model.replay_buffer = PrioritizedReplayBuffer(50, model.observation_space, model.action_space)
    assert model.learn(12).replay_buffer.size() == 12


def test_a_script_may_give_the_actor_other_layers(backend):
    model = small(ACOff, backend=backend)
    model.actor.net = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Linear(5, 4))
    model.actor.optimizer = torch.optim.Adam(model.actor.parameters())
    average = model.learn(30).policy._deployed()
    assert average is not model.actor and average.normalizer is model.policy.normalizer
    assert 0 < (average.net[1].weight - model.actor.net[1].weight).abs().max() < 0.02


@pytest.mark.parametrize(("cls", "stock"), [(ACOff, SAC), (PERDQN, DQN)])
def test_a_train_copied_from_sb3_learns_with_the_defaults(cls, stock):
    own, actions = type("Own", (cls,), {"train": stock.train}), actions_for(cls)
    options = {"batch_size": 32, "learning_rate": 0.01, "gamma": 0.0}
    options |= {"ent_coef": 0.001} if cls is ACOff else {"prioritized_replay": False}
    assert mean_miss(small(own, Match(actions), **options).learn(300), actions) < 0.1
