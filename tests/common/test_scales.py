"""Every class learns alike in any units, and a scale that moves leaves what was learned intact."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.dqn.policies import QNetwork
from torch import nn

from sb3_extras import PERDQN, ACOff, DelayedTD3
from sb3_extras._replay import return_range
from tests.support import At, Random, bare, each_class, small

PROBES = np.random.default_rng(0).uniform(-1, 1, (64, 2)).astype(np.float32)
CRAWL = 1e-12  # Nothing is learned, and yet the scales move.
each_head = pytest.mark.parametrize(
    ("cls", "options"),
    [
        (ACOff, {}),
        (DelayedTD3, {}),
        (PERDQN, {"dueling": True, "noisy": True}),
        (ACOff, {"n_atoms": 51, "batch_norm": True, "unit_weights": True}),
        (DelayedTD3, {"n_atoms": 51}),
        (PERDQN, {"n_atoms": 51}),
    ],
)


class Shown(gym.Env):
    """The first entry shows the best action, which pays `prize`. Time runs out after 20 steps."""

    def __init__(self, cls, prize=1.0, centre=0.0, spread=1.0):
        self.action_space = spaces.Discrete(2) if cls is PERDQN else spaces.Box(-1, 1, (1,))
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,))
        self.prize, self.centre, self.spread = prize, centre, np.float32(spread)

    def seen(self, state):
        return np.float32(self.centre + self.spread * state)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.uniform(-1, 1, 2), 0
        return self.seen(self.state), {}

    def share(self, state, action):
        if isinstance(self.action_space, spaces.Discrete):
            return np.float32(action == (state[..., 0] > 0))
        return 1 - abs(action[..., 0] - state[..., 0])

    def step(self, action):
        reward = float(self.prize * self.share(self.state, action))
        self.state, self.steps = self.np_random.uniform(-1, 1, 2), self.steps + 1
        return self.seen(self.state), reward, False, self.steps == 20, {}


def agent(cls, env, options=None, **kwargs):
    settings = {"gamma": 0.9, "batch_size": 32, "learning_starts": 100, "learning_rate": 1e-3}
    return bare(cls, env, None, {"net_arch": [32, 32]} | (options or {}), **settings | kwargs)


def env_of(model):
    return model.get_env().envs[0].unwrapped


def actions(model, states=PROBES):
    return model.predict(env_of(model).seen(states), deterministic=True)[0]


def score(model):
    return env_of(model).share(PROBES, actions(model)).mean()


@torch.no_grad()
def values(model, states=PROBES, suffix=""):
    seen = torch.tensor(env_of(model).seen(states))
    if isinstance(model, PERDQN):
        return getattr(model, f"q_net{suffix}")(seen).numpy()
    return getattr(model, f"critic{suffix}")(seen, torch.tensor(states[:, :1]))[0].numpy()


def behaviour(model, states=PROBES):
    found = values(model, states)
    return found if isinstance(model, PERDQN) else np.hstack([found, actions(model, states)])


@each_class
@pytest.mark.parametrize("units", [(1e6, 335, 8), (1e-6, 0, 1e-5)])
def test_the_units_change_nothing(cls, units, backend):
    plain = agent(cls, Shown(cls), backend=backend, random_steps=101).learn(130)
    other = agent(cls, Shown(cls, *units), backend=backend, random_steps=101).learn(130)
    np.testing.assert_allclose(values(other) / units[0], values(plain), atol=0.01)
    np.testing.assert_allclose(actions(other), actions(plain), atol=0.01)


@each_class
def test_raw_units_are_learned_and_values_are_in_them(cls):
    options = {"target_update_interval": 20} if cls is PERDQN else {"tau": 0.1}
    model = agent(cls, Shown(cls, 1e6, 335, 8), **options).learn(1500)
    assert score(model) > 0.85
    assert 6e6 < values(model).mean() < 11e6


@pytest.mark.parametrize(("cls", "preset"), [(ACOff, "strong"), (PERDQN, None)])
def test_the_scales_recover_from_outliers_that_have_left(cls, preset):
    def spoil(model):
        model.replay_buffer.rewards[40], model.replay_buffer.observations[30] = 1e6, 1e9

    model = agent(cls, Shown(cls), preset=preset, buffer_size=500).learn(3000, At(50, spoil))
    assert score(model) > 0.85
    assert abs(values(model)).max() < 30


@each_head
@pytest.mark.parametrize("factor", [0.01, 0.3, 3, 30])
def test_values_keep_their_meaning_when_the_rewards_change(cls, options, factor):
    model = agent(cls, Shown(cls), options, gamma=0.5, learning_rate=3e-3, tau=0.2).learn(500)
    model.learning_rate = 0
    model._update_learning_rate()
    model.replay_buffer.rewards *= factor
    scale, atoms = model.policy.reward_scale, getattr(model.policy, "atoms", None)
    unit, before = scale.unit.item(), [values(model), values(model, suffix="_target")]
    model._learner.fit_values(model._rule(), model._source(), model._learner.batch, True)
    if factor > 0.01:
        assert scale.unit.item() == pytest.approx(unit * factor, rel=0.5)
    assert atoms is None or atoms.values[-1] > 2 * factor
    after = [values(model), values(model, suffix="_target")]
    spacing = 0 if atoms is None else (atoms.values[1] - atoms.values[0]).item()
    np.testing.assert_allclose(after, before, atol=1e-4 + spacing / 2)
    assert abs(np.subtract(after, before)).mean() < 0.05 * np.mean(before)


@each_class
def test_a_sparse_reward_has_one_unit_however_rare(cls):
    model = agent(cls, Shown(cls, prize=0)).learn(110)
    model.replay_buffer.rewards[5] = 7
    model.train(200)
    assert model.policy.reward_scale.unit.item() == 7


@each_head
def test_a_new_buffer_does_not_shrink_the_scales_of_loaded_critics(cls, options, tmp_path):
    agent(cls, Shown(cls, 100), options).learn(400).save(tmp_path / "model")
    model = cls.load(tmp_path / "model", Shown(cls, 0.01), learning_rate=1e-3)
    model.learn(250)
    assert model.policy.reward_scale.unit > 30
    assert not hasattr(model.policy, "atoms") or model.policy.atoms.values[-1] > 300


@pytest.mark.parametrize(
    ("gamma", "terminates", "lowest"),
    [(0.9, False, -10), (0.999, False, -1000), (1, False, -150), (0.9999, True, -150)],
)
def test_returns_are_not_summed_across_time_limits_without_end(gamma, terminates, lowest):
    buffer = small(PERDQN, buffer_size=20_000).replay_buffer
    buffer.dones[49::50] = buffer.timeouts[49::50] = 1
    buffer.timeouts[-1], buffer.full = not terminates, True
    low, high = return_range.of_buffer(buffer, np.full((20_000, 1), -1.0), gamma)
    assert (low, high) == (pytest.approx(lowest, rel=0.01), 0)


@each_class
def test_an_idle_entry_is_not_amplified(cls):
    model = agent(cls, Shown(cls, spread=[1, 0])).learn(120)
    before = behaviour(model)
    env_of(model).spread[1] = 1e-12
    np.testing.assert_array_equal(behaviour(model), before)


def train_by_hand(model):
    """Weights in the env's raw units, as cloning would leave them."""
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter += 0.01 * torch.randn_like(parameter)


