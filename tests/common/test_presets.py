"""`preset="strong"`, and the options that it is made of. tests/oracles checks their updates."""

import inspect
import io
import pickle
from operator import attrgetter

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn
from torch.nn.utils import parameters_to_vector

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3, Replayable
from sb3_extras._learning.losses import categorical_losses, lowest_of
from sb3_extras._networks.norms import normed_weights
from sb3_extras._replay import return_range
from sb3_extras.delayed_td3._losses import saturation
from tests.mixed_envs import NESTED, RandomMixed
from tests.support import (
    BOX,
    DISCRETE,
    Match,
    Random,
    actions_for,
    assert_resumes_exactly,
    each_class,
    mean_miss,
    small,
)

RENAMED = {"stats_window_size": "_stats_window_size"}


def strong(cls, env=None, **options):
    return small(cls, env, preset="strong", **options)


def test_what_the_call_passes_wins_even_if_it_is_the_default():
    preset = DelayedTD3("MlpPolicy", Random(BOX), preset="strong", buffer_size=10)
    assert (preset.learning_rate, preset.tau) != (1e-3, 0.005)
    options = {"n_atoms": 1, "activation_fn": nn.ELU}
    model = DelayedTD3(
        "MlpPolicy", Random(BOX), 1e-3, 10, preset="strong", tau=0.005, policy_kwargs=options
    )
    assert (model.learning_rate, model.tau, model.batch_size) == (1e-3, 0.005, preset.batch_size)
    assert model.policy_kwargs == preset.policy_kwargs | options
    assert options == {"n_atoms": 1, "activation_fn": nn.ELU}


@each_class
def test_a_file_holds_the_values_and_not_the_name(cls, monkeypatch, tmp_path):
    model, file = strong(cls).learn(30), io.BytesIO()
    model.save(file)
    model.policy.save(tmp_path / "policy.pt")
    monkeypatch.setattr(cls, "_presets", {})
    loaded, observations = cls.load(file), np.float32(np.random.default_rng(0).normal(size=(9, 3)))
    assert (loaded.tau, loaded.policy_kwargs) == (model.tau, model.policy_kwargs)
    policies = (
        type(model.policy).load(tmp_path / "policy.pt"),
        pickle.loads(pickle.dumps(model.policy)),
    )
    for policy in (loaded.policy, *policies):
        torch.testing.assert_close(policy.state_dict(), model.policy.state_dict(), rtol=0, atol=0)
        np.testing.assert_array_equal(
            *(each.predict(observations, deterministic=True)[0] for each in (policy, model))
        )
    with pytest.raises(TypeError, match="A preset is for a new model"):
        cls.load(file, preset="strong")


@each_class
def test_it_is_wholly_fused_and_resumes_exactly(cls, tmp_path, monkeypatch):
    monkeypatch.setattr("sb3_extras._learning.scales.UPDATES_PER_SURVEY", 7)
    assert_resumes_exactly(
        cls, lambda: Replayable(Random(actions_for(cls))), tmp_path, preset="strong"
    )
    tapes = strong(cls).learn(14)._learner.backend.tapes.values()
    assert tapes and not any(tape.left_to_torch for tape in tapes)


def linear(n_inputs, n_outputs):
    return nn.Sequential(nn.Linear(n_inputs, n_outputs))


NO_NORMS = {"policy.batch_norm": False, "policy.unit_weights": False, "target_networks": True}
HER = {"replay_buffer_class": HerReplayBuffer, "prioritized_replay": False}


