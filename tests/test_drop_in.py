"""What existing SB3 scripts do must work after changing one import."""

import copy
import inspect
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DDPG, DQN, SAC, TD3, HerReplayBuffer
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv, FakeImageEnv
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3

PEERS = {PERDQN: DQN, DelayedTD3: TD3, OUDDPG: DDPG, ACOff: SAC}
SMALL = {"buffer_size": 500, "learning_starts": 20, "batch_size": 8, "seed": 0}
every_class = pytest.mark.parametrize("cls", PEERS)


def env_id(cls):
    return "CartPole-v1" if cls is PERDQN else "Pendulum-v1"


def short_episodes(cls, n_envs=1, **options):
    return make_vec_env(env_id(cls), n_envs, seed=0, env_kwargs={"max_episode_steps": 8}, **options)


def build(cls, env=None, policy="MlpPolicy", policy_kwargs=None, **options):
    policy_kwargs = {"net_arch": [16], **(policy_kwargs or {})}
    return cls(policy, env or short_episodes(cls), policy_kwargs=policy_kwargs, **SMALL | options)


def weights(module):
    return torch.nn.utils.parameters_to_vector(module.parameters()).detach().clone()


def assert_trains(model, steps=40, **options):
    before = weights(model.policy)
    after = weights(model.learn(steps, **options).policy)
    assert after.isfinite().all() and not after.equal(before)