class Encoder(BaseFeaturesExtractor):
    def __init__(self, space, weight=None):
        super().__init__(space, 4)
        self.layer = nn.Linear(2, 4)
        if weight is not None:
            self.layer.weight.data.copy_(weight)

    def forward(self, observations):
        return self.layer(observations).tanh()


@each_class
@pytest.mark.parametrize(
    "options",
    [{}, {"layer_norm": True, "unit_weights": True}, {"features_extractor_class": Encoder}],
)
def test_weights_trained_by_hand_act_as_they_did(cls, options, backend):
    model = agent(cls, Shown(cls, 50, 3, 8), options, learning_rate=CRAWL, backend=backend)
    train_by_hand(model)
    before = behaviour(model, 10 * PROBES)
    model.learn(105)
    np.testing.assert_allclose(behaviour(model, 10 * PROBES), before, atol=1e-3)
    is_held = "features_extractor_class" in options
    assert model.policy.normalizer.moments[0].mean[0] == pytest.approx(3 * (not is_held), abs=2)


def test_a_cloned_actor_stays_and_an_untouched_critic_starts_as_usual():
    options = {"batch_norm": True, "actor_layer_norm": True, "unit_weights": True}
    cloned, plain = (
        agent(ACOff, Shown(ACOff, 1, 335, 8), options, learning_rate=CRAWL) for _ in "ab"
    )
    cloned.actor.net[0].weight.data *= torch.rand(32, 1)
    before = actions(cloned)
    np.testing.assert_allclose(actions(cloned.learn(110)), before, atol=1e-3)
    torch.testing.assert_close([*cloned.critic.parameters()], [*plain.critic.parameters()])