@pytest.mark.parametrize(
    ("cls", "env", "options", "expected"),
    [
        (
            DelayedTD3,
            None,
            {"policy_kwargs": {"layer_norm": True}},
            NO_NORMS | {"policy.unit_weights": True},
        ),
        (
            DelayedTD3,
            None,
            {"policy_kwargs": {"batch_norm": False, "actor_layer_norm": False}},
            NO_NORMS,
        ),
        (DelayedTD3, None, {"policy_kwargs": {"net_arch": []}, "action_noise": None}, NO_NORMS),
        (
            DelayedTD3,
            None,
            {"policy_kwargs": {"averaged": False}, "target_policy_noise": 0},
            {"target_networks": True, "smoothed_actor": False, "tau": 0.02},
        ),
        (
            DelayedTD3,
            None,
            {"policy_kwargs": {"optimizer_class": torch.optim.RMSprop}},
            {"policy.optimizer_kwargs": {}},
        ),
        (
            DelayedTD3,
            None,
            {"target_networks": False, "policy_kwargs": {"averaged": False}},
            {"tau": 0.005},
        ),
        (ACOff, None, {"target_update_interval": 2}, {"target_networks": True}),
        (DelayedTD3, None, {"learning_starts": 0}, {"random_steps": None}),
        (OUDDPG, None, {"replay_buffer_class": ReplayBuffer}, {"n_steps": 1}),
        (
            PERDQN,
            None,
            {"policy_kwargs": {"v_min": -3, "v_max": 3, "net_arch": []}},
            {"policy.fit_atoms": False, "policy.layer_norm": False, "policy.n_atoms": 51},
        ),
        (PERDQN, None, {"policy_kwargs": {"n_atoms": 1}}, {"policy.fit_atoms": False}),
        (PERDQN, BitFlippingEnv(3, max_steps=3), HER, {"n_steps": 1}),
        (ACOff, None, {"ent_coef": 0.1, "n_action_samples": 1}, {"baseline": "auto"}),
        (ACOff, None, {"policy_kwargs": {"networks": {"pi": linear, "qf": linear}}}, NO_NORMS),
        (ACOff, Random(spaces.MultiBinary(2), spaces.Discrete(4)), {}, {"n_action_samples": 4}),
        (ACOff, RandomMixed(NESTED), {}, {"policy.batch_norm": True}),
        (ACOff, Random(DISCRETE), {"target_entropy": 0.3}, {"ent_coef": "auto"}),
        (ACOff, Random(DISCRETE), {"n_action_samples": "all"}, {"critic.by_action": True}),
        (ACOff, None, {"learning_rate": "lin_1e-3"}, {"learning_rate_decay": 0}),
        (ACOff, None, {"prioritized_replay": "lap"}, {"replay_recency": 0}),
        (ACOff, None, {"tau": 0.005}, {"target_networks": True, "average_span": 0.04}),
        (ACOff, None, {"policy_kwargs": {"averaged": False}}, {"average_span": 0}),
        (ACOff, None, {"tau": 0}, {"average_span": 0}),
        (ACOff, Random(spaces.Box(-1, 1, (17,))), {}, {"n_action_samples": 12}),
        (ACOff, None, {"batch_size": 1}, {"policy.batch_norm": False, "target_networks": True}),
        (ACOff, None, {"replay_buffer_class": ReplayBuffer}, {"n_steps": 1}),
        (PERDQN, None, {"target_update_interval": 500}, {"tau": 1, "policy.averaged": False}),
        (PERDQN, None, {"tau": 1.0}, {"target_update_interval": 200, "policy.averaged": False}),
        (PERDQN, None, {"tau": 0.05}, {"target_update_interval": 10, "policy.averaged": True}),
    ],
)
def test_a_value_follows_those_that_it_needs(cls, env, options, expected):
    model = strong(cls, env, backend="torch", **options)
    assert {name: attrgetter(name)(model) for name in expected} == expected
    assert model.learn(16)._n_updates


def test_a_policy_that_draws_its_own_actions_gets_no_correlated_noise():
    class Own(ACOff.policy_aliases["MlpPolicy"]):
        def _predict(self, observation, deterministic=False):
            return torch.full((1, 4), 0.5)

    env = Random(spaces.Box(-1, 1, (4,)))
    assert strong(ACOff, env).noise_correlation
    model = ACOff(Own, env, preset="strong", learning_starts=4, batch_size=4, backend="torch")
    assert (model.learn(8).replay_buffer.actions[4:8] == 0.5).all()


@pytest.mark.parametrize(
    ("cls", "options", "reason"),
    [
        (ACOff, {"preset": "best"}, "preset must be one of 'strong', None"),
        (ACOff, {"policy_kwargs": {"layer_norm": True, "batch_norm": True}}, "one kind of norm"),
        (
            ACOff,
            {"policy_kwargs": {"unit_weights": True, "net_arch": []}},
            "no linear layer has a norm",
        ),
        (ACOff, {"policy_kwargs": {"batch_norm": True}, "batch_size": 1}, "at least 2"),
        (ACOff, {"policy_kwargs": {"batch_norm": True, "networks": {"qf": linear}}}, "your own"),
        (DelayedTD3, {"action_noise": "auto_-1"}, 'like "auto_0.1"'),
        (DelayedTD3, {"smoothed_actor": True, "target_noise_clip": 0}, "the target has no noise"),
        (DelayedTD3, {"target_networks": False, "tau": 0.1}, "tau=0.1 would have no effect"),
        (ACOff, {"target_networks": False, "target_update_interval": 2}, "interval=2 would have"),
        (DelayedTD3, {"saturation_penalty": -1}, "saturation_penalty must be"),
        (ACOff, {"average_span": 0.1, "policy_kwargs": {"averaged": False}}, "not `averaged`"),
        (ACOff, {"saturation_penalty": -1}, "saturation_penalty must be"),
        (ACOff, {"saturation_penalty": 0.1}, "a Box has no choices"),
        (PERDQN, {"policy_kwargs": {"fit_atoms": True, "n_atoms": 1}}, "only a categorical head"),
        (
            PERDQN,
            {"policy_kwargs": {"fit_atoms": True, "n_atoms": 5, "v_max": 1}},
            "sets the range",
        ),
        (PERDQN, {"policy_kwargs": {"layer_norm": True, "net_arch": []}}, "no hidden layer"),
    ],
)
def test_refusals(cls, options, reason):
    with pytest.raises(ValueError, match=reason):
        small(cls, **options)


