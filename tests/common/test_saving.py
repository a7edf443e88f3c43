import copy
import io
import json
import threading
import zipfile

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.noise import NormalActionNoise

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3
from tests.support import (
    BOX,
    Random,
    actions_for,
    assert_identical,
    each_class,
    learner_state,
    small,
)

OBSERVATIONS = np.random.default_rng(0).normal(size=(30, 3)).astype("f")


def predictions(model):
    return model.predict(OBSERVATIONS, deterministic=True)[0]


@each_class
def test_repeated_round_trips_across_backends_and_env_counts(cls, tmp_path):
    model = small(cls, normalize_observations=True, max_grad_norm={"qf": 5}).learn(20)
    for backend, n_envs in (("torch", 3), ("fused", 1), ("torch", 2)):
        model.save(tmp_path / "model")
        model.save_replay_buffer(tmp_path / "buffer")
        env = make_vec_env(lambda: Random(actions_for(cls)), n_envs)
        loaded = cls.load(tmp_path / "model", env, backend=backend, force_reset=False)
        np.testing.assert_array_equal(predictions(loaded), predictions(model))
        loaded.load_replay_buffer(tmp_path / "buffer")
        before = learner_state(loaded)
        loaded.learn(12, reset_num_timesteps=False)
        assert loaded.active_backend == backend
        assert loaded._n_updates == model._n_updates + 12 // n_envs
        steps = [(before[k], v) for k, v in learner_state(loaded).items() if k.endswith(".step")]
        assert steps
        assert all(0 < old < new for old, new in steps)
        model = loaded


def test_a_user_s_noise_follows_the_number_of_envs(tmp_path):
    noise = NormalActionNoise(np.zeros(2), np.ones(2))
    small(DelayedTD3, make_vec_env(lambda: Random(BOX), 2), action_noise=noise).learn(20).save(
        tmp_path / "m"
    )
    loaded = DelayedTD3.load(tmp_path / "m", make_vec_env(lambda: Random(BOX), 3)).learn(30)
    assert loaded.action_noise().shape == (3, 2)


@each_class
def test_a_policy_alone_round_trips(cls, tmp_path):
    own = {"dueling": True, "n_atoms": 5} if cls is PERDQN else {"layer_norm": True, "n_critics": 3}
    model = small(cls, normalize_observations=True, policy_kwargs=own).learn(15)
    model.policy.save(tmp_path / "policy")
    np.testing.assert_array_equal(
        predictions(type(model.policy).load(tmp_path / "policy")), predictions(model)
    )


@each_class
def test_set_parameters_shares_no_tensor(cls, backend):
    first, twin = (small(cls, backend=backend).learn(15) for _ in range(2))
    second = small(cls, backend=backend)
    second.set_parameters(first.get_parameters())
    second.learn(15)
    assert_identical(first, twin)


@each_class
def test_a_deep_copy_trains_on_its_own(cls):
    original, untouched = (small(cls).learn(15) for _ in range(2))
    duplicate = copy.deepcopy(original).learn(10, reset_num_timesteps=False)
    assert_identical(original, untouched)
    assert_identical(duplicate, untouched.learn(10, reset_num_timesteps=False))


def test_a_file_s_optimizer_flags_and_tuples_do_no_harm(tmp_path):
    options = {"net_arch": [8, 8], "optimizer_kwargs": {"betas": (0.8, 0.9)}}
    small(sb3.DDPG, Random(BOX), policy_kwargs=options).learn(15).save(tmp_path / "model")
    model = OUDDPG.load(tmp_path / "model", Random(BOX), train_freq=[2, "step"]).learn(20)
    assert model.actor.optimizer.param_groups[0]["fused"]
    assert (model.active_backend, model._n_updates, model.current_noise_scale) == ("fused", 10, 1)


def test_load_leaves_the_global_generators_alone_and_allocates_no_buffer(tmp_path):
    small(ACOff).save(tmp_path / "model")
    np.random.seed(5), torch.manual_seed(5)
    expected = np.random.rand(), torch.rand(1)
    np.random.seed(5), torch.manual_seed(5)
    model = ACOff.load(tmp_path / "model", buffer_size=10**12)
    assert (np.random.rand(), torch.rand(1)) == expected
    with pytest.raises(MemoryError):
        model.set_env(Random(BOX)), model.learn(1)


