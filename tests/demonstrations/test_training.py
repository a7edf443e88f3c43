"""`pretrain`, and `learn` with demonstrations, beside the other options."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3, Replayable, ResumableCheckpoint
from sb3_extras._base import rate_shares
from tests.mixed_envs import RandomMixed
from tests.support import (
    BOX,
    DISCRETE,
    At,
    Interrupt,
    Masked,
    Match,
    Random,
    actions_for,
    assert_identical,
    crash,
    each_class,
    learner_state,
    logged,
    mean_miss,
    small,
)

MIXED = spaces.Dict(amount=BOX, mode=DISCRETE)


def shown(cls, env=None, data=None, **options):
    env = Random(actions_for(cls)) if env is None else env
    data = data or logged(copy.deepcopy(env), 30)
    return small(cls, env, **options).load_demonstrations(data)


@pytest.mark.parametrize(
    ("cls", "actions", "options", "reward_scale"),
    [
        *[
            (cls, actions_for(cls), {}, scale)
            for cls in (PERDQN, DelayedTD3)
            for scale in (1e-2, 1e2)
        ],
        (ACOff, BOX, {}, 1),
        (OUDDPG, BOX, {}, 1),
        (PERDQN, DISCRETE, {"policy_kwargs": {"n_atoms": 11}}, 1),
        (ACOff, DISCRETE, {"normalize_advantage": False, "normalize_rewards": False}, 1e2),
        (ACOff, MIXED, {}, 1),
    ],
)
def test_pretraining_copies_a_demonstrator(cls, actions, options, reward_scale):
    """The rewards are noise, so that only imitation can teach it."""

    actions.seed(0)
    data = {"actions": [actions.sample() for _ in range(200)]}
    data["observations"] = np.float32([spaces.flatten(actions, each) for each in data["actions"]])
    data["next_observations"] = data["observations"]
    data |= {"terminations": np.ones(200), "truncations": np.zeros(200)}
    data["rewards"] = reward_scale * np.random.default_rng(0).normal(size=200)
    settings = {"learning_rate": "lin_1e-2", "batch_size": 32} | options
    model = shown(cls, Match(actions), data, **settings).pretrain(1000)
    chosen = model.predict(data["observations"], deterministic=True)[0]
    flat = np.array([spaces.flatten(actions, action) for action in chosen])
    assert abs(flat - data["observations"]).mean() < 0.06
    assert model.active_backend == "fused"
    assert not any(tape.left_to_torch for tape in model._learner.backend.tapes.values())


@pytest.mark.parametrize("cls", [ACOff, PERDQN, DelayedTD3])
def test_without_imitation_the_rewards_teach(cls):
    actions = actions_for(cls)
    data, options = logged(Match(actions), 500), {"learning_rate": 1e-2, "batch_size": 32}
    model = shown(cls, Match(actions), data, bc_coef=0, **options).pretrain(800)
    assert mean_miss(model, actions) < 0.1


@each_class
def test_a_share_of_zero_is_a_run_without_demonstrations(cls):
    assert_identical(shown(cls, demonstration_share=0).learn(30), small(cls).learn(30))


@each_class
def test_batches_hold_the_share_and_demonstrations_stay(cls, backend):
    data = logged(Random(actions_for(cls)), 30)
    data["observations"][:] = 99
    options = {"prioritized_replay": True, "buffer_size": 10, "backend": backend}
    model = shown(cls, data=data, demonstration_share=0.25, **options)
    before = pickle.dumps(model.stored_demonstrations()._stored_arrays())
    for share, rows in ((0.25, 2), (0.75, 6), (1, 8)):
        model.demonstration_share = share
        batch = model.learn(14)._learner.batch
        assert batch.is_demonstration[:, 0].tolist() == [True] * rows + [False] * (8 - rows)
        assert torch.equal(batch.is_demonstration, batch.observations[:, :1] == 99)
        assert (batch.weights[:rows] == 1).all()
    assert pickle.dumps(model.stored_demonstrations()._stored_arrays()) == before


@each_class
def test_bc_coef_may_change_on_a_live_model(cls):
    models = [shown(cls, backend=backend) for backend in ("fused", "torch")]
    for model in models:
        for model.bc_coef in (1, 0.1, 0, 3):
            model.pretrain(2)
    torch.testing.assert_close(*map(learner_state, models), rtol=1e-3, atol=1e-4)
    models[0].bc_coef = -1
    with pytest.raises(ValueError, match="bc_coef"):
        models[0].pretrain(1)


@each_class
def test_pretraining_goes_on_exactly_from_a_file_without_an_env(cls, tmp_path, caplog):
    data, options = logged(Random(actions_for(cls)), 30), {"normalize_observations": True}
    if cls is PERDQN:
        options["target_update_interval"] = 4
    whole = shown(cls, data=data, bc_coef=0.5, **options).pretrain(10)
    assert (whole.num_timesteps, whole._n_updates, whole.env.get_attr("taken")) == (0, 10, [[]])
    first = shown(cls, data=data, bc_coef=0.5, **options).pretrain(5)
    first.save(tmp_path / "model")
    assert_identical(cls.load(tmp_path / "model").load_demonstrations(data).pretrain(5), whole)
    cls.load(tmp_path / "model", Random(actions_for(cls))).learn(1)
    assert "load_demonstrations" in caplog.text


@each_class
def test_a_constant_rate_fades_on_the_same_data(cls, tmp_path, monkeypatch):
    monkeypatch.setattr(rate_shares, "_PASSES", 2)
    monkeypatch.setattr(rate_shares, "_FEWEST_UPDATES", 3)

    def rate(model):
        return model._critics_optimizer().param_groups[0]["lr"]

    data = logged(Random(actions_for(cls)), 20)  # Two passes are five batches of 8.
    model = shown(cls, data=data, learning_rate=0.01)
    assert [rate(model.pretrain(5)) for _ in range(2)] == pytest.approx([0.01, 0.01 / 4])
    model.save(tmp_path / "model")
    same, other = (cls.load(tmp_path / "model") for _ in range(2))
    assert rate(same.load_demonstrations(data).pretrain(10)) == pytest.approx(0.01 / 16)
    other.load_demonstrations(data | {"rewards": data["rewards"] + 1})
    assert rate(other.pretrain(1)) == 0.01
    assert rate(model.learn(20)) == 0.01
    assert rate(model.pretrain(1)) == 0.01
    scheduled = shown(cls, data=data, learning_rate=lambda progress: 0.01 + progress)
    assert rate(scheduled.pretrain(10)) == pytest.approx(0.11)


@pytest.mark.parametrize("cls", [ACOff, DelayedTD3, OUDDPG])
def test_the_actor_starts_slowly_after_pretraining(cls, tmp_path, monkeypatch):
    monkeypatch.setattr(rate_shares, "_LONGEST_RISE", 20)

    def rates_after(model, n_updates):
        for _ in range(n_updates):
            model.train(gradient_steps=1)
        return [each.optimizer.param_groups[0]["lr"] for each in (model.actor, model.critic)]

    data = logged(Random(actions_for(cls)), 20)
    model = shown(cls, data=data, learning_rate=0.01).pretrain(10)
    assert rates_after(model, 2) == pytest.approx([0.002, 0.01])
    model.save(tmp_path / "model")
    loaded = cls.load(tmp_path / "model").load_demonstrations(data)
    assert rates_after(loaded, 3) == pytest.approx([0.005, 0.01])
    assert rates_after(loaded, 6) == [0.01, 0.01]
    assert rates_after(model.pretrain(30), 5) == pytest.approx([0.01 * 5 / 20, 0.01])

    scheduled = shown(cls, data=data, learning_rate=lambda _: 0.01).pretrain(10)
    assert rates_after(scheduled, 1) == [0.01, 0.01]
    on_own_steps = shown(cls, data=data, learning_rate=0.01, demonstration_share=0).learn(20)
    assert rates_after(on_own_steps.pretrain(10), 1) == [0.01, 0.01]


@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize(("bc_coef", "most"), [(1, 0.1), (10, 0.1), (0.5, 0.2)])
def test_the_entropy_weight_does_not_rise_against_the_imitation(backend, bc_coef, most):
    options = {"target_entropy": 5, "learning_rate": 0.05, "bc_coef": bc_coef, "backend": backend}
    assert shown(ACOff, **options).pretrain(90).ent_coef_tensor.item() == pytest.approx(most)


def test_a_copy_of_a_model_has_the_demonstrations():
    model = shown(ACOff).pretrain(3)
    assert_identical(copy.deepcopy(model).pretrain(3), model.pretrain(3))


def test_the_target_network_follows_the_updates():
    model = shown(PERDQN, target_update_interval=4)
    is_current = [
        torch.equal(model.pretrain(1).q_net.q_net[0].weight, model.q_net_target.q_net[0].weight)
        for _ in range(8)
    ]
    assert is_current == [False, False, False, True] * 2


@each_class
@pytest.mark.parametrize(
    ("warm_up", "is_random"),
    [({}, False), ({"random_episodes": 9}, False), ({"random_steps": 50}, True)],
)
def test_learn_has_no_random_warm_up_after_pretraining(cls, warm_up, is_random):
    env = Random(actions_for(cls))
    data = logged(copy.deepcopy(env), 30, lambda _: 1 if cls is PERDQN else np.float32([0, 0.2]))
    options = {"learning_starts": 50, "learning_rate": 1e-2, **warm_up}
    shown(cls, env, data, **options).pretrain(200).learn(50, At(40, lambda model: False))
    misses = abs(np.array(env.taken) - data["actions"][0]).reshape(40, -1)[:, 0]
    assert (misses.mean() > (0.3 if cls is PERDQN else 0.9)) == is_random


def test_callbacks_schedules_and_logs(tmp_path, capsys):
    model, rates = shown(DelayedTD3, learning_rate="lin_1e-2", verbose=1), []
    evaluation = EvalCallback(Monitor(Random(BOX)), eval_freq=2, log_path=tmp_path, verbose=0)
    model.pretrain(4, callback=[evaluation], progress_bar=True)
    assert len(evaluation.evaluations_results) == 2
    printed = capsys.readouterr()
    assert "bc_loss" in printed.out
    assert "4/4" in printed.err

    def note_rate(*_):
        rates.append(model.actor.optimizer.param_groups[0]["lr"])
        return len(rates) < 3

    model.pretrain(4, callback=note_rate)
    assert rates == pytest.approx([0.01, 0.0075, 0.005])
    assert (model._n_updates, model._current_progress_remaining) == (7, 1)


def test_what_pretrain_refuses(tmp_path):
    with pytest.raises(ValueError, match="nothing to learn from"):
        small(ACOff).pretrain(1)
    with pytest.raises(ValueError, match="demonstration_share is 0"):
        shown(ACOff, demonstration_share=0).pretrain(1)
    with pytest.raises(ValueError, match="gradient_steps"):
        shown(ACOff).pretrain(-1)
    with pytest.raises(ValueError, match="ResumableCheckpoint counts env steps"):
        shown(ACOff).pretrain(1, callback=ResumableCheckpoint(tmp_path))


def test_pretrain_also_learns_from_the_replay_buffer_alone():
    first, second = (
        small(ACOff, learning_starts=99, learning_rate_decay=0).learn(20) for _ in range(2)
    )
    for each in (first, second):  # As `pretrain` does.
        each._learner.outcomes.call_for_caution()
    second.train(3)
    assert_identical(first.pretrain(3), second)


@pytest.mark.parametrize(
    ("cls", "backend"),
    [(ACOff, "fused"), (PERDQN, "fused"), (DelayedTD3, "fused"), (OUDDPG, "torch")],
)
def test_resume_is_exact(cls, backend, tmp_path):
    def envs():
        env = {PERDQN: Masked, ACOff: lambda: RandomMixed(MIXED)}.get(cls, lambda: Random(BOX))
        return VecNormalize(make_vec_env(env, 2, wrapper_class=Replayable))

    def pretrained():
        options = {"prioritized_replay": True, "n_steps": 2, "action_repeat": 2, "backend": backend}
        data = logged(envs().venv.envs[0].unwrapped, 30)
        return shown(cls, envs(), data, normalize_observations=True, **options).pretrain(3)

    with pytest.raises(Interrupt):
        pretrained().learn(40, [ResumableCheckpoint(tmp_path, 20), At(14, crash)])
    resumed = cls.resume(tmp_path, envs())
    assert resumed.n_demonstrations == 30
    assert_identical(resumed, pretrained().learn(40))


def test_vec_normalize_is_fitted_to_the_demonstrations_and_scales_them(tmp_path):
    data = logged(Random(BOX, length=2, may_end=False), 100)
    data["observations"] += 50
    data["next_observations"] += 50
    data["rewards"][:] = 100
    env = VecNormalize(make_vec_env(lambda: Random(BOX)), gamma=0.5)
    model = shown(DelayedTD3, env, data, batch_size=64).pretrain(1)
    np.testing.assert_allclose(env.obs_rms.mean, data["observations"].mean(0), rtol=1e-4)
    assert abs(model._learner.batch.observations.mean()) < 0.5
    np.testing.assert_allclose(
        model._learner.batch.rewards, 100 / 25, rtol=1e-3
    )  # 100, 150, 100...
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="VecNormalize"):
        DelayedTD3.load(tmp_path / "model").load_demonstrations(data).pretrain(1)
    mean = env.obs_rms.mean.copy()
    model.load_demonstrations(logged(Random(BOX), 10))  # It has been trained on these statistics.
    env.training = False
    shown(DelayedTD3, env, logged(Random(BOX), 10))
    np.testing.assert_array_equal(env.obs_rms.mean, mean)


@pytest.mark.parametrize("cls", [PERDQN, ACOff])
def test_her_relabels_only_its_own_rows(cls):
    def env():
        return BitFlippingEnv(4, continuous=cls is ACOff, max_steps=4)

    data = logged(env(), 30)
    data["rewards"][:] = 7
    options = {"replay_buffer_class": sb3.HerReplayBuffer, "prioritized_replay": False}
    model = shown(cls, env(), data, learning_starts=0, **options).pretrain(2).learn(12)
    assert (model._learner.batch.rewards[:, 0] == 7).tolist() == [True] * 4 + [False] * 4
    assert model.active_backend == "fused"


def test_another_buffer_and_discrete_observations():
    env = Random(spaces.Discrete(3, start=5), spaces.Discrete(4))
    model = shown(PERDQN, env, replay_buffer_class=ReplayBuffer, prioritized_replay=False)
    batch = model.pretrain(2).learn(20)._learner.batch
    assert batch.is_demonstration.sum() == 4
    assert {*batch.actions.ravel().tolist()} <= {0, 1, 2}


def test_a_user_s_loss_sees_the_rows_and_imitation_is_still_added(backend):
    class Own(DelayedTD3):
        def actor_loss(self, batch):
            return 0 * self.actor(batch.observations).sum() + batch.is_demonstration.float().sum()

    model = shown(Own, backend=backend, demonstration_share=0.25, policy_delay=1)
    before = model.actor.mu[0].weight.clone()
    assert model.learn(12).logger.name_to_value["train/actor_loss"] == 2
    assert not torch.equal(model.actor.mu[0].weight, before)


def test_a_train_that_would_ignore_them_is_refused():
    class Own(DelayedTD3):
        def train(self, gradient_steps, batch_size):
            sb3.TD3.train(self, gradient_steps, batch_size)

    class Wrapping(DelayedTD3):
        def train(self, gradient_steps, batch_size):
            super().train(2 * gradient_steps, batch_size)

    for run in (Own.pretrain, Own.learn):
        with pytest.raises(ValueError, match="would ignore the demonstrations"):
            run(shown(Own), 12)
    assert shown(Wrapping).pretrain(2)._n_updates == 4


def test_cart_pole_with_default_arguments():
    def balance(observation):
        return int(observation @ [0.02, 0.05, 1, 0.5] > 0)

    env = gym.make("CartPole-v1")
    model = PERDQN("MlpPolicy", env, seed=0).load_demonstrations(logged(env, 3000, balance))
    for train in (model.pretrain, model.learn):
        train(3000)
        steps = logged(env, 1500, lambda row: model.predict(row, deterministic=True)[0])
        assert steps["terminations"].sum() == 0
