"""When a changed model or setting is noticed, and what becomes of it."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from stable_baselines3.common import callbacks
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from sb3_extras import PERDQN, ACOff, DelayedTD3
from sb3_extras._tape.guard import TapeGuard
from tests.support import BOX, At, Random, learner_state, small

LEAKY = {"activation_fn": nn.LeakyReLU}


def assert_alike(first, second):
    torch.testing.assert_close(learner_state(first), learner_state(second), rtol=1e-3, atol=2e-5)


def evaluation(**options):
    return callbacks.EvalCallback(Monitor(Random()), eval_freq=1000, **options)


class OwnStep(PERDQN):
    def _on_step(self):
        super()._on_step()


@pytest.mark.parametrize(
    ("cls", "callback", "is_users"),
    [
        (PERDQN, lambda: None, False),
        (ACOff, lambda: [evaluation(), callbacks.StopTrainingOnMaxEpisodes(99)], False),
        (PERDQN, lambda: lambda *_: True, True),
        (PERDQN, lambda: callbacks.CallbackList([evaluation(callback_after_eval=At(0, 0))]), True),
        (OwnStep, lambda: None, True),
    ],
)
def test_each_step_looks_closely_only_after_the_user_s_code(cls, callback, is_users, monkeypatch):
    model, looks, changed = small(cls, Random()), [], TapeGuard.changed
    monkeypatch.setattr(TapeGuard, "changed", lambda guard: looks.append(1) or changed(guard))
    model.learn(50, callback())
    assert (len(looks) >= 40) == is_users


class Meddling(Random):
    def step(self, action):
        if len(self.taken) == 15:
            self.meddle()
        return super().step(action)


def test_what_an_env_changes_is_seen_within_256_steps():
    model, steps = small(PERDQN, env := Meddling()), []
    env.meddle = lambda: model.q_net.register_forward_hook(lambda *_: steps.append(len(env.taken)))
    model.learn(16 + 256)
    assert steps


def test_no_step_uses_memory_that_an_env_has_moved():
    def run(backend):
        model = small(PERDQN, env := Meddling(), backend=backend)
        env.meddle = model.policy.share_memory
        return model.learn(20)

    assert_alike(run("fused"), run("torch"))


@pytest.mark.parametrize(
    "change",
    [
        lambda layers: setattr(layers[2].weight, "data", layers[2].weight.data.t()),
        lambda layers: setattr(layers[2].bias, "data", layers[2].bias.data[:1]),
        lambda layers: setattr(layers[1], "negative_slope", np.float32(0.9)),
        lambda layers: setattr(layers[1], "forward", torch.tanh),
        lambda layers: layers[3].append(nn.Tanh()),
    ],
)
def test_the_next_predict_sees_a_change(change):
    model, observation = small(DelayedTD3, policy_kwargs=LEAKY), np.float32([1, 2, 3])
    model.actor.mu[1].negative_slope, model.actor.mu[3] = np.float32(0.1), nn.Sequential()
    before = model.predict(observation)[0]
    change(model.actor.mu)
    after = model.predict(observation)[0]
    np.testing.assert_allclose(after, model.policy.predict(observation)[0], atol=1e-6)
    assert abs(after - before).max() > 1e-4


class Scaled(FlattenExtractor):
    scale, n_calls = 1.0, 0

    def forward(self, observations):
        self.n_calls += 1
        return self.scale * super().forward(observations)


class Weighted(PERDQN):
    weight = 0.0

    def _setup_model(self):
        super()._setup_model()
        self.options = SimpleNamespace(weights={"extra": 0})

    @property
    def total(self):
        return self.weight + self.options.weights["extra"] + getattr(self, "later", 0)

    def td_loss(self, batch):
        losses, errors = super().td_loss(batch)
        return losses + self.total * (errors + 1).square(), errors


@pytest.mark.parametrize(
    "switch",
    [
        lambda model, value: setattr(model, "weight", value),
        lambda model, value: setattr(model, "later", np.float64(value)),
        lambda model, value: model.options.weights.update(extra=value),
        lambda model, value: setattr(model.q_net.features_extractor, "scale", 1 + value),
    ],
)
def test_a_number_in_an_attribute_may_change_now_and_then(switch):
    def run(backend, value):
        policy = {"features_extractor_class": Scaled}
        model = small(Weighted, Random(), backend=backend, policy_kwargs=policy, learning_rate=0.01)
        return model.learn(45, [At(30, lambda m: switch(m, value)), At(40, lambda m: switch(m, 0))])

    assert_alike(fused := run("fused", 5), run("torch", 5))
    with pytest.raises(AssertionError):
        assert_alike(fused, run("torch", 0))
    assert not any("__getattribute__" in vars(kind) for kind in (nn.Module, Weighted))


def test_a_weight_that_follows_the_step_count_is_refused_by_name():
    class Windowed(Weighted):
        total = property(lambda self: 5 if 300 <= self.num_timesteps < 900 else 0)

    with pytest.raises(ValueError, match=r"Windowed\.num_timesteps, which keeps changing"):
        small(Windowed, Random(), backend="fused").learn(20)


@pytest.mark.parametrize(
    ("cls", "name", "value"),
    [
        (PERDQN, "n_steps", 0),
        (PERDQN, "n_steps", 2.5),
        (PERDQN, "gamma", 99),
        (PERDQN, "priority_beta", -1),
        (PERDQN, "max_grad_norm", -1.0),
        (DelayedTD3, "tau", float("nan")),
        (DelayedTD3, "policy_delay", 0),
        (DelayedTD3, "replay_recency", -1),
        (DelayedTD3, "target_noise_clip", -0.5),
        (ACOff, "ent_coef", -0.1),
        (ACOff, "baseline", "values"),
    ],
)
def test_a_live_setting_out_of_range_is_refused_before_an_update(cls, name, value, backend):
    model = small(cls, backend=backend).learn(10)
    before = learner_state(model)
    setattr(model, name, value)
    for _ in range(2):
        with pytest.raises(ValueError, match=f"{name} must be"):
            model.train(1)
    torch.testing.assert_close(learner_state(model), before, rtol=0, atol=0)


def test_live_n_steps_reach_sb3_s_buffer_or_are_refused():
    windowed, plain = (
        small(DelayedTD3, Random(BOX), replay_buffer_class=kind, n_steps=1).learn(10)
        for kind in (NStepReplayBuffer, ReplayBuffer)
    )
    windowed.n_steps = plain.n_steps = 4.0
    windowed.train(1)
    assert windowed.replay_buffer.n_steps == 4
    with pytest.raises(ValueError, match="n_steps=4 is not possible with a ReplayBuffer"):
        plain.train(1)