@pytest.mark.parametrize("method", ["save", "save_replay_buffer"])
@pytest.mark.parametrize("failure", ["pickling", "disk"])
def test_a_failed_save_keeps_the_last_file(tmp_path, monkeypatch, method, failure):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    model, path = small(PERDQN).learn(12), tmp_path / "file.bin"
    getattr(model, method)(path)
    before = path.read_bytes()
    model.learn(12)
    if failure == "disk":
        monkeypatch.setattr("os.fsync", full_disk)
    else:
        model.lock = model.replay_buffer.lock = threading.Lock()
    with pytest.raises((OSError, TypeError)):
        getattr(model, method)(path)
    assert path.read_bytes() == before
    assert [*tmp_path.iterdir()] == [path]


def test_file_objects_and_links(tmp_path):
    model, stream = small(PERDQN), io.BytesIO()
    model.save(stream)
    np.testing.assert_array_equal(predictions(PERDQN.load(stream)), predictions(model))
    (tmp_path / "link.zip").symlink_to(tmp_path / "real.zip")
    model.save(tmp_path / "link")
    assert (tmp_path / "link.zip").is_symlink()
    assert zipfile.is_zipfile(tmp_path / "real.zip")


def test_bad_files_and_keywords_are_named(tmp_path):
    path = tmp_path / "model.zip"
    small(DelayedTD3).save(path)
    with pytest.raises(TypeError, match=r"'learning_rat'\. Did you mean 'learning_rate'"):
        DelayedTD3.load(path, learning_rat=0.1)
    with pytest.raises(ValueError, match="gamma"):
        DelayedTD3.load(path, gamma=2)
    with pytest.raises(ValueError, match="normalize_observations cannot change"):
        DelayedTD3.load(path, normalize_observations=False)
    with pytest.raises(ValueError, match="saved by DelayedTD3, so OUDDPG cannot"):
        OUDDPG.load(path)
    with pytest.raises(ValueError, match="Action spaces do not match"):
        DelayedTD3.load(path, Random())
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="truncated"):
        DelayedTD3.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", json.dumps({"_format": 99}))
    with pytest.raises(ValueError, match="format 99, newer"):
        DelayedTD3.load(path)
    small(sb3.SAC, Random(BOX)).save(path)
    with pytest.raises(ValueError, match=r"another algorithm .*sac"):
        ACOff.load(path)


@each_class
def test_parameters_of_other_networks_change_nothing(cls, tmp_path):
    small(cls, seed=1, policy_kwargs={"net_arch": [16, 8]}).save(tmp_path / "other")
    model = small(cls)
    with pytest.raises(ValueError, match=rf"Use {cls.__name__}\.load"):
        model.set_parameters(tmp_path / "other")
    with pytest.raises(ValueError, match="exact_match=False"):
        model.set_parameters({"policy": small(cls, seed=1).policy.state_dict()})
    assert_identical(model, small(cls))


@pytest.mark.parametrize("preset", [None, "strong"])
def test_a_default_model_goes_on_with_her(preset, tmp_path):
    env, her = BitFlippingEnv(3, continuous=True), {"replay_buffer_class": sb3.HerReplayBuffer}
    small(ACOff, env, preset=preset).save(tmp_path / "open")
    model = ACOff.load(tmp_path / "open", env, random_episodes=0, **her)
    assert model.learn(14)._n_updates and model.n_steps == 1
    small(ACOff, env, preset=preset, n_steps=2).save(tmp_path / "chosen")
    with pytest.raises(ValueError, match="n_steps=2 is not possible"):
        ACOff.load(tmp_path / "chosen", env, **her)


def test_a_her_model_predicts_without_an_env_and_goes_on_without_her(tmp_path):
    env, her = BitFlippingEnv(3, continuous=True), {"replay_buffer_class": sb3.HerReplayBuffer}
    small(OUDDPG, env, replay_buffer_kwargs={"n_sampled_goal": 2}, **her).save(tmp_path / "her")
    assert OUDDPG.load(tmp_path / "her").predict(env.reset()[0])[0].shape == (3,)
    assert OUDDPG.load(tmp_path / "her", env, replay_buffer_class=None).learn(14)._n_updates
