import io
import re
import sys

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3, export_onnx
from sb3_extras.__main__ import main
from sb3_extras._export.frames import keys_to_turn
from sb3_extras._export.graph import DeployedPolicy
from tests.mixed_envs import NESTED, leaves
from tests.support import FITTED, NORMED

SMALL = {"buffer_size": 100, "learning_starts": 30, "batch_size": 8, "backend": "torch", "seed": 0}
# Far from standard, so that a graph without the normaliser differs. The last entry is constant.
VECTOR = spaces.Box(np.float32([90, -1e-4, 0]), np.float32([110, 1e-4, 0]))
IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)
LOPSIDED = spaces.Box(np.float32([[-1, 0], [2, 5]]), np.float32([[3, 0.5], [4, 5]]))
RAINBOW = {"dueling": True, "noisy": True, "n_atoms": 5}
MIXED = spaces.Dict(
    action=spaces.Box(3, 9, (2, 2), np.float64),
    cat=spaces.Discrete(3),
    linear=spaces.MultiDiscrete([2, 3]),
    bits=spaces.MultiBinary(2),
    image=IMAGE,
)


class RandomEnv(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


def trained(cls, observations, actions, policy_kwargs=None, **options):
    policy = {id(IMAGE): "CnnPolicy", id(MIXED): "MultiInputPolicy"}.get(id(observations))
    env = RandomEnv(observations, actions)
    model = cls(policy or "MlpPolicy", env, policy_kwargs=policy_kwargs, **SMALL, **options)
    return excited(model.learn(34))


def excited(model):
    """A barely trained network gives much the same action for every observation."""
    with torch.no_grad():
        for layer in model.policy.modules():
            if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
                torch.nn.init.kaiming_normal_(layer.weight)
                layer.weight -= layer.weight.mean(dim=1, keepdim=True)
    return model


def batch_of(space, size):
    if isinstance(space, spaces.Dict):
        return {key: batch_of(part, size) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(batch_of(part, size) for part in space)
    return np.stack([space.sample() for _ in range(size)])


def session_of(model, **options):
    file = io.BytesIO()
    export_onnx(model, file, **options)
    return onnxruntime.InferenceSession(file.getvalue())


def assert_agrees(session, space, predict):
    space.seed(1)
    for size in (1, 7, 100):
        batch = batch_of(space, size)
        (found,) = session.run(None, batch if isinstance(batch, dict) else {"observation": batch})
        wanted = predict(batch, deterministic=True)[0]
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5, strict=True)
    assert len(np.unique(wanted, axis=0)) > 1


@pytest.mark.parametrize(
    ("cls", "observations", "actions", "policy_kwargs"),
    [
        (ACOff, VECTOR, LOPSIDED, None),
        (ACOff, MIXED, spaces.MultiDiscrete([3, 5], start=[-1, 2]), None),
        (ACOff, spaces.Discrete(9), spaces.MultiBinary([2, 2]), None),
        (PERDQN, VECTOR, spaces.Discrete(5, start=-1), RAINBOW),
        (DelayedTD3, IMAGE, spaces.Box(-2, 7, (2,), np.float64), None),
        (OUDDPG, VECTOR, LOPSIDED, None),
        (ACOff, VECTOR, LOPSIDED, NORMED),
        (DelayedTD3, VECTOR, LOPSIDED, NORMED),
        (PERDQN, VECTOR, spaces.Discrete(5), FITTED),
    ],
    ids=["box", "dict", "binary", "rainbow", "image", "ddpg", "strong", "strong-td3", "strong-dqn"],
)
def test_the_graph_equals_predict(cls, observations, actions, policy_kwargs):
    normalize = observations in (VECTOR, MIXED)
    model = trained(cls, observations, actions, policy_kwargs, normalize_observations=normalize)
    as_the_env_gives = observations is IMAGE
    session = session_of(model, channels_last=as_the_env_gives)
    assert_agrees(session, IMAGE if as_the_env_gives else model.observation_space, model.predict)


@pytest.mark.parametrize("cls", [PERDQN, ACOff])
def test_action_masks_are_an_input(cls):
    model = trained(cls, VECTOR, spaces.Discrete(4), normalize_observations=True)
    model.trained_with_masks = True
    observations, masks = batch_of(VECTOR, 50), np.random.default_rng(0).random((50, 4)) < 0.4
    masks[:, 3] |= ~masks.any(axis=1)
    session = session_of(model)
    (found,) = session.run(["action"], {"observation": observations, "action_masks": masks})
    wanted, _ = model.predict(observations, deterministic=True, action_masks=masks)
    assert found.tolist() == wanted.tolist()
    assert masks[np.arange(50), found].all()


def test_the_command_puts_a_vec_normalize_in_the_graph_or_refuses(tmp_path, capsys):
    env = VecNormalize(make_vec_env("Pendulum-v1"), clip_obs=2)
    model = excited(DelayedTD3("MlpPolicy", env, **SMALL).learn(100))
    model.save(tmp_path / "model.v1.zip")
    env.save(tmp_path / "statistics.pkl")
    command = ["export", str(tmp_path / "model.v1.zip")]
    with pytest.raises(SystemExit, match="2"):
        main(command)
    assert "--vec-normalize" in capsys.readouterr().err and not [*tmp_path.glob("*.onnx")]
    assert main([*command, "--vec-normalize", str(tmp_path / "statistics.pkl")]) == 0
    graph = (tmp_path / "model.v1.onnx").read_bytes()
    assert_agrees(
        onnxruntime.InferenceSession(graph),
        env.observation_space,
        lambda raw, **options: model.predict(env.normalize_obs(raw), **options),
    )
    assert sys.prefix.encode() not in graph


def test_a_stock_file_with_her_needs_no_env(tmp_path):
    env = BitFlippingEnv(4)
    stock = DQN(
        "MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, buffer_size=50, seed=0
    )
    excited(stock.learn(8)).save(tmp_path / "stock")
    assert_agrees(session_of(tmp_path / "stock.zip"), env.observation_space, stock.predict)


def needs_vec_normalize(model, folder):
    """Its file, after two more round trips."""
    path = folder / "model.zip"
    model.save(path)
    for env in (None, model.env and model.env.unwrapped):
        type(model).load(path, env).save(path)
    # An option that is refused afterwards saves the time of tracing.
    with pytest.raises(ValueError, match=r"no image|under a VecNormalize") as refusal:
        export_onnx(path, io.BytesIO(), channels_last=True)
    return "VecNormalize" in str(refusal.value)


def test_only_the_last_training_s_vec_normalize_is_needed(tmp_path):
    DQN("MlpPolicy", "CartPole-v1", buffer_size=50).learn(8).save(tmp_path / "stock")
    model = PERDQN.load(tmp_path / "stock")
    assert not needs_vec_normalize(model, tmp_path)
    for options, expected in [({}, True), ({"norm_obs": False}, False), ({}, True)]:
        model.set_env(VecNormalize(make_vec_env("CartPole-v1"), **options))
        assert needs_vec_normalize(model.learn(4), tmp_path) == expected
    model = PERDQN.load(tmp_path / "model", make_vec_env("CartPole-v1"))
    assert needs_vec_normalize(model, tmp_path)
    assert not needs_vec_normalize(model.learn(4), tmp_path)
    assert not needs_vec_normalize(model.learn(0), tmp_path)


@pytest.mark.parametrize("origin", ["stock", "plain", "normalized"])
def test_an_older_file_is_judged_by_its_last_observation(origin, tmp_path):
    env, path = make_vec_env("CartPole-v1"), tmp_path / "old.zip"
    if origin == "stock":
        DQN("MlpPolicy", env, buffer_size=50).learn(8).save(path)
        model = PERDQN.load(path)
    else:
        model = PERDQN("MlpPolicy", env if origin == "plain" else VecNormalize(env), **SMALL).learn(
            8
        )
    model.save(path, exclude=["_had_vec_normalize"])
    assert needs_vec_normalize(PERDQN.load(path), tmp_path) == (origin == "normalized")


def test_a_network_that_fixes_the_batch_size_is_refused():
    class Counting(FlattenExtractor):
        def forward(self, observations):
            return observations.reshape(len(observations), -1)

    model = trained(PERDQN, VECTOR, spaces.Discrete(2), {"features_extractor_class": Counting})
    with pytest.raises(ValueError, match="every batch size"):
        session_of(model)


def test_an_override_that_the_graph_would_lack_is_refused():
    class Halving(OUDDPG):
        def predict(self, *args, **kwargs):
            return super().predict(*args, **kwargs)[0] / 2, None

    with pytest.raises(ValueError, match="`predict` of Halving is overridden"):
        session_of(Halving("MlpPolicy", "Pendulum-v1", **SMALL))


def test_options_that_do_not_apply_are_refused():
    model = OUDDPG("MlpPolicy", "Pendulum-v1", **SMALL)
    other = VecNormalize(make_vec_env("CartPole-v1"))
    for options, reason in [
        ({"channels_last": True}, "no image"),
        ({"action_masks": True}, "discrete actions"),
        ({"vec_normalize": other}, "not what the model takes"),
    ]:
        with pytest.raises(ValueError, match=reason):
            session_of(model, **options)
    with pytest.raises(TypeError, match="pass the file"):
        session_of(DQN("MlpPolicy", "CartPole-v1", buffer_size=10))


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("absent.zip", "No such file"),
        ("ppo.zip", "another algorithm"),
        ("notes.txt", "not an SB3 model"),
        ("ours.zip -o ours.zip", "must end in .onnx"),
        ("ours.zip --vec-normalize ours.zip", "not a saved VecNormalize"),
    ],
)
def test_the_command_names_bad_input(arguments, reason, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    PPO("MlpPolicy", "CartPole-v1").save("ppo")
    PERDQN("MlpPolicy", "CartPole-v1", **SMALL).save("ours")
    (tmp_path / "notes.txt").write_text("no model")
    with pytest.raises(SystemExit, match="2"):
        main(["export", *arguments.split()])
    assert reason in capsys.readouterr().err
    assert not list(tmp_path.glob("*.onnx"))


def test_a_missing_extra_gives_the_install_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(ModuleNotFoundError, match=re.escape('pip install ".[export]"')):
        export_onnx("model.zip", "model.onnx")
    assert main(["export", "model.zip"]) == 2
    assert 'pip install ".[export]"' in capsys.readouterr().err


def test_a_mixed_action_has_an_output_per_part():
    model = trained(ACOff, VECTOR, NESTED)
    session = session_of(model, action_masks=True)
    names = ["action.mode", "action.arm.0", "action.arm.1", "action.lamps", "action.gain"]
    assert [output.name for output in session.get_outputs()] == names
    observations, masks = batch_of(VECTOR, 50), np.ones((50, 13), bool)
    masks[::2, 0] = masks[1::2, 1] = masks[:, 5:7] = False
    found = session.run(None, {"observation": observations, "action_masks": masks})
    wanted = model.predict(observations, deterministic=True, action_masks=masks)[0]
    for part, rows in zip(found, zip(*map(leaves, wanted), strict=True), strict=True):
        np.testing.assert_allclose(part, np.array(rows), rtol=0, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("shape", "dtype", "wanted"),
    [
        *((shape, np.uint8, shape) for shape in [(7, 7, 12), (6, 7, 12), (7, 7, 7), (5, 3, 4)]),
        *((shape, np.uint8, shape) for shape in [(10, 12, 4), (2, 8, 8, 3)]),
        ((10, 10, 4), np.float32, (10, 10, 4)),
        ((4, 10, 10), np.float32, (10, 10, 4)),
        ((3, 10, 12), np.uint8, (10, 12, 3)),
    ],
)
def test_channels_last_is_the_env_s_shape_unless_they_come_first(shape, dtype, wanted, tmp_path):
    env = RandomEnv(spaces.Box(0, 255, shape, dtype), spaces.Discrete(2))
    model = PERDQN("CnnPolicy", env, policy_kwargs={"net_arch": [8]}, **SMALL)
    model.save(tmp_path / "model")
    for each in (model, PERDQN.load(tmp_path / "model")):
        graph = DeployedPolicy(each.policy, [], keys_to_turn(each), False)
        assert graph.examples[0].shape[1:] == wanted and graph(graph.examples).shape == (2,)


def test_the_env_s_own_spaces_are_those_of_the_graph():
    grid = spaces.Box(0, 255, (7, 7, 12), np.uint8)
    inner = spaces.Dict(dice=spaces.MultiDiscrete([[2, 3], [2, 2]]), x=spaces.Box(0, 1, ()))
    observations = spaces.Tuple([spaces.Discrete(3, start=1), inner, grid])
    actions = spaces.Tuple([spaces.Box(-3, 9, (2,), np.int32), spaces.Box(0, 1, (0,))])
    model = excited(ACOff("MlpPolicy", RandomEnv(observations, actions), **SMALL))
    session = session_of(model, channels_last=True)
    batch = batch_of(observations, 50)
    inputs = dict(zip(["0", "1/dice", "1/x", "2"], leaves(batch), strict=True))
    amounts, nothing = session.run(None, inputs)
    wanted = np.array([action[0] for action in model.predict(batch, deterministic=True)[0]])
    np.testing.assert_array_equal(amounts, wanted, strict=True)
    assert nothing.shape == (50, 0) and len(np.unique(wanted)) > 2
