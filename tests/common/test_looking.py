"""Looking at a model in a callback does not change its run."""

import numpy as np
import pytest
import torch
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_extras import PERDQN, ACOff, DelayedTD3
from tests.support import Random, actions_for, assert_identical, bare, each_class, small


class Dropping(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 8)
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.3))

    def forward(self, observations):
        return self.layers(observations)


class Jittering(Dropping):
    def forward(self, observations):
        return self.layers(observations + torch.randn(observations.shape))


class Looking(BaseCallback):
    def _on_step(self):
        model = self.model
        model.predict(model._last_obs)
        model.policy.predict(model._last_obs)
        if isinstance(model, ACOff) and self.n_calls > 6:
            model.analyze_actor(4, 2)
        return True


def assert_undisturbed(build, *callbacks):
    assert_identical(build().learn(16), build().learn(16, [Looking(), *callbacks]))


@each_class
def test_a_quiet_run_skips_checks_and_nothing_else(cls):
    quiet, watched = small(cls).learn(300), small(cls).learn(300, lambda *_: True)
    assert_identical(quiet, watched)
    assert quiet.logger.name_to_value == watched.logger.name_to_value


class Surprising(Random):
    """Its first end and its first large reward come between two looks."""

    n_steps = 0

    def step(self, action):
        observation, reward, *_, info = super().step(action)
        self.n_steps += 1
        return observation, reward + 1e4 * (self.n_steps == 150), self.n_steps == 90, False, info


@each_class
@pytest.mark.parametrize("options", [{}, {"learning_rate": lambda left: 1e-3 * max(left - 0.2, 0)}])
def test_a_quiet_run_takes_in_what_a_batch_newly_shows(cls, options):
    def trained(callback):
        env = Surprising(actions_for(cls), length=10**6)
        return cls("MlpPolicy", env, learning_starts=20, seed=0, **options).learn(300, callback)

    assert_identical(trained(None), trained(lambda *_: True))


def assert_undisturbed_with(cls, extractor, **options):
    env = Monitor(Random(actions_for(cls)))
    evaluation = EvalCallback(env, None, None, 1, eval_freq=4, deterministic=False, verbose=0)
    options["policy_kwargs"] = {"features_extractor_class": extractor}
    assert_undisturbed(lambda: bare(cls, **options), evaluation)


@pytest.mark.parametrize("cls", [ACOff, PERDQN, DelayedTD3])
def test_with_dropout_in_the_extractor(cls, backend):
    assert_undisturbed_with(cls, Dropping, backend=backend)


@pytest.mark.parametrize("cls", [ACOff, DelayedTD3])
def test_with_an_extractor_that_draws(cls, backend):
    assert_undisturbed_with(cls, Jittering, backend=backend)


def test_with_a_policy_that_overrides_predict():
    class Own(ACOff.policy_aliases["MlpPolicy"]):
        def _predict(self, observation, deterministic=False):
            return super()._predict(observation, deterministic)

    assert_undisturbed(lambda: bare(ACOff, policy=Own))


@pytest.mark.parametrize("cls", [ACOff, PERDQN, DelayedTD3])
def test_with_her_and_sb3_s_noise(cls):
    def build():
        env = BitFlippingEnv(3, continuous=cls is not PERDQN)
        noise = {} if cls is PERDQN else {"action_noise": NormalActionNoise(0, np.ones(3))}
        options = {"replay_buffer_class": HerReplayBuffer, "prioritized_replay": False}
        return bare(cls, env, **options, **noise)

    assert_undisturbed(build)


def test_analyses_differ_from_call_to_call_and_follow_the_seed():
    def analyses(seed):
        model = bare(ACOff, seed=seed).learn(12)
        return np.array([model.analyze_actor(8, 2).actions for _ in range(2)])

    first = analyses(0)
    np.testing.assert_array_equal(first, analyses(0))
    assert (first[0] != first[1]).all() and (first != analyses(1)).all()


def test_an_analysis_leaves_the_mode_the_priorities_and_the_global_generators():
    model = bare(ACOff, prioritized_replay=True).learn(12)
    model.policy.set_training_mode(True)

    def state():
        modes = [module.training for module in model.policy.modules()]
        generators = np.random.get_state(), torch.get_rng_state().numpy()
        return modes, model.replay_buffer.priorities.copy(), generators

    before = state()
    model.analyze_actor(8, 2)
    np.testing.assert_equal(state(), before)
    with pytest.raises(ValueError, match="n_action_samples"):
        model.analyze_actor(8, 0)