@each_head
@pytest.mark.parametrize("way", ["load", "set_parameters"])
def test_loaded_weights_act_as_they_did_in_another_region(cls, options, way, tmp_path):
    options = options | {"batch_norm": False, "unit_weights": False} if cls is ACOff else options
    trained = agent(cls, Shown(cls), options).learn(130)
    trained.save(tmp_path / "model")
    if way == "load":
        model = cls.load(tmp_path / "model", Shown(cls, centre=40), learning_rate=CRAWL)
    else:
        model = agent(cls, Shown(cls, centre=40), options, learning_rate=CRAWL)
        model.set_parameters(tmp_path / "model")
    env_of(model.learn(220)).centre = 0
    assert model.policy.normalizer.moments[0].mean.min() > 30
    np.testing.assert_allclose(behaviour(model), behaviour(trained), atol=0.02)


def test_weights_that_a_callback_loads_act_as_they_did():
    trained = agent(DelayedTD3, Shown(DelayedTD3)).learn(130)
    model = agent(DelayedTD3, Shown(DelayedTD3, centre=3), learning_rate=CRAWL)
    model.learn(220, At(110, lambda model: model.set_parameters(trained.get_parameters())))
    env_of(model).centre = 0
    np.testing.assert_allclose(actions(model), actions(trained), atol=1e-3)


@each_class
def test_a_rate_of_0_freezes_the_scales_too(cls):
    model = agent(cls, Shown(cls)).learn(110)
    before, model.learning_rate, model.tau = copy.deepcopy(model.policy.state_dict()), 0, 0
    model.set_env(Shown(cls, 1e3, 335))
    torch.testing.assert_close(model.learn(110).policy.state_dict(), before, rtol=0, atol=0)


def test_a_network_of_the_user_s_class_is_normalised_and_keeps_raw_values():
    class Own(PERDQN.policy_aliases["MlpPolicy"]):
        def make_q_net(self):
            return QNetwork(**self._update_features_extractor(self.net_args))

    env = Shown(PERDQN, 1, 335, 8)
    model = PERDQN(Own, env, gamma=0.5, seed=0, policy_kwargs={"net_arch": [32]}).learn(1000)
    assert score(model) > 0.85
    with pytest.raises(ValueError, match="normalize_rewards needs"):
        PERDQN(Own, env, normalize_rewards=True)


def test_a_loaded_model_learns_where_it_has_never_been(tmp_path):
    agent(DelayedTD3, Shown(DelayedTD3, spread=0.02)).learn(110).save(tmp_path / "model")
    assert score(DelayedTD3.load(tmp_path / "model", Shown(DelayedTD3)).learn(1500)) > 0.85


@each_class
def test_an_untrained_model_s_file_is_not_taken_for_trained_weights(cls, tmp_path):
    model = agent(cls, Shown(cls, 1e6, 335, 8))
    model.save(tmp_path / "model")
    loaded = cls.load(tmp_path / "model", Shown(cls, 1e6, 335, 8))
    np.testing.assert_array_equal(behaviour(loaded.learn(105)), behaviour(model.learn(105)))


@pytest.mark.parametrize("way", ["load_state_dict", "set_parameters", "constructor"])
def test_a_pretrained_encoder_is_as_in_sac(way):
    own, options = Encoder(spaces.Box(0, 1, (2,))), {"features_extractor_class": Encoder}
    if way == "constructor":
        options["features_extractor_kwargs"] = {"weight": own.layer.weight.data}
    model = agent(ACOff, Shown(ACOff, centre=3), options, learning_rate=CRAWL)
    if way == "load_state_dict":
        model.actor.features_extractor.load_state_dict(own.state_dict())
    elif way == "set_parameters":
        state = own.state_dict(prefix="actor.features_extractor.")
        model.set_parameters({"policy": state}, exact_match=False)
    assert type(model.actor.features_extractor) is Encoder
    assert torch.equal(model.actor.features_extractor.layer.weight, own.layer.weight)
    before = actions(model)
    np.testing.assert_allclose(actions(model.learn(110)), before, atol=1e-6)


def test_a_random_encoder_gets_normalised_observations():
    options = {"features_extractor_class": Encoder}
    model = agent(DelayedTD3, Shown(DelayedTD3, 1, 335, 8), options).learn(105)
    assert model.policy.normalizer.moments[0].mean.min() > 330


