"""Writes the small files with which tests/test_formats.py holds later releases to a format.

`python scripts/make_fixtures.py` fills the folder of the format that the imported package writes.
It adds what is missing and rewrites nothing.
"""

import json
import pickle
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.logger import Logger

from sb3_extras import (
    OUDDPG,
    PERDQN,
    ACOff,
    DelayedTD3,
    PrioritizedReplayBuffer,
    ResumableCheckpoint,
)
from sb3_extras._saving.model_file import MODEL_FORMAT

Recipe = tuple[Any, str, dict[str, Any]]

STRONG = {"preset": "strong"}
RUNS: dict[str, Recipe] = {
    "ACOff": (ACOff, "Pendulum-v1", {"noise_correlation": 0.5, "qf_learning_rate": "lin_1e-3"}),
    "PERDQN": (PERDQN, "CartPole-v1", {"action_repeat": 3}),
    "DelayedTD3": (
        DelayedTD3,
        "Pendulum-v1",
        {"prioritized_replay": "lap", "normalize_observations": True},
    ),
    "OUDDPG": (OUDDPG, "Pendulum-v1", {}),
}
POLICIES: dict[str, Recipe] = {
    f"{name}-{kind}": (cls, env, {"normalize_observations": normalize})
    for name, (cls, env, _) in RUNS.items()
    for kind, normalize in {"raw": False, "normalized": True}.items()
}
RAINBOW = {"dueling": True, "noisy": True, "n_atoms": 5}
# These have networks that no run has, so their models are kept too.
MODELS: dict[str, Recipe] = {
    "PERDQN-rainbow": (PERDQN, "CartPole-v1", {"policy_kwargs": RAINBOW}),
    "ACOff-discrete": (ACOff, "CartPole-v1", {}),
    "ACOff-dict": (ACOff, "timed Pendulum", {"policy": "MultiInputPolicy"}),
}
SINCE_FORMAT_2: dict[str, Recipe] = {
    "ACOff-strong": (ACOff, "Pendulum-v1", STRONG),
    "ACOff-strong-discrete": (ACOff, "CartPole-v1", STRONG),
    "PERDQN-strong": (PERDQN, "CartPole-v1", STRONG),
    "DelayedTD3-strong": (DelayedTD3, "Pendulum-v1", STRONG),
    "OUDDPG-strong": (OUDDPG, "Pendulum-v1", STRONG),
    "ACOff-mixed": (ACOff, "geared Pendulum", {}),
    "ACOff-masked": (ACOff, "masked Acrobot", {}),
}
RUNS |= {name: SINCE_FORMAT_2[name] for name in ("ACOff-strong", "PERDQN-strong")}
SINCE_FORMAT_3: dict[str, Recipe] = {
    "ACOff-memory": (ACOff, "Pendulum-v1", {"memory": 3, "policy_kwargs": {"memory_units": 4}}),
}
RUNS |= SINCE_FORMAT_3
MODELS |= SINCE_FORMAT_2 | SINCE_FORMAT_3