@pytest.mark.parametrize("cls", [ACOff, DelayedTD3])
def test_target_networks_are_dropped_only_for_twins_with_batch_norms(cls):
    assert not strong(cls).target_networks
    for options in ({"layer_norm": True}, {"batch_norm": False}, {"n_critics": 1}):
        assert strong(cls, policy_kwargs=options).target_networks


def arguments_of(model):
    """Each with the value that the model has."""
    names = inspect.signature(type(model)).parameters.keys() - {"policy", "env", "preset"}
    values = {name: getattr(model, name) for name in names - {"_init_setup_model", *RENAMED}}
    return values | {name: getattr(model, own) for name, own in RENAMED.items()}


def description(model):
    values = arguments_of(model)
    del values["policy_kwargs"]
    policy = model._architecture, model.policy.optimizer_kwargs, model.policy.optimizer_class
    return {name: repr(value) for name, value in values.items()}, policy


@pytest.mark.parametrize("preset", [None, "strong"])
@pytest.mark.parametrize(
    ("cls", "actions", "observations"),
    [
        *[(ACOff, spaces.Box(-1, 1, (size,)), BOX) for size in (1, 4, 17)],
        *[(cls, DISCRETE, seen) for cls in (ACOff, PERDQN) for seen in (BOX, spaces.Discrete(3))],
        (PERDQN, DISCRETE, spaces.Box(0, 1, (4, 4, 2))),
        (DelayedTD3, BOX, BOX),
        (OUDDPG, BOX, BOX),
    ],
)
def test_a_value_that_it_would_have_anyway_changes_nothing(cls, actions, observations, preset):
    def build(**given):
        env = Random(actions, observations)
        return cls("MlpPolicy", env, **{"preset": preset, "seed": 0, "buffer_size": 50} | given)

    model = build()
    options = model._architecture | {"optimizer_class": torch.optim.Adam, "activation_fn": nn.ReLU}
    del options["normalize_observations"]
    calls = [{name: value} for name, value in arguments_of(model).items()]
    calls += [{"policy_kwargs": {name: value}} for name, value in options.items()]
    assert len(calls) > 40
    for given in [*calls, arguments_of(model)]:
        assert description(build(**given)) == description(model), given


@pytest.mark.parametrize("cls", [ACOff, DelayedTD3, OUDDPG])
@pytest.mark.parametrize("preset", [None, "strong"])
def test_no_value_has_a_threshold_on_the_number_of_actions(cls, preset):
    def values(size):
        model = cls("MlpPolicy", Random(spaces.Box(-1, 1, (size,))), preset=preset, buffer_size=9)
        arguments, (architecture, *_) = description(model)
        gradual = "action_noise", "noise_correlation", "log_std_init", "n_action_samples"
        return arguments | architecture | dict.fromkeys(gradual)

    assert values(1) == values(3) == values(7) == values(13)


@pytest.mark.parametrize(("values", "most"), [(ACOff._defaults, 4), (ACOff._presets["strong"], 12)])
def test_another_amount_adds_one_draw_at_most(values, most):
    draws = [values(BOX, spaces.Box(-1, 1, (size,)))["n_action_samples"] for size in range(1, 40)]
    assert (draws[0], draws[-1]) == (4, most) and set(np.diff(draws)) <= {0, 1}


def test_it_needs_an_env():
    with pytest.raises(ValueError, match="needs an env"):
        ACOff("MlpPolicy", None, preset="strong")


def test_a_train_that_would_ignore_the_options_is_refused():
    class Own(DelayedTD3):
        def train(self, gradient_steps, batch_size=None):
            self._n_updates += gradient_steps

    with pytest.raises(ValueError, match="would ignore batch_norm and unit_weights"):
        strong(Own).learn(12)


@pytest.mark.parametrize("cls", [ACOff, DelayedTD3, PERDQN])
def test_predict_uses_the_average_and_collecting_does_not(cls):
    def run(averaged):
        env = Random(actions_for(cls))
        options = {"target_update_interval": 1} if cls is PERDQN else {}
        options |= {"tau": 0.0, "policy_kwargs": {"averaged": averaged}, "learning_rate": 0.05}
        model = small(cls, env, normalize_observations=False, **options)
        observations = np.float32(np.random.default_rng(0).normal(size=(50, 3)) * 5)
        before = model.predict(observations, deterministic=True)[0]
        after = model.learn(40).predict(observations, deterministic=True)[0]
        return env.taken, np.array_equal(before, after)

    (taken, is_frozen), (plain_taken, plain_is_frozen) = run(True), run(False)
    np.testing.assert_array_equal(taken, plain_taken)
    assert is_frozen and not plain_is_frozen