@pytest.mark.parametrize(("cls", "peer"), [(PERDQN, "DQN"), (DelayedTD3, "TD3")])
def test_state_dicts_pass_from_stock_and_with_both_scales_off_back(cls, peer):
    stock = getattr(stable_baselines3, peer)(
        "MlpPolicy", Shown(cls, 9, 3), policy_kwargs={"net_arch": [32, 32]}, buffer_size=1
    )
    model = agent(cls, Shown(cls, 9, 3), learning_rate=CRAWL)
    model.policy.load_state_dict(stock.policy.state_dict())
    np.testing.assert_allclose(actions(model.learn(105)), actions(stock), atol=1e-5)
    plain = agent(cls, Shown(cls, 9, 3), normalize_observations=False, normalize_rewards=False)
    stock.policy.load_state_dict(plain.learn(105).policy.state_dict())
    np.testing.assert_allclose(actions(plain), actions(stock), atol=1e-5)


def test_explore_gets_values_in_the_rewards_units():
    model = agent(PERDQN, Shown(PERDQN, 1e6)).learn(120)
    seen, usual = [], model.explore
    model.explore = lambda q_values, masks: seen.append(q_values) or usual(q_values, masks)
    last = copy.copy(model._last_obs)
    model.gradient_steps = 0
    model.learn(1, reset_num_timesteps=False)
    np.testing.assert_allclose(seen[0], model.q_net(torch.tensor(last)).detach(), rtol=1e-4)
    assert abs(seen[0]).max() > 1e4


@each_head
def test_each_network_loads_alone(cls, options, tmp_path):
    model = agent(cls, Shown(cls, 50, 335, 8), options).learn(105)
    seen, taken = torch.tensor(env_of(model).seen(PROBES)), torch.tensor(PROBES[:, :1])
    for name, network in model.policy.named_children():
        if hasattr(network, "save"):
            network.save(tmp_path / name)
            inputs = (seen, taken) if "critic" in name else (seen,)
            inputs += (True,) * (cls is ACOff and "actor" in name)
            torch.testing.assert_close(
                type(network).load(tmp_path / name)(*inputs), network(*inputs)
            )


def test_acoff_s_actor_gives_actions_to_sb3_s_recipe_for_export():
    model = agent(ACOff, Shown(ACOff))
    chosen = model.actor(torch.tensor(PROBES), deterministic=True)
    np.testing.assert_allclose(chosen.detach(), actions(model), atol=1e-6)
    assert not torch.equal(model.actor(torch.tensor(PROBES), deterministic=False), chosen)


class Toll(Shown):
    """Each step costs 1, and its episodes never terminate."""

    def step(self, action):
        observation, _, _, truncated, info = super().step(action)
        return observation, -1.0, False, truncated, info


@pytest.mark.parametrize("cls", [ACOff, DelayedTD3, PERDQN])
@pytest.mark.parametrize("gamma", [0.9999, 1])
def test_endless_values_settle_within_the_atoms(cls, gamma):
    options = {"gamma": gamma, "n_steps": 1, "learning_rate": 0.01, "tau": 1.0}
    options |= {"target_update_interval": 1} if cls is PERDQN else {}
    model = small(cls, Toll(cls), policy_kwargs={"n_atoms": 51}, **options).learn(500)
    model.pretrain(1500)
    values, _ = model._inspect(model._learner.batch)
    assert values.mean().item() == pytest.approx(-100, abs=10)  # As with a discount of 0.99.
    assert -150 < model.policy.atoms.values[0] < -120


@pytest.mark.parametrize(("may_end", "means"), [(False, [10.8, 30.8]), (True, [11, 31])])
def test_a_relative_target_is_shifted_by_a_hundredth_of_the_mean_next_value(may_end, means):
    learner = small(ACOff, Random(may_end=may_end), gamma=1, n_steps=1).learn(60)._learner
    batch = learner.batch._replace(rewards=torch.ones(2, 1), discounts=torch.ones(2, 1))
    atoms = torch.arange(5.0) * 10
    target = learner.atoms_target(batch, torch.eye(5)[[1, 3]], atoms)
    assert (target @ atoms).tolist() == pytest.approx(means)


def test_values_are_relative_only_while_nothing_has_terminated():
    def is_relative(may_end, gamma, **options):
        model = small(ACOff, Random(may_end=may_end), None, options, gamma=gamma).learn(60)
        return model._learner.scales.are_values_relative

    assert is_relative(False, 0.995)
    assert not is_relative(True, 0.995)
    assert not is_relative(False, 0.99)
    assert not is_relative(False, 0.995, n_atoms=1)