class Geared(gym.ActionWrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.action_space = gym.spaces.Dict(gear=gym.spaces.Discrete(3), torque=env.action_space)

    def action(self, action: Any) -> Any:
        return action["torque"] * (action["gear"] - 1)


class WithoutRest(gym.Wrapper):
    def action_masks(self) -> np.ndarray:
        return np.array([True, False, True])


def make_env(name: str) -> Any:
    if name == "timed Pendulum":
        return gym.wrappers.TimeAwareObservation(gym.make("Pendulum-v1"), flatten=False)
    if name == "geared Pendulum":
        return Geared(gym.make("Pendulum-v1"))
    return WithoutRest(gym.make("Acrobot-v1")) if name == "masked Acrobot" else name


def new_model(cls: Any, env: str, options: dict[str, Any]) -> Any:
    small = {"policy": "MlpPolicy", "learning_starts": 10, "batch_size": 4, "buffer_size": 24}
    networks = {"policy_kwargs": {"net_arch": [4]} | options.get("policy_kwargs", {})}
    model = cls(env=make_env(env), device="cpu", **{"seed": 0} | small | options | networks)
    model.set_logger(Logger(None, []))
    return model


def actions_of(actor: Any, observations: Any, masks: Any) -> np.ndarray:
    """A row of numbers for each observation."""
    options = {} if masks is None else {"action_masks": np.array(masks)}
    actions = actor.predict(observations, deterministic=True, **options)[0]
    if actions.dtype == object:
        return np.array([np.hstack([each[key] for key in sorted(each)]) for each in actions])
    return actions


def values_of(policy: Any, observations: Any, actions: Any) -> np.ndarray:
    """From `q_net`, or from each network of `critic` for actions as the buffer stores them."""
    policy.set_training_mode(False)
    tensors = policy.obs_to_tensor(observations)[0]
    with torch.no_grad():
        if hasattr(policy, "q_net"):
            return policy.q_net(tensors).numpy()
        return torch.cat(policy.critic(tensors, torch.tensor(actions).float()), dim=1).numpy()


def behaviour(model: Any) -> dict[str, Any]:
    observations, masks = model.replay_buffer.observations, None
    if isinstance(observations, dict):
        observations = {key: values[:, 0] for key, values in observations.items()}
    else:
        observations = observations[:, 0]
    taken = model.replay_buffer.actions[:, 0].tolist()
    if model.env.has_attr("action_masks"):
        masks = np.arange(3) != np.arange(len(taken))[:, None] % 3
    acting = {
        "observations": observations,
        "action_masks": masks,
        "actions": actions_of(model, observations, masks),
    }
    if getattr(model, "memory", False):  # Its critics take no bare observations.
        return acting
    return acting | {
        "stored_actions": taken,
        "values": values_of(model.policy, observations, taken),
        # Up to format 2, ACOff's critic gave the values of its scaled rewards.
        "reward_scale": model._reward_scale() if MODEL_FORMAT <= 2 else 1.0,
    }


def write_expected(folder: Path, expected: dict[str, Any]) -> None:
    (folder / "expected.json").write_text(json.dumps(expected, default=np.ndarray.tolist) + "\n")


def write_run(folder: Path, cls: Any, env: str, options: dict[str, Any]) -> None:
    model = new_model(cls, env, options)
    model.bc_coef = 0.5
    model.load_demonstrations(new_model(cls, env, {"seed": 1}).learn(8).replay_buffer)
    model.pretrain(2)
    stop = ConvertCallback(lambda *_: model.num_timesteps < 30)
    model.learn(40, [ResumableCheckpoint(folder), stop])
    model.save(folder / "model")
    model.save_replay_buffer(folder / "buffer")
    expected = {
        "env": env,
        "rewards": model.replay_buffer.rewards,
        "priorities": np.array(getattr(model.replay_buffer, "priorities", [])),
        "updates": model._n_updates,
        "bc_coef": model.bc_coef,
        "demonstrations": model.stored_demonstrations().observations,
    }
    write_expected(folder, behaviour(model) | expected)


def write_policy(folder: Path, cls: Any, env: str, options: dict[str, Any]) -> None:
    model = new_model(cls, env, options).learn(24)
    # A barely trained network gives much the same action for every observation.
    while len(np.unique((expected := behaviour(model))["actions"])) < 2:
        for parameter in model.policy.parameters():
            torch.nn.init.normal_(parameter)
    folder.mkdir(parents=True)
    torch.save(model.policy, folder / "pickled.pt")
    model.policy.save(folder / "saved.pt")
    if folder.name in MODELS:
        model.save(folder / "model")
    write_expected(folder, expected)


def write_image_buffer(path: Path) -> None:
    space = gym.spaces.Dict(image=gym.spaces.Box(0, 255, (2, 12, 12), np.uint8))
    buffer, zero = PrioritizedReplayBuffer(4, space, gym.spaces.Discrete(2), "cpu"), np.zeros(1)
    frames = np.arange(4 * 144).astype(np.uint8).reshape(1, 4, 12, 12)
    for step in range(2):
        obs, next_obs = ({"image": frames[:, at : at + 2]} for at in (step, step + 1))
        buffer.add(obs, next_obs, zero, zero, zero, [{}])
    path.write_bytes(pickle.dumps(buffer, protocol=5))


def write_missing(root: Path) -> None:
    for name, recipe in RUNS.items():
        if not (folder := root / name).exists():
            write_run(folder, *recipe)
    for name, recipe in (POLICIES | MODELS).items():
        if not (folder := root / "policies" / name).exists():
            write_policy(folder, *recipe)
    if not (file := root / "images.pkl").exists():
        write_image_buffer(file)


if __name__ == "__main__":
    write_missing(Path(__file__).parents[1] / "tests" / "fixtures" / f"format{MODEL_FORMAT}")