@pytest.mark.parametrize("backend", ["fused", "torch"])
@pytest.mark.parametrize(
    ("span", "n_updates", "share"), [(0, 2, 2 / 3), (0.25, 2, 2 / 3), (0, 40, 0.5), (0.25, 40, 0.1)]
)
def test_the_average_spans_its_share_of_the_run(backend, span, n_updates, share):
    options = {"tau": 0.5, "policy_delay": 1, "learning_rate": 0.01, "gradient_steps": 0}
    model = small(ACOff, average_span=span, backend=backend, **options).learn(20)
    model.train(n_updates - 1)
    before = parameters_to_vector(model.policy.actor_target.parameters())
    model.train(1)
    latest, after = (
        parameters_to_vector(each.parameters()) for each in (model.actor, model.policy.actor_target)
    )
    torch.testing.assert_close(after, before.lerp(latest, share))
    assert (latest - before).abs().max() > 1e-3


def test_normed_weights_have_unit_length_from_the_start():
    weights = normed_weights(strong(DelayedTD3).policy)
    assert len(weights) == 12  # Two layers of an actor and two critics, and of their targets.
    torch.testing.assert_close(torch.cat([each.norm(dim=1) for each in weights]), torch.ones(192))


def test_the_range_of_stored_returns():
    buffer = ReplayBuffer(10, spaces.Discrete(2), DISCRETE)
    # The second step ends an episode. The fourth meets a time limit, so the fifth counts for it.
    for reward, done, cut in [(-8, 0, 0), (-4, 1, 0), (2, 0, 0), (4, 1, 1), (8, 0, 0)]:
        buffer.add(*np.zeros((3, 1)), reward, done, [{"TimeLimit.truncated": cut}])
    rewards = buffer.rewards[:5]
    assert return_range.of_buffer(buffer, rewards, 0.5) == (-10, 8)
    assert return_range.of_buffer(buffer, rewards, 1.0) == (-12, 14)
    batch = np.array([0.0, 1.0]), np.array([0.999, 0.999])
    assert return_range.of_batch(*batch, is_all=True) == pytest.approx((0, 500))
    assert return_range.of_batch(*batch, is_all=False) == pytest.approx((0, 50))


def test_atoms_leave_headroom():
    model = strong(DelayedTD3, Match(BOX), learning_starts=20).learn(20)
    model.replay_buffer.rewards[:20, 0] = [-2, 4] * 10
    model.train(1)
    assert model.policy.atoms.values[[0, -1]].tolist() == [-3, 9]


def test_atoms_follow_a_vec_normalize():
    env = VecNormalize(DummyVecEnv([lambda: Match(BOX, reward_scale=1e3)]), norm_obs=False)
    model = strong(DelayedTD3, env, learning_starts=100).learn(101)
    lowest = env.normalize_reward(model.replay_buffer.rewards[:101]).min()
    assert model.policy.atoms.values[0].item() == pytest.approx(1.1 * lowest, rel=1e-4)


def test_the_categorical_losses_worked():
    atoms, target = torch.tensor([0.0, 10.0]), torch.tensor([[0.5, 0.5]])
    twins = torch.tensor([[0.2, 0.8]]), torch.tensor([[0.6, 0.4]])
    assert lowest_of(twins, atoms) is not twins[0] and lowest_of(twins, atoms).equal(twins[1])
    losses, errors = categorical_losses([each.log() for each in twins], target, atoms)
    assert (losses.item(), errors.item()) == pytest.approx((-0.5 * np.log(0.16 * 0.24), 3))


def test_the_saturation_penalty_worked():
    actions, values = torch.tensor([[0.6, 0.0], [0.8, -0.8]]), torch.tensor([[-1.0], [3.0]])
    assert saturation(actions, values).item() == pytest.approx(-np.log(0.64 * 0.36**2), rel=1e-4)
    assert saturation(torch.ones(1, 1), values).isfinite()


@pytest.mark.parametrize(
    ("cls", "actions", "scale"),
    [
        (ACOff, BOX, 1e3),
        (ACOff, DISCRETE, 1),
        (ACOff, DISCRETE, 1e3),
        (PERDQN, DISCRETE, 1e-3),
        (DelayedTD3, BOX, 1e-3),
        (OUDDPG, BOX, 1),
    ],
)
def test_it_learns_at_any_scale_of_rewards(cls, actions, scale):
    options = {"batch_size": 32, "buffer_size": 2000, "learning_starts": 100, "learning_rate": 3e-3}
    model = strong(cls, Match(actions, scale), **options).learn(1500)
    assert mean_miss(model, actions) < 0.07