def test_importing_the_package_loads_no_optional_package():
    code = (
        "import sys, stable_baselines3; known = set(sys.modules); "
        "import sb3_extras, sb3_extras.zoo; print(*set(sys.modules) - known)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    packages = {name.partition(".")[0] for name in loaded.decode().split()}
    assert "sb3_extras" in packages
    assert not packages & {
        *("rl_zoo3", "optuna", "matplotlib", "seaborn", "pandas"),
        *("onnx", "onnxscript", "onnxruntime", "dask", "distributed"),
    }


@every_class
def test_positional_arguments_are_those_of_the_stock_peer(cls):
    ours = inspect.signature(cls).parameters.values()
    positional = [each.name for each in ours if each.kind is each.POSITIONAL_OR_KEYWORD]
    assert positional == list(inspect.signature(PEERS[cls]).parameters)


@pytest.mark.parametrize("cls", [PERDQN, DelayedTD3, OUDDPG])
def test_a_stock_file_predicts_the_same_and_trains_on(cls, tmp_path):
    stock = PEERS[cls]("MlpPolicy", env_id(cls), **SMALL).learn(30)
    stock.save(tmp_path / "stock")
    stock.save_replay_buffer(tmp_path / "buffer")
    model = cls.load(tmp_path / "stock", short_episodes(cls))
    model.load_replay_buffer(tmp_path / "buffer")
    observations = np.random.default_rng(0).normal(size=(50, *stock.observation_space.shape))
    found, wanted = (each.predict(observations, deterministic=True)[0] for each in (model, stock))
    np.testing.assert_array_equal(found, wanted)
    assert weights(model.policy).equal(weights(stock.policy))
    assert model.n_steps == 1
    assert_trains(model, 12, reset_num_timesteps=False)
    assert model.num_timesteps == model.replay_buffer.size() == stock.num_timesteps + 12
    assert model.active_backend == "fused"
    model.save(tmp_path / "ours")
    assert weights(cls.load(tmp_path / "ours").policy).equal(weights(model.policy))


@every_class
def test_evaluating_and_saving_leave_the_run_as_it_is(cls, tmp_path):
    evaluation = callbacks.EvalCallback(
        short_episodes(cls),
        eval_freq=20,
        n_eval_episodes=2,
        deterministic=False,
        best_model_save_path=tmp_path,
        log_path=tmp_path,
    )
    saving = callbacks.CheckpointCallback(30, tmp_path, save_replay_buffer=True)
    watched = build(cls).learn(60, [evaluation, saving])
    assert weights(watched.policy).equal(weights(build(cls).learn(60).policy))
    assert np.load(tmp_path / "evaluations.npz")["results"].shape == (3, 2)
    assert cls.load(tmp_path / "best_model").num_timesteps in (20, 40, 60)
    model = cls.load(tmp_path / "rl_model_30_steps", short_episodes(cls))
    model.load_replay_buffer(tmp_path / "rl_model_replay_buffer_30_steps")
    assert_trains(model, 10, reset_num_timesteps=False)


@every_class
def test_callbacks_stop_training_and_no_step_is_lost(cls):
    def evaluating(**hooks):
        return callbacks.EvalCallback(short_episodes(cls), eval_freq=5, n_eval_episodes=1, **hooks)

    no_improvement = callbacks.StopTrainingOnNoModelImprovement(0)
    for callback in [
        callbacks.StopTrainingOnMaxEpisodes(3),
        evaluating(callback_on_new_best=callbacks.StopTrainingOnRewardThreshold(-1e9)),
        evaluating(callback_after_eval=no_improvement),
    ]:
        model = build(cls).learn(400, callback)
        assert 0 < model.replay_buffer.size() == model.num_timesteps < 400


@every_class
def test_callbacks_see_the_usual_locals(cls):
    seen = []

    def callback(names, _):
        seen.append(copy.deepcopy([names[name] for name in ("new_obs", "actions", "rewards")]))
        return True

    buffer = build(cls).learn(6, callback).replay_buffer
    new_obs, _, rewards = map(np.stack, zip(*seen, strict=True))
    np.testing.assert_array_equal(new_obs, buffer.next_observations[:6])
    np.testing.assert_allclose(rewards, buffer.rewards[:6])


@every_class
def test_subprocesses_give_the_same_run(cls):
    env = short_episodes(cls, 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    try:
        apart = build(cls, env).learn(60)
    finally:
        env.close()
    together = build(cls, short_episodes(cls, 2)).learn(60)
    assert apart._n_updates > 0 and weights(apart.policy).equal(weights(together.policy))


@every_class
def test_stacked_and_normalised_vectors(cls):
    model = build(cls, VecNormalize(VecFrameStack(short_episodes(cls, 2), 3)))
    assert_trains(model)
    raw = model.get_vec_normalize_env().get_original_obs()
    np.testing.assert_array_equal(model.replay_buffer.next_observations[19], raw)


@every_class
def test_stacked_images(cls):
    shape = {"screen_height": 36, "screen_width": 36, "discrete": cls is PERDQN}
    env = VecFrameStack(make_vec_env(FakeImageEnv, env_kwargs=shape), 2)
    model = build(cls, env, "CnnPolicy", {"features_extractor_kwargs": {"features_dim": 8}})
    assert_trains(model, 24)
    assert model.observation_space.shape == (2, 36, 36)
    assert env.action_space.contains(model.predict(env.reset())[0][0])


class Embedding(BaseFeaturesExtractor):
    def __init__(self, observation_space, features_dim):
        super().__init__(observation_space, features_dim)
        self.layer = torch.nn.Linear(observation_space.shape[0], features_dim)

    def forward(self, observations):
        return self.layer(observations).tanh()


@every_class
def test_a_custom_extractor_is_trained_and_saved(cls, tmp_path):
    options = {"features_extractor_class": Embedding}
    model = build(cls, policy_kwargs=options | {"features_extractor_kwargs": {"features_dim": 5}})
    acting = "q_net" if cls is PERDQN else "actor"
    before = weights(getattr(model, acting).features_extractor.layer)
    model.learn(30).save(tmp_path / "model")
    live, loaded = (
        weights(getattr(each, acting).features_extractor.layer)
        for each in (model, cls.load(tmp_path / "model"))
    )
    assert model.active_backend == "torch"
    assert live.equal(loaded) and not live.equal(before)


@every_class
def test_her_samples_uniformly_and_warns_if_priorities_were_on(cls, recwarn):
    env = BitFlippingEnv(4, continuous=cls is not PERDQN)
    her = {"policy": "MultiInputPolicy", "replay_buffer_class": HerReplayBuffer}
    build(cls, env, **her, prioritized_replay=False)
    assert not [each for each in recwarn if "uniform" in str(each.message)]
    with pytest.warns(UserWarning, match="replay is uniform"):
        model = build(cls, env, **her, prioritized_replay=True)
    assert_trains(model)
    assert type(model.replay_buffer) is HerReplayBuffer


@pytest.mark.parametrize("cls", [DelayedTD3, OUDDPG, ACOff])
def test_noise_of_one_dimension_serves_the_whole_action(cls):
    env = make_vec_env(BitFlippingEnv, 2, env_kwargs={"n_bits": 3, "continuous": True})
    noise = NormalActionNoise(np.full(1, 100), np.zeros(1))
    model = build(cls, env, "MultiInputPolicy", action_noise=noise).learn(24)
    assert (model.replay_buffer.actions[10:12] == 1).all()


@every_class
def test_incomplete_parameters_raise_what_sb3_raises(cls):
    model = build(cls)
    parameters = model.get_parameters()
    with pytest.raises(RuntimeError, match="Missing key"):
        model.set_parameters({k: dict([*v.items()][:-1]) for k, v in parameters.items()})


@every_class
def test_a_buffer_can_be_extended_from_another(cls):
    source, target = build(cls).learn(16).replay_buffer, build(cls).replay_buffer
    names = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
    *arrays, timeouts = (getattr(source, name)[:16] for name in names)
    target.extend(*arrays, [[{"TimeLimit.truncated": row}] for row in timeouts])
    assert timeouts.any()
    for name in names:
        np.testing.assert_array_equal(getattr(target, name)[:16], getattr(source, name)[:16])


def test_more_envs_than_the_target_interval_is_warned_of():
    with pytest.warns(UserWarning, match="number of environments used is greater"):
        build(PERDQN, short_episodes(PERDQN, 2), target_update_interval=1)


@every_class
def test_a_schedule_set_on_a_live_model_holds_for_every_network(cls):
    model = build(cls).learn(30)
    model.lr_schedule, model.tau = (lambda _: 0.0), 0.0
    before = weights(model.policy)
    model.train(gradient_steps=2)
    assert weights(model.policy).equal(before)


@every_class
def test_the_first_policy_is_the_mlp(cls):
    assert [*cls.policy_aliases] == [*SAC.policy_aliases]


@every_class
def test_a_state_dict_is_of_floats_and_ends_with_a_layer(cls):
    policy = (
        cls("MlpPolicy", "CartPole-v1" if cls is PERDQN else "Pendulum-v1", **SMALL)
        .learn(30)
        .policy
    )
    state = policy.state_dict()
    assert [key for key, value in state.items() if not value.is_floating_point()] == []
    assert [*state][-1] == [*dict(policy.named_parameters())][-1]


def test_an_unsupported_space_raises_what_sb3_raises():
    with pytest.raises(AssertionError, match="Use ACOff, DelayedTD3 or OUDDPG"):
        PERDQN("MlpPolicy", gym.make("Pendulum-v1"))
